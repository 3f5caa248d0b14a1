//! Every toggle, flipped by a plain write to the mapped control file. The numbers are spelt out
//! here, as a program in another language would have them.

#![allow(unsafe_code)]

use std::fs::File;
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::MmapRaw;
use serde_json::Value;

use crate::bed::{Bed, STEADY, THREE_VOTERS, numbered};
use crate::process::{refused, wait_for, wait_until};

const INACTIVE: u64 = 0;
const NEUTRAL: u64 = 1;
const SUSPEND: u64 = 2;
const RESUME: u64 = 3;
const SNAPSHOT: u64 = 4;
const SHUTDOWN: u64 = 5;
const ABORT: u64 = 6;
const RESIGN: u64 = 8;

const DONE: u32 = 1;
const NOT_LEADER: u32 = 3;
const UNKNOWN_VALUE: u32 = 4;
const NOT_MEMBER: u32 = 5;

struct Toggle {
    map: MmapRaw,
    offset: usize,
}

impl Toggle {
    /// Maps a node's toggle from where `status --json` says it is.
    fn of(bed: &Bed, id: u16) -> Self {
        let place = wait_for("the node to answer", || {
            let status: Value = serde_json::from_str(&bed.run("status --json")).unwrap();
            status["logs"][0]["members"][usize::from(id)]["toggle"].as_object().cloned()
        });
        let file = File::options().read(true).write(true).open(place["file"].as_str().unwrap());
        let map = MmapRaw::map_raw(&file.unwrap()).unwrap();
        Self { map, offset: place["offset"].as_u64().unwrap() as usize }
    }

    /// The toggle, and the outcome beside it.
    fn words(&self) -> &[AtomicU64; 2] {
        assert!(self.offset.is_multiple_of(8) && self.offset + 16 <= self.map.len());
        // SAFETY: the words are aligned and inside a mapping that lives as long as `self`, and
        // every process reaches them atomically.
        unsafe { &*self.map.as_mut_ptr().add(self.offset).cast() }
    }

    #[track_caller]
    fn rests_at(&self, value: u64) {
        wait_until("the toggle to rest", || self.words()[0].load(Ordering::Acquire) == value);
    }

    /// Writes `value`, and returns the code of the outcome.
    #[track_caller]
    fn flip(&self, value: u64) -> u32 {
        let [toggle, outcome] = self.words();
        let before = outcome.load(Ordering::Acquire);
        toggle.store(value, Ordering::Release);
        let after = wait_for("an outcome", || {
            Some(outcome.load(Ordering::Acquire)).filter(|now| *now != before)
        });
        assert_eq!(after >> 32, (before >> 32) + 1, "outcomes are numbered in turn");
        after as u32
    }
}

fn leaders_toggle(bed: &Bed) -> Toggle {
    let toggle = Toggle::of(bed, bed.leader());
    toggle.rests_at(NEUTRAL);
    toggle
}

fn snapshots(bed: &Bed) -> Vec<Option<u64>> {
    bed.settle().members.iter().map(|member| member.snapshot).collect()
}

#[test]
fn suspend_holds_lines_back_until_resume() {
    let bed = Bed::running(STEADY, THREE_VOTERS);
    bed.append("before\n");
    let toggle = leaders_toggle(&bed);

    assert_eq!(toggle.flip(SUSPEND), DONE);
    toggle.rests_at(SUSPEND);
    assert!(bed.status().suspended);
    refused(&bed.attempt("append --timeout 300ms", "during\n"), "suspended");

    assert_eq!(toggle.flip(RESUME), DONE);
    toggle.rests_at(NEUTRAL);
    assert!(!bed.status().suspended);
    bed.append("after\n");
    bed.expect_log("before\nafter\n");
}

#[test]
fn snapshot_is_taken_by_every_node_at_one_position() {
    let bed = Bed::running(STEADY, THREE_VOTERS);
    bed.append(&numbered(0..100));
    assert_eq!(snapshots(&bed), [None; 3]);
    let (toggle, commit) = (leaders_toggle(&bed), bed.status().commit);

    assert_eq!(toggle.flip(SNAPSHOT), DONE);
    toggle.rests_at(NEUTRAL);
    wait_until("three snapshots", || snapshots(&bed).iter().all(Option::is_some));
    let taken = snapshots(&bed);
    assert!(taken[0] > Some(commit) && taken == [taken[0]; 3], "{taken:?}");
}

#[test]
fn resign_moves_the_leader_to_the_named_or_the_best_other_node() {
    let bed = Bed::running(STEADY, &["priority = 3", "priority = 2", "priority = 1"]);
    bed.run("resign --to 0");
    for (value, next) in [(RESIGN | (2 + 1) << 32, 2), (RESIGN, 0), (RESIGN, 1)] {
        let toggle = leaders_toggle(&bed);
        assert_eq!(toggle.flip(value), DONE);
        toggle.rests_at(INACTIVE);
        assert_eq!(bed.leader(), next);
    }
}

#[test]
fn shutdown_stops_every_node_with_a_snapshot_and_abort_without() {
    for (value, with_snapshot) in [(SHUTDOWN, true), (ABORT, false)] {
        let mut bed = Bed::running(STEADY, THREE_VOTERS);
        bed.append(&numbered(0..100));
        assert_eq!(leaders_toggle(&bed).flip(value), DONE);
        bed.ids().for_each(|id| bed.expect_clean_exit(id));

        bed.start_all();
        assert!(snapshots(&bed).iter().all(|snapshot| snapshot.is_some() == with_snapshot));
        bed.append(&numbered(100..200));
        bed.expect_log(&numbered(0..200));
    }
}

#[test]
fn a_wrong_value_or_a_followers_toggle_is_refused_and_put_back() {
    let bed = Bed::running(STEADY, THREE_VOTERS);
    let (before, toggle) = (bed.settle(), leaders_toggle(&bed));
    for (value, code) in
        [(7, UNKNOWN_VALUE), (u64::MAX, UNKNOWN_VALUE), (RESIGN | 99 << 32, NOT_MEMBER)]
    {
        assert_eq!(toggle.flip(value), code, "{value:#x}");
        toggle.rests_at(NEUTRAL);
    }
    let follower = Toggle::of(&bed, (bed.leader() + 1) % 3);
    assert_eq!(follower.flip(ABORT), NOT_LEADER);
    follower.rests_at(INACTIVE);
    let after = bed.settle();
    assert_eq!((after.epoch, after.commit), (before.epoch, before.commit));
}
