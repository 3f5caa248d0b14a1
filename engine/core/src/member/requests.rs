//! Routes a client's request to the part of a member that handles it.

use super::{Lifecycle, Member};
use crate::frontend::{Caller, Origin, Placer, Want, answer};
use crate::step::Turn;
use crate::types::{Refusal, Role};
use crate::wire::{Address, Condition, Freshness, MAX_QUERY, MemberReport, Request, Response};

impl Member {
    pub(crate) fn on_request(
        &mut self,
        (client, newest): (Address, u8),
        request: Request<'_>,
        bytes: &[u8],
        turn: &mut Turn<'_>,
    ) {
        let has_leader = self.leader_state.is_some() || self.replica.following().is_some();
        let commit = self.journal.commit();
        let is_quarantined = !self.host.is_sound() && !planted!("serve-quarantined");
        match request {
            Request::Command { id, .. } if self.control.recall((client, newest), id, turn) => {}
            _ if !self.is_active() => {
                if self.host.is_stopped() {
                    turn.respond(client, &Response::Stopped);
                }
                turn.respond(client, &Response::NotLeader { hint: None });
            }
            Request::Status => {
                let (report, condition) = (Box::new(self.report(turn)), self.condition(turn));
                turn.outbox.send_with(
                    client,
                    turn.settings.key,
                    &Response::Status(report),
                    &Some(condition),
                );
            }
            Request::Events { from } => {
                let event = turn
                    .events
                    .first_from(from)
                    .map(|(number, event)| (number, event.describe(turn.me.node)));
                turn.respond(client, &Response::Event { from, event });
            }
            Request::Seek { position } => self.readers.push(
                (client, newest),
                Want::Boundary(position),
                has_leader,
                commit,
                turn,
            ),
            Request::Read { position } => {
                self.readers.push((client, newest), Want::Bytes(position), has_leader, commit, turn)
            }
            // The state of a quarantined service must not spread, nor be seen.
            Request::FindSnapshot { at_most } if is_quarantined => {
                turn.respond(client, &Response::SnapshotFound { at_most, found: None })
            }
            Request::ReadSnapshot { position, .. } if is_quarantined => {
                turn.respond(client, &Response::SnapshotGone { position })
            }
            Request::Query { freshness: Freshness::Stale, .. }
                if is_quarantined
                    || (self.leader_state.is_none() && self.diverged_at().is_some()) => {}
            Request::FindSnapshot { at_most } => self.snapshots.on_find(client, at_most, turn),
            Request::ReadSnapshot { position, offset, until } => {
                self.snapshots.on_read(client, position, (offset, until), turn)
            }
            Request::Query { id, freshness: Freshness::Stale } => {
                if bytes.len() <= MAX_QUERY && !turn.budget.is_spent() {
                    answer(client, id, bytes, &mut self.host, turn);
                }
            }
            request => self.on_request_for_leader((client, newest), request, bytes, turn),
        }
    }

