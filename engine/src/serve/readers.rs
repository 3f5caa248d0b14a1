//! Serves committed bytes to readers. They pull, so a slow one costs nothing.

use crate::agent::{NodeCounter, Turn};
use crate::journal::Journal;
use crate::service::State;
use crate::time::SECOND;
use crate::wire::{Address, Response, burst};

/// Any more are dropped, and ask again.
const MAX_WAITING: usize = 256;
const WAIT_FOR: u64 = SECOND;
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

/// The readers that wait for the archive or for the next commit, each until a deadline.
#[derive(Default)]
pub struct Readers(Vec<(Address, Want, u64)>);

impl Readers {
    /// Takes a reader's request, in place of its last. One that asks again while it waits is told
    /// to stay, if this member has a leader and so will get more. `commit` is given only then.
    pub fn push(&mut self, client: Address, want: Want, commit: Option<u64>, turn: &mut Turn<'_>) {
        let before = self.0.len();
        self.0.retain(|(other, ..)| *other != client);
        if let Some(commit) = commit.filter(|_| self.0.len() < before) {
            turn.respond(client, &Response::Chunk { position: commit, until: commit });
        }
        if self.0.len() >= MAX_WAITING {
            return turn.count(NodeCounter::RefusedRequests);
        }
        self.0.push((client, want, turn.now() + WAIT_FOR));
    }

    /// Serves those that can be. `known_commit` is what a leader has vouched for, and
    /// `state` is the replicated one.
    pub fn poll(
        &mut self,
        known_commit: Option<u64>,
        state: &State,
        journal: &mut Journal,
        turn: &mut Turn<'_>,
    ) {
        self.0.retain(|&(client, want, until)| {
            let served = turn.has_room()
                && known_commit
                    .is_some_and(|commit| serve(client, want, commit, state, journal, turn));
            !served && turn.now() < until
        });
    }
}

fn serve(
    client: Address,
    want: Want,
    commit: u64,
    state: &State,
    journal: &mut Journal,
    turn: &mut Turn<'_>,
) -> bool {
    let (Want::Boundary(position) | Want::Bytes(position)) = want;
    if position < journal.first() {
        let (first, applied) = (journal.first(), state.applied.position);
        let response = match state.start.map(|start| start.position.min(first)) {
            Some(start) if position < start => Response::NotHeld { first: start },
            // Only its service can tell whether retention has released that.
            _ if applied < first => return false,
            Some(start) => Response::Incomplete { start, first },
            None if applied < commit => return false,
            None => Response::NotHeld { first },
        };
        turn.respond(client, &response);
        return true;
    }
    if let Want::Boundary(_) = want {
        let found = journal.boundary(position, state.applied, turn);
        return found
            .map(|boundary| turn.respond(client, &Response::Found { position, boundary, commit }))
            .is_some();
    }
    let bytes = journal.read(position, journal.commit().min(position.saturating_add(BURST)), turn);
    let until = position + bytes.len() as u64;
    burst(position, bytes, |position, bytes| {
        turn.outbox.send_piece(
            client,
            turn.settings.key,
            &Response::Chunk { position, until },
            bytes,
        )
    });
    until > position
}
