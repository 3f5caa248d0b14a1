//! `viesti force-recover`

use std::io::{self, Write};

use anyhow::{Result, ensure};
use viesti_engine::{ForcedRecovery, Node, NodeId};

use crate::options::{ClusterFile, node_id};
use crate::output::say;

const BUILT_IN: &str = ".cluster";

/// Make one stopped node the only voter, when a majority is gone for good
///
/// Whatever was committed and is not on that node is lost, and every session ends. Choose the
/// survivor with the longest log; it may be an observer, such as a standby in another site. The
/// others regain their votes by themselves when they return.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  viesti force-recover -c demo/cluster.toml --id 0")]
pub struct Args {
    #[command(flatten)]
    file: ClusterFile,
    /// The surviving node, stopped and on this host
    #[arg(long, value_name = "N", value_parser = node_id)]
    id: NodeId,
    /// Only this log [default: all that the node holds, and the built-in .cluster unless
    /// that has a leader]
    #[arg(long, value_name = "NAME")]
    log: Option<String>,
    /// Do not ask for confirmation
    #[arg(long)]
    yes: bool,
}

pub fn run(Args { file, id, log, yes }: Args) -> Result<()> {
    let cluster = file.load()?;
    let mut word = String::new();
    let forced = Node::force_recover(&cluster, id, log.as_deref(), |plans| {
        let plans: Vec<_> =
            plans.iter().filter(|it| plans.len() == 1 || it.log != BUILT_IN).collect();
        let mut warnings: Vec<String> = plans.iter().flat_map(|plan| stakes(plan, id)).collect();
        let is_left = |name: &&str| log.is_none() && plans.iter().all(|plan| plan.log != *name);
        let left = cluster.log_names().into_iter().filter(is_left);
        warnings.extend(
            left.map(|name| format!("Node {id} does not hold {name}, which stays as it is.")),
        );
        let _ = writeln!(
            io::stderr(),
            "{}\nWhatever was committed beyond that WILL BE LOST, and every session ends.\n\
             If a majority of the other voters still runs out of reach, the log forks.",
            warnings.join("\n")
        );
        word = if let [only] = plans[..] { &only.log } else { cluster.name() }.into();
        yes || is_confirmed(&word)
    })?;
    ensure!(forced, "not confirmed, so nothing was forced\n  help: type {word}, or pass --yes");
    say(format!("node {id} is now the only voter; start it"))
}

fn stakes(plan: &ForcedRecovery, id: NodeId) -> Vec<String> {
    let ForcedRecovery { log, end, .. } = plan;
    let demoted: Vec<u16> = plan.demoted.iter().map(|id| id.0).collect();
    let mut lines = vec![format!(
        "Node {id} holds {log} up to position {end}. Nodes {demoted:?} lose their votes until they catch up."
    )];
    if plan.recovering {
        lines.push(format!("Node {id} has itself lost data of {log} that it once held."));
    }
    if plan.quarantined {
        lines.push(format!("Node {id} is quarantined in {log}: unless it holds the log from 0, its service's odd state becomes the log's."));
    }
    lines.extend(plan.ahead.iter().map(|(other, end)| {
        format!("Node {other} is up and holds more of {log}, to position {end}: it may be the better choice.")
    }));
    lines
}

fn is_confirmed(word: &str) -> bool {
    let _ = write!(io::stderr(), "Type {word} to go on: ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).is_ok() && answer.trim() == word
}
