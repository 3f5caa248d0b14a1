//! Serves committed bytes to readers. They pull, so a slow one costs nothing.

use super::waiting::{Idle, Stage, Waiting};
use crate::log::Journal;
use crate::service::State;
use crate::step::{Effects, NodeCounter, Step, StepContext};
use crate::types::{Instant, MILLISECOND, SECOND};
use crate::wire::{Address, MOST_PAUSE, Response, burst};

/// How many readers may wait for the archive or for room. Any more are dropped, and ask again.
const MAX_BUSY: usize = 256;
/// How many may wait for the next commit, likewise.
const MAX_IDLE: usize = 16_384;
const WAIT_FOR: u64 = SECOND;
/// Idle readers ask again after this long times their number: 4 s if 1,000 are waiting.
const PAUSE_PER_READER: u64 = 4 * MILLISECOND;
const LEAST_PAUSE: u64 = 100 * MILLISECOND;
/// How many idle readers one duty cycle serves, so that the writers are not kept waiting.
const WOKEN_PER_CYCLE: usize = 32;
/// A sleeping reader would not notice a loss, so it is sent its bytes up to this many times.
const MAX_WAKINGS: u8 = 4;
const WAKE_AGAIN_AFTER: u64 = 50 * MILLISECOND;
/// Idle readers are told to go elsewhere after this many leader timeouts with no leader.
const LEADERLESS_TIMEOUTS: u64 = 2;
/// Fits the smallest usual receive buffer.
const BURST: u64 = 64 * 1024;

/// What a reader waits for.
#[derive(Copy, Clone)]
pub enum Want {
    /// A frame boundary at or before this position.
    Boundary(u64),
    /// The bytes from this position.
    Bytes(u64),
}

/// The readers that wait, each until a deadline. The idle ones cost nothing until the commit moves.
#[derive(Default)]
pub struct Readers {
    busy: Vec<(Address, Want, Instant)>,
    waiting: Waiting,
    woken_for: u64,
    wake_again_at: Instant,
    sweep_at: Instant,
    led_at: Instant,
}

impl Readers {
    /// Takes a reader's request, in place of its last. A reader that asks again while it waits is
    /// told to stay, if this member has a leader and so will get more frames.
    pub fn push(
        &mut self,
        (client, newest): (Address, u8),
        want: Want,
        has_leader: bool,
        commit: u64,
        step: &Step<'_>,
        effects: &mut Effects<'_>,
    ) {
        let before = self.busy.len();
        self.busy.retain(|(other, ..)| *other != client);
        let was_idle = matches!(self.waiting.remove(client), Some(Stage::Idle | Stage::Woken));
        let is_told = has_leader && (was_idle || self.busy.len() < before);
        let count = self.waiting.total();
        let mut pause = 0;
        match want {
            Want::Bytes(position) if has_leader && position >= commit && count < MAX_IDLE => {
                if is_told && newest >= 2 {
                    pause = (count as u64 * PAUSE_PER_READER).clamp(LEAST_PAUSE, MOST_PAUSE);
                }
                let wakings = if pause > 0 { MAX_WAKINGS } else { 1 };
                let reader = Idle { position, until: step.now() + pause + WAIT_FOR, wakings };
                self.waiting.insert(client, reader, Stage::Idle);
            }
            _ if self.busy.len() < MAX_BUSY => {
                self.busy.push((client, want, step.now() + WAIT_FOR))
            }
            _ => effects.count(NodeCounter::RefusedRequests),
        }
        if pause > 0 {
            effects.respond(client, &Response::Stay { commit, pause });
        } else if is_told {
            effects.respond(client, &Response::Chunk { position: commit, until: commit });
        }
    }

