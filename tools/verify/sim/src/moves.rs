//! Checks rebalances: concurrent moves stay within their bound, and none is reported done early.

use std::collections::BTreeMap;
use std::io;

use serde::de::DeserializeOwned;
use viesti_core::client_proto::MetadataFetch;
use viesti_core::config::{ClusterConfig, MetadataView, MoveOutcome};
use viesti_core::format::Message;
use viesti_core::metadata::{MetadataService, Question};
use viesti_core::service::{Context, Service};
use viesti_core::types::{Epoch, LogKey};
use viesti_core::wire::{Class, Datagram, Response, encode};

use crate::check::demand;
use crate::relay::{Shared, look};
use crate::{METADATA_LOG, Reached, Sim};

/// The real metadata service, shared so that the simulator can query it too.
#[derive(Clone, Default)]
pub(crate) struct Watched(Shared<MetadataService>);

impl Watched {
    pub fn ask<T: DeserializeOwned>(&self, question: Question) -> T {
        let mut answer = Vec::new();
        self.on_query(&encode(&question), &mut answer);
        postcard::from_bytes(&answer).expect("the built-in log's answer can be read")
    }
}

impl Service for Watched {
    fn on_message(&mut self, cx: &mut Context<'_>, message: Message<'_>) {
        look(&self.0).on_message(cx, message);
    }

    fn on_query(&self, query: &[u8], answer: &mut Vec<u8>) {
        look(&self.0).on_query(query, answer);
    }

    fn snapshot(&self, out: &mut dyn io::Write) -> io::Result<()> {
        look(&self.0).snapshot(out)
    }

    fn restore(&mut self, input: &mut dyn io::Read) -> io::Result<()> {
        look(&self.0).restore(input)
    }

    fn version(&self) -> u32 {
        look(&self.0).version()
    }
}

/// The metadata log as far as any node has applied it.
#[derive(Default)]
pub(crate) struct Moves {
    pub view: MetadataView,
    applied: u64,
    /// When each rebalance was first seen, by its id.
    began_at: BTreeMap<u64, u64>,
    pub most_at_once: usize,
}

/// The handoffs that one process has asked for in one epoch of the metadata log.
#[derive(Default)]
pub(crate) struct MoveRequests {
    epoch: Epoch,
    applied: u64,
    /// The highest bound of the rebalances that it has seen in that epoch.
    bound: usize,
    /// The handoffs with no outcome yet, each with the time at which its log's leader gives up.
    pending: BTreeMap<LogKey, u64>,
}

impl MoveRequests {
    /// Takes note of the outcomes in a datagram.
    pub fn handle_response(&mut self, bytes: &[u8], cluster: u64) {
        if self.pending.is_empty() {
            return;
        }
        let datagram = Datagram::open(bytes, cluster).into_iter();
        for packet in datagram.filter(|datagram| datagram.class == Class::Response).flatten() {
            let response = packet.decode().and_then(|(response, bytes)| match response {
                Response::Return(_) | Response::From(_) => postcard::from_bytes(bytes).ok(),
                response => Some(response),
            });
            if let Some(Response::Outcome { outcome: Some(_), .. }) = response {
                self.pending.remove(&packet.log);
            }
        }
    }
}

impl Sim {
    /// After a forced recovery of the metadata log, resets the view to what the survivor knows.
    pub(crate) fn forget_metadata_log(&mut self, known: ClusterConfig) {
        (self.moves.view, self.moves.applied) = Default::default();
        self.fetch = MetadataFetch::new(&known);
        self.cluster = known;
    }

    /// Looks at a node's copy of the metadata log, after a duty cycle.
    pub(crate) fn check_metadata_log(&mut self, node: u16) {
        let Some(member) = self.log(METADATA_LOG).member(node).filter(|it| !it.host.is_lent())
        else {
            return;
        };
        let (epoch, applied) = (member.replica.epoch(), member.host.applied());
        let leads = member.replica.leader().is_some();
        let Some(process) = &mut self.hosts[usize::from(node)].process else { return };
        let move_requests = &mut process.move_requests;
        if move_requests.epoch != epoch {
            *move_requests = MoveRequests { epoch, ..MoveRequests::default() };
            if leads && self.moves.view.reassignment.as_ref().is_some_and(|it| it.is_running()) {
                self.coverage.hit(Reached::RebalanceInherited);
            }
        }
        if std::mem::replace(&mut move_requests.applied, applied) == applied {
            return;
        }
        let view: MetadataView = process.hooks.metadata_log.ask(Question::View);
        let bound = view.reassignment.as_ref().map_or(0, |reassignment| reassignment.max_moves);
        move_requests.bound = move_requests.bound.max(bound.into());
        if applied > self.moves.applied {
            self.moves.applied = applied;
            while let have = self.cluster.metadata.version()
                && have < view.metadata
            {
                let mut page = Vec::new();
                process.hooks.metadata_log.on_query(&encode(&Question::Metadata(have)), &mut page);
                self.fetch.on_page(have, &page);
                assert!(self.fetch.apply(&mut self.cluster), "the roster has no page after {have}");
            }
            self.check_outcomes(view);
        }
    }

    fn check_outcomes(&mut self, view: MetadataView) {
        let old = std::mem::replace(&mut self.moves.view, view).reassignment;
        let Some(reassignment) = &self.moves.view.reassignment else { return };
        let old = old.filter(|old| old.id == reassignment.id);
        let began_at = *self.moves.began_at.entry(reassignment.id).or_insert(self.now);
        for (index, step) in reassignment.steps.iter().enumerate() {
            let before = old.as_ref().and_then(|old| old.steps[index].outcome);
            match (before, step.outcome) {
                (Some(_), _) => demand!(before == step.outcome, "an outcome is final", "{step:?}"),
                (None, None) => {}
                (None, Some(MoveOutcome::Moved)) if let Some(goal) = step.conf_change() => {
                    let log = &self.logs[self.by_key[&LogKey(step.log)]];
                    let members = log.checks.committed_members();
                    let member = |id| members.iter().find(|member| member.id == id);
                    let joined = goal.join.is_none_or(|(id, voter)| {
                        member(id).is_some_and(|member| voter == (member.voter || member.regaining))
                    });
                    demand!(
                        joined && goal.leave.and_then(member).is_none(),
                        "a change counts only once it has committed",
                        "{} has {members:?} after {step:?}",
                        log.settings.name
                    );
                    self.coverage.hit(Reached::ChangeMade);
                }
                (None, Some(MoveOutcome::Moved)) => {
                    let log = &self.logs[self.by_key[&LogKey(step.log)]];
                    demand!(
                        log.led_at[usize::from(step.to.0)] >= Some(began_at),
                        "a move counts only once its target has led",
                        "{} has not been led by node {}",
                        log.settings.name,
                        step.to
                    );
                    self.coverage.hit(Reached::Moved);
                }
                (None, Some(_)) => self.coverage.hit(Reached::NotMoved),
            }
        }
    }

    /// A node asks the leader of `log` to hand off within `timeout`.
    pub(crate) fn check_bound(&mut self, node: u16, log: LogKey, timeout: u64) {
        let Some(process) = &mut self.hosts[usize::from(node)].process else { return };
        let MoveRequests { pending, bound, .. } = &mut process.move_requests;
        pending.retain(|_, until| *until > self.now);
        pending.insert(log, self.now + timeout);
        let count = pending.len();
        demand!(count <= *bound, "moves are bounded", "node {node} makes {count}, not {bound}");
        self.moves.most_at_once = self.moves.most_at_once.max(count);
    }
}
