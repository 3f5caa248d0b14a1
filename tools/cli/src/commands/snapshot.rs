//! `viesti snapshot`

use anyhow::Result;

use crate::options::ToLog;
use crate::output::{say, waiting};

/// Snapshot a log's service on every member, at one position
#[derive(clap::Args)]
#[command(after_help = "Example:\n  viesti snapshot -c demo/cluster.toml")]
pub struct Args {
    #[command(flatten)]
    to: ToLog,
}

pub fn run(Args { to }: Args) -> Result<()> {
    let mut admin = to.cluster.admin()?;
    let position = waiting("taking a snapshot", || admin.snapshot(to.log()))?;
    say(format_args!("snapshot at position {position}"))
}
