//! Raft's vote: the candidate's side, and the rule that voters judge by.

use arrayvec::ArrayVec;

use super::PeerId;
use super::canvass::Nomination;
use super::vote_store::VoteStore;
use crate::log::Journal;
use crate::step::{NodeView, Step, StepContext};
use crate::types::{Instant, MAX_MEMBERS, NodeId, Reason};
use crate::wire::{Peer, Sender, Vote, VoteRequest};

/// Gives the vote that `request` asks for, if the rules allow. A refusal changes nothing, so a
/// candidate that cannot win does not disturb one that can.
pub(super) fn grant(
    vote_store: &mut VoteStore,
    candidate: Sender,
    request: VoteRequest,
    journal: &Journal,
) -> bool {
    // A member that lost bytes cannot tell whether the candidate has all that it once reported.
    let may_judge = !journal.is_cutting()
        && !vote_store.record.outdates(request.log.position, journal)
        && (request.salvage || !vote_store.record.recovering || planted!("vote-while-recovering"));
    may_judge && request.log >= journal.log_end() && vote_store.vote(request.election, candidate)
}

pub(super) enum Tally {
    Open,
    Won,
    Failed,
}

pub(super) struct Candidacy {
    pub request: VoteRequest,
    /// Set if the candidate may lack committed frames: the reason that its epoch start will give.
    pub doubt: Option<Reason>,
    /// In a salvage only these processes' votes count. They were running before the vote began, so
    /// anything that they have forgotten is older than every vote of this election.
    canvassed: ArrayVec<PeerId, MAX_MEMBERS>,
    pub votes: ArrayVec<PeerId, MAX_MEMBERS>,
    ask_at: Instant,
    stood_at: Instant,
    deadline: Instant,
}

impl Candidacy {
    pub fn stand(
        nomination: Nomination,
        vote_store: &mut VoteStore,
        journal: &Journal,
        step: &Step<'_>,
        node: &NodeView<'_>,
    ) -> Option<Self> {
        let Nomination { election, salvage, doubt, canvassed } = nomination;
        vote_store.vote(election, node.me).then(|| Self {
            request: VoteRequest { election, log: journal.log_end(), salvage },
            doubt,
            canvassed,
            votes: ArrayVec::new(),
            ask_at: step.now(),
            stood_at: step.now(),
            deadline: step.now() + node.settings.timing.election_timeout,
        })
    }

    pub fn on_vote(&mut self, from: PeerId, vote: Vote, journal: &Journal, node: &NodeView<'_>) {
        // Requests leave before our own vote is synced, so an earlier run may have stood in this
        // same election with a longer log.
        let ours = vote.election == self.request.election
            && vote.run == node.me.run
            && (!self.request.salvage || self.canvassed.contains(&from));
        if ours
            && journal.membership().votes(from.id, from.incarnation)
            && !self.has_vote_of(from.id)
        {
            let _ = self.votes.try_push(from);
        }
    }

    fn has_vote_of(&self, id: NodeId) -> bool {
        self.votes.iter().any(|voter| voter.id == id)
    }

    pub fn poll(
        &mut self,
        vote_store: &VoteStore,
        journal: &Journal,
        cx: &mut StepContext<'_>,
    ) -> Tally {
        let membership = journal.membership();
        let needed =
            if self.request.salvage { membership.voters().count() } else { membership.majority() };
        let own = usize::from(membership.votes(cx.node.me.node, cx.node.incarnation));
        if !vote_store.is_synced() {
            // A slow disk is no reason to start over: the next election would wait for it too.
            // The voters' disks may be as slow, as when many logs elect at once.
            let waited = cx.step.now() - self.stood_at;
            self.deadline = cx.step.now() + cx.node.settings.timing.election_timeout + 2 * waited;
        } else if self.votes.len() + own >= needed {
            return Tally::Won;
        }
        if cx.step.alarm.due(self.deadline) {
            return Tally::Failed;
        }
        if cx.step.alarm.due(self.ask_at) {
            self.ask_at = cx.step.now() + cx.node.settings.timing.heartbeat();
            for member in membership.voters() {
                if member.id != cx.node.me.node && !self.has_vote_of(member.id) {
                    cx.effects.send(member.id, Peer::VoteRequest(self.request));
                }
            }
        }
        Tally::Open
    }
}
