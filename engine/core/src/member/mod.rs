//! One log on one node: its journal, its consensus, its service and its duty cycle.

mod inputs;
mod lifecycle;
mod maintenance;
mod meter;
mod requests;
mod watchdog;

use std::sync::Arc;

use viesti_transport::control::Counters;

pub use lifecycle::Life;
use maintenance::Upkeep;
use meter::Meter;
use watchdog::Watchdog;

use crate::apply::{Applier, Judge, Registrar, Reporter};
use crate::consensus::{Footing, Leader, Replica};
use crate::format::Record;
use crate::frontend::{
    Auditor, Control, Follow, Gateway, Linker, Lobby, Office, Origin, Placer, Queries, Readers,
    ToggleWatch,
};
use crate::log::Journal;
use crate::metadata::{Question, Steward};
use crate::service::Effect;
use crate::snapshot::{Healer, Parts, Shelf};
use crate::step::Turn;
use crate::types::{Cause, Error, Happening, LogSettings, Result, Role};
use crate::wire::{Command, Target, Verdict, encode};

/// How many frames with effects one duty cycle applies.
const MAX_EFFECTS: usize = 64;

/// One log on one node.
pub struct Member {
    /// Its copy of the log.
    pub journal: Journal,
    /// Its part in consensus.
    pub replica: Replica,
    /// Its service.
    pub applier: Applier,
    /// Its snapshots.
    pub shelf: Shelf,
    /// Whether it runs, or how far it has come in stopping.
    pub life: Life,
    pub(super) office: Option<Office>,
    pub(super) control: Control,
    pub(super) placer: Placer,
    pub(super) follow: Follow,
    pub(super) healer: Healer,
    pub(super) lobby: Lobby,
    meter: Meter,
    pub(super) readers: Readers,
    pub(super) reporter: Reporter,
    /// A leader judges before it has an office, so that an odd one never opens it.
    pub(super) judge: Option<Judge>,

    upkeep: Upkeep,
    watchdog: Watchdog,
    /// The silent sessions that the last leader has told of: the epoch it is for, and when each expires.
    pub(super) expiries: Vec<(crate::types::Epoch, crate::types::SessionId, u64)>,
    /// When a stopping leader next tells the stragglers to stop.
    pub(super) halts_at: u64,
    /// In the built-in log: how far the service had come when the node's view was taken.
    viewed: u64,
    /// It has been without a vote in this run, and no replica set that gives it one has committed.
    pub(super) voteless: bool,
}

impl Member {
    pub(super) fn new(mut recovered: Recovered, toggle: ToggleWatch, counters: Counters) -> Self {
        let replica = Replica::new(recovered.record);
        replica.set_founders(&recovered.settings.founders, &mut recovered.journal);
        recovered.applier.is_odd = recovered.record.quarantined_at.is_some();
        Self {
            journal: recovered.journal,
            replica,
            applier: recovered.applier,
            shelf: recovered.shelf,
            life: Life::Running,
            office: None,
            control: Control::new(toggle),
            placer: Placer::default(),
            follow: Follow::default(),
            viewed: 0,
            voteless: false,
            healer: Healer::default(),
            lobby: Lobby::default(),
            meter: Meter::new(counters),
            readers: Readers::default(),
            reporter: Reporter::default(),
            judge: None,
            upkeep: Upkeep::new(),
            watchdog: Watchdog::default(),
            expiries: Vec::new(),
            halts_at: 0,
        }
    }

    pub(super) fn announce_start(&self, turn: &mut Turn<'_>) {
        let record = &self.replica.ballot.record;
        if record.forgot {
            turn.record(Happening::Forgot, None);
        }
        if let Some(position) = record.quarantined_at {
            turn.record(Happening::Quarantined(position), None);
        }
        if record.recovering {
            turn.record(Happening::Recovering(self.journal.end()), None);
        }
    }

