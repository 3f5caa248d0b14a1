//! Sending through io_uring: all of a duty cycle's datagrams in one system call.
//!
//! Sends have a ring of their own, so that a flush can reap its completions
//! without meeting received datagrams that it has nobody to hand to.
#![allow(unsafe_code)]

use std::io;
use std::net::SocketAddr;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd};

use io_uring::{IoUring, opcode, squeue, types};

use super::message::Outgoing;
use super::socket::Socket;

const MAX_QUEUED: usize = 64;
const PAYLOAD_CAPACITY: usize = 256 * 1024;

struct Queued {
    outgoing: Outgoing,
    to: SocketAddr,
    payload: Range<usize>,
    segment: usize,
    sent: bool,
}

pub(super) struct RingSender {
    ring: IoUring,
    // The kernel holds pointers into both vectors, so neither may outgrow its
    // capacity, nor change while anything is in flight.
    queued: Vec<Queued>,
    payloads: Vec<u8>,
    in_flight: usize,
}

impl RingSender {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self {
            ring: IoUring::builder().setup_coop_taskrun().build(MAX_QUEUED as u32)?,
            queued: Vec::with_capacity(MAX_QUEUED),
            payloads: Vec::with_capacity(PAYLOAD_CAPACITY),
            in_flight: 0,
        })
    }

    pub(super) fn queue(
        &mut self,
        socket: &mut Socket,
        to: SocketAddr,
        batch: &[u8],
        segment: usize,
    ) {
        if !self.has_room(batch.len()) {
            self.flush(socket);
        }
        if !self.has_room(batch.len()) {
            socket.send_failures += batch.len().div_ceil(segment) as u64;
            return;
        }
        let payload = self.payloads.len()..self.payloads.len() + batch.len();
        self.payloads.extend_from_slice(batch);
        let outgoing = Outgoing::new(to, &self.payloads[payload.clone()], segment);
        self.queued.push(Queued { outgoing, to, payload, segment, sent: false });
    }

    fn has_room(&self, length: usize) -> bool {
        self.in_flight == 0
            && self.queued.len() < MAX_QUEUED
            && self.payloads.len() + length <= PAYLOAD_CAPACITY
    }

    pub(super) fn flush(&mut self, socket: &mut Socket) {
        if self.queued.is_empty() {
            return;
        }
        if self.in_flight == 0 {
            self.push_chain(socket);
        }
        while self.in_flight > 0 {
            // No send waits for buffer space, so neither does this.
            let entered = self.ring.submit_and_wait(self.in_flight);
            for completion in self.ring.completion() {
                self.queued[completion.user_data() as usize].sent = completion.result() >= 0;
                self.in_flight -= 1;
            }
            let refused = entered.is_err_and(|error| error.kind() != io::ErrorKind::Interrupted);
            if refused && self.in_flight > 0 {
                // The kernel is short of memory. The next flush goes on from here.
                return;
            }
        }
        // A failure is most often an ICMP error about some other peer. The
        // direct path knows which failures deserve another try.
        for queued in self.queued.drain(..).filter(|queued| !queued.sent) {
            socket.errors_pending = true;
            socket.send(queued.to, &self.payloads[queued.payload], queued.segment);
        }
        self.payloads.clear();
    }

    /// Links the sends, so that a failure cancels those after it and sending
    /// them all again keeps their order.
    fn push_chain(&mut self, socket: &Socket) {
        let fd = types::Fd(socket.as_fd().as_raw_fd());
        let last = self.queued.len() - 1;
        let mut submission = self.ring.submission();
        for (index, queued) in self.queued.iter_mut().enumerate() {
            let link = if index < last { squeue::Flags::IO_LINK } else { squeue::Flags::empty() };
            let entry = opcode::SendMsg::new(fd, queued.outgoing.header())
                .flags(libc::MSG_DONTWAIT as u32)
                .build()
                .flags(link)
                .user_data(index as u64);
            // SAFETY: the entry points into `queued` and `payloads`, which stay
            // as they are until `in_flight` is back at zero.
            if unsafe { submission.push(&entry) }.is_ok() {
                self.in_flight += 1;
            }
        }
    }
}
