//! `viesti sessions`

use std::time::Duration;

use anyhow::Result;
use viesti_engine::{SessionId, SessionStatus};

use crate::options::ToLog;
use crate::output::{self, say};

/// List a log's open sessions, or end one
#[derive(clap::Args)]
#[command(after_help = "Examples:
  viesti sessions -c demo/cluster.toml
  viesti sessions close 7 -c demo/cluster.toml")]
pub struct Args {
    /// What to do with one session
    #[arg(requires = "id")]
    action: Option<Action>,
    /// The session's id, as the list shows it
    id: Option<u64>,
    #[command(flatten)]
    to: ToLog,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

#[derive(Clone, clap::ValueEnum)]
enum Action {
    /// End it, with the replies that wait for its client
    Close,
}

pub fn run(Args { action, id, to, json }: Args) -> Result<()> {
    if let Some((Action::Close, id)) = action.zip(id) {
        let was_open = to.cluster.admin()?.close_session(to.log(), SessionId(id))?;
        return say(format_args!(
            "session {id} {}",
            if was_open { "is closed" } else { "was not open" }
        ));
    }
    let sessions = to.cluster.admin()?.sessions(to.log())?;
    if json {
        return output::json(&serde_json::json!({ "sessions": sessions }));
    }
    let headings = ["id", "name", "messages", "waiting bytes", "silent"].map(String::from);
    let rows: Vec<_> = [headings].into_iter().chain(sessions.into_iter().map(row)).collect();
    output::table(&rows).try_for_each(say)
}

fn row(session: SessionStatus) -> [String; 5] {
    [
        session.id.0.to_string(),
        session.name.unwrap_or_else(|| "-".into()),
        session.messages.to_string(),
        session.waiting_bytes.to_string(),
        format!("{:.1?}", Duration::from_millis(session.silent_ms)),
    ]
}
