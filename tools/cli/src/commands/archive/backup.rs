//! `viesti backup`

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::json;
use viesti_engine::{BackedUpLog, Backup, BackupReport, Error, NodeId};

use crate::options::{ToCluster, node_id};
use crate::output::{self, describe, say};

/// Copy a running cluster's logs into a directory, or add what is new to it
///
/// Each log then holds all that had committed when the command began, and its newest snapshot.
/// An interrupted run harms nothing, and the next goes on from there. If a log has no leader or
/// fails, the others are still copied, and the status is 1.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  viesti backup -c demo/cluster.toml backups/demo
  viesti backup -c demo/cluster.toml backups/demo --log log-0 --node 2")]
pub struct Args {
    #[command(flatten)]
    to: ToCluster,
    /// The backup: a new or empty directory, or one that this command wrote
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    /// Only this log; may be repeated [default: all]
    #[arg(long, value_name = "NAME")]
    log: Vec<String>,
    /// Read only from this node [default: an observer, else a follower]
    #[arg(long, value_name = "N", value_parser = node_id)]
    node: Option<NodeId>,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

pub fn run(Args { to, directory, log, node, json }: Args) -> Result<()> {
    let backup = Backup::new(&to.file.load()?).timeout(to.timeout());
    let backup = log.iter().fold(backup, |backup, name| backup.log(name));
    let backup = node.into_iter().fold(backup, Backup::node);
    let BackupReport { logs, failures, .. } = backup.run_each(directory, super::progress())?;
    let failed: Vec<_> = failures.iter().map(|(log, _)| log).collect();
    let said =
        if json { output::json(&json!({ "logs": logs, "failed": failed })) } else { list(&logs) };
    let name = |(log, error): (String, Error)| format!("{log}: {}", describe(&error.into()));
    let failures: Vec<_> = failures.into_iter().map(name).collect();
    ensure!(failures.is_empty(), failures.join("\n"));
    said
}

fn list(logs: &[BackedUpLog]) -> Result<()> {
    logs.iter().try_for_each(|BackedUpLog { name, node, added_bytes, restorable, .. }| {
        let ranges: Vec<_> =
            restorable.iter().map(|(from, to)| format!("{from} to {to}")).collect();
        let ranges = ranges.join(", ");
        say(format!(
            "{name}: added {added_bytes} bytes from node {node}; restores to positions {ranges}"
        ))
    })
}
