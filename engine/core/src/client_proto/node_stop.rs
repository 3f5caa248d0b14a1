//! Stops the nodes that hold no log, which no log's SHUTDOWN or ABORT reaches.

use super::{Heard, RESEND_AFTER, Resend, Talk};
use crate::config::ClusterConfig;
use crate::types::{Alarm, LogKey, NodeId};
use crate::wire::{Address, Outbox, Request, Response};

/// One round of such requests.
pub struct Dismissal {
    running: Vec<NodeId>,
    resend: Resend,
}

impl Dismissal {
    /// For every node that holds no log.
    pub fn new(cluster: &ClusterConfig) -> Self {
        let mut running = cluster.node_ids();
        running.retain(|id| cluster.logs_of(*id).next().is_none());
        Self { running, resend: Resend::default() }
    }

    /// Whether each has answered or is known to be down.
    pub fn is_complete(&self) -> bool {
        self.running.is_empty()
    }
}

impl Talk for Dismissal {
    fn hear(&mut self, heard: Heard<'_>, _: u64) {
        if heard.log == LogKey::NODE && matches!(heard.response, Response::Stopped) {
            self.unreachable(heard.from);
        }
    }

    fn unreachable(&mut self, id: NodeId) {
        self.running.retain(|other| *other != id);
    }

    fn speak(&mut self, alarm: &mut Alarm, outbox: &mut Outbox) {
        if self.resend.due(RESEND_AFTER, alarm) {
            for id in &self.running {
                outbox.send(Address::Node(*id), LogKey::NODE, &Request::Dismiss);
            }
        }
    }
}
