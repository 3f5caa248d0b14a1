//! Changes of the replica set.
//!
//! Only the voters are kept of a replica set. Every other member, new or removed, may follow and
//! report at any time, which covers whatever frames add and remove observers.

use super::leader::send;
use super::log::Kind;
use super::state::State;
use super::{Action, Flaw, Protocol};
use crate::voters::{Id, Voters};

impl Protocol {
    /// The voters as the member `id` knows them: those of its newest replica set, committed or not.
    pub(super) fn voters_at(&self, state: &State, id: Id) -> Voters {
        let member = state.member(id);
        let forgets = member.has_installed && self.has(Flaw::InstallForgetsReplicaSet);
        let newest = member.log.replica_set().filter(|&(_, end)| !forgets || end > member.snapshot);
        newest.map_or(state.founders, |(voters, _)| voters)
    }

    pub(super) fn membership_actions(&self, state: &State, id: Id, actions: &mut Vec<Action>) {
        if self.has(Flaw::RejoinUnderOldIncarnation)
            && state.is_removed(id)
            && state.member(id).run == 0
        {
            actions.push(Action::Rejoin { id });
        }
        if state.changes == self.bounds.changes || !self.may_change(state, id) {
            return;
        }
        // A leader hands off before its own vote is taken. A newcomer need not have caught up.
        let others = || state.ids().filter(move |&other| other != id);
        for member in others() {
            actions.push(Action::Change { id, member });
            if self.has(Flaw::TwoVotersAtOnce) {
                let later = others().filter(|&second| second > member);
                actions.extend(
                    later.map(|second| Action::ChangeTwo { id, members: [member, second] }),
                );
            }
        }
    }

    fn may_change(&self, state: &State, id: Id) -> bool {
        let member = state.member(id);
        // An observer that has won a salvage only hands off.
        if !member.is_leading() || member.log.is_closed() || !self.voters_at(state, id).contains(id)
        {
            return false;
        }
        let commit = state.commit_of(member.log.last_epoch());
        // A change in an earlier epoch commits beneath the epoch start.
        let pending = member.log.replica_set().filter(|&(_, end)| end > commit);
        let is_settled = pending.is_none_or(|(_, end)| !member.log.is_in_last_epoch(end));
        let is_established = commit > 0;
        // Without its epoch start, the flawed leader still knows what earlier ones committed.
        let is_inherited = || {
            pending.is_none_or(|(_, end)| {
                let mut streams = state.streams.iter();
                streams.any(|stream| {
                    stream.log.up_to(stream.commit).starts_with(member.log.up_to(end))
                })
            })
        };
        (is_established || self.has(Flaw::ChangeBeforeEpochStart) && is_inherited())
            && (is_settled || self.has(Flaw::ChangeBeforePrevious))
    }

    pub(super) fn change(&self, state: &mut State, id: Id, members: &[Id]) {
        state.changes += 1;
        let voters = members.iter().copied().fold(self.voters_at(state, id), Voters::toggled);
        send(state, id, Kind::ReplicaSet { voters });
        self.advance_commit(state, id);
    }
}

impl State {
    /// Whether `id` founded the log, and the newest committed replica set gives it no vote.
    pub(super) fn is_removed(&self, id: Id) -> bool {
        let newest = self.streams.iter().rfind(|stream| stream.commit > 0);
        let committed = newest.and_then(|stream| stream.log.prefix(stream.commit).replica_set());
        self.founders.contains(id) && committed.is_some_and(|(voters, _)| !voters.contains(id))
    }
}
