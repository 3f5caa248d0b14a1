//! Sends an operator's command, and follows it through changes of leader to its outcome.

use std::sync::Arc;

use super::{ClientProtocol, Incoming, Locator, RESEND_AFTER, Resend};
use crate::types::{Alarm, Epoch, Instant, LogSettings, NodeId, Refusal};
use crate::wire::{Command, Outbox, Request, Response, Target};

/// A replaced leader that stays silent this long is not waited for.
const GIVE_UP_AFTER: u64 = 10 * RESEND_AFTER;

/// One command.
pub struct CommandCall {
    /// The outcome, once it is known.
    pub outcome: Option<Result<u64, Refusal>>,
    /// When a leader last said that it is working on it.
    pub under_way_at: Option<Instant>,
    locator: Locator,
    id: u64,
    command: Command,
    deadline: Instant,
    /// The leader that was asked, its epoch, and when it last answered.
    asked: Option<(NodeId, Epoch, Instant)>,
    /// A leader that may have begun the command and never reported the outcome.
    lost: Option<NodeId>,
    resend: Resend,
}

impl CommandCall {
    /// `id` is a number that no other command has. A handoff is given up before `deadline`.
    pub fn new(log: Arc<LogSettings>, id: u64, command: Command, deadline: Instant) -> Self {
        Self {
            outcome: None,
            under_way_at: None,
            locator: Locator::new(log),
            id,
            command,
            deadline,
            asked: None,
            lost: None,
            resend: Resend::default(),
        }
    }

    /// The log.
    pub fn log(&self) -> &Arc<LogSettings> {
        &self.locator.log
    }

    /// Asks the same again, as a new command.
    pub fn repeat(&mut self, deadline: Instant) {
        (self.outcome, self.under_way_at, self.asked, self.lost) = (None, None, None, None);
        (self.id, self.deadline) = (self.id.wrapping_add(1), deadline);
    }

    fn move_on(&mut self, maybe_begun: bool) {
        if let Some((node, epoch, _)) = self.asked.take() {
            self.id = self.id.wrapping_add(1);
            self.lost = maybe_begun.then_some(node).or(self.lost);
            if epoch == self.locator.epoch {
                self.locator.lose(node);
            }
        }
    }
}

impl ClientProtocol for CommandCall {
    fn handle_response(&mut self, incoming: Incoming<'_>, now: Instant) {
        if incoming.log != self.locator.log.key {
            return;
        }
        self.locator.handle_response(&incoming);
        // If a leader was asked, wait for its outcome: it may report that its snapshot failed.
        if let (Response::Stopped, Command::Shutdown | Command::Abort, None) =
            (&incoming.response, &self.command, self.asked)
        {
            self.outcome.get_or_insert(Ok(0));
        }
        let Some((_, _, answered_at)) =
            self.asked.as_mut().filter(|(node, ..)| *node == incoming.from)
        else {
            return;
        };
        match incoming.response {
            Response::Outcome { id, outcome } if id == self.id => match outcome {
                None => (*answered_at, self.under_way_at) = (now, Some(now)),
                Some(Err(Refusal::NotLeader)) => self.move_on(false),
                Some(Err(Refusal::Deposed)) => self.move_on(true),
                Some(outcome) => self.outcome = Some(outcome),
            },
            Response::NotLeader { .. } => self.move_on(self.under_way_at.is_some()),
            _ => {}
        }
    }

    fn handle_metadata(&mut self, cluster: &crate::config::ClusterConfig) {
        self.locator.handle_metadata(cluster);
    }

    fn unreachable(&mut self, id: NodeId) {
        self.locator.lose(id);
        if self.asked.is_some_and(|(node, ..)| node == id) {
            self.move_on(true);
        }
    }

    fn poll_transmit(&mut self, alarm: &mut Alarm, outbox: &mut Outbox) {
        if self.asked.is_some_and(|(_, epoch, answered_at)| {
            epoch < self.locator.epoch && alarm.due(answered_at + GIVE_UP_AFTER)
        }) {
            self.move_on(true);
        }
        if self.asked.is_none()
            && let Some(leader) = self.locator.leader
        {
            // Other commands are safe to repeat, but this one would move the leadership twice.
            if self.command == Command::Resign(Target::Best)
                && self.lost.is_some_and(|lost| lost != leader)
            {
                self.outcome.get_or_insert(Ok(leader.0.into()));
            }
            self.asked = Some((leader, self.locator.epoch, alarm.now));
            self.resend.hurry();
        }
        if self.outcome.is_some() {
            return alarm.wake_now();
        }
        if let Some((node, epoch, _)) = self.asked
            && self.resend.due(RESEND_AFTER, alarm)
        {
            // The leader gives up in time for its reason to arrive.
            let timeout = self.deadline.since(alarm.now) / 8 * 7;
            let request =
                Request::Command { id: self.id, epoch, timeout, command: self.command.clone() };
            outbox.send(self.locator.address(node), self.locator.log.key, &request);
            self.locator.expect_answer(alarm);
        }
        self.locator.poll_transmit(alarm, outbox);
    }
}
