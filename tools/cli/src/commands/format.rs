//! `viesti format`

use anyhow::Result;
use viesti_engine::{Node, NodeId};

use crate::options::{PlainFile, node_id};
use crate::output::say;

/// Make a node's directory on this host
///
/// Run it on each host before the cluster first starts. It refuses a directory
/// that holds data. It is safe on a node that has lost its disk: that node
/// counts for nothing until it has caught up.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  viesti format -c cluster.toml --id 0
  viesti format -c cluster.toml --id 0 --if-empty")]
pub struct Args {
    #[command(flatten)]
    file: PlainFile,
    /// The node's id in the cluster file
    #[arg(long, value_name = "N", value_parser = node_id)]
    id: NodeId,
    /// Succeed without a change if the directory is already this node's
    #[arg(long)]
    if_empty: bool,
}

pub fn run(Args { file, id, if_empty }: Args) -> Result<()> {
    let cluster = file.load()?;
    let directory = cluster.data_directory(id).unwrap_or_default();
    if if_empty && Node::is_formatted(&cluster, id)? {
        return say(format_args!("{} is already node {id}'s", directory.display()));
    }
    Node::format(&cluster, id)?;
    say(format_args!("formatted {} for node {id}", directory.display()))
}
