//! `viesti give-up-history`

use anyhow::{Result, ensure};

use crate::options::ToLog;
use crate::output::{say, waiting};

/// Raise a log's start past history that no member holds any more
///
/// Its members then stop looking for that history, and readers begin after it.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  viesti give-up-history -c demo/cluster.toml --before 731904 --yes"
)]
pub struct Args {
    #[command(flatten)]
    to: ToLog,
    /// The lowest `first` of any member in `viesti status --json`; to get past damage, the
    /// leader's `snapshot`
    #[arg(long, value_name = "POSITION")]
    before: u64,
    /// Confirm that no node which holds that history will return
    #[arg(long)]
    yes: bool,
}

pub fn run(Args { to, before, yes }: Args) -> Result<()> {
    ensure!(
        yes,
        "the history before position {before} would be given up for good\n  help: start any node \
         that may still hold it; if there is none, add --yes"
    );
    let mut admin = to.cluster.admin()?;
    waiting("raising the log's start", || admin.give_up_history(to.log(), before))?;
    say(format_args!("the history before position {before} is given up"))
}
