//! `viesti shutdown`

use anyhow::Result;

use crate::options::ToCluster;
use crate::output::{say, waiting};

/// Snapshot every log, then stop every node
#[derive(clap::Args)]
#[command(after_help = "Example:\n  viesti shutdown -c demo/cluster.toml")]
pub struct Args {
    #[command(flatten)]
    to: ToCluster,
}

pub fn run(Args { to }: Args) -> Result<()> {
    let mut admin = to.admin()?;
    waiting("shutting down", || admin.shutdown())?;
    say("shut down")
}
