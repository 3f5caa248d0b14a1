//! Who holds a log, who votes, and who should lead.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Incarnation, NodeId};

/// One member's place in a log's replica set.
#[derive(Clone, Debug, Eq, PartialEq, Serialize, Deserialize)]
pub struct MemberConfig {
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
    pub members: Vec<MemberConfig>,
    /// The operator chose that order, so it ranks the members.
    pub ordered: bool,
}

/// A member's claim to lead. Greater is better, and the fields count in order.
#[derive(Copy, Clone, Debug, Default, Eq, PartialEq, Ord, PartialOrd, Serialize, Deserialize)]
pub struct Rank {
    pub(crate) online: bool,
    pub(crate) in_zone: bool,
    pub(crate) priority: u8,
    pub(crate) earliness: u8,
    pub(crate) id: u16,
}

impl Rank {
    /// The claim of the same member when it may not serve.
    pub fn as_caretaker(self) -> Self {
        Self { online: false, in_zone: false, priority: 0, ..self }
    }
}

impl Membership {
    /// The seat of a node.
    pub fn member(&self, id: NodeId) -> Option<&MemberConfig> {
        self.members.iter().find(|member| member.id == id)
    }

    /// The seat of a node, to change it.
    pub fn member_mut(&mut self, id: NodeId) -> Option<&mut MemberConfig> {
        self.members.iter_mut().find(|member| member.id == id)
    }

    /// The seats that count towards majorities.
    pub fn voters(&self) -> impl Iterator<Item = &MemberConfig> {
        self.members.iter().filter(|member| member.voter)
    }

    /// How many voters make a majority.
    pub fn majority(&self) -> usize {
        self.voters().count() / 2 + 1
    }

    /// Whether this life of a node's data has a vote.
    pub fn votes(&self, id: NodeId, incarnation: Incarnation) -> bool {
        self.member(id).is_some_and(|member| member.voter && member.incarnation == incarnation)
    }

    /// Whether the same incarnations vote in both.
    pub fn has_voters_of(&self, other: &Self) -> bool {
        self.voters().count() == other.voters().count()
            && self.voters().all(|member| other.votes(member.id, member.incarnation))
    }

    /// A hash of which nodes have seats, and which of them vote.
    pub fn hash_of_members(&self) -> u32 {
        let hash = |member: &MemberConfig| {
            xxh3_64_with_seed(&member.id.0.to_le_bytes(), member.voter.into()) as u32
        };
        self.members.iter().map(hash).fold(1, u32::wrapping_add)
    }

    /// Whether a node may take ingress when it leads.
    pub fn serves(&self, id: NodeId) -> bool {
        self.member(id).is_some_and(|member| member.voter && member.priority > 0)
    }

    /// Whether any voter may take ingress.
    pub fn can_serve(&self) -> bool {
        self.voters().any(|member| member.priority > 0)
    }
}
