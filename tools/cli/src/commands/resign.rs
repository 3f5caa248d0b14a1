//! `viesti resign`

use anyhow::Result;
use viesti_engine::{NodeId, Target};

use crate::options::{ToLog, node_id};
use crate::output::{say, waiting};

/// Hand a log's leadership to another member, without an election
#[derive(clap::Args)]
#[command(after_help = "Examples:
  viesti resign -c demo/cluster.toml
  viesti resign -c demo/cluster.toml --to 2
  viesti resign -c demo/cluster.toml --zone east")]
pub struct Args {
    #[command(flatten)]
    to: ToLog,
    /// The next leader [default: the best-ranked other member]
    #[arg(long = "to", value_name = "N", value_parser = node_id)]
    node: Option<NodeId>,
    /// Hand over to the best-ranked member in this zone
    #[arg(long, value_name = "NAME", conflicts_with = "node")]
    zone: Option<String>,
}

pub fn run(Args { to, node, zone }: Args) -> Result<()> {
    let target = node.map(Target::Node).or(zone.map(Target::Zone)).unwrap_or(Target::Best);
    let mut admin = to.cluster.admin()?;
    let leader = waiting("handing over", || admin.resign(to.log(), target))?;
    say(format_args!("node {leader} leads"))
}
