//! The readers at a log's end. Each keeps its place from commit to commit, so none allocates.

use crate::types::Instant;
use crate::wire::Address;

#[derive(Copy, Clone)]
pub(super) struct Idle {
    pub position: u64,
    pub until: Instant,
    /// How many more times to send it the same bytes, unless it asks for more.
    pub wakings: u8,
}

#[derive(Copy, Clone, Eq, PartialEq)]
pub(super) enum Stage {
    Idle,
    /// It is to be served in turn.
    Woken,
    /// The reader was sent bytes unasked, and has not asked since.
    Unanswered,
}

struct Place {
    client: Address,
    reader: Idle,
    /// `None` while the reader is not waiting.
    stage: Option<Stage>,
}

#[derive(Default)]
pub(super) struct Waiting {
    /// In the order of their addresses.
    places: Vec<Place>,
    /// How many are in each stage.
    counts: [usize; 3],
    /// No place before this one is woken.
    next: usize,
}

impl Waiting {
    #[inline]
    pub fn total(&self) -> usize {
        self.counts.iter().sum()
    }

    pub fn has(&self, stage: Stage) -> bool {
        self.counts[stage as usize] > 0
    }

    pub fn insert(&mut self, client: Address, reader: Idle, stage: Stage) {
        let is_full = self.places.len() == self.places.capacity();
        if is_full && self.find(client).is_err() && 2 * self.total() < self.places.len() {
            self.sweep(Instant::ZERO);
        }
        let index = self.find(client).unwrap_or_else(|index| {
            self.places.insert(index, Place { client, reader, stage: None });
            index
        });
        self.places[index].reader = reader;
        self.set(index, Some(stage));
    }

    /// Removes a reader, and returns the stage that it was in.
    pub fn remove(&mut self, client: Address) -> Option<Stage> {
        self.set(self.find(client).ok()?, None)
    }

    /// Wakes all that are in `stage`.
    pub fn wake(&mut self, stage: Stage) {
        if self.has(stage) {
            let sleepers = self.places.iter_mut().filter(|place| place.stage == Some(stage));
            sleepers.for_each(|place| place.stage = Some(Stage::Woken));
            self.counts[Stage::Woken as usize] += std::mem::take(&mut self.counts[stage as usize]);
            self.next = 0;
        }
    }

    pub fn take_woken(&mut self) -> Option<(Address, Idle)> {
        let rest = self.places.get(self.next..).filter(|_| self.has(Stage::Woken))?;
        self.next += rest.iter().position(|place| place.stage == Some(Stage::Woken))?;
        self.set(self.next, None);
        Some((self.places[self.next].client, self.places[self.next].reader))
    }

    /// Frees the places of those that have left, and of the idle ones whose time is up.
    pub fn sweep(&mut self, now: Instant) {
        self.places.retain(|place| {
            let is_over = place.stage == Some(Stage::Idle) && now >= place.reader.until;
            self.counts[Stage::Idle as usize] -= usize::from(is_over);
            place.stage.is_some() && !is_over
        });
        self.next = 0;
    }

    fn find(&self, client: Address) -> Result<usize, usize> {
        self.places.binary_search_by_key(&client, |place| place.client)
    }

    fn set(&mut self, index: usize, stage: Option<Stage>) -> Option<Stage> {
        let old = std::mem::replace(&mut self.places[index].stage, stage);
        old.into_iter().for_each(|old| self.counts[old as usize] -= 1);
        stage.into_iter().for_each(|new| self.counts[new as usize] += 1);
        old
    }
}
