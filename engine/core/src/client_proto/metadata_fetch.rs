//! Fetches the metadata records that a node or client lacks, from any node with a newer version.

use super::{ClientProtocol, Incoming, RESEND_AFTER, Resend};
use crate::config::{ClusterConfig, Stamped, read_page};
use crate::types::{Alarm, Instant, LogKey, NodeId, SECOND};
use crate::wire::{Address, Class, Datagram, Outbox, Request, Response};

/// A newer metadata version that no node has shown for this long is no longer waited for.
const FORGET_AFTER: u64 = 2 * SECOND;
/// A client that has asked in vain for this long may be asking nodes that have been replaced.
const SUSPECT_AFTER: u64 = 10 * RESEND_AFTER;

#[derive(Copy, Clone)]
struct Source {
    address: Address,
    /// The highest version that any node has shown.
    newest: u64,
    heard_at: Instant,
}

/// Keeps one process's cluster metadata up to date.
#[derive(Default)]
pub struct MetadataFetch {
    have: u64,
    source: Option<Source>,
    arrived: Vec<Stamped>,
    /// The nodes to ask although none has shown a newer version.
    canvassed: Vec<NodeId>,
    resend: Resend,
    nodes: Vec<NodeId>,
    /// Since when a client has kept sending requests with no answer from any node.
    unheard_since: Option<Instant>,
}

impl MetadataFetch {
    /// Starts from the metadata version of `cluster`.
    pub fn new(cluster: &ClusterConfig) -> Self {
        Self { have: cluster.metadata.version(), nodes: cluster.node_ids(), ..Self::default() }
    }

    /// Notes the metadata version in the header of a datagram from a node.
    #[inline]
    pub fn notice(&mut self, address: Address, version: u64, now: Instant) {
        if version > self.have {
            let newest = self.source.map_or(version, |source| source.newest.max(version));
            self.source = Some(Source { address, newest, heard_at: now });
        }
    }

    /// Asks these nodes, until each has answered or is found to be down.
    pub fn canvass(&mut self, nodes: Vec<NodeId>) {
        self.canvassed = nodes;
        self.resend.hurry();
    }

    /// How many nodes of a canvass have not answered yet.
    pub fn unanswered(&self) -> usize {
        self.canvassed.len()
    }

    /// Whether a node has shown a newer metadata version.
    #[inline]
    pub fn is_behind(&self) -> bool {
        self.source.is_some()
    }

    /// Takes a page of the records whose stamps are above `after`.
    pub fn on_page(&mut self, after: u64, page: &[u8]) {
        if after == self.have && self.arrived.is_empty() {
            self.arrived.extend(read_page(page));
        }
    }

    /// Applies the records that have arrived to `cluster`, and returns whether it changed.
    #[inline]
    pub fn apply(&mut self, cluster: &mut ClusterConfig) -> bool {
        if self.arrived.is_empty() {
            return false;
        }
        cluster.amend(std::mem::take(&mut self.arrived));
        self.nodes = cluster.node_ids();
        let had = std::mem::replace(&mut self.have, cluster.metadata.version());
        self.source.take_if(|source| source.newest <= self.have);
        if self.have > had {
            self.resend.hurry();
        }
        self.have > had
    }

    /// Asks for the next page, if that is due.
    #[inline]
    pub fn poll_transmit(&mut self, alarm: &mut Alarm, outbox: &mut Outbox) {
        outbox.show_metadata(self.have);
        self.source.take_if(|source| alarm.now >= source.heard_at + FORGET_AFTER);
        if (self.is_behind() || self.unanswered() > 0) && self.resend.due(RESEND_AFTER, alarm) {
            let canvassed = self.canvassed.iter().copied().map(Address::Node);
            for to in canvassed.chain(self.source.map(|source| source.address)) {
                outbox.send(to, LogKey::NODE, &Request::Metadata { after: self.have });
            }
        }
    }

    /// Asks every node now and then, while the holders that a client knows of are all silent.
    #[inline]
    fn widen(&mut self, alarm: &Alarm, outbox: &mut Outbox) {
        if alarm.wake_at > alarm.now + RESEND_AFTER {
            self.unheard_since = None;
        } else if alarm.now >= *self.unheard_since.get_or_insert(alarm.now) + SUSPECT_AFTER {
            self.unheard_since = None;
            for id in &self.nodes {
                outbox.send(
                    Address::Node(*id),
                    LogKey::NODE,
                    &Request::Metadata { after: self.have },
                );
            }
        }
    }

    /// Pairs `protocol` with this fetch, so that both run together.
    pub fn beside<'a, T: ClientProtocol>(&'a mut self, protocol: &'a mut T) -> Learning<'a, T> {
        Learning { fetch: self, protocol }
    }
}

/// A client protocol, with a metadata fetch running beside it.
pub struct Learning<'a, T> {
    fetch: &'a mut MetadataFetch,
    protocol: &'a mut T,
}

impl<T: ClientProtocol> Learning<'_, T> {
    /// Applies the records that have arrived to `cluster`, and tells the protocol of a change.
    #[inline]
    pub fn apply(&mut self, cluster: &mut ClusterConfig) {
        if self.fetch.apply(cluster) {
            self.protocol.handle_metadata(cluster);
        }
    }
}

impl<T: ClientProtocol> ClientProtocol for Learning<'_, T> {
    fn handle_response(&mut self, incoming: Incoming<'_>, now: Instant) {
        let Response::Metadata { after } = incoming.response else {
            return self.protocol.handle_response(incoming, now);
        };
        self.fetch.canvassed.retain(|id| *id != incoming.from);
        self.fetch.on_page(after, incoming.bytes);
    }

    fn unreachable(&mut self, id: NodeId) {
        self.fetch.canvassed.retain(|other| *other != id);
        self.protocol.unreachable(id);
    }

    #[inline]
    fn poll_transmit(&mut self, alarm: &mut Alarm, outbox: &mut Outbox) {
        self.fetch.poll_transmit(alarm, outbox);
        self.protocol.poll_transmit(alarm, outbox);
        self.fetch.widen(alarm, outbox);
    }

    fn receive(&mut self, bytes: &[u8], cluster: u64, now: Instant) {
        if let Ok(datagram) = Datagram::open(bytes, cluster)
            && datagram.class == Class::Response
        {
            self.fetch.unheard_since = None;
            self.fetch.notice(Address::Node(datagram.sender.node), datagram.metadata, now);
            Incoming::all(datagram).for_each(|incoming| self.handle_response(incoming, now));
        }
    }
}