    /// Serves the readers whose bytes are available. `known_commit` is from a leader.
    #[inline]
    pub fn poll(
        &mut self,
        has_leader: bool,
        known_commit: Option<u64>,
        state: &State,
        journal: &mut Journal,
        cx: &mut StepContext<'_>,
    ) {
        if has_leader {
            self.led_at = cx.step.now();
        }
        let mut serve = |client, want, cx: &mut StepContext<'_>, journal: &mut Journal| {
            cx.effects.has_room()
                && known_commit
                    .is_some_and(|commit| serve(client, want, commit, state, journal, cx))
        };
        self.busy.retain(|&(client, want, until)| {
            !serve(client, want, cx, journal) && cx.step.now() < until
        });
        if self.waiting.total() > 0 {
            self.wake(&mut serve, journal, cx);
        }
    }

    fn wake(
        &mut self,
        serve: &mut impl FnMut(Address, Want, &mut StepContext<'_>, &mut Journal) -> bool,
        journal: &mut Journal,
        cx: &mut StepContext<'_>,
    ) {
        let now = cx.step.now();
        if now >= self.sweep_at {
            self.sweep_at = now + WAIT_FOR;
            self.waiting.sweep(now);
        }
        let is_leaderless =
            now > self.led_at + LEADERLESS_TIMEOUTS * cx.node.settings.timing.leader_timeout;
        if !self.waiting.has(Stage::Woken) {
            if self.waiting.has(Stage::Unanswered) && cx.step.alarm.due(self.wake_again_at) {
                self.waiting.wake(Stage::Unanswered);
            } else if std::mem::replace(&mut self.woken_for, journal.commit()) != journal.commit()
                || is_leaderless
            {
                self.waiting.wake(Stage::Idle);
            }
        }
        for _ in 0..WOKEN_PER_CYCLE {
            let Some((client, reader)) =
                cx.effects.has_room().then(|| self.waiting.take_woken()).flatten()
            else {
                break;
            };
            let want = Want::Bytes(reader.position);
            if reader.position >= journal.commit() {
                match is_leaderless {
                    true => cx.effects.respond(client, &Response::NotLeader { hint: None }),
                    false => self.waiting.insert(client, reader, Stage::Idle),
                }
                continue;
            }
            if !serve(client, want, cx, journal)
                && self.busy.len() < MAX_BUSY
                && self.busy.iter().all(|(other, ..)| *other != client)
            {
                self.busy.push((client, want, now + WAIT_FOR));
            }
            if reader.wakings > 1 {
                if !self.waiting.has(Stage::Unanswered) {
                    self.wake_again_at = now + WAKE_AGAIN_AFTER;
                }
                let reader = Idle { wakings: reader.wakings - 1, ..reader };
                self.waiting.insert(client, reader, Stage::Unanswered);
            }
        }
        if self.waiting.has(Stage::Woken) || self.woken_for != journal.commit() {
            cx.step.alarm.wake_now();
        }
        if self.waiting.has(Stage::Unanswered) {
            cx.step.alarm.wake_by(self.wake_again_at);
        }
    }
}

fn serve(
    client: Address,
    want: Want,
    commit: u64,
    state: &State,
    journal: &mut Journal,
    cx: &mut StepContext<'_>,
) -> bool {
    let (Want::Boundary(position) | Want::Bytes(position)) = want;
    if position < journal.first() {
        let (first, applied) = (journal.first(), state.applied.position);
        let response = match state.start.map(|start| start.position.min(first)) {
            Some(start) if position < start => Response::NotHeld { first: start },
            // The log's start is unknown until the service has applied up to `first`.
            _ if applied < first => return false,
            Some(start) => Response::Incomplete { start, first },
            None if applied < commit => return false,
            None => Response::NotHeld { first },
        };
        cx.effects.respond(client, &response);
        return true;
    }
    if let Want::Boundary(_) = want {
        let found = journal.boundary(position, state.applied, &mut cx.step, &mut cx.effects);
        return found
            .map(|boundary| {
                cx.effects.respond(client, &Response::Found { position, boundary, commit })
            })
            .is_some();
    }
    let bytes = journal.read(
        position,
        journal.commit().min(position.saturating_add(BURST)),
        &mut cx.step,
        &mut cx.effects,
    );
    let until = position + bytes.len() as u64;
    burst(position, bytes, |position, bytes| {
        cx.effects.outbox.send_piece(
            client,
            cx.node.settings.key,
            &Response::Chunk { position, until },
            bytes,
        )
    });
    until > position
}