    /// The first half of a duty cycle: all that other members are waiting for.
    pub(super) fn replicate(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        if self.is_active() {
            let standing = self.applier.standing();
            self.replica.advance(standing, self.fitness(turn), &mut self.journal, turn)?;
            self.review_office(turn);
            self.command(turn);
            self.wind_down(turn);
            self.review_office(turn);
            self.append(turn);
        }
        if self.is_active() {
            let (end, is_cutting) = (self.journal.end(), self.journal.is_cutting());
            self.replica.ballot.record.at_rest.take_if(|at| *at != end || is_cutting);
            let has_reported =
                self.replica.transmit(self.applier.standing(), &mut self.journal, turn);
            if let Some((leader, _)) =
                self.replica.following().filter(|_| self.replica.footing() == Footing::Aligned)
            {
                self.reporter.transmit(
                    (leader, self.replica.epoch()),
                    has_reported,
                    self.health(turn),
                    &self.applier,
                    turn,
                );
            } else {
                self.reporter.fall_silent();
            }
        }
        Ok(())
    }

    /// The second half, once the first one's datagrams have left: the service and its clients.
    pub(super) fn serve(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        if self.is_active() {
            self.apply(turn)?;
            self.judge(turn);
            self.keep_up(turn);
            self.watch_progress(turn);
            self.refresh_view(turn)?;
            self.review_vote(turn);
            self.follow.poll(turn);
            self.review_office(turn);
            if let Some(steward) = self.office.as_mut().and_then(|office| office.steward.as_mut())
                && steward.must_assign(turn)
                && self.replica.confirms_file(&self.journal, turn)
            {
                steward.assign(turn.cluster);
            }
            if let (Some(office), Some(leader)) = (&mut self.office, self.replica.leader()) {
                self.lobby.announce(office.epoch, self.journal.commit(), turn);
                if !office.is_tainted {
                    office.gateway.transmit(&mut self.applier.state, turn);
                    office.linker.transmit(&self.applier.state.links, turn);
                    if let Some(steward) =
                        office.steward.as_mut().filter(|_| !self.applier.is_lent())
                    {
                        steward.poll(turn);
                    }
                }
                office.queries.poll(
                    leader,
                    &office.gateway,
                    &mut self.applier,
                    &self.journal,
                    turn,
                );
            }
            self.applier.state.sessions.touched.clear();
            self.readers.poll(
                self.office.is_some() || self.replica.following().is_some(),
                self.replica.known_commit(),
                &self.applier.state,
                &mut self.journal,
                turn,
            );
            self.healer.poll(self.replica.leader().is_some(), &self.journal, turn)?;
            self.keep_snapshots(turn)?;
            self.control.conclude(self.office.as_ref().map(|_| self.applier.state.suspended), turn);
            match self.replica.role(&self.journal, turn.me.node) {
                Role::Leading if !self.is_serving(turn) => {}
                role => self.applier.tell_role(role, turn)?,
            }
        } else {
            self.wind_down(turn);
        }
        // A cut removes the snapshots beyond it, and would miss one that is still being written.
        if self.life != Life::Stopped && !(self.journal.is_cutting() && self.applier.is_lent()) {
            self.journal.poll(self.office.is_some(), turn);
        }
        turn.alarm.wake_by(self.next_turn(turn));
        self.measure(turn.now());
        self.show(turn);
        Ok(())
    }

    pub(super) fn parts(&mut self) -> (&mut Shelf, Parts<'_>) {
        let Self { journal, replica, applier, healer, .. } = self;
        (&mut self.shelf, Parts { journal, replica, applier, healer })
    }

    fn keep_snapshots(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        // A leader that has taken messages knows where each session stands only frame by frame.
        if self.office.is_some() && self.applier.applied() < self.journal.first() {
            let problem = "its service cannot go on, for its archive is damaged";
            let help = "start the node again; it begins from its newest snapshot";
            return Err(Error::halted(&turn.settings.name, self.applier.applied(), problem, help));
        }
        // A command may be a handoff, whose target must not be kept from its service.
        let may_order = self.life == Life::Running
            && self.control.is_idle()
            && self.office.as_ref().is_none_or(|office| !office.stopping)
            && !self.applier.state.awaits_service();
        let needs = self.needs_snapshot(turn);
        let (shelf, parts) = self.parts();
        shelf.poll(may_order, needs, parts, turn)
    }

