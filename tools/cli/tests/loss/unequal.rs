//! A member whose service or settings are not the others' serves no client.

use std::fs;
use std::io::{Seek, Write};
use std::path::Path;

use crate::bed::{Bed, THREE_VOTERS};
use crate::mishaps::*;
use crate::process::{refused, succeeded, wait_until};

const GET: &str = "kv get key --timeout 60s";
/// Its reply quotes the value, and changes nothing.
const TOUCH: &str = "kv cas key new --expect other --timeout 60s";

fn with_node_0_falsified(settings: &str) -> Bed {
    let mut bed = store_with_snapshot(settings);
    bed.stop(0);
    bed.falsify_snapshot(0, "right-value", "wrong-value");
    bed.start(0);
    bed.settle();
    bed
}

#[track_caller]
fn expect_healed(bed: &Bed) {
    wait_until("every member to hold the right value", || {
        let get = |id| bed.attempt(&format!("kv get key --timeout 1s --stale {id}"), "").stdout;
        bed.ids().all(|id| get(id) == b"right-value\n")
    });
    bed.wait();
    assert!(bed.ids().all(|id| bed.member(id)["quarantined"] == false));
}

#[test]
fn a_member_that_has_diverged_answers_no_client_after_a_failover_and_heals() {
    let mut bed = with_node_0_falsified(DISK);
    bed.run("set 0 --priority 9 --timeout 60s");
    bed.attempt(TOUCH, "");
    bed.wait_for_event("divergence", "");
    bed.settle();
    bed.kill(2);
    assert_eq!(bed.run(GET), "right-value\n");
    bed.start(2);
    expect_healed(&bed);
}

#[test]
fn a_member_that_has_diverged_is_not_handed_the_lead_until_it_has_healed() {
    let bed = with_node_0_falsified(DISK);
    bed.attempt(TOUCH, "");
    bed.wait_for_event("divergence", "");
    bed.attempt("resign --to 0 --timeout 5s", "");
    assert_eq!(bed.run(GET), "right-value\n");
    expect_healed(&bed);
}

#[test]
fn the_snapshot_of_a_member_with_bad_state_does_not_spread() {
    // The lowest-ranked voter, node 0, is asked for the automatic snapshots.
    let mut bed = with_node_0_falsified(&format!("{DISK}\nsnapshot_bytes = '16KiB'"));
    let old = bed.status().commit;
    wait_until("newer snapshots", || {
        bed.run(&format!("kv put other {} --timeout 60s", "x".repeat(4000)));
        bed.ids().all(|id| bed.member(id)["snapshot"].as_u64() > Some(old))
    });
    for id in 1..3 {
        bed.stop(id);
        bed.start(id);
        bed.settle();
        assert_eq!(bed.run(&format!("{GET} --stale {id}")), "right-value\n", "node {id}");
    }
    bed.run("resign --to 2 --timeout 60s");
    bed.attempt(TOUCH, "");
    expect_healed(&bed);
}

#[test]
fn a_node_that_is_started_without_the_service_is_kept_out() {
    let mut bed = Bed::new(DISK, THREE_VOTERS);
    bed.node_arguments = vec!["--service=kv".into()];
    bed.start_all();
    bed.run("kv put key right-value --timeout 60s");
    bed.wait();
    bed.stop(2);
    let with_service = std::mem::take(&mut bed.node_arguments);
    bed.start(2);
    wait_until("node 2 to catch up", || bed.member(2)["appended"] == bed.status().commit);
    let resigned = bed.attempt("resign --to 2 --timeout 5s", "");
    assert_eq!(resigned.status.code(), Some(1), "it was handed the lead");
    bed.run("kv put other value --timeout 60s");
    wait_until("its quarantine", || bed.member(2)["quarantined"] == true);
    assert!(bed.member(0)["service"].is_string());
    assert_ne!(bed.member(2)["service"], bed.member(0)["service"]);
    let waited = bed.attempt("wait --timeout 2s", "");
    refused(&waited, "node 2");
    refused(&waited, "service");

    bed.stop(2);
    bed.node_arguments = with_service;
    bed.start(2);
    expect_healed(&bed);
}

