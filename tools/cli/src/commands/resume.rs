//! `viesti resume`

use anyhow::Result;

use crate::options::ToLog;
use crate::output::{say, waiting};

/// Let a suspended log go on
#[derive(clap::Args)]
#[command(after_help = "Example:\n  viesti resume -c demo/cluster.toml")]
pub struct Args {
    #[command(flatten)]
    to: ToLog,
}

pub fn run(Args { to }: Args) -> Result<()> {
    let mut admin = to.cluster.admin()?;
    waiting("resuming", || admin.resume(to.log()))?;
    say("resumed")
}