    /// Whether the member is a leader that may take ingress and queries.
    pub(super) fn is_serving(&self, turn: &Turn<'_>) -> bool {
        self.office.as_ref().is_some_and(|office| !office.is_tainted)
            && !self.applier.state.awaits_service()
            && self.journal.membership().serves(turn.me.node)
    }

    /// As follower, tells what the service has emitted. As leader, has the majority judge that.
    fn judge(&mut self, turn: &mut Turn<'_>) {
        let Some(leader) = self.replica.leader_mut() else {
            self.judge = None;
            if self.replica.footing() == Footing::Aligned && self.replica.following().is_some() {
                self.reporter.note_output(&self.applier, turn);
            }
            return;
        };
        if self.office.as_ref().is_none_or(|office| !office.is_tainted)
            && self.applier.is_sound()
            && self.applier.state.service.is_some()
            && let Some(verdict) = self.judge.get_or_insert_default().poll(
                leader,
                self.shelf.digest(),
                &self.applier,
                self.journal.membership(),
                turn,
            )
        {
            self.on_verdict(verdict, turn);
        }
    }

    /// Closes the office of a leader that has left, and opens that of one that is ready.
    fn review_office(&mut self, turn: &mut Turn<'_>) {
        let leader = self.replica.leader_mut();
        let successor =
            leader.as_ref().and_then(|leader| leader.ending()?.successor).map(|(id, _)| id);
        let leader =
            leader.filter(|leader| leader.ending().is_none() || planted!("ingress-after-end"));
        let epoch = leader.as_ref().map(|leader| leader.epoch);
        if let Some(office) = self.office.take_if(|office| Some(office.epoch) != epoch) {
            if let Some(successor) = successor.filter(|_| !office.suspended && !office.is_tainted) {
                office.gateway.bequeath(successor, &self.applier.state, turn);
            }
            office.gateway.dismiss(successor, turn);
        }
        if let Some(office) = self.office.as_mut().filter(|office| {
            !office.is_tainted && !self.applier.is_sound() && !planted!("serve-quarantined")
        }) {
            office.is_tainted = true;
            office.queries = Queries::default();
            turn.alarm.wake_now();
        }
        let state = &self.applier.state;
        let ready = |leader: &&mut Leader| {
            leader.start_end().is_some_and(|end| end <= state.applied.position)
        };
        if self.office.is_none()
            && !matches!(self.life, Life::Draining | Life::Stopped)
            && let Some(leader) = leader.filter(ready)
        {
            leader.follow_time(state.timestamp_ns, turn);
            self.office = Some(Office {
                epoch: leader.epoch,
                gateway: Gateway::new(leader.epoch, turn.now()),
                queries: Queries::default(),
                auditor: Auditor::default(),

                registrar: Registrar::default(),
                is_tainted: !self.applier.is_sound() && !planted!("serve-quarantined"),
                linker: Linker::default(),
                steward: turn.settings.is_catalog().then(Box::default),
                suspended: state.suspended,
                stopping: self.applier.is_stopped(),
                stopping_runs: Vec::new(),
            });
            turn.alarm.wake_now();
        }
    }

    fn command(&mut self, turn: &mut Turn<'_>) {
        let office = self.office.as_ref();
        self.control.watch_toggle(&self.replica, office, &self.applier, &self.journal, turn);
        if self.control.is_idle()
            && self.life == Life::Running
            && let (Some(Office { stopping: false, is_tainted, steward, .. }), Some(leader)) =
                (office, self.replica.leader())
            && let Some((target, cause)) =
                self.placer.poll(leader, *is_tainted, &self.journal, turn).or_else(|| {
                    has_odd_file(steward, leader, turn).then_some((Target::Best, Cause::Caretaker))
                })
        {
            self.control.begin(
                Origin::Own(cause),
                Command::Resign(target),
                turn.settings.handoff_timeout,
                leader.epoch,
                turn,
            );
        }
        self.control.advance(
            &mut self.replica,
            self.office.as_mut(),
            &self.applier,
            &mut self.journal,
            turn,
        );
    }

