//! Detects a rolled-back directory. Each node counts its starts and stores its peers' latest. If a
//! peer has stored our start 8, and our directory says that we told it only 5, it was rolled back.

use arrayvec::ArrayVec;
use serde::{Deserialize, Serialize};
use viesti_archive::{Error as DiskError, Fs, NodeDirectory, StartsFile};

use crate::types::{Error, MAX_MEMBERS, NodeId, Result, Run};
use crate::wire::Start;

/// What a node remembers of another.
#[derive(Copy, Clone, Debug, Serialize, Deserialize)]
struct Peer {
    id: NodeId,
    /// Its latest start.
    start: Option<Start>,
    /// The number of our latest start that the peer may have stored.
    told: u64,
}

/// The content of the file `starts`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Starts {
    own: Start,
    /// Any rollback that lost a start up to this number has been handled.
    settled: u64,
    /// Every log's files have been stamped with this start or a later one.
    pub stamped: u64,
    /// A peer has shown a rollback: vote records saved before this start are out of date.
    pub doubted: u64,
    peers: ArrayVec<Peer, { MAX_MEMBERS - 1 }>,
    /// The latest starts of directories that peers have since replaced, and may yet put back.
    replaced: ArrayVec<(NodeId, Start), 2>,
}

/// What the start that a peer has stored for this node says about this node's directory.
#[derive(Copy, Clone, Eq, PartialEq)]
pub enum Recall {
    /// The directory knows of that start.
    Known,
    /// The node had another directory then.
    OtherDirectory,
    /// The directory is a copy from before that start.
    Forgotten,
}

impl Starts {
    /// Reads the file. A missing one counts as an old one: the peers detect both.
    pub(crate) fn load<F: Fs>(directory: &NodeDirectory<F>) -> Result<Self> {
        let bytes = directory.starts().load().map_err(Error::storage)?;
        let stored = bytes.and_then(|bytes| postcard::from_bytes::<Self>(&bytes).ok());
        let own = Start { directory: directory.identity().incarnation as u32, ..Start::default() };
        let stored = stored.filter(|stored| stored.own.directory == own.directory);
        Ok(stored.unwrap_or(Self { own, ..Self::default() }))
    }

    /// Stores that `run` starts on the directory, before any of its logs is opened.
    pub fn begin<F: Fs>(directory: &NodeDirectory<F>, run: Run) -> Result<Self> {
        let mut starts = Self::load(directory)?;
        starts.count(run);
        starts.save(directory.starts()).map_err(Error::storage)?;
        Ok(starts)
    }

    pub(super) fn save<F: Fs>(&self, file: &StartsFile<F>) -> Result<(), DiskError> {
        let mut bytes = [0; viesti_archive::MAX_RECORD_LENGTH];
        // Only absurdly large numbers overflow the buffer, and the next start replaces those.
        postcard::to_slice(self, &mut bytes).map_or(Ok(()), |bytes| file.save(bytes))
    }

    fn count(&mut self, run: Run) {
        (self.own.number, self.own.run) = (self.own.number.saturating_add(1), run.0 as u32);
    }

    /// The latest start.
    pub fn own(&self) -> Start {
        self.own
    }

    /// Checks `start`, which `peer` has stored for this node, against this directory's record.
    pub fn recall(&self, peer: NodeId, start: Start) -> Recall {
        let told = self.peer(peer).map_or(0, |peer| peer.told);
        if start.directory != self.own.directory {
            Recall::OtherDirectory
        } else if start.number <= self.settled.max(told) {
            Recall::Known
        } else {
            Recall::Forgotten
        }
    }

    /// Handles a rollback: numbers this start above `forgotten`, and doubts all older vote records.
    pub fn overtake(&mut self, forgotten: Start) {
        self.settled = self.settled.max(forgotten.number);
        self.own.number = self.own.number.max(forgotten.number).saturating_add(1);
        self.doubted = self.own.number;
    }

    /// The stored start of another node.
    pub fn of_peer(&self, id: NodeId) -> Option<Start> {
        self.peer(id)?.start
    }

