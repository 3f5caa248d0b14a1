//! Taking a backup: what it adds, whom it asks, and what it refuses.

use std::fs;

use viesti_engine::NodeId;

use crate::bed::{Bed, STEADY, THREE_VOTERS, numbered};
use crate::process::{refused, succeeded};
use crate::vault::*;

#[test]
fn each_run_adds_what_is_new_and_spares_the_leader() {
    let mut bed = Bed::running(STEADY, &["", "", "", "observer = true"]);
    let vault = Vault::new();
    bed.append(&numbered(0..5000));
    let commit = bed.settle().commit;
    let first = vault.take(&bed);
    assert_eq!([&first["node"], &first["end"], &first["added_bytes"]], [3, commit, commit]);
    assert_eq!(vault.take(&bed)["added_bytes"], 0);

    bed.kill(3);
    bed.drop_percent = 5;
    bed.append(&numbered(5000..20_000));
    bed.run("snapshot --timeout 60s");
    let status = bed.settle();
    let second = vault.take(&bed);
    assert_eq!(number(&second["added_bytes"]), status.commit - commit);
    assert_ne!(Some(NodeId(number(&second["node"]) as u16)), status.leader);
    assert_eq!(second["restorable"], serde_json::json!([[0, status.commit]]));
    refused(&vault.attempt(&bed, "backup --node 3 --timeout 200ms"), "timed out");
    refused(&vault.attempt(&bed, "backup --node 9"), "does not hold log-0");
    refused(&vault.attempt(&bed, "backup --log other"), "no log \"other\"");
    vault.expect_sound();
    drop(bed);

    let mut bed = vault.restored(STEADY, ONE_VOTER, "");
    bed.start_all();
    bed.expect_log(&numbered(0..20_000));
}

#[test]
fn what_is_not_committed_is_not_backed_up() {
    let mut bed = Bed::running(STEADY, THREE_VOTERS);
    let mut client = viesti_engine::Client::connect(&bed.cluster).unwrap();
    let status = bed.settle();
    let leader = status.leader.unwrap().0;
    bed.ids().filter(|id| *id != leader).for_each(|id| bed.kill(id));
    client.offer(b"held").unwrap();
    crate::process::wait_until("the leader to append", || {
        client.poll(|_| {}).unwrap();
        bed.status().members[usize::from(leader)].appended > status.commit
    });
    let backup = Vault::new().attempt(&bed, "backup --json --timeout 1s");
    refused(&backup, "log-0 has no leader");
    let report: serde_json::Value = serde_json::from_slice(&backup.stdout).unwrap();
    assert_eq!(report["logs"][0]["end"], status.commit);
}

#[test]
fn a_killed_run_leaves_the_last_backup_whole_and_the_next_goes_on() {
    let bed = Bed::running(STEADY, ONE_VOTER);
    let vault = Vault::new();
    bed.append(&numbered(0..1000));
    for limit in [512, 8192] {
        kill_at_file_size(&vault.command(&bed, "backup"), limit);
    }
    let first = number(&vault.take(&bed)["end"]);
    // Long lines make for several frames, however they are batched.
    let more = format!("{}\n", "x".repeat(9999)).repeat(200);
    bed.append(&more);
    for limit in [100_000, 700_000, 1_500_000] {
        kill_at_file_size(&vault.command(&bed, "backup"), limit);
        vault.expect_sound();
    }
    let interrupted = Vault::new();
    for (path, bytes) in files(&vault.path) {
        fs::create_dir_all(interrupted.path.join(&path).parent().unwrap()).unwrap();
        fs::write(interrupted.path.join(path), bytes).unwrap();
    }
    let last = vault.take(&bed);
    let added = number(&last["added_bytes"]);
    assert!((1..(number(&last["end"]) - first) / 2).contains(&added), "{last}");
    vault.expect_sound();
    drop(bed);

    for (vault, lines) in [(interrupted, numbered(0..1000)), (vault, numbered(0..1000) + &more)] {
        let mut bed = vault.restored(STEADY, ONE_VOTER, "");
        bed.start_all();
        bed.expect_log(&lines);
    }
}

#[test]
fn a_directory_that_is_not_this_clusters_backup_is_refused_untouched() {
    let vault = Vault::new();
    let mut bed = Bed::running(STEADY, ONE_VOTER);
    bed.append(&numbered(0..100));
    vault.take(&bed);
    let before = files(&vault.path);

    // The same name with another history: first shorter than the backup, then longer.
    bed.kill(0);
    wipe(&bed, 0);
    bed.run("format --id 0");
    bed.start_all();
    refused(&vault.attempt(&bed, "backup"), "log-0 has forked");
    bed.append(&numbered(0..1000));
    refused(&vault.attempt(&bed, "backup"), "log-0 has forked");
    drop(bed);

    let bed = Bed::running(STEADY, ONE_VOTER);
    refused(&vault.attempt(&bed, "backup"), "a backup of another cluster");
    assert!(files(&vault.path) == before);

    let other = Vault::new();
    fs::create_dir(&other.path).unwrap();
    fs::write(other.path.join("notes"), "mine").unwrap();
    refused(&other.attempt(&bed, "backup"), "is no backup");
    fs::write(other.path.join("manifest.toml"), "version = 2\nnovelty = 1").unwrap();
    refused(&other.attempt(&bed, "backup"), "format version 2");
    assert_eq!(files(&other.path).len(), 2);
    refused(&bed.command("backup").arg(directory(&bed, 0)).output().unwrap(), "is in use");
}

#[test]
fn damage_in_a_backup_is_named_and_what_lies_before_it_restores() {
    let vault = Vault::new();
    let bed = Bed::running(STEADY, ONE_VOTER);
    let early = append(&bed, "", "early\n")[0];
    let late = append(&bed, "", "late\n")[0];
    vault.take(&bed);
    damage(&vault.path, late);
    let before = files(&vault.path);
    refused(&vault.attempt(&bed, "backup"), "is damaged");
    assert!(files(&vault.path) == before);
    refused(&offline("verify", &vault.path), "is damaged");
    drop(bed);

    let mut bed = Bed::new(STEADY, ONE_VOTER);
    wipe(&bed, 0);
    refused(&vault.attempt(&bed, "restore --id 0"), ".segment is damaged at position");
    succeeded(vault.attempt(&bed, &format!("restore --id 0 --until {early}")));
    bed.start_all();
    bed.expect_log("early\n");

    fs::remove_dir_all(vault.path.join("logs/log-0")).unwrap();
    refused(&offline("verify", &vault.path), "is damaged");
}

#[test]
fn a_backup_whose_first_run_did_not_finish_fails_verify() {
    let (vault, bed) = (Vault::new(), Bed::running(STEADY, ONE_VOTER));
    vault.take(&bed);
    // This is how a run leaves the manifest until its end.
    let manifest = vault.path.join("manifest.toml");
    let mut content: toml::Table = fs::read_to_string(&manifest).unwrap().parse().unwrap();
    content["log"]["log-0"].as_table_mut().unwrap().remove("end").unwrap();
    fs::write(&manifest, content.to_string()).unwrap();
    refused(&offline("verify", &vault.path), "holds no finished backup");
    vault.take(&bed);
    succeeded(offline("verify", &vault.path));
}
