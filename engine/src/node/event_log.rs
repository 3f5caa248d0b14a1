//! Logs a node's events, away from its agent.

use std::sync::Arc;
use std::time::Duration;

use crossbeam_queue::ArrayQueue;
use viesti_core::types::Recorded;

use super::ticker::Ticker;
use crate::{NodeId, Result, logging};

const MAX_WAITING: usize = 1024;
/// Events are logged in batches this far apart, so logging rarely competes with a handoff.
const LOG_EVERY: Duration = Duration::from_millis(100);

/// The agent's end. Dropping it logs what is left.
pub(super) struct EventLog {
    node: NodeId,
    events: Arc<ArrayQueue<Recorded>>,
    thread: Option<Ticker>,
}

impl EventLog {
    pub fn spawn(node: NodeId, core: Option<usize>) -> Result<Self> {
        let events = Arc::new(ArrayQueue::new(MAX_WAITING));
        let shared = Arc::clone(&events);
        let thread = Ticker::spawn("viesti-events", core, LOG_EVERY, move || drain(node, &shared))?;
        Ok(Self { node, events, thread: Some(thread) })
    }

    pub fn push(&self, event: Recorded) {
        if self.events.push(event).is_err() {
            logging::lose();
        }
    }
}

impl Drop for EventLog {
    fn drop(&mut self) {
        self.thread = None;
        drain(self.node, &self.events);
        logging::flush();
    }
}

fn drain(node: NodeId, events: &ArrayQueue<Recorded>) {
    while let Some(recorded) = events.pop() {
        logging::event(node, recorded.describe(node), recorded.kind.is_alarming());
    }
}
