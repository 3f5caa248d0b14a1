//! `viesti tag`

use anyhow::Result;
use viesti_engine::{NodeId, Tag};

use crate::options::{ToCluster, node_id};
use crate::output::{say, waiting};

/// Mark a node as going offline, so that no leader moves to it
///
/// What the node leads stays there. `viesti drain` moves that off too.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  viesti tag -c demo/cluster.toml 2 temporary-offline
  viesti tag -c demo/cluster.toml 2 none")]
pub struct Args {
    #[command(flatten)]
    to: ToCluster,
    /// The node's id
    #[arg(value_name = "N", value_parser = node_id)]
    node: NodeId,
    /// Its new tag
    #[arg(value_enum, ignore_case = true)]
    tag: Choice,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Choice {
    /// It will be back
    #[value(alias = "temporary_offline")]
    TemporaryOffline,
    /// It will not be back
    #[value(alias = "permanent_offline")]
    PermanentOffline,
    /// It may lead again
    None,
}

pub fn run(Args { to, node, tag }: Args) -> Result<()> {
    let tag = match tag {
        Choice::TemporaryOffline => Some(Tag::TemporaryOffline),
        Choice::PermanentOffline => Some(Tag::PermanentOffline),
        Choice::None => None,
    };
    let mut admin = to.admin()?;
    waiting("tagging", || admin.tag(node, tag))?;
    match tag {
        Some(tag) => say(format_args!("node {node} is tagged {tag}")),
        None => say(format_args!("node {node} has no tag")),
    }
}
