//! The operator of a random run of one log, who changes the replica set while the faults go on.

use std::time::Duration;

use viesti_core::types::{MAX_VOTERS, RESEATED, Reseat, Seat};

use super::storm::{Step, Storm};
use crate::{Command, NodeId, Party, Reached};

impl Storm<'_> {
    /// Begins a change that concerns `node`. False if it could leave the harmed nodes a majority.
    pub fn reseat(&mut self, node: u16) -> bool {
        let (seats, random) = (self.sim.checks().committed_seats(), &mut self.plan.random);
        if seats.is_empty() {
            return false;
        }
        let seat = |id: NodeId| seats.iter().find(|seat| seat.id == id);
        let lacking =
            self.sim.nodes().map(NodeId).filter(|id| seat(*id).is_none_or(|it| !it.voter));
        // The founders must have room for their votes in the end.
        let may_vote = |id: &NodeId| {
            self.sim.hosts.len() <= MAX_VOTERS
                || self.sim.settings().founders.voters().any(|it| it.id == *id)
        };
        let lacking = random.choice(lacking.filter(may_vote).collect::<Vec<_>>());
        let id = NodeId(node);
        let (join, leave) = match (random.u8(..8), lacking) {
            (0..3, Some(other)) => (Some((other, true)), None),
            (3..5, Some(other)) if other != id => (Some((other, true)), Some(id)),
            (chance, _) if chance % 2 == 0 && seat(id).is_some() => (None, Some(id)),
            _ => (Some((id, false)), None),
        };
        let goal = Reseat { join, leave, campaign: 0 };
        if !self.admit(self.sim.focus, goal) {
            return false;
        }
        let call = self.ask_reseat(goal);
        self.within(self.timeout / 8, Step::Pursue(goal, call));
        true
    }

    fn ask_reseat(&mut self, goal: Reseat) -> Party {
        let call =
            self.sim.begin_command(Command::Reseat(goal), Duration::from_nanos(self.timeout));
        self.load.calls.push(call);
        call
    }

    /// Asks again, until the goal is reached or refused. Several may be pursued at once.
    pub fn pursue(&mut self, goal: Reseat, call: Party) {
        let call = match self.sim.outcome(call) {
            Some(Ok(RESEATED)) => return self.sim.coverage.hit(Reached::Reseated),
            Some(Err(_)) => return self.sim.coverage.hit(Reached::ReseatRefused),
            Some(Ok(_)) if self.plan.random.u8(..16) == 0 => return,
            Some(Ok(_)) => self.ask_reseat(goal),
            None => call,
        };
        self.within(self.timeout / 8, Step::Pursue(goal, call));
    }

    /// Asks for one step towards a set in which every node has a seat and every founding voter its vote.
    pub fn restore_seats(&mut self) -> Option<Party> {
        let leader = self.sim.leader().filter(|_| !self.sim.has_catalog)?;
        let membership = self.sim.member(leader).journal.membership();
        // After a wipe or a forced recovery, seats must come back unasked.
        let demoted = |founder: &&Seat| self.electorates[0].demoted >> founder.id.0 & 1 == 1;
        let founder =
            self.sim.settings().founders.seats.iter().filter(demoted).find(|founder| {
                membership
                    .seat(founder.id)
                    .is_none_or(|it| founder.voter && !it.voter && !it.regaining)
            })?;
        let join = Some((founder.id, founder.voter));
        Some(self.ask_reseat(Reseat { join, leave: None, campaign: 0 }))
    }
}
