//! The AF_XDP back end: a short cut beside the endpoint's ordinary socket.
//!
//! It carries plain IPv4 datagrams that fit one frame. The socket carries the
//! rest, holds the port, and hears ICMP errors about either path.

mod error;
mod neighbours;
mod netlink;
mod packet;
mod program;
mod queue;
mod ring;

use std::net::{SocketAddr, SocketAddrV4};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Instant;
use std::{io, thread};

use rustix::event::epoll;

use super::batch::BatchReceiver;
use super::socket::{BIND_INTERVAL, BIND_PATIENCE, Socket};
use super::{Arrival, Bypassed};
use error::Step;
pub use error::XdpError;
use neighbours::Neighbours;
use netlink::Netlink;
use program::Program;
use queue::Queue;

pub(super) struct Bypass {
    /// The socket again, under a higher number than the attachment and the queue.
    /// Linux releases a dead process's files from the highest down, and those two
    /// take tens of milliseconds, in which peers would not learn of the closed port.
    _released_first: OwnedFd,
    /// Before the queue, so that packets return to the kernel before that closes.
    _attachment: OwnedFd,
    queue: Queue,
    neighbours: Neighbours,
    local: SocketAddrV4,
    /// Ready when the queue or the socket is.
    either: OwnedFd,
    socket_is_due: bool,
    pub(super) bypassed: Bypassed,
}

impl Bypass {
    /// Gives `None` for an address that belongs to no single IPv4 link.
    pub(super) fn open(socket: &mut Socket) -> Result<Option<Self>, XdpError> {
        let SocketAddr::V4(local) = socket.local_address else {
            return Ok(None);
        };
        if local.ip().is_unspecified() || local.ip().is_loopback() {
            return Ok(None);
        }
        let failed = |step| move |cause| XdpError::new(local, step, cause);

        let mut netlink = Netlink::open().map_err(failed(Step::Interface))?;
        let interface = netlink.interface_with(*local.ip()).map_err(failed(Step::Interface))?;
        let queue = Queue::open().map_err(failed(Step::Queue))?;
        let program = Program::load(local).map_err(failed(Step::Load))?;
        once_free(|| queue.bind(interface)).map_err(failed(Step::Bind))?;
        let attachment =
            once_free(|| program.attach(interface, queue.as_fd())).map_err(failed(Step::Attach))?;
        let either = watch([queue.as_fd(), socket.as_fd()]).map_err(failed(Step::Watch))?;
        let highest = attachment.as_raw_fd().max(queue.as_fd().as_raw_fd());
        let released_first = rustix::io::fcntl_dupfd_cloexec(&*socket, highest)
            .map_err(io::Error::from)
            .map_err(failed(Step::Watch))?;
        let neighbours =
            Neighbours::start(netlink, interface, *local.ip()).map_err(failed(Step::Watch))?;

        socket.receive_capacity = socket.receive_capacity.min(queue::RECEIVE_FRAMES);
        Ok(Some(Self {
            _released_first: released_first,
            _attachment: attachment,
            queue,
            neighbours,
            local,
            either,
            socket_is_due: false,
            bypassed: Bypassed::default(),
        }))
    }

    pub(super) fn send(
        &mut self,
        socket: &mut Socket,
        to: SocketAddr,
        mut batch: &[u8],
        segment: usize,
    ) {
        if let SocketAddr::V4(to) = to
            && let Some(hop) = self.neighbours.next_hop(*to.ip(), Instant::now())
            && packet::IP_UDP_LENGTH + segment <= hop.mtu.min(packet::MAX_IP_LENGTH)
        {
            while !batch.is_empty() {
                let (datagram, rest) = batch.split_at(segment.min(batch.len()));
                let write = |frame: &mut [u8]| packet::write(frame, &hop, self.local, to, datagram);
                if !self.queue.push(write, &mut socket.send_failures) {
                    break;
                }
                self.bypassed.sent += 1;
                batch = rest;
            }
        }
        if !batch.is_empty() {
            // Otherwise this batch would overtake those in the queue.
            self.flush(socket);
            socket.send(to, batch, segment);
        }
    }

    pub(super) fn flush(&mut self, socket: &mut Socket) {
        self.queue.flush(&mut socket.send_failures);
    }

    pub(super) fn receive(
        &mut self,
        receiver: &mut BatchReceiver,
        socket: &mut Socket,
        on: &mut impl FnMut(Arrival<'_>),
    ) -> usize {
        let count = self.queue.receive(|frame| {
            if let Some((from, bytes)) = packet::read(frame) {
                self.bypassed.received += 1;
                on(Arrival::Datagram { from: from.into(), bytes });
            }
        });
        // The answer to a datagram should not wait for a system call that
        // mostly finds nothing, but a busy queue must not starve the socket.
        self.socket_is_due = count > 0 && !self.socket_is_due;
        if self.socket_is_due { count } else { count + receiver.receive(socket, on) }
    }
}

impl AsFd for Bypass {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.either.as_fd()
    }
}

/// The kernel frees a predecessor's queue some time after its process has gone.
fn once_free<T>(mut claim: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let deadline = Instant::now() + BIND_PATIENCE;
    loop {
        match claim() {
            Err(error) if error::is_taken(&error) && Instant::now() < deadline => {
                thread::sleep(BIND_INTERVAL);
            }
            outcome => return outcome,
        }
    }
}

fn watch(sources: [BorrowedFd<'_>; 2]) -> io::Result<OwnedFd> {
    let either = epoll::create(epoll::CreateFlags::CLOEXEC)?;
    for source in sources {
        epoll::add(&either, source, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
    }
    Ok(either)
}
