//! Who holds a log, who votes, and who should lead.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Incarnation, NodeId};
use crate::step::Turn;

/// One member's place in a log's replica set.
#[derive(Clone, Debug, Eq, PartialEq, Serialize, Deserialize)]
pub struct Seat {
    /// Its node.
    pub id: NodeId,
    /// The life of its data that the seat belongs to. Another one has no vote.
    pub incarnation: Incarnation,
    /// It counts towards majorities.
    pub voter: bool,
    /// It was a voter until its disk was wiped, and is one again once it has caught up.
    pub regaining: bool,
    /// Higher leads first, and 0 never serves.
    pub priority: u8,
    /// Where it stands, or empty.
    pub zone: String,
}

/// A log's replica set. The newest one in a member's log is in force, committed or not.
#[derive(Clone, Debug, Eq, PartialEq, Serialize, Deserialize)]
pub struct Membership {
    /// The members, in the order of `replicas`.
    pub seats: Vec<Seat>,
    /// The operator chose that order, so it ranks the members.
    pub ordered: bool,
}

/// A member's claim to lead. Greater is better, and the fields count in order.
#[derive(Copy, Clone, Debug, Default, Eq, PartialEq, Ord, PartialOrd, Serialize, Deserialize)]
pub struct Rank {
    online: bool,
    in_zone: bool,
    priority: u8,
    earliness: u8,
    id: u16,
}

impl Rank {
    /// The claim of the same member when it may not serve.
    pub fn as_caretaker(self) -> Self {
        Self { online: false, in_zone: false, priority: 0, ..self }
    }
}

impl Membership {
    /// The seat of a node.
    pub fn seat(&self, id: NodeId) -> Option<&Seat> {
        self.seats.iter().find(|seat| seat.id == id)
    }

    /// The seat of a node, to change it.
    pub fn seat_mut(&mut self, id: NodeId) -> Option<&mut Seat> {
        self.seats.iter_mut().find(|seat| seat.id == id)
    }

    /// The seats that count towards majorities.
    pub fn voters(&self) -> impl Iterator<Item = &Seat> {
        self.seats.iter().filter(|seat| seat.voter)
    }

    /// How many voters make a majority.
    pub fn majority(&self) -> usize {
        self.voters().count() / 2 + 1
    }

    /// Whether this life of a node's data has a vote.
    pub fn votes(&self, id: NodeId, incarnation: Incarnation) -> bool {
        self.seat(id).is_some_and(|seat| seat.voter && seat.incarnation == incarnation)
    }

    /// Whether the same incarnations vote in both.
    pub fn has_voters_of(&self, other: &Self) -> bool {
        self.voters().count() == other.voters().count()
            && self.voters().all(|seat| other.votes(seat.id, seat.incarnation))
    }

    /// A hash of which nodes have seats, and which of them vote.
    pub fn hash_of_seats(&self) -> u32 {
        let hash =
            |seat: &Seat| xxh3_64_with_seed(&seat.id.0.to_le_bytes(), seat.voter.into()) as u32;
        self.seats.iter().map(hash).fold(1, u32::wrapping_add)
    }

    /// Whether a node may take ingress when it leads.
    pub fn serves(&self, id: NodeId) -> bool {
        self.seat(id).is_some_and(|seat| seat.voter && seat.priority > 0)
    }

    /// Whether any voter may take ingress.
    pub fn can_serve(&self) -> bool {
        self.voters().any(|seat| seat.priority > 0)
    }

    /// The one ranking behind elections, RESIGN and reclaim.
    pub fn rank(&self, id: NodeId, turn: &Turn<'_>) -> Rank {
        let mut seats = self.seats.iter().zip((0..=u8::MAX).rev());
        seats.find(|(seat, _)| seat.id == id).map_or_else(Rank::default, |(seat, earliness)| Rank {
            // A caretaker is the last resort, wherever it stands.
            online: seat.priority > 0 && !turn.is_offline(id),
            in_zone: seat.priority > 0 && !seat.zone.is_empty() && seat.zone == *turn.wanted_zone,
            priority: seat.priority,
            earliness: if self.ordered { earliness } else { 0 },
            id: id.0,
        })
    }

    /// The best-ranked voter that may serve.
    pub fn preferred(&self, turn: &Turn<'_>) -> Option<NodeId> {
        let servers = self.voters().filter(|seat| seat.priority > 0);
        servers.map(|seat| seat.id).max_by_key(|id| self.rank(*id, turn))
    }
}
