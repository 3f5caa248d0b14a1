use super::*;
use crate::log::tests::journal;
use crate::step::fixture::Fixture;
use crate::types::Incarnation;
use crate::wire::{Health, MemberSet};

/// The leader of election 2, and the end of the frames that it has from election 1.
fn elected(fixture: &mut Fixture) -> (Leader, Journal, u64) {
    let mut journal = journal(fixture);
    let mut lead = |election, journal: &mut Journal| {
        let (cx, epoch) = (&mut fixture.cx(), Epoch { election, handoffs: 0 });
        let mut leader = Leader::new(epoch, Reason::Salvaged, journal, &cx.step, &cx.node);
        leader.start(false, journal, cx);
        leader
    };
    lead(1, &mut journal);
    let inherited = journal.end();
    (lead(2, &mut journal), journal, inherited)
}

/// Has node 1 say that it holds the log up to `held`, and returns whether the leader believes it.
fn report(leader: &mut Leader, journal: &mut Journal, held: u64, fixture: &mut Fixture) -> bool {
    let from = PeerId { id: NodeId(1), incarnation: Incarnation::FOUNDER, run: Run(2) };
    let report = Report { epoch: leader.epoch, held, received: held, ..Report::default() };
    let is_taken = leader.on_report(from, report, journal, Instant::ZERO);
    leader.advance_commit(journal, &fixture.cx().node);
    is_taken
}

#[test]
fn frames_of_an_older_election_commit_only_with_the_epoch_start() {
    let fixture = &mut Fixture::new();
    let (mut leader, mut journal, inherited) = elected(fixture);
    assert!(report(&mut leader, &mut journal, inherited, fixture));
    assert_eq!(journal.commit(), 0);
    let end = journal.end();
    assert!(report(&mut leader, &mut journal, end, fixture));
    assert_eq!(journal.commit(), end);
}

#[test]
fn a_report_beyond_the_end_of_the_log_is_dropped() {
    let fixture = &mut Fixture::new();
    let (mut leader, mut journal, _) = elected(fixture);
    let beyond = journal.end() + 1;
    assert!(!report(&mut leader, &mut journal, beyond, fixture));
    assert_eq!(journal.commit(), 0);
}

#[test]
fn nothing_is_appended_after_the_end_of_stream() {
    let fixture = &mut Fixture::new();
    let (mut leader, mut journal, _) = elected(fixture);
    let step = &fixture.cx().step;
    assert!(leader.appender(&mut journal, step).is_some());
    assert_eq!(leader.end_stream(None, Cause::Close, &mut journal, step), Some(journal.end()));
    assert!(leader.appender(&mut journal, step).is_none());
}

#[test]
fn the_replica_set_changes_only_after_the_epoch_start_and_the_last_change_have_committed() {
    let fixture = &mut Fixture::new();
    let (mut leader, mut journal, _) = elected(fixture);
    let set = journal.membership().clone();
    for _ in 0..2 {
        assert_eq!(leader.change_membership(set.clone(), &mut journal, &mut fixture.cx()), None);
        let end = journal.end();
        journal.commit_to(end);
        assert!(leader.change_membership(set.clone(), &mut journal, &mut fixture.cx()) > Some(end));
    }
}

#[test]
fn whom_a_member_does_not_hear_is_read_by_the_replica_set_that_it_holds() {
    let fixture = &mut Fixture::new();
    let (mut leader, mut journal, _) = elected(fixture);
    let (old, end) = (journal.membership().clone(), journal.end());
    report(&mut leader, &mut journal, end, fixture);
    let mut new = old.clone();
    new.members.reverse();
    leader.change_membership(new, &mut journal, &mut fixture.cx()).unwrap();

    let unheard = MemberSet::of(&old, |id| id == NodeId(0));
    let follower = leader.follower_mut(NodeId(1)).unwrap();
    follower.on_health(Health { unheard, ..Health::default() }, &journal, Instant::ZERO);
    assert_eq!([0, 2].map(|id| follower.is_deaf_to(NodeId(id))), [true, false]);
}
