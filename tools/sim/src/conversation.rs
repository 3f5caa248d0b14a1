//! The clients' state machines, with what each has been told.

use viesti_engine::internals::{
    Alarm, ClientSession, CommandCall, EventSurvey, MICROSECOND, QueryCall, Replay, StatusSurvey,
    Talk,
};
use viesti_engine::{ClientEvent, CloseReason, NodeId, SessionId};

use crate::check::{Bookmark, Floor, Stream};
use crate::network::Parcel;
use crate::{Party, Reached, Sim};

/// What a session's client has been told.
#[derive(Clone, Debug, Default)]
pub struct Session {
    /// Its id, once it is open.
    pub id: Option<SessionId>,
    /// The number and position of each message that it knows to be committed.
    pub committed: Vec<(u64, u64)>,
    /// Each reply.
    pub replies: Vec<Vec<u8>>,
    /// How many messages it has offered that it does not know to be committed.
    pub in_flight: u64,
    /// Why it is over, once it is.
    pub closed: Option<CloseReason>,
}

/// A message as a reader got it.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Delivered {
    /// Its position in the log.
    pub position: u64,
    /// Its bytes.
    pub bytes: Vec<u8>,
}

pub(crate) enum Conversation {
    Session(Box<ClientSession>, Session, Stream),
    Command(CommandCall),
    Status(StatusSurvey),
    Events(EventSurvey),
    /// With the least position that a linearizable answer may have.
    Query(QueryCall, Option<Floor>),
    Reader(Replay, Vec<Delivered>, Bookmark),
}

pub(crate) struct Caller {
    pub conversation: Conversation,
    pub wake_at: u64,
}

impl Caller {
    fn talk(&mut self) -> &mut dyn Talk {
        match &mut self.conversation {
            Conversation::Session(session, ..) => &mut **session,
            Conversation::Command(call) => call,
            Conversation::Status(survey) => survey,
            Conversation::Events(survey) => survey,
            Conversation::Query(call, _) => call,
            Conversation::Reader(replay, ..) => replay,
        }
    }

    pub fn receive(&mut self, parcel: &Parcel, cluster: u64, now: u64) {
        match parcel.from {
            Party::Node(id) if parcel.bytes.is_empty() => self.talk().unreachable(NodeId(id)),
            _ => self.talk().receive(&parcel.bytes, cluster, now),
        }
        self.wake_at = self.wake_at.min(now + 10 * MICROSECOND);
    }
}

impl Sim {
    /// Gives a caller its turn: it takes what has arrived, and sends what is due.
    pub(crate) fn converse(&mut self, id: u16) {
        let from = Party::Client(id);
        let caller = &mut self.callers[usize::from(id)];
        let (checks, coverage) = (&mut self.checks, &mut self.coverage);
        match &mut caller.conversation {
            Conversation::Session(client, told, stream) => {
                let opened = client.opened();
                client.deliver(self.now, |event| {
                    checks.told(from, stream, opened, event, coverage);
                    match event {
                        ClientEvent::Opened { session } => told.id = Some(session),
                        ClientEvent::Committed { number, position } => {
                            told.committed.push((number, position))
                        }
                        ClientEvent::Reply { bytes, .. } => told.replies.push(bytes.into()),
                        _ => {}
                    }
                });
                (told.in_flight, told.closed) = (client.in_flight(), client.closed());
            }
            Conversation::Reader(replay, delivered, bookmark) => {
                replay.deliver(|message| {
                    checks.read(from, bookmark, &message);
                    coverage.hit(Reached::Read);
                    delivered.push(Delivered {
                        position: message.position(),
                        bytes: message.bytes().into(),
                    });
                });
            }
            _ => {}
        }

        let mut alarm = Alarm::at(self.now);
        caller.talk().speak(&mut alarm, &mut self.outbox);
        caller.wake_at = alarm.wake_at.max(self.now + MICROSECOND);
        self.outbox.drain(|to, bytes, segment| {
            let to = Party::at(to);
            self.leaving.extend(bytes.chunks(segment).map(|bytes| Parcel {
                from,
                to,
                bytes: bytes.into(),
            }));
        });

        let ending = match &caller.conversation {
            Conversation::Session(_, told, stream) => told.closed.map(|reason| {
                checks.closed(from, stream, reason, coverage);
                format!("is closed: {reason:?}")
            }),
            Conversation::Command(call) => {
                call.outcome.map(|outcome| format!("learns {outcome:?}"))
            }
            Conversation::Query(call, floor) => call.answer().map(|answer| {
                match answer.total {
                    viesti_engine::internals::QUERY_PANICKED => {
                        assert_eq!(answer.bytes, b"told to panic", "{from} is told of a panic");
                        coverage.hit(Reached::QueryPanicked)
                    }
                    _ => checks.answered(from, *floor, answer.position, &answer.bytes, coverage),
                }
                format!("is answered by node {} as of {}", answer.from, answer.position)
            }),
            Conversation::Status(survey) => survey.is_complete().then(|| "has the status".into()),
            Conversation::Events(survey) => survey.is_complete().then(|| "has the events".into()),
            Conversation::Reader(..) => None,
        };
        self.transmit();
        if let Some(ending) = ending {
            self.note(format_args!("    {from} {ending}"));
            self.talking.retain(|other| *other != id);
        }
    }
}
