//! The service that nodes run unless a test brings its own.

use std::collections::BTreeMap;
use std::io;

use viesti_core::format::Message;
use viesti_core::service::{Context, Service};
use viesti_core::types::{CloseReason, SessionId};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::flaw::{Flaw, Probe, SKEW};

/// One message in this many sets its session's timer.
const TIMER_EVERY: u64 = 16;
/// The query that makes the ledger panic.
pub(crate) const POISON: &[u8] = b"panic";
const TIMER_DELAY_NS: u64 = 2_000_000;

/// A hash of some messages in their order, which the checkers also work out from the log.
#[derive(Copy, Clone, Debug, Default, Eq, PartialEq, Ord, PartialOrd)]
pub(crate) struct Tally(pub u64);

impl Tally {
    pub fn after(self, message: &Message<'_>) -> Self {
        let seed = self.0 ^ message.position() ^ message.session().0 << 48 ^ message.number() << 32;
        Self(xxh3_64_with_seed(message.bytes(), seed))
    }
}

/// What the ledger sends to a client.
pub(crate) struct Statement {
    /// Counts the session's statements from 1.
    pub sequence: u64,
    /// The message that it answers, or 0 if a timer sent it.
    pub message: u64,
    pub tally: Tally,
}

impl Statement {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let ([sequence, message, tally], []) = bytes.as_chunks() else { return None };
        let [sequence, message, tally] = [*sequence, *message, *tally].map(u64::from_le_bytes);
        Some(Self { sequence, message, tally: Tally(tally) })
    }
}

/// Hashes every message into a tally. It replies once to each message, now and then again from a
/// timer, and answers any query but `panic` with the tally.
#[derive(Default)]
pub struct Ledger {
    tally: Tally,
    timestamp_ns: u64,
    /// How many statements each session has been sent.
    statements: BTreeMap<u64, u64>,
    probe: Probe,
    /// Plays a wrongly deployed service, which gets every tally wrong.
    is_other: bool,
}

impl Ledger {
    pub(crate) fn probed(probe: Probe, is_other: bool) -> Self {
        Self { probe, is_other, ..Self::default() }
    }

    fn told_tally(&self) -> u64 {
        let is_skewed = self.is_other || self.probe.flaw().is_some_and(Flaw::shows);
        self.tally.0 ^ if is_skewed { SKEW } else { 0 }
    }

    fn send(&mut self, cx: &mut Context<'_>, session: SessionId, message: u64) {
        assert!(cx.timestamp_ns() >= self.timestamp_ns, "the log's time went back");
        self.timestamp_ns = cx.timestamp_ns();
        self.probe.pace.work();
        let tally = self.told_tally();
        let sequence = self.statements.get_mut(&session.0).expect("the session is open");
        *sequence += 1;
        cx.reply(session, [*sequence, message, tally].map(u64::to_le_bytes).as_flattened());
    }
}

impl Service for Ledger {
    fn name(&self) -> &str {
        if self.is_other { "other" } else { "ledger" }
    }

    fn on_message(&mut self, cx: &mut Context<'_>, message: Message<'_>) {
        self.tally = self.tally.after(&message);
        let older = |flaw: Flaw| Flaw { hidden_for: flaw.hidden_for.saturating_sub(1), ..flaw };
        self.probe.set(self.probe.flaw().map(older));
        self.send(cx, message.session(), message.number());
        if message.number().is_multiple_of(TIMER_EVERY) {
            cx.schedule(message.session().0, cx.timestamp_ns() + TIMER_DELAY_NS);
        }
    }

    fn on_timer(&mut self, cx: &mut Context<'_>, timer: u64) {
        self.send(cx, SessionId(timer), 0);
    }

    fn on_session_open(&mut self, _: &mut Context<'_>, session: SessionId) {
        self.statements.insert(session.0, 0);
    }

    fn on_session_close(&mut self, cx: &mut Context<'_>, session: SessionId, _: CloseReason) {
        self.statements.remove(&session.0);
        cx.cancel(session.0);
    }

    fn on_query(&self, query: &[u8], answer: &mut Vec<u8>) {
        if query == POISON {
            std::panic::resume_unwind(Box::new("told to panic"));
        }
        answer.extend(self.told_tally().to_le_bytes());
    }

    fn snapshot(&self, out: &mut dyn io::Write) -> io::Result<()> {
        let statements = self.statements.iter().map(|(session, count)| [*session, *count]);
        let mut pairs = [[self.tally.0, self.timestamp_ns]].into_iter().chain(statements);
        pairs.try_for_each(|pair| out.write_all(pair.map(u64::to_le_bytes).as_flattened()))?;
        self.probe.flaw().map_or(Ok(()), |flaw| out.write_all(&flaw.to_bytes()))
    }

    fn restore(&mut self, input: &mut dyn io::Read) -> io::Result<()> {
        let mut bytes = Vec::new();
        input.read_to_end(&mut bytes)?;
        let (bytes, flaw) = Flaw::split(&bytes);
        let pairs = bytes.as_chunks::<8>().0.as_chunks::<2>().0;
        let mut pairs = pairs.iter().map(|pair| pair.map(u64::from_le_bytes).into());
        let (tally, timestamp_ns) = pairs.next().ok_or(io::ErrorKind::UnexpectedEof)?;
        (self.tally, self.timestamp_ns, self.statements) =
            (Tally(tally), timestamp_ns, pairs.collect());
        self.probe.set(flaw);
        Ok(())
    }
}
