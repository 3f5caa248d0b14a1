//! Ranks members by what this node knows of tags and zones.

use super::Turn;
use crate::types::{Membership, NodeId, Rank};

impl Membership {
    /// The one ranking behind elections, RESIGN and reclaim.
    pub fn rank(&self, id: NodeId, turn: &Turn<'_>) -> Rank {
        let mut members = self.members.iter().zip((0..=u8::MAX).rev());
        members.find(|(member, _)| member.id == id).map_or_else(
            Rank::default,
            |(member, earliness)| Rank {
                // A caretaker is the last resort, wherever it stands.
                online: member.priority > 0 && !turn.is_offline(id),
                in_zone: member.priority > 0
                    && !member.zone.is_empty()
                    && member.zone == *turn.wanted_zone,
                priority: member.priority,
                earliness: if self.ordered { earliness } else { 0 },
                id: id.0,
            },
        )
    }

    /// The best-ranked voter that may serve.
    pub fn preferred(&self, turn: &Turn<'_>) -> Option<NodeId> {
        let servers = self.voters().filter(|member| member.priority > 0);
        servers.map(|member| member.id).max_by_key(|id| self.rank(*id, turn))
    }
}
