//! `viesti force-recover`

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use viesti_engine::{Admin, ForcedRecovery, LogStatus, Node, NodeId};

use crate::options::ClusterFile;
use crate::output::say;

/// Make one stopped node a log's only voter, when a majority is gone for good
///
/// Whatever was committed and is not on that node is lost, and every session ends. Choose the
/// survivor with the longest log. The others regain their votes by themselves when they return.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  viesti force-recover -c demo/cluster.toml --id 0")]
pub struct Args {
    #[command(flatten)]
    file: ClusterFile,
    /// The surviving node, stopped and on this host
    #[arg(long, value_name = "N")]
    id: u16,
    /// The log; may be left out when there is one
    #[arg(long, value_name = "NAME")]
    log: Option<String>,
    /// Do not ask for confirmation
    #[arg(long)]
    yes: bool,
}

pub fn run(Args { file, id, log, yes }: Args) -> Result<()> {
    let cluster = file.load()?;
    let mut admin = Admin::connect(&cluster)?;
    admin.set_timeout(Duration::from_secs(1));
    // Silence is what is expected here.
    let logs = admin.status().map_or(Vec::new(), |status| status.logs);
    let others = logs.iter().find(|status| log.as_ref().is_none_or(|name| *name == status.name));
    if let Some(LogStatus { name, leader: Some(leader), .. }) = others {
        bail!(
            "node {leader} leads {name}, so its majority is not gone\n  help: start node {id} as usual"
        );
    }
    let confirm = |plan: &ForcedRecovery| {
        let _ = writeln!(io::stderr(), "{}", warning(plan, id, others));
        yes || is_confirmed(&plan.log)
    };
    let forced = Node::force_recover(&cluster, NodeId(id), log.as_deref(), confirm)?;
    ensure!(
        forced,
        "not confirmed, so nothing was forced\n  help: type the log's name, or pass --yes"
    );
    say(format!("node {id} is now the only voter; start it"))
}

fn warning(plan: &ForcedRecovery, id: u16, others: Option<&LogStatus>) -> String {
    let demoted: Vec<u16> = plan.demoted.iter().map(|id| id.0).collect();
    let mut lines = vec![
        format!("Node {id} holds {} up to position {}.", plan.log, plan.end),
        "Whatever was committed beyond that WILL BE LOST, and every session ends.".into(),
        format!(
            "Nodes {demoted:?} lose their votes until they catch up. If a majority of them still runs out of reach, the log forks."
        ),
    ];
    if plan.recovering {
        lines.push(format!("Node {id} has itself lost data that it once held."));
    }
    let fresher =
        others.iter().flat_map(|log| &log.members).filter(|member| member.appended > plan.end);
    lines.extend(fresher.map(|member| {
        format!(
            "Node {} is up and holds more, to position {}: it may be the better choice.",
            member.id, member.appended
        )
    }));
    lines.join("\n")
}

fn is_confirmed(log: &str) -> bool {
    let _ = write!(io::stderr(), "Type {log} to go on: ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).is_ok() && answer.trim() == log
}
