//! Gives a member whose disk was wiped its vote back, in two changes of the replica set.
//!
//! The first takes the vote from the old incarnation, whose promises are lost. The second gives it
//! to the new one, once that has caught up.

use super::Leader;
use crate::log::Journal;
use crate::step::Turn;
use crate::types::{MAX_VOTERS, Seat};

pub(super) fn poll(leader: &mut Leader, journal: &mut Journal, turn: &mut Turn<'_>) {
    let membership = journal.membership();
    leader.challenge_strangers(membership);
    let changed = leader.followers().iter().find_map(|follower| {
        let seat = membership.seat(follower.id)?;
        let incarnation = follower.process?.incarnation;
        if incarnation != seat.incarnation {
            follower.proof.filter(|proof| follower.report.probe >= *proof)?;
            Some(Seat {
                incarnation,
                voter: false,
                regaining: seat.voter || seat.regaining,
                ..seat.clone()
            })
        } else if seat.regaining
            && membership.voters().count() < MAX_VOTERS
            && follower.is_ready_to_vote(journal, turn)
        {
            Some(Seat { voter: true, regaining: false, ..seat.clone() })
        } else {
            None
        }
    });
    let Some(changed) = changed else { return };
    let mut membership = membership.clone();
    if let Some(seat) = membership.seat_mut(changed.id) {
        *seat = changed;
    }
    leader.change_membership(membership, journal, turn);
}
