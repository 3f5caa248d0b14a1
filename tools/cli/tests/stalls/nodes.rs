//! Nodes that are blocked, differ from the others, or die during a change.

use std::fs;
use std::io::Write;
use std::process::Stdio;

use rustix::process::Signal;

use crate::bed::{Bed, THREE_VOTERS, numbered};
use crate::mishaps::{ONE_VOTER, REPLICATED, Watched};
use crate::process::{Process, refused, wait_until};

#[test]
fn a_node_whose_log_pipe_is_full_takes_snapshots_counts_lost_lines_and_stops() {
    let bed = Bed::new(REPLICATED, ONE_VOTER);
    let (_unread, mut pipe) = std::io::pipe().unwrap();
    let capacity = rustix::pipe::fcntl_setpipe_size(&pipe, 4096).unwrap();
    pipe.write_all(&vec![b'\n'; capacity]).unwrap();
    let mut node = Process::spawn(bed.node_command(0).stdin(Stdio::piped()).stderr(pipe));
    bed.append("one\n");

    // Each is an event, and so a line.
    let mut admin = bed.admin();
    for _ in 0..600 {
        admin.suspend(None).unwrap();
        admin.resume(None).unwrap();
    }
    bed.run("snapshot --timeout 10s");
    bed.wait_for_counter(0, "log_lines_lost", 1);
    node.signal(Signal::TERM);
    assert!(node.exit_status().success());
}

#[test]
fn a_long_message_is_refused_until_every_member_has_the_longer_terms() {
    let mut bed = Bed::new(REPLICATED, THREE_VOTERS);
    bed.edit(|text| text.replace("term_length = 1048576", "term_length = 65536"));
    bed.start_all();
    bed.append("short\n");
    bed.edit(|text| text.replace("term_length = 65536", "term_length = 1048576"));
    let long = format!("{}\n", "x".repeat(200_000));
    for id in 0..3 {
        bed.stop(id);
        bed.start(id);
        bed.wait();
        bed.run("resign --to 0 --timeout 60s");
        if id < 2 {
            refused(&bed.attempt("append --timeout 20s", &long), "a message was too long");
        }
    }
    wait_until("the long message to be taken", || bed.attempt("append", &long).status.success());
    bed.expect_log(&format!("short\n{long}"));
}

#[test]
fn a_replacement_whose_new_node_dies_while_it_copies_can_be_undone_and_done_again() {
    let mut bed = Bed::running(&format!("{REPLICATED}\ncatch_up_rate = '256KiB'"), THREE_VOTERS);
    let lines: String = (0..4000).map(|number| format!("{number:0999}\n")).collect();
    bed.append(&lines);
    bed.kill(1);
    bed.start_new(3, "");
    let replacing = Watched::spawn(bed.command("member replace 1 3 --timeout 60s"));
    wait_until("node 3 to copy", || bed.member(3)["appended"].as_u64() > Some(0));
    bed.kill(3);
    assert!(!replacing.output().status.success());

    bed.run("member remove 3 --timeout 20s");
    bed.start_new(4, "");
    bed.run("member replace 1 4 --timeout 60s");
    assert_eq!(bed.json("status")["logs"][0]["replicas"], serde_json::json!([0, 4, 2]));
    bed.expect_read("--node 4", &lines);
}

#[test]
fn a_dead_node_that_is_replaced_log_by_log_can_be_removed_though_the_new_one_dies() {
    let logs = "log = [{name = 'a'}, {name = 'b'}]";
    let mut bed = Bed::running(&format!("{REPLICATED}\n{logs}"), THREE_VOTERS);
    bed.kill(1);
    bed.start_new(3, "");
    bed.run("member replace 1 3 --log a --timeout 60s");
    bed.kill(3);
    bed.run("member remove 3 --timeout 20s");
    bed.run("member remove 1 --timeout 20s");
}

#[test]
fn a_node_listens_at_its_listen_address() {
    let mut bed = Bed::new(REPLICATED, ONE_VOTER);
    let (inside, clients) = (bed.address(0), bed.file.with_file_name("clients.toml"));
    fs::copy(&bed.file, &clients).unwrap();
    bed.edit(|text| {
        text.replace(&inside.to_string(), &bed.address(1).to_string()) + "listen = 'here'\n"
    });
    refused(&bed.attempt("node --id 0", ""), "the `listen` address");
    bed.edit(|text| text.replace("'here'", &format!("'{inside}'")));
    bed.start(0);
    bed.append_with(&clients, &numbered(0..10));
}

impl Bed {
    /// Appends as a client with another cluster file.
    #[track_caller]
    pub fn append_with(&self, file: &std::path::Path, lines: &str) {
        let input = self.file.with_file_name("input");
        fs::write(&input, lines).unwrap();
        let mut command = self.command_with(file, "append --timeout 20s");
        let output = command.stdin(fs::File::open(input).unwrap()).output().unwrap();
        assert_eq!(crate::process::succeeded(output).lines().count(), lines.lines().count());
    }
}
