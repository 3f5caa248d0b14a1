//! One of each conversation that a client can have.

use std::hint::black_box;
use std::sync::Arc;

use viesti_core::client_proto::{
    ClientProtocol, ClientSession, CommandCall, EventSurvey, Locator, QueryCall, Replay,
    StatusSurvey,
};
use viesti_core::config::ClusterConfig;
use viesti_core::types::{Alarm, Instant, LogSettings, NodeId, SECOND};
use viesti_core::wire::{Command, Freshness, Outbox, Sender, Target};

use crate::script::Script;

/// Conversations that share one socket.
pub struct Clients {
    /// The writer.
    pub session: ClientSession,
    /// What they have said.
    pub outbox: Outbox,
    cluster: &'static ClusterConfig,
    log: Arc<LogSettings>,
    reader: Option<Replay>,
    query: Option<QueryCall>,
    command: Option<CommandCall>,
    status: Option<StatusSurvey>,
    events: Option<EventSurvey>,
    last_id: u64,
}

impl Clients {
    /// A writer that is about to open a named session with `token`.
    pub fn new(cluster: &'static ClusterConfig, token: u64) -> Self {
        let log = Arc::clone(&cluster.logs[0]);
        let (id, length) = (cluster.id(), cluster.datagram_length());
        Self {
            session: ClientSession::new(Arc::clone(&log), token, "writer"),
            outbox: Outbox::new(id, Sender::CLIENT, length, 16),
            cluster,
            log,
            reader: None,
            query: None,
            command: None,
            status: None,
            events: None,
            last_id: 100,
        }
    }

    /// Begins a conversation, or goes on with the writer's.
    pub fn act(&mut self, script: &mut Script<'_>, now: u64) {
        let now = Instant::from_nanos(now);
        let (log, node) = (Arc::clone(&self.log), NodeId(script.choose(4) as u16));
        let node = self.cluster.address(node).map(|_| node);
        let member = node.unwrap_or(NodeId(0));
        self.last_id += 1000;
        match script.choose(16) {
            0 => self.session.close(),
            1 => {
                self.session =
                    ClientSession::new(log, self.last_id, ["", "writer"][script.choose(2)])
            }
            2 => self.reader = Some(Replay::new(log, member, true, None, now)),
            3 => self.reader = Some(Replay::new(log, member, false, Some(script.number()), now)),
            4 | 5 => {
                let freshness = node.map_or(Freshness::Linearizable, |_| Freshness::Stale);
                let (locator, query) = (Locator::new(log), script.bytes());
                self.query = Some(QueryCall::new(locator, self.last_id, node, freshness, query));
            }
            6 => self.status = Some(StatusSurvey::new(self.cluster)),
            7 => self.events = Some(EventSurvey::new(self.cluster)),
            8..=10 => {
                let command = match script.choose(9) {
                    0 => Command::Suspend,
                    1 => Command::Resume,
                    2 => Command::Snapshot,
                    3 => Command::Shutdown,
                    4 => Command::Abort,
                    5 => Command::SetPriority(member, script.byte()),
                    6 => Command::SetZone(member, "zone".into()),
                    7 => Command::Resign(Target::Zone("zone".into())),
                    _ => Command::Resign(node.map_or(Target::Best, Target::Node)),
                };
                self.command(command, now.as_nanos());
            }
            11 => drop(self.session.offer(&vec![7; 4 * script.choose(256)])),
            _ => drop(self.session.offer(script.bytes())),
        }
    }

    /// Asks the leader for something.
    pub fn command(&mut self, command: Command, now: u64) {
        let now = Instant::from_nanos(now);
        self.last_id += 1000;
        let log = Arc::clone(&self.log);
        self.command = Some(CommandCall::new(log, self.last_id, command, now + SECOND));
    }

    /// Gives a datagram to every conversation.
    pub fn receive(&mut self, bytes: &[u8], now: u64) {
        let now = Instant::from_nanos(now);
        let cluster = self.cluster.id();
        self.each(|protocol, _| protocol.receive(bytes, cluster, now));
    }

    /// Takes what has arrived, and sends what is due.
    pub fn cycle(&mut self, now: u64) {
        let now = Instant::from_nanos(now);
        self.session.deliver(now, |event| _ = black_box(event));
        black_box((self.session.in_flight(), self.session.has_unsent()));
        if let Some(reader) = &mut self.reader {
            reader.deliver(|message| _ = black_box(message));
        }
        self.query.take_if(|query| query.answer().is_some());
        self.command.take_if(|command| command.outcome.is_some());
        self.each(|protocol, outbox| protocol.poll_transmit(&mut Alarm::at(now), outbox));
    }

    fn each(&mut self, mut action: impl FnMut(&mut dyn ClientProtocol, &mut Outbox)) {
        fn erased(protocol: &mut Option<impl ClientProtocol>) -> Option<&mut dyn ClientProtocol> {
            Some(protocol.as_mut()?)
        }
        let protocols = [
            Some(&mut self.session as &mut dyn ClientProtocol),
            erased(&mut self.reader),
            erased(&mut self.query),
            erased(&mut self.command),
            erased(&mut self.status),
            erased(&mut self.events),
        ];
        protocols.into_iter().flatten().for_each(|protocol| action(protocol, &mut self.outbox));
    }
}
