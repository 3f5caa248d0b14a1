use super::*;
use crate::format::Entry;
use crate::step::fixture::Fixture;

/// An empty log.
pub fn journal(fixture: &Fixture) -> Journal {
    let log = &fixture.cluster.logs[0];
    let terms = TermBuffers::anonymous(log.term_length, log.max_frame()).unwrap();
    Journal::new(terms, Default::default(), 0, EpochIndex::default(), log.founders.clone())
}

/// The bytes of a log with two frames, and the end of the first.
fn two_frames(fixture: &Fixture) -> (Vec<u8>, u64) {
    let mut leader = journal(fixture);
    let first = leader.append_entry(Entry::Suspend, 1).unwrap();
    let end = leader.append_entry(Entry::Resume, 2).unwrap();
    (leader.terms.slice(0, end).to_vec(), first)
}

#[test]
fn a_follower_admits_only_whole_frames() {
    let fixture = Fixture::new();
    let ((bytes, first), mut follower) = (two_frames(&fixture), journal(&fixture));
    follower.store(0, &bytes, 1024);
    for (received, end) in
        [(first - 1, 0), (first + 1, first), (bytes.len() as u64, bytes.len() as u64)]
    {
        assert_eq!((follower.admit(received, 1024), follower.end()), (Ok(()), end));
    }
}

#[test]
fn a_frame_that_does_not_chain_to_the_one_before_is_refused() {
    let fixture = Fixture::new();
    let ((bytes, first), mut follower) = (two_frames(&fixture), journal(&fixture));
    assert_eq!(follower.append_entry(Entry::Suspend, 7), Some(first));
    follower.store(first, &bytes[first as usize..], 1024);
    assert_eq!(follower.admit(bytes.len() as u64, 1024), Err(BadFrame::Corrupt));
    assert_eq!(follower.end(), first);
}

#[test]
fn the_commit_position_neither_falls_nor_passes_the_end() {
    let mut journal = journal(&Fixture::new());
    let end = journal.append_entry(Entry::Tick, 0).unwrap();
    for position in [u64::MAX, 0] {
        journal.commit_to(position);
        assert_eq!(journal.commit(), end);
    }
}