#[test]
fn files_that_differ_in_replicas_found_one_log_at_most() {
    let mut bed = Bed::new(&format!("{DISK}\nlog = [{{name = 'log-0'}}]"), THREE_VOTERS);
    let odd = bed.file.with_file_name("odd.toml");
    let text = fs::read_to_string(&bed.file).unwrap();
    fs::write(&odd, text.replace("'log-0'}", "'log-0', replicas = [0]}")).unwrap();
    // The file of a client that finds the leader of the other two, if they have their own.
    let others = bed.file.with_file_name("others.toml");
    fs::write(&others, text.replace("'log-0'}", "'log-0', replicas = [1, 2]}")).unwrap();
    bed.wipe(0);
    succeeded(bed.command_with(&odd, "format --id 0").output().unwrap());
    let _node = Watched::spawn(bed.command_with(&odd, "node --close-with-stdin --id 0"));

    let append = |bed: &Bed, file: &Path, line: &'static str| {
        let mut input = tempfile::tempfile().unwrap();
        input.write_all(line.as_bytes()).and_then(|()| input.rewind()).unwrap();
        let output = bed.command_with(file, "append --timeout 3s").stdin(input).output().unwrap();
        output.status.success().then_some(line)
    };
    let alone = append(&bed, &odd, "odd\n");
    (1..3).for_each(|id| bed.start(id));
    let lines = [alone, append(&bed, &others, "usual\n")];
    let acknowledged: String = lines.into_iter().flatten().collect();
    for file in [&odd, &others].into_iter().filter(|_| !acknowledged.is_empty()) {
        let read = bed.command_with(file, "read --timeout 3s").output().unwrap();
        if read.status.success() || *file == others {
            assert_eq!(String::from_utf8_lossy(&read.stdout), acknowledged, "by {file:?}");
        }
    }
    bed.wait_for_event("settings", "replicas");
}

#[test]
fn a_file_that_is_edited_after_the_founding_does_not_overrule_the_log() {
    let mut bed = Bed::running(&format!("{DISK}\nlog = [{{name = 'log-0'}}]"), THREE_VOTERS);
    bed.append("first\n");
    bed.wait();
    bed.ids().for_each(|id| bed.stop(id));
    bed.edit(|text| text.replace("'log-0'}", "'log-0', replicas = [0]}"));
    let _node = bed.watch(0);
    assert_eq!(bed.attempt("append --timeout 3s", "alone\n").status.code(), Some(1));
    (1..3).for_each(|id| bed.start(id));
    bed.append("second\n");
    bed.expect_read("--node 0", "first\nsecond\n");
}

#[test]
fn a_log_and_a_node_that_are_taken_out_of_the_file_go_on() {
    let logs = "log = [{name = 'a'}, {name = 'b'}]";
    let mut bed = Bed::running(&format!("{DISK}\n{logs}"), THREE_VOTERS);
    bed.wait();
    let cut = bed.file.with_file_name("cut.toml");
    let text = fs::read_to_string(&bed.file).unwrap().replace(", {name = 'b'}", "");
    fs::write(&cut, &text[..text.rfind("[[node]]").unwrap()]).unwrap();
    (0..2).for_each(|id| bed.stop(id));
    let _node = Watched::spawn(bed.command_with(&cut, "node --close-with-stdin --id 1"));
    assert!(bed.attempt("append --log b --timeout 30s", "kept\n").status.success());
}

#[test]
fn status_finds_the_members_that_its_file_leaves_out() {
    let bed = Bed::running(&format!("{DISK}\nlog = [{{name = 'log-0'}}]"), THREE_VOTERS);
    bed.run("resign --to 2 --timeout 60s");
    bed.edit(|text| text.replace("'log-0'}", "'log-0', replicas = [0]}"));
    assert_eq!(bed.json("status")["logs"][0]["leader"], 2);
}
