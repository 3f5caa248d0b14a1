//! Small datagrams that wait to be sent.

use std::net::SocketAddr;
use std::ops::Range;

use super::wire::Initiation;

/// Any more in one duty cycle are dropped, as the network might have done.
const CAPACITY: usize = 64;

pub(super) struct SendQueue {
    bytes: Vec<u8>,
    datagrams: Vec<(SocketAddr, Range<usize>)>,
}

impl SendQueue {
    pub fn new() -> Self {
        let bytes = Vec::with_capacity(CAPACITY * size_of::<Initiation>());
        Self { bytes, datagrams: Vec::with_capacity(CAPACITY) }
    }

    pub fn is_empty(&self) -> bool {
        self.datagrams.is_empty()
    }

    /// Strangers get half of the room at most.
    pub fn answer_stranger(&mut self, to: SocketAddr, datagram: &[u8]) {
        if self.datagrams.len() < CAPACITY / 2 {
            self.push(to, datagram);
        }
    }

    pub fn push(&mut self, to: SocketAddr, datagram: &[u8]) {
        self.write(to, |out| out.extend_from_slice(datagram));
    }

    pub fn write(&mut self, to: SocketAddr, write: impl FnOnce(&mut Vec<u8>)) {
        if self.datagrams.len() < CAPACITY {
            let start = self.bytes.len();
            write(&mut self.bytes);
            self.datagrams.push((to, start..self.bytes.len()));
        }
    }

    pub fn drain(&mut self, out: &mut impl FnMut(SocketAddr, &[u8], usize)) {
        for (to, range) in self.datagrams.drain(..) {
            out(to, &self.bytes[range.clone()], range.len());
        }
        self.bytes.clear();
    }
}
