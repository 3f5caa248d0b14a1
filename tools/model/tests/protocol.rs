//! The protocol is safe within small bounds, and stops being so when any one rule is broken.

use stateright::{Checker, Expectation, HasDiscoveries, Model};
use viesti_model::protocol::properties::*;
use viesti_model::protocol::{Bounds, Flaw, Protocol};

const QUIET: Bounds =
    Bounds { voters: 3, elections: 2, handoffs: 0, messages: 0, crashes: 0, damages: 0 };

/// Visits every state, demanding that each is safe and that all of `reached` happen.
fn assert_safe(bounds: Bounds, reached: &[&'static str]) {
    let checker = Protocol::new(bounds, None).unwrap().search().spawn_dfs().join();
    for property in checker.model().properties() {
        if property.expectation == Expectation::Always {
            checker.assert_no_discovery(property.name);
        }
    }
    for name in reached {
        checker.assert_any_discovery(name);
    }
}

/// Demands a history that violates `property`, and that the sound rules cannot repeat.
fn assert_caught(flaw: Flaw, bounds: Bounds, property: &'static str) {
    let search = Protocol::new(bounds, Some(flaw)).unwrap().search();
    let checker = search.finish_when(HasDiscoveries::AnyOf([property].into())).spawn_dfs().join();
    let history = checker.assert_any_discovery(property).into_actions();

    let sound = Protocol::new(bounds, None).unwrap();
    let mut state = sound.init_states().remove(0);
    for action in history {
        let mut steps = sound.next_steps(&state).into_iter();
        match steps.find(|(allowed, _)| *allowed == action) {
            Some((_, next)) => state = next,
            None => break,
        }
    }
    assert!(
        (sound.property(property).condition)(&sound, &state),
        "fails without the flaw:\n{state}"
    );
}

#[test]
fn a_handoff_is_safe_through_a_crash_and_an_election() {
    assert_safe(Bounds { handoffs: 1, crashes: 1, ..QUIET }, &[HANDOFF, FAILED_HANDOFF, CUT]);
}

#[test]
fn a_handoff_is_safe_through_damage_and_an_election() {
    assert_safe(Bounds { handoffs: 1, damages: 1, ..QUIET }, &[HANDOFF, FAILED_HANDOFF, RECOVERY]);
}

#[test]
fn two_handoffs_in_one_election_are_safe() {
    assert_safe(Bounds { elections: 1, handoffs: 2, messages: 1, ..QUIET }, &[HANDOFF]);
}

#[test]
fn a_damaged_majority_loses_frames_only_with_a_warning() {
    assert_safe(Bounds { damages: 2, ..QUIET }, &[SALVAGE_LOSS, RECOVERY]);
}

#[test]
fn a_successor_named_by_id_leads_its_epoch_twice() {
    let bounds = Bounds { elections: 1, handoffs: 1, crashes: 1, ..QUIET };
    assert_caught(Flaw::SuccessorNamedById, bounds, ONE_LEADER);
}

#[test]
fn appending_after_end_of_stream_forks_the_log() {
    let bounds = Bounds { elections: 1, handoffs: 1, messages: 2, ..QUIET };
    assert_caught(Flaw::AppendAfterEndOfStream, bounds, NOTHING_LOST);
    assert_caught(Flaw::AppendAfterEndOfStream, bounds, FOLLOWERS_MATCH);
}

#[test]
fn an_unsynced_vote_elects_two_leaders() {
    assert_caught(Flaw::VoteNotSynced, Bounds { elections: 1, crashes: 1, ..QUIET }, ONE_LEADER);
}

#[test]
fn voting_while_recovering_commits_two_different_logs() {
    assert_caught(Flaw::VoteWhileRecovering, Bounds { damages: 1, ..QUIET }, COMMITTED_LOGS_AGREE);
}

#[test]
fn recovering_from_a_closed_leader_loses_its_successors_frames() {
    let bounds = Bounds { handoffs: 1, damages: 1, ..QUIET };
    assert_caught(Flaw::RecoverFromClosedLeader, bounds, NOTHING_LOST);
}

#[test]
fn committing_an_older_epochs_frame_loses_it() {
    assert_caught(Flaw::CommitOlderEpoch, Bounds { elections: 4, ..QUIET }, NOTHING_LOST);
}

#[test]
fn aligning_with_a_closed_leader_cuts_its_successors_frames() {
    let bounds = Bounds { handoffs: 1, crashes: 1, ..QUIET };
    assert_caught(Flaw::FollowBehindOwnLog, bounds, NOTHING_LOST);
}

#[test]
fn an_answer_to_an_earlier_run_ends_recovery_too_soon() {
    let bounds = Bounds { messages: 1, damages: 1, ..QUIET };
    assert_caught(Flaw::AnswerToEarlierRun, bounds, NOTHING_LOST);
}

#[test]
fn recovery_that_is_not_durable_is_undone_by_a_crash() {
    let bounds = Bounds { crashes: 1, damages: 1, ..QUIET };
    assert_caught(Flaw::RecoverBeforeDurable, bounds, NOTHING_LOST);
}

#[test]
fn bounds_too_large_to_hold_are_refused() {
    let refusal = |bounds| Protocol::new(bounds, None).unwrap_err();
    assert!(refusal(Bounds { voters: 0, ..QUIET }).contains("--voters"));
    assert!(refusal(Bounds { voters: 6, ..QUIET }).contains("--voters"));
    assert!(refusal(Bounds { handoffs: 6, ..QUIET }).contains("14 frames"));
    assert!(refusal(Bounds { crashes: 255, damages: 1, ..QUIET }).contains("restarts"));
}