    fn append(&mut self, turn: &mut Turn<'_>) {
        let is_upgraded = self.replica.ballot.record.upgraded;
        let serving = self.is_serving(turn);
        let (Some(office), Some(leader)) = (&mut self.office, self.replica.leader_mut()) else {
            return;
        };
        if !office.stopping {
            office.registrar.poll(is_upgraded, leader, &self.applier, &mut self.journal, turn);
        }
        if office.suspended || office.stopping || !serving {
            return office.gateway.hold(turn.now());
        }
        while let Some((epoch, id, expires_at)) = self.expiries.pop() {
            if epoch == office.epoch {
                office.gateway.inherit(id, expires_at);
            }
        }
        let end = self.journal.end();
        office.gateway.append(
            self.control.ingress_until(),
            leader,
            &mut self.applier.state,
            &mut self.journal,
            turn,
        );
        office.linker.append(&self.applier.state, leader, &mut self.journal, turn);
        office.auditor.poll(
            self.journal.end() > end,
            leader,
            &self.applier.state,
            &mut self.journal,
            turn,
        );
    }

    fn apply(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        let before = self.applier.applied();
        for _ in 0..MAX_EFFECTS {
            let Some(effect) = self.applier.poll(&mut self.journal, turn)? else { break };
            if let Some(office) = self.office.as_mut().filter(|office| !office.is_tainted) {
                office.gateway.on_effect(effect, &self.applier.state, turn);
            }
            if let Effect::SnapshotAgreed(digest) = effect {
                self.shelf.note_agreed(digest);
                self.on_verdict(Verdict::Snapshot(digest), turn);
            }
            if let Effect::Stop { .. } = effect {
                self.life = Life::Lingering(turn.now());
                turn.alarm.wake_now();
            }
            if turn.budget.is_spent() {
                break;
            }
        }
        // What was applied may end a command or bring a timer forward.
        if self.applier.applied() > before
            && self.office.is_some()
            && (!self.control.is_idle() || self.applier.state.timers.next().is_some())
        {
            turn.alarm.wake_now();
        }
        Ok(())
    }

    fn refresh_view(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        if self.viewed != self.applier.applied()
            && turn.settings.is_catalog()
            && !self.applier.is_lent()
        {
            self.viewed = self.applier.applied();
            let mut answer = Vec::new();
            self.applier.query(&encode(&Question::View), &mut answer, turn)?;
            *turn.view = postcard::from_bytes(&answer).unwrap_or_default();
        }
        Ok(())
    }

    fn review_vote(&mut self, turn: &mut Turn<'_>) {
        let membership = self.journal.membership();
        self.voteless = !membership.votes(turn.me.node, turn.incarnation)
            || (self.voteless && !self.journal.membership_settled());
        if turn.settings.is_catalog() {
            // Only a seat of this very incarnation can show that no vote is due to it.
            let observes = membership.seat(turn.me.node).is_some_and(|seat| {
                seat.incarnation == turn.incarnation && !seat.voter && !seat.regaining
            });
            *turn.regaining = self.voteless && !observes;
        }
    }

    /// The latest time for the next turn. A busy log has one each heartbeat, for its slower timers.
    fn next_turn(&self, turn: &Turn<'_>) -> u64 {
        let idle = self.life == Life::Running
            && self.control.is_idle()
            && self.watchdog.is_idle()
            && self.healer.damage().is_none()
            && (self.office.is_none() || self.applier.state.sessions.open.is_empty());
        let timing = turn.settings.timing;
        if self.life == Life::Stopped || (idle && self.replica.is_resting(turn)) {
            timing.next_quiet_turn(turn.settings.key, turn.now())
        } else {
            turn.now() + timing.heartbeat()
        }
    }
}

/// Whether the built-in log's leader has long waited for a majority to confirm its cluster file. The
/// roster takes no change until one has.
fn has_odd_file(steward: &Option<Box<Steward>>, leader: &Leader, turn: &Turn<'_>) -> bool {
    steward.as_ref().is_some_and(|steward| steward.must_assign(turn))
        && turn.now() > leader.since + 3 * turn.settings.timing.leader_timeout
}

/// A member's state at its start.
pub struct Recovered {
    /// The log's settings.
    pub settings: Arc<LogSettings>,
    pub(crate) record: Record,
    pub(crate) journal: Journal,
    pub(crate) applier: Applier,
    pub(crate) shelf: Shelf,
}
