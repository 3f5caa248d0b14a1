//! History goes only by retention, and whatever must be cut is set aside.

use std::fs;
use std::os::unix::fs::FileExt;

use crate::bed::{Bed, THREE_VOTERS, numbered};
use crate::mishaps::*;
use crate::process::{refused, wait_until};

#[test]
fn a_member_that_lost_the_log_before_its_snapshot_fetches_it_back() {
    let mut bed = Bed::running(DISK, THREE_VOTERS);
    let lines = bed.damage_at_snapshot(2);
    bed.wait();
    bed.run("resign --to 2 --timeout 60s");
    for id in 0..2 {
        bed.stop(id);
        bed.wipe(id);
        bed.start(id);
        bed.wait();
    }
    bed.expect_log(&lines);
    assert!(bed.ids().all(|id| bed.member(id)["incomplete"] == false));
}

#[test]
fn history_that_no_member_holds_fails_read_and_wait() {
    let mut bed = Bed::running(DISK, ONE_VOTER);
    bed.damage_at_snapshot(0);
    bed.leader();
    refused(&bed.attempt("read --timeout 2s", ""), "cannot be read");
    assert_eq!(bed.member(0)["incomplete"], true);
    let waited = bed.attempt("wait --timeout 2s", "");
    refused(&waited, "node 0");
    refused(&waited, "log-0");
}

#[test]
fn history_that_is_given_up_is_no_longer_missed() {
    let mut bed = Bed::running(DISK, ONE_VOTER);
    bed.damage_at_snapshot(0);
    bed.append("after\n");
    let first = bed.member(0)["first"].as_u64().unwrap();
    let give_up = |before: u64| format!("give-up-history --timeout 60s --before {before}");
    refused(&bed.attempt(&give_up(first), ""), "add --yes");
    refused(&bed.attempt(&format!("{} --yes", give_up(1 << 40)), ""), "position");
    assert_eq!(bed.member(0)["incomplete"], true);

    assert!(bed.run(&format!("{} --yes", give_up(first))).contains("is given up"));
    bed.wait_for_event("retention", "raised the log's start");
    for _ in 0..2 {
        bed.wait();
        assert_eq!(bed.json("status")["logs"][0]["start"], first);
        assert_eq!(bed.member(0)["incomplete"], false);
        bed.expect_read("", "after\n");
        bed.stop(0);
        bed.start(0);
    }
}

#[test]
fn damage_that_all_members_share_is_found_at_the_start_and_can_be_given_up() {
    let mut bed = Bed::running(DISK, THREE_VOTERS);
    bed.append(&numbered(0..1000));
    bed.settle();
    bed.run("shutdown --timeout 60s");
    bed.ids().for_each(|id| bed.expect_clean_exit(id));
    bed.ids().for_each(|id| bed.first_segment(id).write_all_at(b"rotten", 5000).unwrap());
    bed.start_all();
    bed.append("after\n");
    wait_until("the scrub", || bed.ids().all(|id| bed.member(id)["damaged_at"].is_u64()));
    refused(&bed.attempt("wait --timeout 1s", ""), "has a damaged archive");
    assert!(bed.run("status").contains("give-up-history"));

    let snapshot = bed.member(bed.leader())["snapshot"].clone();
    bed.run(&format!("give-up-history --timeout 60s --before {snapshot} --yes"));
    bed.wait();
    bed.expect_read("", "after\n");
}

#[test]
fn a_salvage_takes_the_line_that_only_an_observer_has() {
    let mut bed = Bed::running(UNSYNCED, WITH_OBSERVER);
    bed.wait();
    bed.append("only in memory\n");
    bed.expect_log("only in memory\n");
    bed.cut_power(0..3);
    (0..3).for_each(|id| bed.start(id));
    bed.append("after\n");
    bed.expect_read("", "only in memory\nafter\n");
    bed.expect_log("only in memory\nafter\n");
}

/// Lets node `id` return to a log that lacks `line`, and checks that it sets that aside.
fn expect_set_aside(bed: &Bed, id: u16, line: &str) {
    let mut node = bed.watch(id);
    wait_until("the node to follow", || {
        // One whose service had gone past the cut may stop once.
        if node.has_exited() {
            node = bed.watch(id);
        }
        bed.attempt(&format!("read --timeout 1s --node {id}"), "").stdout.ends_with(b"after\n")
    });
    let holds = |file| memchr::memmem::find(&fs::read(file).unwrap(), line.as_bytes()).is_some();
    let aside = files(&bed.directory(id).join("logs/log-0/damaged"));
    assert!(aside.iter().any(holds), "{line:?} is in none of {aside:?}");
}

#[test]
fn what_a_salvage_cuts_from_an_absent_member_lies_in_damaged() {
    let mut bed = Bed::running(UNSYNCED, WITH_OBSERVER);
    bed.wait();
    bed.append("only in memory\n");
    bed.settle();
    bed.cut_power(0..3);
    bed.stop(3);
    (0..3).for_each(|id| bed.start(id));
    bed.append("after\n");
    expect_set_aside(&bed, 3, "only in memory");
}

#[test]
fn what_a_forced_recovery_cuts_lies_in_damaged() {
    let mut bed = Bed::running(DISK, WITH_OBSERVER);
    bed.append(&numbered(0..100));
    bed.wait();
    bed.stop(3);
    bed.append("beyond the standby\n");
    bed.settle();
    bed.kill_together(0..3);
    bed.run("force-recover --id 3 --yes");
    bed.start(3);
    bed.append("after\n");
    expect_set_aside(&bed, 0, "beyond the standby");
}

#[test]
fn snapshots_that_go_under_each_running_node_in_turn_come_back_before_wait_passes() {
    let settings = "retain_bytes = '0B'\nsegment_length = '4KiB'\nscrub_interval = '100ms'";
    let mut bed = Bed::running(&format!("{DISK}\n{settings}"), THREE_VOTERS);
    for round in 0..3 {
        bed.append(&numbered(1000 * round..1000 * (round + 1)));
        bed.run("snapshot --timeout 60s");
    }
    wait_until("all to purge", || bed.status().members.iter().all(|member| member.first > 0));
    let snapshots = |bed: &Bed, id| {
        let files = fs::read_dir(bed.directory(id).join("logs/log-0")).unwrap();
        let paths = files.map(|file| file.unwrap().path());
        paths.filter(|path| path.extension().is_some_and(|it| it == "snapshot")).collect::<Vec<_>>()
    };
    for id in bed.ids() {
        snapshots(&bed, id).into_iter().for_each(|path| fs::remove_file(path).unwrap());
        bed.wait();
        assert!(!snapshots(&bed, id).is_empty(), "node {id} has none");
    }

    // Rot shows only to the scrub.
    let rotten = snapshots(&bed, 0).into_iter().max().unwrap();
    let mut bytes = fs::read(&rotten).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::File::options().write(true).open(&rotten).unwrap().write_all_at(&bytes, 0).unwrap();
    wait_until("the snapshot to be replaced", || fs::read(&rotten).ok().as_ref() != Some(&bytes));
    bed.wait();

    let commit = bed.settle().commit;
    bed.ids().for_each(|id| bed.kill(id));
    bed.start_all();
    bed.wait();
    assert!(bed.settle().commit > commit);
}