    /// Stores `start` as the latest start of the node `id`.
    pub fn note_peer(&mut self, id: NodeId, start: Start) {
        let old = self.change(id, |peer| peer.start.replace(start));
        if let Some(old) = old.filter(|old| old.directory != start.directory) {
            if self.replaced.is_full() {
                self.replaced.remove(0);
            }
            self.replaced.push((id, old));
        }
    }

    /// Notes that the peer runs on `directory`. If that is a directory that it had replaced, the
    /// start stored for that directory becomes current again, and this returns true.
    pub fn note_directory(&mut self, id: NodeId, directory: u32) -> bool {
        let found =
            self.replaced.iter().position(|(node, old)| (*node, old.directory) == (id, directory));
        let old = found.map(|index| self.replaced.remove(index));
        old.map(|(_, old)| self.note_peer(id, old)).is_some()
    }

    /// Notes that the peer is about to store our current start. Returns whether anything changed.
    pub fn note_told(&mut self, id: NodeId) -> bool {
        let number = self.own.number;
        self.change(id, |peer| std::mem::replace(&mut peer.told, number) != number)
    }

    fn peer(&self, id: NodeId) -> Option<&Peer> {
        self.peers.iter().find(|peer| peer.id == id)
    }

    fn change<T>(&mut self, id: NodeId, change: impl FnOnce(&mut Peer) -> T) -> T {
        let mut peer = self.peer(id).copied().unwrap_or(Peer { id, start: None, told: 0 });
        let outcome = change(&mut peer);
        self.peers.retain(|other| other.id != id);
        // With the table full, the least recently updated peer is taken to have left the cluster.
        if self.peers.is_full() {
            self.peers.remove(0);
        }
        self.peers.push(peer);
        outcome
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PEER: NodeId = NodeId(1);

    fn known_to_peer(mut starts: Starts) -> Starts {
        starts.note_told(PEER);
        starts
    }

    fn after_runs(mut starts: Starts, runs: std::ops::Range<u64>) -> Starts {
        runs.for_each(|run| starts.count(Run(run)));
        starts
    }

    #[test]
    fn a_start_that_a_copy_lacks_is_forgotten_though_its_number_comes_again() {
        let copy = known_to_peer(after_runs(Starts::default(), 1..4));
        let seen = after_runs(copy.clone(), 10..11).own();
        for restarts in 1..20 {
            let mut starts = after_runs(copy.clone(), 20..20 + restarts);
            assert!(starts.recall(PEER, seen) == Recall::Forgotten);
            starts.overtake(seen);
            assert!(
                starts.recall(PEER, seen) == Recall::Known && starts.own().number > seen.number
            );
        }
    }

    #[test]
    fn a_peer_that_was_away_for_many_starts_accuses_nobody() {
        let starts = known_to_peer(after_runs(Starts::default(), 1..2));
        assert!(after_runs(starts.clone(), 2..100).recall(PEER, starts.own()) == Recall::Known);
    }

    #[test]
    fn a_directory_that_is_put_back_after_a_wipe_is_still_remembered() {
        let [old, new] = [1, 2].map(|directory| Start { directory, number: 7, run: 9 });
        let mut starts = Starts::default();
        starts.note_peer(PEER, old);
        starts.note_peer(PEER, new);
        assert!(!starts.note_directory(PEER, new.directory));
        assert!(starts.note_directory(PEER, old.directory));
        assert_eq!(starts.of_peer(PEER), Some(old));
    }

    #[test]
    fn the_largest_table_fits_its_file() {
        let (number, run) = (1 << 27, u32::MAX);
        let own = Start { directory: run, number, run };
        let mut starts =
            Starts { own, settled: number, stamped: number, doubted: number, ..Starts::default() };
        for id in 0..MAX_MEMBERS as u16 {
            starts.note_peer(NodeId(u16::MAX - id), own);
            starts.note_told(NodeId(u16::MAX - id));
        }
        starts.replaced = [(NodeId(u16::MAX), own); 2].into();
        assert!(postcard::to_stdvec(&starts).unwrap().len() <= viesti_archive::MAX_RECORD_LENGTH);
    }
}
