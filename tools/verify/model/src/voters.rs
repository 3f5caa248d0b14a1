//! Member ids and sets of them.

use std::fmt;

/// The largest cluster that the models can hold.
pub const MAX_VOTERS: usize = 5;

/// A member's index in its cluster.
pub type Id = u8;

/// The fewest of `voters` that make a majority.
pub fn majority(voters: u8) -> u8 {
    voters / 2 + 1
}

/// Refuses a cluster size that the models cannot hold.
pub fn check_count(voters: u8) -> Result<(), String> {
    if (1..=MAX_VOTERS).contains(&voters.into()) {
        return Ok(());
    }
    Err(format!(
        "the model cannot hold {voters} voters\n  help: set --voters from 1 to {MAX_VOTERS}"
    ))
}

/// A set of members.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Voters(u8);

impl fmt::Debug for Voters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.iter()).finish()
    }
}

impl Voters {
    pub fn from_bits(bits: u8) -> Self {
        Self(bits)
    }

    pub fn bits(self) -> u8 {
        self.0
    }

    pub fn with(self, id: Id) -> Self {
        Self(self.0 | 1 << id)
    }

    pub fn without(self, id: Id) -> Self {
        Self(self.0 & !(1 << id))
    }

    /// How many of these are in `others`.
    pub fn among(self, others: Self) -> u8 {
        Self(self.0 & others.0).count()
    }

    pub fn is_within(self, others: Self) -> bool {
        self.among(others) == self.count()
    }

    /// The set with `id` added if it was absent, and else taken out.
    pub fn toggled(self, id: Id) -> Self {
        Self(self.0 ^ 1 << id)
    }

    pub fn majority(self) -> u8 {
        majority(self.count())
    }

    pub fn contains(self, id: Id) -> bool {
        self.0 & 1 << id != 0
    }

    pub fn count(self) -> u8 {
        self.0.count_ones() as u8
    }

    pub fn iter(self) -> impl Iterator<Item = Id> {
        (0..MAX_VOTERS as Id).filter(move |&id| self.contains(id))
    }
}

impl FromIterator<Id> for Voters {
    fn from_iter<I: IntoIterator<Item = Id>>(ids: I) -> Self {
        ids.into_iter().fold(Self::default(), Self::with)
    }
}
