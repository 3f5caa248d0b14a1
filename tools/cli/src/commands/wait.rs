//! `viesti wait`

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use viesti_engine::{LogStatus, Status};

use crate::options::ToCluster;
use crate::output::{say, waiting};

const LOOK_EVERY: Duration = Duration::from_millis(20);

/// Wait until each log with three voters or more can spare a node
///
/// That is when every log has a leader, the built-in one too, and every member is up, has its
/// vote and all history, has not diverged, hears the others, has a disk that works and its files in
/// place, and has applied what was committed when the wait began.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  viesti wait -c demo/cluster.toml --timeout 1m")]
pub struct Args {
    #[command(flatten)]
    to: ToCluster,
}

pub fn run(Args { to }: Args) -> Result<()> {
    let mut admin = to.admin()?;
    let (mut goals, began) = (BTreeMap::new(), Instant::now());
    let (mut least_missing, mut progress_at) = (u64::MAX, Instant::now());
    waiting("waiting", || {
        loop {
            let (waited, status) = (began.elapsed(), admin.status()?);
            for log in status.every_log().filter(|log| log.leader.is_some()) {
                goals.entry(log.name.clone()).or_insert(log.commit);
            }
            let Some(hindrance) = status.hindrance(&goals).or_else(|| status.unchecked(waited))
            else {
                return Ok(());
            };
            let missing = bytes_missing(&status, &goals);
            if missing < least_missing {
                (least_missing, progress_at) = (missing, Instant::now());
            } else if progress_at.elapsed() > to.timeout() {
                bail!(
                    "timed out after {:?}: {hindrance}\n  help: `viesti status` and `viesti events` tell more",
                    to.timeout()
                );
            }
            thread::sleep(LOOK_EVERY);
        }
    })?;
    say("every member is up and caught up")
}

type Goals = BTreeMap<String, u64>;

fn bytes_missing(status: &Status, goals: &Goals) -> u64 {
    let of_log = |log: &LogStatus| {
        let goal = goals.get(&log.name).copied().unwrap_or(u64::MAX);
        log.members
            .iter()
            .map(|member| goal.saturating_sub(member.applied).saturating_add(member.missing_bytes))
            .fold(0, u64::saturating_add)
    };
    status.every_log().map(of_log).fold(0, u64::saturating_add)
}
