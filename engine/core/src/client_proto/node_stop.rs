//! Stops the nodes that hold no log, which no log's SHUTDOWN or ABORT reaches.

use super::{ClientProtocol, Incoming, RESEND_AFTER, Resend};
use crate::config::ClusterConfig;
use crate::types::{Alarm, Instant, LogKey, NodeId};
use crate::wire::{Address, Outbox, Request, Response};

/// Sends `Dismiss` to those nodes until each has stopped.
pub struct NodeStop {
    running: Vec<NodeId>,
    resend: Resend,
}

impl NodeStop {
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

impl ClientProtocol for NodeStop {
    fn handle_response(&mut self, incoming: Incoming<'_>, _: Instant) {
        if incoming.log == LogKey::NODE && matches!(incoming.response, Response::Stopped) {
            self.unreachable(incoming.from);
        }
    }

    fn unreachable(&mut self, id: NodeId) {
        self.running.retain(|other| *other != id);
    }

    fn poll_transmit(&mut self, alarm: &mut Alarm, outbox: &mut Outbox) {
        if self.resend.due(RESEND_AFTER, alarm) {
            for id in &self.running {
                outbox.send(Address::Node(*id), LogKey::NODE, &Request::Dismiss);
            }
        }
    }
}
