//! The node's side of the client rings.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::doorbell::{self, Bell, Sleeper};
use super::layout::{self, ClientsFile, NODE_LOCK, Shape};
use super::ring::{Consumer, Producer};
use super::{Inbox, MAX_RECORD};
use crate::lock::{self, LockFile};
use crate::sync::Ordering;
use crate::{ShmError, shm};

/// A node's end of every client's rings. Dropping it removes its files.
#[derive(Debug)]
pub struct Hub {
    shared: Arc<Shared>,
    peers: Vec<Peer>,
    /// How many of `peers` have ever had a client.
    polled: usize,
    inbox: Inbox,
    sleeper: Sleeper,
    _alive: LockFile,
    claim: Claim,
}

#[derive(Debug)]
struct Shared {
    file: ClientsFile,
    bell: Bell,
}

#[derive(Debug)]
struct Peer {
    consumer: Consumer,
    producer: Producer,
    bell: Bell,
}

impl Hub {
    /// Makes `slots` pairs of rings in `directory`, in place of any that a dead
    /// node left. `ring_length` is a power of two, in bytes, from
    /// [`MIN_RING_LENGTH`](super::MIN_RING_LENGTH) to [`MAX_RING_LENGTH`](super::MAX_RING_LENGTH).
    pub fn create(directory: &Path, slots: usize, ring_length: usize) -> Result<Self, ShmError> {
        let path = layout::file_path(directory);
        let shape = Shape::new(&path, slots, ring_length)?;
        let claim = Claim::take(directory)?;
        // The old node's clients keep its file, and learn from its lock that it is gone.
        claim.remove_files().map_err(|error| ShmError::io("clear", directory, error))?;
        let alive = LockFile(shm::create_file(&path)?);
        let file = ClientsFile::create(&alive.0, &path, shape)?;

        shm::create_directory(&layout::bells_path(directory))?;
        let bell = Bell::create(&layout::node_bell_path(directory))?;
        let peers = (0..slots)
            .map(|slot| {
                Ok(Peer {
                    consumer: Consumer::skip_to_end(file.slot(slot).to_node),
                    producer: Producer::resume(file.slot(slot).to_client),
                    bell: Bell::create(&layout::slot_bell_path(directory, slot))?,
                })
            })
            .collect::<Result<_, ShmError>>()?;

        if !alive.try_lock(NODE_LOCK).map_err(|error| ShmError::io("lock", &path, error))? {
            return Err(ShmError::InUse { path });
        }
        Ok(Self {
            shared: Arc::new(Shared { file, bell }),
            peers,
            polled: 0,
            inbox: Inbox::new(),
            sleeper: Sleeper::default(),
            _alive: alive,
            claim,
        })
    }

    /// Passes on a copy of each waiting record with its slot, up to 256 from
    /// each client, and returns how many there were.
    #[inline]
    pub fn receive(&mut self, mut on: impl FnMut(u16, &mut [u8])) -> usize {
        if self.slots_used() > self.polled {
            self.admit();
        }
        let mut count = 0;
        for (slot, peer) in self.peers[..self.polled].iter_mut().enumerate() {
            let ring = self.shared.file.slot(slot).to_node;
            count += self.inbox.drain(&mut peer.consumer, ring, |bytes| on(slot as u16, bytes));
        }
        count
    }

    #[inline]
    fn slots_used(&self) -> usize {
        let used = self.shared.file.slots_used().load(Ordering::Relaxed);
        used.min(self.peers.len() as u64) as usize
    }

    #[cold]
    fn admit(&mut self) {
        for slot in self.polled..self.slots_used() {
            // The pages are allocated, so at worst they fault in one by one.
            let _ = self.shared.file.populate(&self.claim.directory, slot);
            self.polled = slot + 1;
        }
    }

    /// Sends a record to the client in `slot`, and wakes it if it sleeps. False
    /// if the record was dropped: the ring is full, there is no such slot, or
    /// it is longer than [`MAX_RECORD`].
    pub fn send(&mut self, slot: u16, bytes: &[u8]) -> bool {
        let Some(peer) = self.peers.get_mut(usize::from(slot)) else {
            return false;
        };
        let shared = self.shared.file.slot(usize::from(slot));
        let sent = bytes.len() <= MAX_RECORD && peer.producer.push(shared.to_client, bytes);
        doorbell::wake(shared.ticket, || peer.bell.ring());
        sent
    }

    /// How often a ring made no sense and was emptied.
    pub fn corruptions(&self) -> u64 {
        self.inbox.corruptions
    }

    /// Asks clients and [`Waker`]s to ring from now on. False if a record is
    /// waiting. After true, check whatever a waker's thread may have published,
    /// wait on [`Hub::wait_fd`], and call [`Hub::awake`].
    pub fn prepare_to_sleep(&mut self) -> bool {
        let (file, peers) = (&self.shared.file, &self.peers);
        let polled = self.polled;
        self.sleeper.prepare(file.node_ticket(), || {
            let used = file.slots_used().load(Ordering::Relaxed) as usize;
            let mut peers = peers.iter().enumerate().take(used.max(polled));
            peers.all(|(slot, peer)| peer.consumer.is_empty(file.slot(slot).to_node))
        })
    }

    /// Ends a sleep, so that senders make no more system calls.
    pub fn awake(&mut self) {
        self.sleeper.withdraw(self.shared.file.node_ticket());
        self.shared.bell.silence();
    }

    /// Becomes readable when somebody rings, and stays so until [`Hub::awake`].
    pub fn wait_fd(&self) -> BorrowedFd<'_> {
        self.shared.bell.as_fd()
    }

    /// A handle by which other threads wake this hub's.
    pub fn waker(&self) -> Waker {
        Waker(Arc::clone(&self.shared))
    }
}

/// Wakes the thread that sleeps on a [`Hub`].
#[derive(Clone, Debug)]
pub struct Waker(Arc<Shared>);

impl Waker {
    /// Call after publishing work. It makes a system call only if the hub sleeps.
    #[inline]
    pub fn wake(&self) {
        doorbell::wake(self.0.file.node_ticket(), || self.0.bell.ring());
    }
}

/// The sole right to make and remove a directory's client files. The lock is
/// on the directory, because the files themselves are replaced.
#[derive(Debug)]
struct Claim {
    directory: PathBuf,
    handle: File,
}

impl Claim {
    fn take(directory: &Path) -> Result<Self, ShmError> {
        shm::create_directory(directory)?;
        let handle =
            File::open(directory).map_err(|error| ShmError::io("open", directory, error))?;
        lock::patiently(directory, || match handle.try_lock() {
            Ok(()) => Ok(Some(())),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(ShmError::io("lock", directory, error)),
        })?;
        Ok(Self { directory: directory.to_owned(), handle })
    }

    fn remove_files(&self) -> io::Result<()> {
        // If the directory was removed under us, the path may be another node's by now.
        if self.handle.metadata()?.ino() != fs::metadata(&self.directory)?.ino() {
            return Ok(());
        }
        let unless_missing = |result: io::Result<()>| match result {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            other => other,
        };
        unless_missing(fs::remove_file(layout::file_path(&self.directory)))?;
        unless_missing(fs::remove_dir_all(layout::bells_path(&self.directory)))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        // Whatever stays behind is removed by the next node to start here.
        let _ = self.remove_files();
        let _ = self.handle.unlock();
    }
}
