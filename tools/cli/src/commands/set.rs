//! `viesti set`

use anyhow::Result;
use viesti_engine::NodeId;

use crate::options::{ToLog, node_id};
use crate::output::say;

/// Change a member's priority or zone in a running log
#[derive(clap::Args)]
#[command(after_help = "Example:\n  viesti set -c demo/cluster.toml 2 --priority 5 --zone east")]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
pub struct Args {
    #[command(flatten)]
    to: ToLog,
    /// The member's node id
    #[arg(value_name = "N", value_parser = node_id)]
    node: NodeId,
    /// The higher is preferred as leader, and 0 never serves
    #[arg(long, value_name = "0..255", group = "change")]
    priority: Option<u8>,
    /// Where the member stands
    #[arg(long, value_name = "NAME", group = "change")]
    zone: Option<String>,
}

pub fn run(Args { to, node, priority, zone }: Args) -> Result<()> {
    let mut admin = to.cluster.admin()?;
    if let Some(zone) = &zone {
        admin.set_zone(to.log(), node, zone)?;
    }
    // A closed pipe must not come between the two changes.
    let changed =
        priority.map(|priority| admin.set_priority(to.log(), node, priority).map(|()| priority));
    let said = zone.map_or(Ok(()), |zone| say(format_args!("node {node} is in zone {zone:?}")));
    if let Some(priority) = changed.transpose()? {
        say(format_args!("node {node} has priority {priority}"))?;
    }
    said
}
