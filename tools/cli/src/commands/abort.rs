//! `viesti abort`

use anyhow::Result;

use crate::options::ToCluster;
use crate::output::{say, waiting};

/// Stop every node without a snapshot; nothing committed is lost
#[derive(clap::Args)]
#[command(after_help = "Example:\n  viesti abort -c demo/cluster.toml")]
pub struct Args {
    #[command(flatten)]
    to: ToCluster,
}

pub fn run(Args { to }: Args) -> Result<()> {
    let mut admin = to.admin()?;
    waiting("stopping", || admin.abort())?;
    say("aborted")
}
