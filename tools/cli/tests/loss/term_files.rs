//! Term files that meet the wrong directory, go missing, or come back from a copy.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::bed::{Bed, TERM_LENGTH, THREE_VOTERS, numbered};
use crate::mishaps::*;
use crate::process::{refused, succeeded, wait_until};

/// Three killed nodes, with acknowledged lines in their term buffers alone.
fn killed() -> Bed {
    let mut bed = Bed::running(UNSYNCED, THREE_VOTERS);
    bed.wait();
    bed.append(&numbered(0..1000));
    let status = bed.settle();
    assert!(status.members.iter().all(|member| member.archived + 10_000 < member.appended));
    bed.kill_together(0..3);
    bed
}

#[track_caller]
fn expect_nothing_lost(mut bed: Bed) {
    bed.start_all();
    bed.expect_log(&numbered(0..1000));
    assert_eq!(bed.events("recovery"), [""; 0]);
}

/// A copy of the cluster file in a directory of its own, so that it names other node directories.
fn copy_of_file(bed: &Bed) -> PathBuf {
    let file = bed.file.with_file_name("copy").join("cluster.toml");
    fs::create_dir(file.parent().unwrap()).unwrap();
    fs::copy(&bed.file, &file).unwrap();
    file
}

/// Starts a node on an empty directory, ends it, and leaves the directory as it was.
fn run_unmounted(bed: &mut Bed, id: u16, end: fn(&mut Bed, u16)) {
    let (directory, away) = (bed.directory(id), bed.directory(id).with_extension("away"));
    fs::rename(&directory, &away).unwrap();
    bed.start(id);
    bed.wait_until_up(id);
    end(bed, id);
    bed.wipe(id);
    fs::rename(away, directory).unwrap();
}

fn used_bytes(directory: &Path) -> u64 {
    files(directory).iter().map(|file| fs::metadata(file).unwrap().blocks() * 512).sum()
}

#[test]
fn a_run_on_an_empty_directory_leaves_the_killed_runs_term_buffers() {
    for end in [Bed::kill, Bed::stop] {
        let mut bed = killed();
        (0..3).for_each(|id| run_unmounted(&mut bed, id, end));
        expect_nothing_lost(bed);
    }
}

#[test]
fn many_runs_on_empty_directories_pile_up_little_and_lose_nothing() {
    let mut bed = killed();
    let before = used_bytes(&bed.shared(0));
    for id in 0..3 {
        (0..if id == 0 { 9 } else { 1 }).for_each(|_| run_unmounted(&mut bed, id, Bed::kill));
    }
    assert!(used_bytes(&bed.shared(0)) <= 2 * before + TERM_LENGTH as u64);
    assert!(files(&bed.shared(0).join("kept/log-0")).len() <= 4);
    expect_nothing_lost(bed);
}

#[test]
fn clean_and_force_recover_on_other_directories_leave_the_term_buffers() {
    for words in ["clean", "force-recover --yes --id"] {
        let bed = killed();
        let file = copy_of_file(&bed);
        let run = |words: &str| bed.command_with(&file, words).output().unwrap();
        (0..3).for_each(|id| _ = succeeded(run(&format!("format --id {id}"))));
        let cleaned = (words == "clean").then(|| run(words));
        for id in (0..3).filter(|_| cleaned.is_none()) {
            succeeded(run(&format!("{words} {id}")));
        }
        expect_nothing_lost(bed);
        cleaned.inspect(|output| refused(output, "belong to another directory"));
    }
}

#[test]
fn clean_on_copies_of_the_directories_leaves_the_term_buffers_to_the_originals() {
    let bed = killed();
    let file = copy_of_file(&bed);
    (0..3).for_each(|id| copy(&bed.directory(id), &file.with_file_name(format!("node-{id}"))));
    bed.command_with(&file, "clean").output().unwrap();
    expect_nothing_lost(bed);
}

#[test]
fn directories_that_are_moved_after_a_kill_still_get_their_term_buffers() {
    let mut bed = killed();
    (0..3).for_each(|id| move_through_copy(&bed.directory(id)));
    bed.start_all();
    bed.expect_log(&numbered(0..1000));
}

