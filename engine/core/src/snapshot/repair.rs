//! Fetches the frames of a damaged part of the archive from whichever peer has them.
//!
//! Two logs that have a frame of the same election at a position have the same frame there, so any
//! member can supply it, with or without a leader, committed or not.

use viesti_transport::frame::Frame;

use crate::log::Journal;
use crate::step::StepContext;
use crate::types::{Instant, NodeId};
use crate::wire::{Address, Fetched, Peer, burst};

/// Fits the smallest usual receive buffer.
const BURST: u64 = 64 * 1024;
/// A peer that sends nothing for this many heartbeats is left for the next.
const PATIENCE_HEARTBEATS: u64 = 4;

pub(super) struct Repair {
    pub position: u64,
    pub since: Instant,
    /// A peer's log starts beyond the position, and none has sent a byte.
    pub lacked: bool,
    election: u32,
    bytes: Vec<u8>,
    /// The last burst has ended, so it is worth looking at `bytes`.
    burst_over: bool,
    /// Which of the other members to ask, modulo their number.
    peer: usize,
    heard_at: Instant,
    ask_at: Instant,
}

impl Repair {
    pub fn new(position: u64, journal: &Journal, start_at: Instant) -> Self {
        let election = journal.epoch_index().election_at(position);
        Self {
            position,
            since: start_at,
            lacked: false,
            election,
            bytes: Vec::new(),
            burst_over: false,
            peer: 0,
            heard_at: start_at,
            ask_at: start_at,
        }
    }

    fn wanted(&self) -> u64 {
        self.position + self.bytes.len() as u64
    }

    pub fn on_fetched(&mut self, header: Fetched, bytes: &[u8], now: Instant) {
        let bounded = self.bytes.len() < 2 * viesti_transport::frame::MAX_LENGTH;
        if bounded && (header.election, header.position) == (self.election, self.wanted()) {
            self.bytes.extend_from_slice(bytes);
            (self.heard_at, self.lacked) = (now, false);
            self.burst_over |= self.wanted() >= header.until;
        }
    }

    /// The bytes to write, once they start with a whole frame.
    pub fn poll(&mut self, journal: &Journal, cx: &mut StepContext<'_>) -> Option<Vec<u8>> {
        if !std::mem::take(&mut self.burst_over) && !cx.step.alarm.due(self.ask_at) {
            return None;
        }
        // The peer's frames of this election may go on beyond ours.
        let end = journal.epoch_index().through(self.election, journal.end()).position;
        self.bytes
            .truncate(end.saturating_sub(self.position).min(self.bytes.len() as u64) as usize);
        if Frame::trusted(&self.bytes, self.position).is_ok() {
            return Some(std::mem::take(&mut self.bytes));
        }
        let heartbeat = cx.node.settings.timing.heartbeat();
        if cx.step.now() >= self.heard_at + PATIENCE_HEARTBEATS * heartbeat {
            (self.peer, self.heard_at) = (self.peer + 1, cx.step.now());
        }
        self.ask_at = cx.step.now() + heartbeat;
        let others =
            || journal.membership().members.iter().filter(|member| member.id != cx.node.me.node);
        let peer = others().nth(self.peer.checked_rem(others().count())?)?.id;
        cx.effects.send(peer, Peer::Fetch(self.election, self.wanted()));
        None
    }
}

/// Sends a peer the bytes from `position`, if they are of `election` here too.
pub fn serve_fetch(
    to: NodeId,
    election: u32,
    position: u64,
    journal: &mut Journal,
    cx: &mut StepContext<'_>,
) {
    if position < journal.first() {
        return cx.effects.send(to, Peer::Lacks(position));
    }
    // An election too old for the epoch index counts as 0. Its frames are long committed.
    let own = journal.epoch_index().election_at(position);
    if own != election && own.min(election) > 0 {
        return;
    }
    let end = journal.epoch_index().through(own, journal.end()).position;
    let bytes = journal.read(
        position,
        end.min(position.saturating_add(BURST)),
        &mut cx.step,
        &mut cx.effects,
    );
    let until = position.saturating_add(bytes.len() as u64);
    burst(position, bytes, |position, bytes| {
        let packet = cx.effects.peer_packet(Peer::Fetched(Fetched { election, position, until }));
        cx.effects.outbox.send_piece(Address::Node(to), cx.node.settings.key, &packet, bytes)
    });
}
