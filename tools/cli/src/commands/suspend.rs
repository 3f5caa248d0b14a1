//! `viesti suspend`

use anyhow::Result;

use crate::options::ToLog;
use crate::output::{say, waiting};

/// Hold a log's messages, timers and session expiry until `resume`
#[derive(clap::Args)]
#[command(after_help = "Example:\n  viesti suspend -c demo/cluster.toml")]
pub struct Args {
    #[command(flatten)]
    to: ToLog,
}

pub fn run(Args { to }: Args) -> Result<()> {
    let mut admin = to.cluster.admin()?;
    waiting("suspending", || admin.suspend(to.log()))?;
    say("suspended")
}
