//! Asks every node for its members' status, or for its events.

use std::collections::{BTreeMap, BTreeSet};

use super::{ClientProtocol, Incoming, RESEND_AFTER, Resend};
use crate::config::ClusterConfig;
use crate::types::{Alarm, Event, Instant, LogKey, NodeId};
use crate::wire::{Address, Condition, MemberReport, Outbox, Request, Response, following};

/// How many requests one node is sent at a time.
const BATCH: u64 = 32;
/// A node still silent this long after another has answered is also asked through the other.
const RELAY_AFTER: u64 = 15 * RESEND_AFTER;

/// Gathers the report of every member of every log.
pub struct StatusSurvey {
    /// The reports so far.
    pub reports: BTreeMap<(LogKey, NodeId), MemberReport>,
    /// The [`Condition`] after each report. Members of an older release send none.
    pub conditions: BTreeMap<(LogKey, NodeId), Condition>,
    /// When the last of them came.
    pub heard_at: Option<Instant>,
    /// For each node that may yet answer: the logs not yet reported, and the requests outstanding.
    missing: BTreeMap<NodeId, (BTreeSet<LogKey>, u64, Resend)>,
    /// The nodes that have answered by way of another, and not directly.
    pub relayed: BTreeSet<NodeId>,
    /// Those that have answered directly, each with when it first did.
    reached: BTreeMap<NodeId, Instant>,
}

impl StatusSurvey {
    /// A survey of all logs.
    pub fn new(cluster: &ClusterConfig) -> Self {
        let missing = cluster.node_ids().into_iter().map(|id| {
            (id, (cluster.held_by(id).map(|log| log.key).collect(), 0, Resend::default()))
        });
        Self {
            reports: BTreeMap::new(),
            conditions: BTreeMap::new(),
            heard_at: None,
            missing: missing.collect(),
            relayed: BTreeSet::new(),
            reached: BTreeMap::new(),
        }
    }

    /// Asks about this log alone.
    pub fn keep_to(&mut self, log: LogKey) {
        self.missing.values_mut().for_each(|(logs, ..)| logs.retain(|other| *other == log));
    }

    /// Whether every node has answered or is known to be down.
    pub fn is_complete(&self) -> bool {
        self.missing.values().all(|(logs, ..)| logs.is_empty())
    }
}

impl ClientProtocol for StatusSurvey {
    fn handle_response(&mut self, incoming: Incoming<'_>, now: Instant) {
        let Some((logs, outstanding, resend)) = self.missing.get_mut(&incoming.from) else {
            return;
        };
        // A member that has stopped answers that it does not lead.
        if !matches!(incoming.response, Response::Status(_) | Response::NotLeader { .. })
            || !logs.remove(&incoming.log)
        {
            return;
        }
        *outstanding = outstanding.saturating_sub(1);
        if *outstanding == 0 {
            resend.hurry();
        }
        if incoming.via.is_none() {
            self.reached.entry(incoming.from).or_insert(now);
            self.relayed.remove(&incoming.from);
        } else if !self.reached.contains_key(&incoming.from) {
            self.relayed.insert(incoming.from);
        }
        if let Response::Status(report) = incoming.response {
            // The cluster file's `replicas` may have been edited.
            for id in report.membership.members.iter().map(|member| member.id) {
                if id != incoming.from
                    && !self.reports.contains_key(&(incoming.log, id))
                    && let Some((logs, ..)) = self.missing.get_mut(&id)
                {
                    logs.insert(incoming.log);
                }
            }
            self.reports.insert((incoming.log, incoming.from), *report);
            self.conditions.extend(
                following::<Option<_>>(incoming.bytes)
                    .map(|condition| ((incoming.log, incoming.from), condition)),
            );
            self.heard_at = Some(now);
        }
    }

    /// The wrong nodes may have been asked, so the survey must be begun again.
    fn handle_metadata(&mut self, _: &ClusterConfig) {
        self.missing.clear();
    }

    fn unreachable(&mut self, id: NodeId) {
        self.missing.remove(&id);
    }

    fn poll_transmit(&mut self, alarm: &mut Alarm, outbox: &mut Outbox) {
        for (id, (logs, outstanding, resend)) in &mut self.missing {
            if resend.due(RESEND_AFTER, alarm) {
                *outstanding = BATCH.min(logs.len() as u64);
                let relays = self.reached.iter().filter(|(_, at)| {
                    !self.reached.contains_key(id) && alarm.now >= **at + RELAY_AFTER
                });
                let ways = relays.map(|(via, _)| Address::Via(*via, Some(*id))).take(2);
                for to in [Address::Node(*id)].into_iter().chain(ways) {
                    logs.iter()
                        .take(BATCH as usize)
                        .for_each(|log| outbox.send(to, *log, &Request::Status));
                }
            }
        }
    }
}

struct Page {
    /// Any log of the node's, to address the request to.
    log: LogKey,
    next: u64,
    asked_until: u64,
    resend: Resend,
}

/// Gathers the events that the nodes remember.
pub struct EventSurvey {
    /// The events so far, each node's in order.
    pub events: Vec<Event>,
    /// When a node last answered, if any has.
    pub heard_at: Option<Instant>,
    pages: BTreeMap<NodeId, Page>,
}

impl EventSurvey {
    /// A survey of all nodes.
    pub fn new(cluster: &ClusterConfig) -> Self {
        let page = |id| {
            Some((
                id,
                Page {
                    log: cluster.held_by(id).next()?.key,
                    next: 0,
                    asked_until: 0,
                    resend: Resend::default(),
                },
            ))
        };
        Self {
            events: Vec::new(),
            heard_at: None,
            pages: cluster.node_ids().into_iter().filter_map(page).collect(),
        }
    }

    /// Whether every node has given its last event or is known to be down.
    pub fn is_complete(&self) -> bool {
        self.pages.is_empty()
    }
}

impl ClientProtocol for EventSurvey {
    fn handle_response(&mut self, incoming: Incoming<'_>, now: Instant) {
        let Response::Event { from, event } = incoming.response else { return };
        let Some(page) = self.pages.get_mut(&incoming.from).filter(|page| page.next == from) else {
            return;
        };
        self.heard_at = Some(now);
        let Some((number, event)) = event else { return self.unreachable(incoming.from) };
        self.events.push(event);
        page.next = number.max(from).saturating_add(1);
        if page.next >= page.asked_until {
            page.resend.hurry();
        }
    }

    fn unreachable(&mut self, id: NodeId) {
        self.pages.remove(&id);
    }

    fn poll_transmit(&mut self, alarm: &mut Alarm, outbox: &mut Outbox) {
        for (id, page) in &mut self.pages {
            if page.resend.due(RESEND_AFTER, alarm) {
                page.asked_until = page.next.saturating_add(BATCH);
                for from in page.next..page.asked_until {
                    outbox.send(Address::Node(*id), page.log, &Request::Events { from });
                }
            }
        }
    }
}
