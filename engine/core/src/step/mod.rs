//! What one log's state machines get from their node for one step.

mod counters;
mod neighbours;
mod rank;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use viesti_transport::control::Counters;

pub use counters::{LogCounter, NodeCounter};
pub(crate) use neighbours::BEAT;
pub use neighbours::Neighbours;

use crate::config::{ClusterConfig, View};
use crate::storage::Task;
use crate::types::{Alarm, EventKind, Events, Incarnation, LogKey, LogSettings, NodeId, Recorded};
use crate::wire::{Address, Outbox, Peer, PeerPacket, Response, Sender};

/// A zone's name.
pub type Zone = arrayvec::ArrayString<{ crate::types::MAX_ZONE }>;

/// The time, and the queues that take a step's actions. Nothing here does I/O.
pub struct Turn<'a> {
    /// Monotonic time, and when this log wants its next turn.
    pub alarm: Alarm,
    /// Whether the duty cycle has had its time.
    pub budget: &'a crate::types::Budget,
    /// The wall clock, in nanoseconds since 1970.
    pub wall_ns: u64,
    /// This process.
    pub me: Sender,
    /// The life of this member's data.
    pub incarnation: Incarnation,
    /// The log's settings.
    pub settings: &'a Arc<LogSettings>,
    /// How many unacknowledged datagrams a leader may have on their way here.
    pub room_datagrams: u32,
    /// The node's disk is full or hangs, though no log may have tried it.
    pub is_disk_troubled: bool,
    /// Datagrams to send.
    pub outbox: &'a mut Outbox,
    /// The node's source of chance.
    pub random: &'a mut fastrand::Rng,
    /// A buffer that any step may borrow.
    pub scratch: &'a mut Vec<u8>,
    /// The node's newest events.
    pub events: &'a mut Events,
    /// The cluster file.
    pub cluster: &'a ClusterConfig,
    /// Which other nodes live.
    pub neighbours: &'a Neighbours,
    /// What this node has applied of the built-in log.
    pub view: &'a mut View,
    /// The zone that this log's leader should be in, or empty.
    pub wanted_zone: Zone,
    /// The node has lost its disk, and has not regained its vote in the built-in log yet.
    pub(super) regaining: &'a mut bool,
    pub(super) listeners: &'a mut BTreeSet<(LogKey, usize)>,
    pub(super) index: usize,
    pub(super) tasks: &'a mut VecDeque<(usize, Task)>,
    pub(super) counters: &'a Counters,
}

impl Turn<'_> {
    /// Monotonic time.
    pub fn now(&self) -> u64 {
        self.alarm.now
    }

    /// Whether the outbox can take more in bulk. If not, this log gets another turn once it can.
    pub fn has_room(&mut self) -> bool {
        let room = self.outbox.has_room();
        if !room {
            self.alarm.wake_now();
        }
        room
    }

    /// `message` as this member says it.
    pub fn peer_packet(&self, message: Peer) -> PeerPacket {
        PeerPacket { incarnation: self.incarnation, message }
    }

    /// Sends to another member.
    pub fn tell(&mut self, to: NodeId, message: Peer) {
        let packet = self.peer_packet(message);
        self.outbox.send(Address::Node(to), self.settings.key, &packet);
    }

    /// Sends a kind of packet that wire version 2 added, unless the node could not read it.
    pub fn tell_new(&mut self, to: NodeId, message: Peer) {
        if !self.neighbours.is_old(to) {
            self.tell(to, message);
        }
    }

    /// Sends to another member, with a value behind the packet's fields.
    pub fn tell_with(&mut self, to: NodeId, message: Peer, more: &impl serde::Serialize) {
        let packet = self.peer_packet(message);
        self.outbox.send_with(Address::Node(to), self.settings.key, &packet, more);
    }

    /// Sends to a client.
    pub fn respond(&mut self, to: Address, response: &Response) {
        self.outbox.send(to, self.settings.key, response);
    }

    /// Gives the archive or the snapshot thread work.
    pub fn submit(&mut self, task: Task) {
        self.tasks.push_back((self.index, task));
    }

    /// Whether a node is tagged. The built-in log ignores tags.
    pub fn is_offline(&self, id: NodeId) -> bool {
        self.view.tags.contains_key(&id) && !self.settings.is_metadata_log()
    }

    /// Has this member hear what another log answers to this node as a client.
    pub fn listen(&mut self, log: LogKey) {
        self.listeners.insert((log, self.index));
    }

    /// Adds one to a counter.
    pub fn count(&self, counter: NodeCounter) {
        self.counters.add(counter as usize, 1);
    }

    /// Records an event, with how long it took in nanoseconds.
    pub fn record(&mut self, kind: EventKind, duration: Option<u64>) {
        if self.settings.is_metadata_log() && !kind.is_alarming() {
            return;
        }
        self.events.push(Recorded {
            time_ns: self.wall_ns,
            log: Arc::clone(self.settings),
            kind,
            duration,
        });
    }
}
