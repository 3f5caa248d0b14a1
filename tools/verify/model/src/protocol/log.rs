//! Epochs, frames and logs. A position counts frames rather than bytes.

use std::fmt;
use std::hash::{Hash, Hasher};

use arrayvec::ArrayVec;

use crate::voters::{Id, Voters};

/// The longest log that the model can hold.
pub const MAX_FRAMES: usize = 12;

/// One leader's period of leadership. The default is older than any leader.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Epoch {
    /// The election that began this line of leaders.
    pub election: u8,
    /// How many handoffs there have been since.
    pub handoffs: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    EpochStart { tail_may_be_lost: bool },
    Message,
    EndOfStream { successor: Id, run: u8 },
    ReplicaSet { voters: Voters },
}

/// A frame needs no payload: its epoch and position tell it from every other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    pub epoch: Epoch,
    pub kind: Kind,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Log(pub ArrayVec<Frame, MAX_FRAMES>);

/// One word a frame, since hashing logs field by field is much of a search's work.
impl Hash for Log {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u8(self.end());
        for &Frame { epoch: Epoch { election, handoffs }, kind } in self.0.as_slice() {
            let [tag, first, second] = match kind {
                Kind::EpochStart { tail_may_be_lost } => [0, tail_may_be_lost as u8, 0],
                Kind::Message => [1, 0, 0],
                Kind::EndOfStream { successor, run } => [2, successor, run],
                Kind::ReplicaSet { voters } => [3, voters.bits(), 0],
            };
            hasher.write_u64(u64::from_le_bytes([election, handoffs, tag, first, second, 0, 0, 0]));
        }
    }
}

impl Log {
    pub fn end(&self) -> u8 {
        self.0.len() as u8
    }

    pub fn up_to(&self, position: u8) -> &[Frame] {
        &self.0[..position.into()]
    }

    pub fn cut(&mut self, position: u8) {
        self.0.truncate(position.into());
    }

    pub fn last_epoch(&self) -> Epoch {
        self.0.last().map(|frame| frame.epoch).unwrap_or_default()
    }

    pub fn prefix(&self, position: u8) -> Self {
        Self(self.up_to(position).iter().copied().collect())
    }

    /// The voters of the newest replica set, and the position after its frame.
    pub fn replica_set(&self) -> Option<(Voters, u8)> {
        self.0.iter().enumerate().rev().find_map(|(index, frame)| match frame.kind {
            Kind::ReplicaSet { voters } => Some((voters, index as u8 + 1)),
            _ => None,
        })
    }

    /// What elections compare.
    pub fn freshness(&self) -> (Epoch, u8) {
        (self.last_epoch(), self.end())
    }

    /// The newest epoch here that is not after `epoch`, and where it ends.
    pub fn end_of(&self, epoch: Epoch) -> (Epoch, u8) {
        match self.0.iter().rposition(|frame| frame.epoch <= epoch) {
            Some(index) => (self.0[index].epoch, index as u8 + 1),
            None => (Epoch::default(), 0),
        }
    }

    /// Whether the frame that ends at `position` is of the log's last epoch.
    pub fn is_in_last_epoch(&self, position: u8) -> bool {
        let frame = self.up_to(position).last();
        frame.is_some_and(|frame| frame.epoch == self.last_epoch())
    }

    /// Whether the last epoch has sent end of stream.
    pub fn is_closed(&self) -> bool {
        let epoch = self.last_epoch();
        self.0
            .iter()
            .any(|frame| frame.epoch == epoch && matches!(frame.kind, Kind::EndOfStream { .. }))
    }

    /// Whether an epoch after `epoch` began by warning that a tail may be lost.
    pub fn warns_of_loss_after(&self, epoch: Epoch) -> bool {
        let warning = Kind::EpochStart { tail_may_be_lost: true };
        self.0.iter().any(|frame| frame.epoch > epoch && frame.kind == warning)
    }
}

impl fmt::Display for Epoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.election, self.handoffs)
    }
}

impl fmt::Display for Log {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let frames = self.0.iter().map(|Frame { epoch, kind }| match kind {
            Kind::EpochStart { tail_may_be_lost: false } => format!("start {epoch}"),
            Kind::EpochStart { tail_may_be_lost: true } => format!("salvage {epoch}"),
            Kind::Message => "message".to_owned(),
            Kind::EndOfStream { successor, run } => format!("end to {successor} run {run}"),
            Kind::ReplicaSet { voters } => format!("voters {voters:?}"),
        });
        write!(f, "[{}]", frames.collect::<Vec<_>>().join(", "))
    }
}
