//! Who holds a log, who votes, and who should lead.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Incarnation, NodeId};

/// One member's entry in a log's replica set.
#[derive(Clone, Debug, Eq, PartialEq, Serialize, Deserialize)]
pub struct MemberConfig {
    /// Its node.
    pub id: NodeId,
    /// The incarnation that this entry is for. Any other incarnation of the node has no vote.
    pub incarnation: Incarnation,
    /// It counts towards majorities.
    pub voter: bool,
    /// It was a voter until its disk was wiped, and is one again once it has caught up.
    pub regaining: bool,
    /// Higher leads first, and 0 never serves.
    pub priority: u8,
    /// Its zone, or empty.
    pub zone: String,
}

/// A log's replica set. The newest one in a member's log is in force, committed or not.
#[derive(Clone, Debug, Eq, PartialEq, Serialize, Deserialize)]
pub struct Membership {
    /// The members, in the order of `replicas`.
    pub members: Vec<MemberConfig>,
    /// The operator wrote `replicas`, so an earlier member ranks higher.
    pub ordered: bool,
}

/// A member's rank as a possible leader. Greater is better, and the fields compare in order.
#[derive(Copy, Clone, Debug, Default, Eq, PartialEq, Ord, PartialOrd, Serialize, Deserialize)]
pub struct Rank {
    pub(crate) online: bool,
    pub(crate) in_zone: bool,
    pub(crate) priority: u8,
    pub(crate) earliness: u8,
    pub(crate) id: u16,
}

impl Rank {
    /// The same member's rank as a caretaker: a leader that serves no clients and only hands off.
    pub fn as_caretaker(self) -> Self {
        Self { online: false, in_zone: false, priority: 0, ..self }
    }
}

impl Membership {
    /// A node's entry, if the node is a member.
    pub fn member(&self, id: NodeId) -> Option<&MemberConfig> {
        self.members.iter().find(|member| member.id == id)
    }

    /// A node's entry, for changing.
    pub fn member_mut(&mut self, id: NodeId) -> Option<&mut MemberConfig> {
        self.members.iter_mut().find(|member| member.id == id)
    }

    /// The members that count towards majorities.
    pub fn voters(&self) -> impl Iterator<Item = &MemberConfig> {
        self.members.iter().filter(|member| member.voter)
    }

    /// How many voters make a majority.
    pub fn majority(&self) -> usize {
        self.voters().count() / 2 + 1
    }

    /// Whether this incarnation of the node is a voter.
    pub fn votes(&self, id: NodeId, incarnation: Incarnation) -> bool {
        self.member(id).is_some_and(|member| member.voter && member.incarnation == incarnation)
    }

    /// Whether both replica sets have the same voters, with the same incarnations.
    pub fn has_voters_of(&self, other: &Self) -> bool {
        self.voters().count() == other.voters().count()
            && self.voters().all(|member| other.votes(member.id, member.incarnation))
    }

    /// A hash of which nodes are members and which of them vote, in any order.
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
