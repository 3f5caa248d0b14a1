//! A backup is whole, or says that it is not.

use std::path::Path;
use std::process::{Command, Output};

use serde_json::Value;

use crate::bed::{Bed, THREE_VOTERS, numbered, program};
use crate::mishaps::*;
use crate::process::{refused, succeeded};

pub fn back_up(bed: &Bed, options: &str, backup: &Path) -> Output {
    bed.command(&format!("backup --json {options}")).arg(backup).output().unwrap()
}

/// A running cluster of one node. No other may be alive in the test, or it could wait for itself.
pub fn restored(backup: &Path, options: &str, node_arguments: &[&str]) -> Bed {
    let mut bed = Bed::new(DISK, ONE_VOTER);
    bed.wipe(0);
    let mut restore = bed.command(format!("restore --id 0 {options}").trim_end());
    succeeded(restore.arg(backup).output().unwrap());
    bed.node_arguments = node_arguments.iter().map(ToString::to_string).collect();
    bed.start_all();
    bed
}

#[test]
fn a_log_with_no_leader_is_named_and_the_others_are_backed_up() {
    let logs = "log = [{name = 'gone', replicas = [2]}, {name = 'log-0'}, \
        {name = 'stuck', replicas = [1, 2]}]";
    let mut bed = Bed::running(&format!("{DISK}\n{logs}"), THREE_VOTERS);
    for log in ["gone", "log-0", "stuck"] {
        bed.append_to(log, &numbered(0..100));
    }
    bed.wait();
    bed.kill(2);
    let backup = tempfile::tempdir().unwrap();
    let output = back_up(&bed, "--timeout 3s", backup.path());
    refused(&output, "gone has no leader");
    refused(&output, "stuck has no leader");
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(report["failed"], serde_json::json!(["gone", "stuck"]));
    let verified = Command::new(program()).arg("verify").arg(backup.path()).output().unwrap();
    refused(&verified, "no finished backup of gone");
    drop(bed);
    restored(backup.path(), "--log log-0", &[]).expect_log(&numbered(0..100));
}

#[test]
fn a_backup_through_a_member_with_less_history_is_whole_or_fails() {
    let mut bed = Bed::running(DISK, THREE_VOTERS);
    let lines = bed.damage_at_snapshot(0);
    bed.settle();
    let [pinned, free] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let output = back_up(&bed, "--timeout 2s --node 0", pinned.path());
    let is_whole = output.status.success();
    if !is_whole {
        refused(&output, "log-0");
    }
    succeeded(back_up(&bed, "--timeout 60s", free.path()));
    drop(bed);
    for backup in [Some(free), Some(pinned).filter(|_| is_whole)].into_iter().flatten() {
        restored(backup.path(), "", &[]).expect_log(&lines);
    }
}

#[test]
fn a_backup_takes_no_snapshot_from_a_member_that_has_diverged() {
    let mut bed = store_with_snapshot(DISK);
    bed.stop(0);
    bed.falsify_snapshot(0, "right-value", "wrong-value");
    bed.start(0);
    bed.attempt("kv cas key new --expect other --timeout 60s", "");
    bed.wait_for_event("divergence", "");
    let backup = tempfile::tempdir().unwrap();
    succeeded(back_up(&bed, "--timeout 60s --node 0", backup.path()));
    drop(bed);
    let bed = restored(backup.path(), "", &["--service=kv"]);
    assert_eq!(bed.run("kv get key --timeout 60s"), "right-value\n");
}
