//! Waking a sleeper in another process, at no system call while it is awake.
//!
//! The sleeper posts a ticket in a shared word and then looks for work. A
//! ringer publishes work and then looks for a ticket. With a full fence between
//! the two steps on both sides, at least one of them sees the other.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use rustix::fs::{CWD, Mode, OFlags};

use crate::ShmError;
use crate::sync::{AtomicU64, Ordering, fence};

const AWAKE: u64 = 0;

/// The sleeping side of a ticket word.
#[derive(Debug, Default)]
pub(super) struct Sleeper {
    /// Each sleep has its own ticket, so a slow ringer cannot take down a later one.
    sleeps: u64,
}

impl Sleeper {
    /// Posts a ticket. True if there is still no work, so that it is safe to sleep.
    pub(super) fn prepare(&mut self, ticket: &AtomicU64, no_work: impl FnOnce() -> bool) -> bool {
        self.sleeps += 1;
        // Stores would do, here and in `withdraw`. But loom does not order a plain
        // store against a ringer's exchange, and then finds losses that cannot be.
        ticket.swap(self.sleeps, Ordering::Relaxed);
        // Pairs with the fence in `wake`.
        fence(Ordering::SeqCst);
        let may_sleep = no_work();
        if !may_sleep {
            self.withdraw(ticket);
        }
        may_sleep
    }

    pub(super) fn withdraw(&self, ticket: &AtomicU64) {
        ticket.swap(AWAKE, Ordering::Relaxed);
    }
}

/// Calls `ring` if the other side sleeps, or is about to. Publish the work first.
#[inline]
pub(super) fn wake(ticket: &AtomicU64, ring: impl FnOnce()) {
    // Pairs with the fence in `Sleeper::prepare`.
    fence(Ordering::SeqCst);
    let posted = ticket.load(Ordering::Relaxed);
    if posted != AWAKE {
        // The ticket comes down only after the ring. In the other order, a
        // ringer killed in between would leave the sleeper deaf to everyone.
        ring();
        let _ = ticket.compare_exchange(posted, AWAKE, Ordering::Relaxed, Ordering::Relaxed);
    }
}

/// A FIFO, which unlike a futex can be polled together with sockets.
#[derive(Debug)]
pub(super) struct Bell(File);

impl Bell {
    pub(super) fn create(path: &Path) -> Result<Self, ShmError> {
        rustix::fs::mkfifoat(CWD, path, Mode::RUSR | Mode::WUSR)
            .map_err(|errno| ShmError::io("create", path, errno))?;
        Self::open(path)
    }

    pub(super) fn open(path: &Path) -> Result<Self, ShmError> {
        // Holding both ends means that a dead peer brings no SIGPIPE or hang-up.
        let flags = OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC | OFlags::NOFOLLOW;
        let fd = rustix::fs::open(path, flags, Mode::empty());
        let file = File::from(fd.map_err(|errno| ShmError::io("open", path, errno))?);
        if !file.metadata().is_ok_and(|metadata| metadata.file_type().is_fifo()) {
            return Err(ShmError::invalid(path, "it is not a FIFO"));
        }
        Ok(Self(file))
    }

    pub(super) fn ring(&self) {
        // A FIFO too full to take the byte is ringing already.
        let _ = (&self.0).write(&[1]);
    }

    /// Takes the pending rings. One that is missed costs one early wake-up.
    pub(super) fn silence(&self) {
        let _ = (&self.0).read(&mut [0; 256]);
    }
}

impl AsFd for Bell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

#[cfg(all(test, loom))]
mod models {
    use std::sync::Arc;

    use loom::sync::{Condvar, Mutex};

    use super::*;

    /// The mutex and its condition stand for the kernel's FIFO.
    #[derive(Default)]
    struct World {
        ticket: AtomicU64,
        work: [AtomicU64; 2],
        rung: Mutex<bool>,
        ringing: Condvar,
    }

    impl World {
        fn publish(&self, item: usize) {
            self.work[item].store(1, Ordering::Release);
            wake(&self.ticket, || {
                *self.rung.lock().unwrap() = true;
                self.ringing.notify_one();
            });
        }

        /// A lost wake-up leaves this waiting, which loom reports as a deadlock.
        fn consume(&self) {
            let published =
                || self.work.iter().filter(|item| item.load(Ordering::Acquire) == 1).count();
            let (mut sleeper, mut seen) = (Sleeper::default(), 0);
            while seen < self.work.len() {
                let before = seen;
                let may_sleep = sleeper.prepare(&self.ticket, || {
                    seen = published();
                    seen == before
                });
                if may_sleep {
                    let rung = self.rung.lock().unwrap();
                    drop(if *rung { rung } else { self.ringing.wait(rung).unwrap() });
                    sleeper.withdraw(&self.ticket);
                    *self.rung.lock().unwrap() = false;
                }
            }
        }
    }

    #[test]
    fn no_wake_up_is_lost_between_two_ringers() {
        let mut model = loom::model::Builder::new();
        model.preemption_bound = Some(3);
        model.check(|| {
            let world = Arc::new(World::default());
            for item in 0..2 {
                let world = Arc::clone(&world);
                loom::thread::spawn(move || world.publish(item));
            }
            world.consume();
        });
    }
}
