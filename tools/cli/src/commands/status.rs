//! `viesti status`

use anyhow::Result;
use viesti_engine::{LogStatus, MemberStatus};

use crate::options::{QUICK_TIMEOUT, ToCluster, named_log};
use crate::output::{self, printable, say};

/// Show who is up, who leads and why, and how far each member is
#[derive(clap::Args)]
#[command(after_help = "Example:\n  viesti status -c demo/cluster.toml --json")]
pub struct Args {
    #[command(flatten)]
    to: ToCluster,
    /// Show only this log; the built-in one is .cluster
    #[arg(long, value_name = "NAME")]
    log: Option<String>,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

pub fn run(Args { to, log, json }: Args) -> Result<()> {
    let mut status = to.admin_with_default_timeout(QUICK_TIMEOUT)?.status()?;
    if let Some(name) = log {
        status.logs = vec![named_log(&status, &name)?.clone()];
    }
    if json {
        return output::json(&status);
    }
    say(status.logs.iter().map(describe).collect::<Vec<_>>().join("\n\n"))
}

fn describe(log: &LogStatus) -> String {
    let leader = log.leader.map_or("no leader".into(), |id| format!("node {id} leads"));
    let suspended = if log.suspended { ", SUSPENDED" } else { "" };
    let mut lines = vec![format!(
        "{}: {leader}, epoch {}.{}, commit {}{suspended}",
        log.name,
        log.epoch >> 32,
        log.epoch as u32,
        log.commit
    )];
    lines.extend(log.reason.iter().map(|reason| format!("  why: {reason}")));
    if let (Some(id), Some(reason)) = (log.preferred, &log.preferred_reason) {
        lines.push(format!("  why not node {id}, the preferred: {reason}"));
    }
    for member in &log.members {
        let id = member.id;
        lines.extend(
            log.why_quarantined(member)
                .map(|why| format!("  ALARM: node {id} is quarantined: {why}")),
        );
        if member.stalled {
            lines.push(format!("  ALARM: node {id} is stalled: its disk is full or hangs, or its service gets no work done"));
        }
        for other in
            log.members.iter().filter(|other| other.up && member.unheard.contains(&other.id))
        {
            lines.push(format!(
                "  ALARM: node {id} does not hear node {}, or only its short datagrams",
                other.id
            ));
        }
        if member.incomplete {
            lines.push(format!(
                "  node {id} is incomplete: it lacks {} bytes of the history before position {}",
                member.missing_bytes, member.first
            ));
        }
        lines.extend(
            member.damaged_at.map(|at| format!("  ALARM: node {id} is damaged at position {at}")),
        );
        lines.extend(
            member.diverged_at.map(|at| format!("  ALARM: node {id} diverged at position {at}")),
        );
    }
    if !log.members.is_empty()
        && log.members.iter().all(|member| member.damaged_at.is_some() || member.incomplete)
    {
        lines.push("  if no member has that history, see `viesti give-up-history`".into());
    }
    let headings =
        ["node", "role", "priority", "zone", "appended", "applied", "archived", "snapshot", "tag"];
    let rows: Vec<_> =
        [headings.map(String::from)].into_iter().chain(log.members.iter().map(row)).collect();
    lines.extend(output::table(&rows).map(|line| format!("  {line}")));
    lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n")
}

fn row(member: &MemberStatus) -> [String; 9] {
    let role = match member.role.filter(|_| member.up) {
        None => "down".into(),
        Some(role) if member.recovering => format!("{role} (recovering)"),
        Some(role) if member.quarantined => format!("{role} (quarantined)"),
        Some(role) if member.stalled => format!("{role} (stalled)"),
        Some(role) if member.incomplete => format!("{role} (incomplete)"),
        Some(role) => role.to_string(),
    };
    let position = |position: Option<u64>| {
        position.filter(|_| member.up).map_or("-".into(), |at| at.to_string())
    };
    [
        member.id.to_string(),
        role,
        member.priority.to_string(),
        if member.zone.is_empty() { "-".into() } else { member.zone.clone() },
        position(Some(member.appended)),
        position(Some(member.applied)),
        position(Some(member.archived)),
        position(member.snapshot),
        member.tag.map_or("-".into(), |tag| tag.to_string()),
    ]
}
