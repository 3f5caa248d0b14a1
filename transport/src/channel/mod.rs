//! Datagrams through shared memory, between a node and clients on its host.
//!
//! The node's [`Hub`] offers a fixed number of slots, each a pair of rings, and
//! a client's [`Channel`] claims one. Clients share no ring, so one that dies or
//! stalls harms nobody else. As with a reused UDP port, a slot's next client may
//! be sent what was meant for the last one.

mod client;
mod doorbell;
mod hub;
mod layout;
mod ring;

pub use client::{AttachError, Channel};
pub use hub::{Hub, Waker};

use crate::sync::WORD;
use ring::{Consumer, Popped, Ring};

/// The longest record, in bytes.
pub const MAX_RECORD: usize = 16 * 1024;
/// The most clients that one hub can offer slots to.
pub const MAX_SLOTS: usize = 256;
/// The shortest ring, in bytes.
pub const MIN_RING_LENGTH: usize = 2 * MAX_RECORD;
/// The longest ring, in bytes.
pub const MAX_RING_LENGTH: usize = 64 << 20;

/// Records taken from one ring in one call, so that no client starves the rest.
const RECEIVE_BUDGET: usize = 256;

/// The private buffer through which records are handed over.
#[derive(Debug)]
struct Inbox {
    buffer: Vec<[u8; WORD]>,
    corruptions: u64,
}

impl Inbox {
    fn new() -> Self {
        Self { buffer: vec![[0; WORD]; MAX_RECORD / WORD], corruptions: 0 }
    }

    #[inline]
    fn drain(
        &mut self,
        consumer: &mut Consumer,
        ring: Ring<'_>,
        mut on: impl FnMut(&mut [u8]),
    ) -> usize {
        for count in 0..RECEIVE_BUDGET {
            match consumer.pop(ring, &mut self.buffer) {
                Popped::Record(bytes) => on(bytes),
                Popped::Empty => return count,
                Popped::Corrupt => {
                    self.corruptions += 1;
                    return count;
                }
            }
        }
        RECEIVE_BUDGET
    }
}