#[test]
fn clean_finds_term_buffers_that_another_run_has_kept() {
    let mut bed = killed();
    (0..3).for_each(|id| run_unmounted(&mut bed, id, Bed::stop));
    bed.run("clean");
    assert!((0..3).all(|id| !bed.shared(id).exists()));
    expect_nothing_lost(bed);
}

#[test]
fn a_node_that_is_killed_again_and_again_leaves_nothing_after_its_stop() {
    for settings in [DISK, UNSYNCED] {
        let mut bed = Bed::new(settings, ONE_VOTER);
        for round in 0..3 {
            bed.start(0);
            bed.append(&numbered(round..round + 1));
            if round < 2 { bed.kill(0) } else { bed.stop(0) }
        }
        assert!(!bed.shared(0).exists(), "{:?}", files(&bed.shared(0)));
    }
}

#[test]
#[ignore = "needs root for its mount"]
fn a_wiped_node_starts_where_shared_memory_has_room_for_one_set_of_term_buffers() {
    let mut bed = Bed::new(UNSYNCED, ONE_VOTER);
    let _mount = Mount::tmpfs(bed.shared(0).parent().unwrap(), "6m");
    bed.start_all();
    bed.append(&numbered(0..1000));
    bed.kill(0);
    (0..6).for_each(|_| run_unmounted(&mut bed, 0, Bed::kill));
    bed.start_all();
    bed.expect_log(&numbered(0..1000));
}

#[test]
fn nodes_whose_term_files_are_deleted_or_replaced_count_only_what_is_synced() {
    let mut bed = Bed::running(UNSYNCED, THREE_VOTERS);
    bed.append(&numbered(0..500));
    let terms = |id| bed.shared(id).join("log-0.terms");
    fs::remove_file(terms(0)).unwrap();
    move_through_copy(&bed.shared(1));
    fs::remove_dir_all(bed.shared(2)).unwrap();
    wait_until("every node to notice", || {
        let events = bed.json("events --log log-0").to_string();
        events.matches("lost its term file").count() == 3
    });
    bed.append(&numbered(500..1000));
    bed.kill_together(0..3);
    bed.start_all();
    bed.expect_log(&numbered(0..1000));
}

#[test]
fn a_node_whose_term_file_is_written_over_stops() {
    let bed = Bed::new(UNSYNCED, ONE_VOTER);
    let node = bed.watch(0);
    bed.append(&numbered(0..500));
    let terms = bed.shared(0).join("log-0.terms");
    let older = fs::read(&terms).unwrap();
    bed.append(&numbered(500..1000));
    node.process.freeze();
    fs::write(terms, older).unwrap();
    node.process.thaw();
    refused(&node.output(), "written over its term file");
}

#[test]
fn a_term_file_that_is_put_back_from_a_copy_does_not_pass_for_whole() {
    for in_place in [false, true] {
        let mut bed = Bed::running(UNSYNCED, THREE_VOTERS);
        bed.wait();
        bed.stop(2);
        bed.append(&numbered(0..10));
        bed.settle();
        let terms = bed.shared(1).join("log-0.terms");
        let older = fs::read(&terms).unwrap();
        bed.append(&numbered(10..1000));
        bed.kill_together(0..2);
        if !in_place {
            fs::remove_file(&terms).unwrap();
        }
        fs::write(terms, older).unwrap();
        bed.start(1);
        bed.start(2);
        bed.wait_until_up(1);
        assert_eq!(bed.member(1)["recovering"], true);
        bed.start(0);
        bed.expect_log(&numbered(0..1000));
    }
}

#[test]
fn a_node_whose_shared_memory_is_gone_stops_with_status_0() {
    let mut bed = Bed::running(UNSYNCED, ONE_VOTER);
    bed.append(&numbered(0..1000));
    fs::remove_dir_all(bed.shared(0)).unwrap();
    bed.stop(0);
    expect_nothing_lost(bed);
}
