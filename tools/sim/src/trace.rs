//! The readable account of a run.

use std::fmt::{self, Display};

use viesti_engine::internals::Happening;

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
    Event(u16, Happening),
    Note(String),
}

struct Line(u64, What);

impl Display for Line {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:>10.3} ms  ", self.0 as f64 / 1e6)?;
        match &self.1 {
            What::Event(node, happening) => {
                let text = happening.to_string();
                let text = text.lines().next().unwrap_or_default();
                write!(formatter, "    {} {text}", Party::Node(*node))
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

    pub fn event(&mut self, now: u64, node: u16, happening: Happening) {
        self.push(Line(now, What::Event(node, happening)));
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
