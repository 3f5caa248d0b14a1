//! The readable account of a run.

use std::fmt::{self, Display};
use std::sync::Arc;

use viesti_core::types::{EventKind, LogSettings};

use crate::Party;

const TAIL_LINES: usize = 200;

/// How much is printed while a run goes on.
#[derive(Copy, Clone, Debug, Eq, PartialEq, Ord, PartialOrd, clap::ValueEnum)]
pub enum Detail {
    /// Nothing.
    Quiet,
    /// Faults, requests and the nodes' events.
    Events,
    /// Those, and every datagram.
    Datagrams,
}

enum What {
    /// With the log, if there are several.
    Event(u16, Option<Arc<LogSettings>>, EventKind),
    Note(String),
}

struct Line(u64, What);

impl Display for Line {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:>10.3} ms  ", self.0 as f64 / 1e6)?;
        match &self.1 {
            What::Event(node, log, kind) => {
                let log = log.as_ref().map(|log| format!(", {}:", log.name)).unwrap_or_default();
                let text = kind.to_string();
                let text = text.lines().next().unwrap_or_default();
                write!(formatter, "    {}{log} {text}", Party::Node(*node))
            }
            What::Note(text) => formatter.write_str(text),
        }
    }
}

pub(crate) struct Trace {
    pub detail: Detail,
    lines: Vec<Line>,
}

impl Trace {
    pub fn new(detail: Detail) -> Self {
        Self { detail, lines: Vec::new() }
    }

    pub fn event(
        &mut self,
        now: u64,
        (node, log): (u16, Option<&Arc<LogSettings>>),
        kind: EventKind,
    ) {
        self.push(Line(now, What::Event(node, log.cloned(), kind)));
    }

    pub fn note(&mut self, now: u64, text: impl Display) {
        self.push(Line(now, What::Note(text.to_string())));
    }

    fn push(&mut self, line: Line) {
        if self.detail > Detail::Quiet {
            println!("{line}");
        }
        self.lines.push(line);
    }

    /// The last lines.
    pub fn tail(&self) -> String {
        let lines = &self.lines[self.lines.len().saturating_sub(TAIL_LINES)..];
        lines.iter().map(|line| format!("{line}\n")).collect()
    }
}
