//! Who may found the log, and a member that is wiped and formatted again.
//!
//! A founding adds the incarnations that it knew. One member at most gets a second incarnation, so
//! a bit for each election says which of its two that is.

use super::state::{Member, State};
use super::{Action, Flaw, Protocol};
use crate::voters::Id;

impl Protocol {
    pub(super) fn founding_actions(&self, state: &State, id: Id, actions: &mut Vec<Action>) {
        if self.bounds.reformat && state.members.iter().all(|member| !member.reformatted) {
            actions.push(Action::Reformat { id });
        }
    }

    pub(super) fn reformat(&self, state: &mut State, id: Id) {
        let member = state.member_mut(id);
        *member = Member { reformatted: true, run: member.run + 1, ..Member::default() };
    }

    /// Whether `id`'s current incarnation is a member in `judge`'s log. An empty log accepts any.
    pub(super) fn is_member(&self, state: &State, judge: Id, id: Id) -> bool {
        let founding = state.member(judge).log.0.first().map(|frame| frame.epoch.election);
        !state.member(id).reformatted
            || founding.is_none_or(|election| state.founded_anew >> election & 1 == 1)
    }

    /// Whether the candidate `id` would found the log, with founders that share no incarnation. A
    /// majority of those could be a wiped member and one that never ran.
    pub(super) fn must_found_with_all(&self, state: &State, id: Id, has_reformatted: bool) -> bool {
        state.member(id).log.end() == 0
            && (self.bounds.separate || has_reformatted)
            && !self.has(Flaw::SeparateFoundersByMajority)
    }
}
