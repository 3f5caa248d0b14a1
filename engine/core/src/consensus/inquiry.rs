//! Asks every node what it knows of a log, before a member stands on the word of its own files alone.
//!
//! A founder's replica set comes from its cluster file, and that of a member that has forgotten may
//! be long outdated. Either could make a majority of voters that the other nodes do not count.

use arrayvec::ArrayVec;

use crate::log::Journal;
use crate::step::Turn;
use crate::types::{EventKind, MAX_MEMBERS, NodeId};
use crate::wire::{InquiryReply, Peer};

#[derive(Default)]
pub(super) struct Inquiry {
    answers: ArrayVec<(NodeId, InquiryReply), MAX_MEMBERS>,
    ask_at: u64,
    has_complained: bool,
    /// Since when a majority of the nodes has let the member stand.
    allowed_since: Option<u64>,
}

impl Inquiry {
    pub fn on_inquiry_reply(
        &mut self,
        from: NodeId,
        new: InquiryReply,
        is_founder: bool,
        turn: &mut Turn<'_>,
    ) {
        let old = self
            .answers
            .iter()
            .position(|(id, _)| *id == from)
            .map(|place| self.answers.remove(place));
        let _ = self.answers.try_push((from, new));
        if is_founder
            && new.replicas != turn.cluster.hash_of_replicas(turn.settings)
            && old.is_none_or(|(_, old)| old.replicas != new.replicas)
        {
            turn.record(EventKind::FilesDiffer(from), None);
        }
        if is_founder
            && old.is_none()
            && new.durability.is_some_and(|theirs| theirs != turn.settings.durability)
        {
            turn.record(EventKind::DurabilityDiffers(from), None);
        }
    }

    /// Whether the member may stand for a salvage in which some voter has gone back in time: every
    /// node that may hold the log has answered, and none with a fresher log.
    pub fn allows_salvage(&mut self, journal: &Journal, turn: &mut Turn<'_>) -> bool {
        self.ask(turn);
        let seated = journal.membership().members.iter().map(|member| member.id);
        let holders = seated.chain(turn.settings.holders.iter().copied());
        holders.filter(|id| *id != turn.me.node && turn.cluster.find(*id).is_some()).all(|id| {
            turn.neighbours.is_old(id)
                || self.answer(id).is_some_and(|answer| answer.log <= journal.log_end())
        })
    }

    /// Whether the member may stand as a founder: a majority of the nodes has answered with the same
    /// replicas, and no node that is up has committed frames that the member lacks.
    /// A file that has since been cut down to fewer nodes makes no majority smaller.
    pub fn allows_founding(
        &mut self,
        formatted_among: u8,
        journal: &Journal,
        turn: &mut Turn<'_>,
    ) -> bool {
        self.ask(turn);
        let (cluster, me, neighbours) = (turn.cluster, turn.me.node, turn.neighbours);
        let replicas = cluster.hash_of_replicas(turn.settings);
        let (mut agreeing, mut all_heard, mut is_behind) = (1, true, false);
        for id in cluster.nodes.iter().map(|node| node.id).filter(|id| *id != me) {
            match self.answer(id) {
                Some(answer) => {
                    agreeing += usize::from(answer.replicas == replicas);
                    is_behind |= neighbours.is_up(id) && answer.committed > journal.log_end();
                }
                None if neighbours.is_old(id) => agreeing += 1,
                None => all_heard &= neighbours.is_unreachable(id),
            }
        }
        let (listed, formatted) = (cluster.nodes.len(), usize::from(formatted_among));
        if 2 * listed <= formatted && !std::mem::replace(&mut self.has_complained, true) {
            turn.record(EventKind::NodesMissing(formatted_among), None);
        }
        if is_behind || 2 * agreeing <= listed.max(formatted) {
            self.allowed_since = None;
            return false;
        }
        let since = *self.allowed_since.get_or_insert(turn.now());
        all_heard || turn.alarm.due(since + turn.settings.timing.election_timeout)
    }

    /// Whether a majority of the voters has the same `replicas` in its cluster files as this member.
    pub fn confirms_file(&mut self, journal: &Journal, turn: &mut Turn<'_>) -> bool {
        self.ask(turn);
        let (voters, replicas) =
            (journal.membership(), turn.cluster.hash_of_replicas(turn.settings));
        let agrees = |id: NodeId| {
            id == turn.me.node
                || turn.neighbours.is_old(id)
                || self.answer(id).is_some_and(|answer| answer.replicas == replicas)
        };
        voters.voters().filter(|member| agrees(member.id)).count() >= voters.majority()
    }

    fn answer(&self, id: NodeId) -> Option<InquiryReply> {
        self.answers.iter().find(|(other, _)| *other == id).map(|(_, answer)| *answer)
    }

    fn ask(&mut self, turn: &mut Turn<'_>) {
        let (cluster, neighbours) = (turn.cluster, turn.neighbours);
        let up = || cluster.nodes.iter().map(|node| node.id).filter(|id| neighbours.is_up(*id));
        if up().next().is_some() && turn.alarm.due(self.ask_at) {
            self.ask_at = turn.now() + 2 * turn.settings.timing.heartbeat();
            turn.alarm.wake_by(self.ask_at);
            up().for_each(|id| turn.tell_new(id, Peer::Inquiry));
        }
    }
}
