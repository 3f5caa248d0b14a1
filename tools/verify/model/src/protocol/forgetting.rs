//! Members whose files went back in time, and how a leader takes them back.
//!
//! Such a member may have forgotten a vote that is still on its way, or that elected a later leader.
//! So it follows only a leader that no such vote can depose.

use super::log::Epoch;
use super::state::{Confirmation, Member, Role, State};
use super::{Action, Flaw, Protocol};
use crate::voters::Id;

impl Protocol {
    pub(super) fn forgetting_actions(&self, state: &State, id: Id, actions: &mut Vec<Action>) {
        let member = state.member(id);
        if state.rollbacks < self.bounds.rollbacks {
            let mut offer = |tail_of, keep| {
                for keeps_election in [false, true] {
                    actions.push(Action::RollBack { id, tail_of, keep, keeps_election });
                }
            };
            (0..=member.log.end()).for_each(|keep| offer(None, keep));
            // An earlier state may hold a tail that has been cut since.
            for stream in state.streams.iter().filter(|it| it.epoch() < member.log.last_epoch()) {
                let is_cut = |keep: &u8| {
                    stream.log.is_in_last_epoch(*keep)
                        && !member.log.0.starts_with(stream.log.up_to(*keep))
                };
                (1..=stream.log.end())
                    .filter(is_cut)
                    .for_each(|keep| offer(Some(stream.epoch()), keep));
            }
        }
        if !member.forgot {
            return;
        }
        for leader in state.ids().filter(|&leader| state.member(leader).is_leading()) {
            let epoch = state.member(leader).log.last_epoch();
            let heard =
                member.confirmation.filter(|it| it.epoch == epoch).unwrap_or_default().heard;
            for voter in self.voters_at(state, leader).iter() {
                let other = state.member(voter);
                let follows = matches!(other.role, Role::Following { .. })
                    && other.election == epoch.election;
                if voter != id && !heard.contains(voter) && (follows || other.forgot) {
                    actions.push(Action::Echo { id: voter, leader, asker: id });
                }
            }
        }
    }

    pub(super) fn roll_back(
        &self,
        state: &mut State,
        id: Id,
        (tail_of, keep): (Option<Epoch>, u8),
        keeps_election: bool,
    ) {
        state.rollbacks += 1;
        let log = match tail_of {
            Some(epoch) => state.stream_mut(epoch).log.prefix(keep),
            None => state.member(id).log.prefix(keep),
        };
        let member = state.member_mut(id);
        *member = Member {
            election: if keeps_election { member.election } else { log.last_epoch().election },
            recovering: true,
            forgot: true,
            rolled_back: true,
            reformatted: member.reformatted,
            durable: keep,
            log,
            run: member.run + 1,
            ..Member::default()
        };
        for other in &mut state.members {
            if let Role::Standing(tally) = &mut other.role {
                tally.invited = tally.invited.without(id);
            }
        }
    }

    /// `id` answers a probe that `leader` sent after `asker` had asked to align.
    pub(super) fn echo(&self, state: &mut State, id: Id, leader: Id, asker: Id) {
        let (epoch, forgot) = (state.member(leader).log.last_epoch(), state.member(id).forgot);
        let confirmation = &mut state.member_mut(asker).confirmation;
        let Confirmation { heard, following, .. } =
            confirmation.filter(|it| it.epoch == epoch).unwrap_or_default();
        let following = if forgot { following } else { following.with(id) };
        *confirmation = Some(Confirmation { epoch, heard: heard.with(id), following });
    }

    /// Whether `leader` may answer the forgetful `id`.
    pub(super) fn is_confirmed(&self, state: &State, id: Id, leader: Id) -> bool {
        let (log, voters) = (&state.member(leader).log, self.voters_at(state, leader));
        let epoch = log.last_epoch();
        let Confirmation { heard, following, .. } =
            state.member(id).confirmation.filter(|it| it.epoch == epoch).unwrap_or_default();
        // Until then a candidate that is no voter here, and so is not asked, could still win.
        let commit = state.commit_of(epoch);
        let is_settled = commit > 0 && log.replica_set().is_none_or(|(_, end)| end <= commit);
        let all_heard = voters.without(id).without(leader).is_within(heard);
        self.has(Flaw::RecoverUnconfirmed)
            || ((is_settled || self.has(Flaw::ConfirmBeforeCommit))
                && (all_heard || self.has(Flaw::ConfirmByMajority))
                && voters.among(following.with(leader)) >= voters.majority())
    }
}
