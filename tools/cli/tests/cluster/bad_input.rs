//! Wrong datagrams are counted and dropped, and wrong use gets its cause and its fix.
//! Too little shared memory needs a mount of its own, so `.ci/small-shm` checks that.

use std::fs;
use std::net::UdpSocket;
use std::time::{Duration, Instant};

use viesti_core::types::LogKey;
use viesti_core::wire::Datagram;
use viesti_engine::NodeId;

use crate::bed::{Bed, STEADY, THREE_VOTERS, numbered};
use crate::process::{PATIENCE, refused, wait_for};

/// Runs nodes 0 and 1, and listens in node 2's place for a heartbeat of node 0 as leader.
fn overhear(bed: &mut Bed) -> Vec<u8> {
    // A node that is silent gets only probes, so one of node 2's is kept to answer with.
    let (mut probe, socket) = (vec![0; 1500], UdpSocket::bind(bed.address(0)).unwrap());
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    bed.start(2);
    let length = socket.recv(&mut probe).unwrap();
    probe.truncate(length);
    bed.kill(2);
    drop(socket);

    bed.start(0);
    bed.start(1);
    bed.settle();
    bed.run("resign --to 0");
    let socket = UdpSocket::bind(bed.cluster.address(NodeId(2)).unwrap()).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.connect(bed.cluster.address(NodeId(0)).unwrap()).unwrap();
    let mut datagram = vec![0; 1500];
    // Others concern only the node itself or the built-in log, and would never become stale.
    wait_for("a heartbeat of the log", || {
        socket.send(&probe).unwrap();
        let length = socket.recv(&mut datagram).unwrap();
        let packets = Datagram::open(&datagram[..length], bed.config().id()).unwrap();
        let of_log = packets.filter(|packet| packet.log == LogKey::of("log-0"));
        (of_log.count() == 1).then(|| datagram[..length].into())
    })
}

fn wrong_datagrams_are_counted_and_change_nothing(backend: &str) {
    let foreign = overhear(&mut Bed::formatted_together(STEADY, THREE_VOTERS));
    let mut bed =
        Bed::formatted_together(&format!("{STEADY}\nbackend = '{backend}'"), THREE_VOTERS);
    let stale = overhear(&mut bed);
    bed.start(2);
    bed.run("resign --to 1");
    bed.append(&numbered(0..100));
    let before = bed.settle();

    let mut random = fastrand::Rng::with_seed(1);
    let junk = [1, 26, 27, 100, 1472, 9000, 60_000]
        .map(|length| (0..length).map(|_| random.u8(..)).collect());
    let cut = (1..stale.len()).map(|length| stale[..length].to_vec());
    let changed = |at: usize| {
        let mut datagram = stale.clone();
        datagram[at] ^= 0x40;
        datagram
    };
    let version_at = 2;
    let damaged = (0..stale.len()).filter(|at| *at != version_at).map(changed);
    let kinds = [
        ("dropped_malformed", junk.into_iter().chain(cut).chain(damaged).collect()),
        ("dropped_version", vec![changed(version_at); 20]),
        ("dropped_foreign", vec![foreign; 20]),
        ("dropped_stale", vec![stale.clone(); 20]),
    ];
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let (leader, follower) = (1, 2);
    for id in [leader, follower] {
        for (label, datagrams) in &kinds {
            let counted = bed.counters(id)[*label];
            // One at a time, so that the socket's buffer loses none.
            for (count, datagram) in (counted + 1..).zip(datagrams) {
                socket.send_to(datagram, bed.cluster.address(NodeId(id)).unwrap()).unwrap();
                bed.wait_for_counter(id, label, count);
            }
            assert_eq!(bed.counters(id)[*label], counted + datagrams.len() as u64, "{label}");
        }
    }

    assert_eq!(bed.settle().epoch, before.epoch);
    bed.append(&numbered(100..200));
    bed.expect_log(&numbered(0..200));
}

#[test]
fn junk_cut_stale_and_foreign_datagrams_on_sockets() {
    wrong_datagrams_are_counted_and_change_nothing("sockets");
}

#[test]
fn junk_cut_stale_and_foreign_datagrams_on_io_uring() {
    wrong_datagrams_are_counted_and_change_nothing("io_uring");
}

#[test]
fn an_oversized_line_is_refused_and_the_lines_before_it_stay() {
    let bed = Bed::running(&format!("{STEADY}\nmax_message = 1000"), &[""]);
    let fitting = format!("first\n\n{}\n", "a".repeat(1000));
    let output = bed.attempt("append", &format!("{fitting}{}\nlast\n", "b".repeat(1001)));
    refused(&output, "line 4 is longer than the limit of 1000 bytes");
    assert_eq!(String::from_utf8_lossy(&output.stdout).lines().count(), 3);
    bed.expect_log(&fitting);
}

#[test]
fn a_wrong_cluster_file_is_named_with_its_fault() {
    let bed = Bed::new(STEADY, &[""]);
    let right = fs::read_to_string(&bed.file).unwrap();
    refused(&bed.attempt("node --id 7", ""), "no node 7");

    fs::write(&bed.file, right.replace("durability", "durabilty")).unwrap();
    for words in ["node --id 0", "append", "read", "status", "resign", "clean"] {
        let output = bed.attempt(words, "");
        refused(&output, "unknown field `durabilty`");
        refused(&output, bed.file.to_str().unwrap());
    }

    fs::write(&bed.file, right.replace("name = 'test-", "name = 'other-")).unwrap();
    refused(&bed.attempt("node --close-with-stdin --id 0", ""), "another cluster");

    fs::remove_file(&bed.file).unwrap();
    refused(&bed.attempt("status", ""), "cannot read the cluster file");
}

#[test]
fn a_port_in_use_is_tried_for_a_second_and_then_named() {
    let mut bed = Bed::new(STEADY, &[""]);
    let address = bed.cluster.address(NodeId(0)).unwrap();
    let (holder, began) = (UdpSocket::bind(address).unwrap(), Instant::now());
    let output = bed.attempt("node --close-with-stdin --id 0", "");
    refused(&output, &format!("{address} is already in use"));
    assert!(began.elapsed() >= Duration::from_secs(1));
    assert!(!bed.cluster.shared_memory_directory(NodeId(0)).exists());

    drop(holder);
    bed.start_all();
    bed.append("line\n");
}

#[test]
fn a_second_process_on_a_directory_is_refused_and_the_first_serves_on() {
    let bed = Bed::running(STEADY, &[""]);
    bed.append("before\n");
    refused(&bed.attempt("node --close-with-stdin --id 0", ""), "node 0 is already running");
    refused(&bed.attempt("format --id 0", ""), "node-0");
    assert!(bed.run("clean").contains("left alone"));
    bed.append("after\n");
    bed.expect_log("before\nafter\n");
}
