//! Where to send a frame for each peer. The kernel's tables lie behind locks
//! that may be held for long, so a thread of our own reads them.

use std::collections::HashMap;
use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use crossbeam_queue::ArrayQueue;

use super::netlink::Netlink;
use super::packet::Hop;

/// Further peers are served by the socket until an entry has fallen out of use.
const MAX_PEERS: usize = 1024;
const REFRESH_INTERVAL: Duration = Duration::from_secs(1);
/// The first wait for an unresolved peer. It doubles up to [`REFRESH_INTERVAL`].
const RETRY_INTERVAL: Duration = Duration::from_millis(1);

struct Peer {
    hop: Option<Hop>,
    asked_at: Instant,
    retry: Duration,
}

struct Exchange {
    questions: ArrayQueue<Ipv4Addr>,
    answers: ArrayQueue<(Ipv4Addr, Option<Hop>)>,
    closed: AtomicBool,
}

pub(super) struct Neighbours {
    peers: HashMap<Ipv4Addr, Peer>,
    swept_at: Instant,
    exchange: Arc<Exchange>,
    resolver: Thread,
}

impl Neighbours {
    pub(super) fn start(mut netlink: Netlink, interface: u32, local: Ipv4Addr) -> io::Result<Self> {
        Self::with(move |peer| netlink.next_hop(interface, local, peer))
    }

    fn with(mut look_up: impl FnMut(Ipv4Addr) -> Option<Hop> + Send + 'static) -> io::Result<Self> {
        let exchange = Arc::new(Exchange {
            questions: ArrayQueue::new(MAX_PEERS),
            answers: ArrayQueue::new(MAX_PEERS),
            closed: AtomicBool::new(false),
        });
        let shared = Arc::clone(&exchange);
        let resolver = thread::Builder::new().name("viesti-routes".into()).spawn(move || {
            // The `unpark` in `drop` releases the flag, and `park` acquires it.
            while !shared.closed.load(Ordering::Relaxed) {
                match shared.questions.pop() {
                    // A lost question or answer is made up for by the next one.
                    Some(peer) => _ = shared.answers.push((peer, look_up(peer))),
                    None => thread::park(),
                }
            }
        })?;
        Ok(Self {
            // A table that is at most half full clears out removed entries in place.
            peers: HashMap::with_capacity(2 * MAX_PEERS),
            swept_at: Instant::now(),
            exchange,
            resolver: resolver.thread().clone(),
        })
    }

    /// `None` means that this send must take the socket. That is also so at each
    /// refresh, since the kernel only checks on neighbours that it sends to.
    pub(super) fn next_hop(&mut self, address: Ipv4Addr, now: Instant) -> Option<Hop> {
        while let Some((address, hop)) = self.exchange.answers.pop() {
            if let Some(peer) = self.peers.get_mut(&address) {
                peer.hop = hop;
            }
        }
        if let Some(peer) = self.peers.get_mut(&address) {
            let interval = if peer.hop.is_some() { REFRESH_INTERVAL } else { peer.retry };
            if now < peer.asked_at + interval {
                return peer.hop;
            }
            peer.asked_at = now;
            peer.retry = match peer.hop {
                Some(_) => RETRY_INTERVAL,
                None => (2 * peer.retry).min(REFRESH_INTERVAL),
            };
        } else if self.make_room(now) {
            self.peers.insert(address, Peer { hop: None, asked_at: now, retry: RETRY_INTERVAL });
        } else {
            return None;
        }
        let _ = self.exchange.questions.push(address);
        self.resolver.unpark();
        None
    }

    fn make_room(&mut self, now: Instant) -> bool {
        if self.peers.len() == MAX_PEERS && now >= self.swept_at + REFRESH_INTERVAL {
            self.swept_at = now;
            self.peers.retain(|_, peer| now < peer.asked_at + 2 * REFRESH_INTERVAL);
        }
        self.peers.len() < MAX_PEERS
    }
}

impl Drop for Neighbours {
    fn drop(&mut self) {
        self.exchange.closed.store(true, Ordering::Relaxed);
        self.resolver.unpark();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn a_stuck_lookup_holds_nobody_up_and_the_table_stays_bounded() {
        let (_held, never) = mpsc::channel();
        let mut neighbours = Neighbours::with(move |_| never.recv().ok()).unwrap();
        let now = Instant::now();
        for number in 0..3 * MAX_PEERS as u32 {
            assert!(neighbours.next_hop(number.into(), now).is_none());
        }
        assert_eq!(neighbours.peers.len(), MAX_PEERS);

        neighbours.next_hop(Ipv4Addr::BROADCAST, now + 2 * REFRESH_INTERVAL);
        assert!(neighbours.peers.keys().eq([&Ipv4Addr::BROADCAST]));
    }
}
