//! Automatic snapshots, installs and retention on real `viesti` processes.

#[allow(dead_code, reason = "shared with the cluster tests")]
#[path = "../cluster/bed.rs"]
mod bed;
#[allow(dead_code, reason = "shared with the cluster tests")]
#[path = "../cluster/process.rs"]
mod process;

use std::fs;
use std::path::PathBuf;

use bed::{Bed, STEADY, THREE_VOTERS, numbered};
use process::{refused, wait_until};
use viesti_engine::NodeId;

/// A cluster that takes a snapshot every 16 KiB and purges all that it may.
fn purging(nodes: &[&str]) -> Bed {
    let settings = "snapshot_bytes = '16KiB'\nretain_bytes = '0B'\nsegment_length = '8KiB'";
    // A killed node is noticed by its port.
    Bed::running(&format!("{}\n{settings}", STEADY.replace("4s", "1s")), nodes)
}

fn directory(bed: &Bed, id: u16) -> PathBuf {
    bed.cluster.data_directory(NodeId(id)).unwrap().to_owned()
}

/// Appends until these nodes hold nothing before `position`, and returns the number of lines.
fn purge_past(bed: &Bed, nodes: &[u16], position: u64) -> u64 {
    let mut lines = 0;
    wait_until("a purge", || {
        bed.append(&numbered(lines..lines + 2000));
        lines += 2000;
        nodes.iter().all(|id| bed.counters(*id)["first_position"] > position)
    });
    lines
}

#[test]
fn the_followers_take_the_snapshots_and_the_leader_copies_them() {
    let bed = purging(THREE_VOTERS);
    let leader = bed.leader();
    bed.append(&numbered(0..2000));
    bed.ids().for_each(|id| bed.wait_for_counter(id, "snapshot_position", 16 << 10));
    let counters = bed.counters(leader);
    assert_eq!(
        (counters["snapshots_taken_total"], counters["snapshots_copied_total"] > 0),
        (0, true)
    );
}

#[test]
fn a_stopped_or_emptied_node_gets_a_snapshot_and_the_tail() {
    for emptied in [false, true] {
        // With the observer, two members take each snapshot and none waits for the leader to join in.
        let mut bed = purging(&["", "", "", "observer = true"]);
        let end = bed.settle().members[0].appended;
        bed.kill(0);
        let lines = purge_past(&bed, &[1, 2, 3], end);
        if emptied {
            fs::remove_dir_all(directory(&bed, 0)).unwrap();
        }
        bed.start(0);
        bed.settle();
        assert!(bed.counters(0)["snapshots_installed_total"] > 0);
        let last = numbered(lines..lines + 1);
        // The log's start may yet move on, under a reader that begins there.
        let before = bed.status().commit;
        bed.append(&last);
        bed.settle();
        assert_eq!(bed.run(&format!("read --timeout 60s --node 0 --from {before}")), last);

        bed.kill(0);
        let report = viesti_engine::verify(directory(&bed, 0), |_, _| {}).unwrap();
        assert!(report.damage.is_empty() && report.logs[0].start > end, "{report:?}");
    }
}

#[test]
fn reading_below_the_start_names_the_first_position_held() {
    let settings = "retain_bytes = '0B'\nsegment_length = '8KiB'";
    let bed = Bed::running(&format!("{STEADY}\n{settings}"), &[""]);
    bed.append(&numbered(0..2000));
    bed.append(&numbered(2000..4000));
    (0..2).for_each(|_| drop(bed.run("snapshot")));
    bed.wait_for_counter(0, "first_position", 1);
    let first = bed.counters(0)["first_position"];
    assert_eq!(bed.status().members[0].first, first);
    refused(&bed.attempt("read --from 0", ""), &format!("the first one held is {first}"));
    wait_until("the files to go", || {
        !directory(&bed, 0).join("logs/log-0/00000000000000000000.segment").exists()
    });
}

#[test]
fn an_observer_without_the_service_is_quarantined_and_takes_no_snapshot_that_could_spread() {
    let mut bed =
        Bed::new(&format!("{STEADY}\nsnapshot_interval = '1s'"), &["", "observer = true"]);
    bed.start(1);
    bed.node_arguments = vec!["--service".into(), "kv".into()];
    bed.start(0);
    bed.leader();
    bed.wait_for_counter(1, "quarantined", 1);
    bed.wait_for_counter(0, "snapshots_taken_total", 1);
    assert_eq!(bed.counters(1)["snapshots_taken_total"], 0);
    assert_eq!(bed.counters(0)["snapshots_copied_total"], 0);
}
