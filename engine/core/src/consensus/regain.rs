//! Gives a member whose disk was wiped its vote back, in two changes of the replica set.
//!
//! The first change takes the vote from the old incarnation, whose promises are lost. The second
//! gives the vote to the new incarnation, once that has caught up.

use super::Leader;
use crate::log::Journal;
use crate::step::StepContext;
use crate::types::{MAX_VOTERS, MemberConfig};

pub(super) fn poll(leader: &mut Leader, journal: &mut Journal, cx: &mut StepContext<'_>) {
    let membership = journal.membership();
    leader.challenge_strangers(membership);
    let changed = leader.followers().iter().find_map(|follower| {
        let member = membership.member(follower.id)?;
        let incarnation = follower.process?.incarnation;
        if incarnation != member.incarnation {
            follower.proof.filter(|proof| follower.report.probe >= *proof)?;
            Some(MemberConfig {
                incarnation,
                voter: false,
                regaining: member.voter || member.regaining,
                ..member.clone()
            })
        } else if member.regaining
            && membership.voters().count() < MAX_VOTERS
            && follower.is_ready_to_vote(journal, &cx.step, &cx.node)
        {
            Some(MemberConfig { voter: true, regaining: false, ..member.clone() })
        } else {
            None
        }
    });
    let Some(changed) = changed else { return };
    let mut membership = membership.clone();
    if let Some(member) = membership.member_mut(changed.id) {
        *member = changed;
    }
    leader.change_membership(membership, journal, cx);
}