    fn on_request_for_leader(
        &mut self,
        (client, newest): (Address, u8),
        request: Request<'_>,
        bytes: &[u8],
        turn: &mut Turn<'_>,
    ) {
        let serving = self.is_serving(turn);
        let (Some(leader_state), Some(leader)) =
            (&mut self.leader_state, self.replica.leader_mut())
        else {
            return self.turn_away(client, &request, turn);
        };
        let (state, is_sound) = (&self.host.state, !leader_state.is_tainted);
        // An observer that has won a salvage only hands off.
        let votes = self.journal.membership().votes(turn.me.node, turn.incarnation);
        let caller = Caller { address: client, can_verify: newest >= 2 };
        match request {
            Request::Ingress(ingress) if is_sound => {
                leader_state.gateway.on_ingress(caller, ingress, bytes, state, turn)
            }
            Request::Nak { ticket, gap } if is_sound => {
                leader_state.gateway.on_nak(caller, ticket, gap, state, turn)
            }
            Request::Open { token, seen, name } if is_sound => {
                leader_state.gateway.on_open(client, token, seen, name, state, turn)
            }
            Request::Close(ticket) if is_sound => {
                leader_state.gateway.on_close(caller, ticket, state, turn)
            }
            Request::Verify { ticket, seen, election } if is_sound => {
                // An older election's tail may give as many replies as the lost one did, but other ones.
                let epoch_index = self.journal.epoch_index();
                let is_kept = epoch_index.through(election, self.journal.end()).election
                    == election
                    || epoch_index.horizon().is_some_and(|(_, oldest)| election < oldest);
                let seen = if is_kept { seen } else { u64::MAX };
                leader_state.gateway.on_verify(client, ticket, seen, state, turn)
            }
            Request::Query { id, freshness } if serving || freshness == Freshness::PositionOnly => {
                leader_state.queries.push(
                    (client, id),
                    freshness,
                    bytes,
                    leader,
                    &self.journal,
                    turn,
                );
            }
            Request::Command { id, epoch, .. } if epoch != leader_state.epoch => {
                turn.respond(
                    client,
                    &Response::Outcome { id, outcome: Some(Err(Refusal::NotLeader)) },
                );
            }
            // While the leader is busy, the operator's retries are the queue.
            Request::Command { id, epoch, timeout, command }
                if self.control.is_idle()
                    && self.life == Lifecycle::Running
                    && !leader_state.stopping
                    && votes =>
            {
                self.control.begin(
                    Origin::Operator((client, newest), id),
                    command,
                    timeout,
                    epoch,
                    turn,
                );
            }
            _ => turn.respond(
                client,
                &Response::Leader { epoch: leader_state.epoch, commit: self.journal.commit() },
            ),
        }
    }

    fn turn_away(&mut self, client: Address, request: &Request<'_>, turn: &mut Turn<'_>) {
        self.pending_hellos.admit(client, turn.now());
        // A client comes here because it has lost its leader, and may be the first to notice.
        self.replica.probe_leader();
        if !matches!(request, Request::Hello) {
            let hint = self.replica.following().map(|(leader, _)| leader);
            turn.respond(client, &Response::NotLeader { hint });
        }
    }

    fn condition(&mut self, turn: &Turn<'_>) -> Condition {
        let state = &self.host.state;
        let start = state.start.map(|start| start.position);
        Condition {
            start,
            missing: start.map_or(0, |start| self.snapshots.missing(start, &self.journal)),
            service: self.host.service_name,
            log_service: state.service.map(|(name, _)| name),
            quarantined: !self.host.is_sound(),
            stalled: turn.is_disk_troubled || self.is_stalled(turn),
            unheard: self.unheard(false, turn),
            checked_ms_ago: self
                .maintenance
                .ask_for_check(turn.now())
                .div_ceil(crate::types::MILLISECOND),
        }
    }

    fn report(&self, turn: &Turn<'_>) -> MemberReport {
        let journal = &self.journal;
        let leader = self
            .replica
            .leader()
            .filter(|_| self.leader_state.is_some() && !self.host.state.awaits_service());
        let role = match self.replica.role(journal, turn.me.node) {
            // An operator who sees this role go may take down the next node.
            Role::Following | Role::Looking if self.voteless || *turn.regaining => Role::Observing,
            role => role,
        };
        MemberReport {
            role,
            incarnation: turn.incarnation,
            wire: (crate::wire::SPOKEN.newest, turn.outbox.agreed()),
            epoch: self.replica.epoch(),
            first: journal.first(),
            appended: journal.end(),
            commit: journal.commit(),
            applied: self.host.applied(),
            archived: journal.archived(),
            snapshot: self.host.snapshot_position(),
            recovering: self.replica.vote_store.record.recovering,
            damaged_at: self.scrubber.damage(),
            diverged_at: self.diverged_at(),
            suspended: self.host.state.suspended,
            totals: self.totals(turn),
            toggle_offset: self.control.toggle.offset(),
            membership: journal.membership().clone(),
            preferred: journal.membership().preferred(turn),
            tags: turn.view.tags.clone(),
            obstacles: leader
                .map(|leader| Placer::obstacles(leader, journal, turn))
                .unwrap_or_default(),
            reason: leader.map(|leader| match self.is_serving(turn) {
                true => leader.reason.to_string(),
                false => format!("a caretaker that takes no writes; {}", leader.reason),
            }),
            preferred_reason: leader.and_then(|leader| self.placer.explain(leader, journal, turn)),
        }
    }
}
