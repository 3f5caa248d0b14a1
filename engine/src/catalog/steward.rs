//! What the built-in log's leader does: it records assignments and carries out the rebalance.
//!
//! It keeps nothing that matters. A move to a named node can be repeated without harm, so the next
//! leader simply begins the moves that have no fate yet.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use super::{ASSIGNMENTS_PER_PAGE, Campaign, Fate, Order, Question, encode};
use crate::agent::Turn;
use crate::service::Applier;
use crate::talk::{ClientSession, CommandCall, Heard, Talk};
use crate::wire::Command;
use crate::{NodeId, Result};

struct Move {
    campaign: u64,
    index: u32,
    deadline: u64,
    call: CommandCall,
}

/// The errands of one epoch.
#[derive(Default)]
pub struct Steward {
    assigned: bool,
    /// The steps that this leader has begun, by campaign and index.
    begun: BTreeSet<(u64, u32)>,
    moves: Vec<Move>,
    /// Open only while there are orders, so that an idle built-in log is silent.
    session: Option<ClientSession>,
    /// The orders that are not committed yet. The session has been offered the first few.
    orders: VecDeque<Vec<u8>>,
}

impl Steward {
    /// Takes a response from any log.
    pub fn hear(&mut self, heard: &Heard<'_>, now: u64) {
        self.session.iter_mut().for_each(|session| session.hear(heard.clone(), now));
        self.moves.iter_mut().for_each(|entry| entry.call.hear(heard.clone(), now));
    }

    /// A datagram to `id` met a closed port.
    pub fn unreachable(&mut self, id: NodeId) {
        self.moves.iter_mut().for_each(|entry| entry.call.unreachable(id));
    }

    /// Does what is due.
    pub fn poll(&mut self, applier: &Applier, turn: &mut Turn<'_>) -> Result<()> {
        if !std::mem::replace(&mut self.assigned, true) {
            self.assign(applier, turn)?;
        }
        let orders = &mut self.orders;
        self.moves.retain_mut(|Move { campaign, index, deadline, call }| {
            call.speak(&mut turn.alarm, turn.outbox);
            let fate =
                call.outcome.map(|outcome| outcome.map_or_else(Fate::Refused, |_| Fate::Moved));
            let fate = fate.or(turn.alarm.due(*deadline).then_some(Fate::TimedOut));
            orders.extend(fate.map(|fate| encode(&Order::Settle(*campaign, *index, fate))));
            fate.is_none()
        });
        let campaign = turn.view.campaign.take();
        match &campaign {
            Some(campaign) if campaign.is_running() => self.begin(campaign, turn),
            _ => self.begun.clear(),
        }
        turn.view.campaign = campaign;
        self.send_orders(turn);
        Ok(())
    }

    fn assign(&mut self, applier: &Applier, turn: &Turn<'_>) -> Result<()> {
        let (mut known, mut from) = (BTreeSet::new(), Some(0));
        while let Some(key) = from {
            let mut answer = Vec::new();
            applier.query(&encode(&Question::Assignments(key)), &mut answer, turn)?;
            let page: Vec<(u32, Vec<NodeId>)> = postcard::from_bytes(&answer).unwrap_or_default();
            from = page.last().and_then(|(key, _)| key.checked_add(1));
            known.extend(page.into_iter().map(|(key, _)| key));
        }
        let new = turn.cluster.logs.iter().filter(|log| !known.contains(&log.key.0));
        let new: Vec<_> = new
            .map(|log| (log.key.0, log.founders.seats.iter().map(|seat| seat.id).collect()))
            .collect();
        self.orders.extend(
            new.chunks(ASSIGNMENTS_PER_PAGE).map(|page| encode(&Order::Assign(page.into()))),
        );
        Ok(())
    }

    fn begin(&mut self, campaign: &Campaign, turn: &mut Turn<'_>) {
        for (index, step) in (0..).zip(&campaign.steps).filter(|(_, step)| step.fate.is_none()) {
            if !campaign.cancelled && self.moves.len() >= campaign.max_moves.into() {
                break;
            }
            if !self.begun.insert((campaign.id, index)) {
                continue;
            }
            let log = turn.cluster.log_by_key(crate::ids::LogKey(step.log));
            let Some(log) = log.filter(|_| !campaign.cancelled) else {
                self.orders.push_back(encode(&Order::Settle(campaign.id, index, Fate::Cancelled)));
                continue;
            };
            let deadline = turn.now() + log.handoff_timeout;
            let call = CommandCall::new(
                Arc::clone(log),
                turn.random.u64(..),
                Command::Rebalance(step.to),
                deadline,
            );
            self.moves.push(Move { campaign: campaign.id, index, deadline, call });
            turn.listen(log.key);
            turn.alarm.wake_now();
        }
    }

    fn send_orders(&mut self, turn: &mut Turn<'_>) {
        // Every order can be repeated, so those of a session that is lost go into the next.
        self.session.take_if(|session| session.closed().is_some());
        if self.session.is_none() && !self.orders.is_empty() {
            self.session =
                Some(ClientSession::new(Arc::clone(turn.settings), turn.random.u64(..), ""));
            turn.listen(turn.settings.key);
        }
        let Some(session) = &mut self.session else { return };
        let before = session.last_committed();
        session.deliver(turn.now(), |_| {});
        self.orders.drain(..((session.last_committed() - before) as usize).min(self.orders.len()));
        while self
            .orders
            .get(session.in_flight() as usize)
            .is_some_and(|order| session.offer(order).is_ok())
        {}
        if self.orders.is_empty() && self.moves.is_empty() {
            session.close();
        }
        session.speak(&mut turn.alarm, turn.outbox);
    }
}
