//! One read-only query.

use std::sync::Arc;

use super::{ClientProtocol, Incoming, Locator, RESEND_AFTER, Resend};
use crate::types::{Alarm, Instant, LogSettings, NodeId};
use crate::wire::{Address, Freshness, MAX_ANSWER, Outbox, Request, Response};

/// What a member answered.
#[derive(Clone, Debug)]
pub struct Answered {
    /// The member.
    pub from: NodeId,
    /// How far its service had applied the log.
    pub position: u64,
    /// The answer's length. If that is over the limit, `bytes` is empty.
    pub total: u64,
    /// The answer.
    pub bytes: Vec<u8>,
}

/// A query, asked until it is answered whole.
pub struct QueryCall {
    /// Who leads. It may be handed on to the next call.
    pub locator: Locator,
    member: Option<NodeId>,
    freshness: Freshness,
    query: Vec<u8>,
    /// Each attempt has its own id, so that parts of two answers are never joined.
    first_id: u64,
    attempts: u64,
    partial: Option<(u64, Answered)>,
    resend: Resend,
}

impl QueryCall {
    /// Asks `member`, or else the leader. The numbers from `id` up must be unused.
    pub fn new(
        locator: Locator,
        id: u64,
        member: Option<NodeId>,
        freshness: Freshness,
        query: &[u8],
    ) -> Self {
        Self {
            locator,
            member,
            freshness,
            query: query.into(),
            first_id: id,
            attempts: 0,
            partial: None,
            resend: Resend::default(),
        }
    }

    /// Asks the leader how far the log is committed.
    pub fn commit_position(log: Arc<LogSettings>, id: u64) -> Self {
        Self::new(Locator::new(log), id, None, Freshness::PositionOnly, &[])
    }

    /// The answer, once all of it has arrived.
    pub fn answer(&self) -> Option<&Answered> {
        let (_, answer) = self.partial.as_ref()?;
        (answer.total == answer.bytes.len() as u64 || answer.total > MAX_ANSWER as u64)
            .then_some(answer)
    }
}

impl ClientProtocol for QueryCall {
    fn handle_response(&mut self, incoming: Incoming<'_>, _: Instant) {
        if incoming.log != self.locator.log.key || self.answer().is_some() {
            return;
        }
        if self.locator.handle_response(&incoming) {
            self.resend.hurry();
        }
        let Response::Answer { id, position, total, offset } = incoming.response else { return };
        if offset == 0 && id.wrapping_sub(self.first_id) < self.attempts {
            self.partial =
                Some((id, Answered { from: incoming.from, position, total, bytes: Vec::new() }));
        }
        // A duplicated request is answered twice under one id, perhaps from different states.
        if let Some((partial_id, answer)) = &mut self.partial
            && (*partial_id, answer.position, answer.bytes.len() as u64) == (id, position, offset)
            && offset + incoming.bytes.len() as u64 <= answer.total
        {
            answer.bytes.extend_from_slice(incoming.bytes);
        }
    }

    fn handle_metadata(&mut self, cluster: &crate::config::ClusterConfig) {
        self.locator.handle_metadata(cluster);
    }

    fn unreachable(&mut self, id: NodeId) {
        self.locator.lose(id);
    }

    fn poll_transmit(&mut self, alarm: &mut Alarm, outbox: &mut Outbox) {
        if self.answer().is_some() {
            return;
        }
        if let Some(to) = self.member.or(self.locator.leader)
            && self.resend.due(RESEND_AFTER, alarm)
        {
            let request = Request::Query {
                id: self.first_id.wrapping_add(self.attempts),
                freshness: self.freshness,
            };
            self.attempts += 1;
            outbox.send_whole(
                self.member.map_or(self.locator.address(to), Address::Node),
                self.locator.log.key,
                &request,
                &self.query,
            );
            self.locator.expect_answer(alarm);
        }
        if self.member.is_none() {
            self.locator.poll_transmit(alarm, outbox);
        }
    }
}
