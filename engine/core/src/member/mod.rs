//! One log on one node: its journal, its consensus, its service and its duty cycle.

mod inputs;
mod lifecycle;
mod maintenance;
mod meter;
mod requests;
mod watchdog;

use std::sync::Arc;

use viesti_transport::control::Counters;

pub use lifecycle::Lifecycle;
use maintenance::Maintenance;
use meter::Meter;
use watchdog::Watchdog;

use crate::apply::{Judge, Registrar, Reporter, ServiceHost};
use crate::consensus::{Leader, LogMatch, Replica};
use crate::format::HardState;
use crate::frontend::{
    Control, Follow, Gateway, HashPublisher, LeaderState, Linker, Origin, PendingHellos, Placer,
    Queries, Readers, ToggleWatch,
};
use crate::log::Journal;
use crate::metadata::{Controller, Question};
use crate::service::Effect;
use crate::snapshot::{Parts, Scrubber, Snapshots};
use crate::step::Turn;
use crate::types::{Cause, Error, EventKind, LogSettings, Result, Role};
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
    pub host: ServiceHost,
    /// Its snapshots.
    pub snapshots: Snapshots,
    /// Whether it runs, or how far it has come in stopping.
    pub life: Lifecycle,
    pub(super) leader_state: Option<LeaderState>,
    pub(super) control: Control,
    pub(super) placer: Placer,
    pub(super) follow: Follow,
    pub(super) scrubber: Scrubber,
    pub(super) pending_hellos: PendingHellos,
    meter: Meter,
    pub(super) readers: Readers,
    pub(super) reporter: Reporter,
    /// A leader judges before it has an office, so that an odd one never opens it.
    pub(super) judge: Option<Judge>,

    maintenance: Maintenance,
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
        recovered.host.is_odd = recovered.record.quarantined_at.is_some();
        Self {
            journal: recovered.journal,
            replica,
            host: recovered.host,
            snapshots: recovered.snapshots,
            life: Lifecycle::Running,
            leader_state: None,
            control: Control::new(toggle),
            placer: Placer::default(),
            follow: Follow::default(),
            viewed: 0,
            voteless: false,
            scrubber: Scrubber::default(),
            pending_hellos: PendingHellos::default(),
            meter: Meter::new(counters),
            readers: Readers::default(),
            reporter: Reporter::default(),
            judge: None,
            maintenance: Maintenance::new(),
            watchdog: Watchdog::default(),
            expiries: Vec::new(),
            halts_at: 0,
        }
    }

    pub(super) fn announce_start(&self, turn: &mut Turn<'_>) {
        let record = &self.replica.vote_store.record;
        if record.forgot {
            turn.record(EventKind::Forgot, None);
        }
        if let Some(position) = record.quarantined_at {
            turn.record(EventKind::Quarantined(position), None);
        }
        if record.recovering {
            turn.record(EventKind::Recovering(self.journal.end()), None);
        }
    }

    /// The first half of a duty cycle: all that other members are waiting for.
    pub(super) fn replicate(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        if self.is_active() {
            let standing = self.host.standing();
            self.replica.advance(standing, self.fitness(turn), &mut self.journal, turn)?;
            self.review_leader_state(turn);
            self.command(turn);
            self.wind_down(turn);
            self.review_leader_state(turn);
            self.append(turn);
        }
        if self.is_active() {
            let (end, is_cutting) = (self.journal.end(), self.journal.is_cutting());
            self.replica.vote_store.record.at_rest.take_if(|at| *at != end || is_cutting);
            let has_reported = self.replica.transmit(self.host.standing(), &mut self.journal, turn);
            if let Some((leader, _)) =
                self.replica.following().filter(|_| self.replica.log_match() == LogMatch::Aligned)
            {
                self.reporter.transmit(
                    (leader, self.replica.epoch()),
                    has_reported,
                    self.health(turn),
                    &self.host,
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
            self.review_leader_state(turn);
            if let Some(controller) =
                self.leader_state.as_mut().and_then(|leader_state| leader_state.controller.as_mut())
                && controller.must_assign(turn)
                && self.replica.confirms_file(&self.journal, turn)
            {
                controller.assign(turn.cluster);
            }
            if let (Some(leader_state), Some(leader)) =
                (&mut self.leader_state, self.replica.leader())
            {
                self.pending_hellos.announce(leader_state.epoch, self.journal.commit(), turn);
                if !leader_state.is_tainted {
                    leader_state.gateway.transmit(&mut self.host.state, turn);
                    leader_state.linker.transmit(&self.host.state.links, turn);
                    if let Some(controller) =
                        leader_state.controller.as_mut().filter(|_| !self.host.is_lent())
                    {
                        controller.poll(turn);
                    }
                }
                leader_state.queries.poll(
                    leader,
                    &leader_state.gateway,
                    &mut self.host,
                    &self.journal,
                    turn,
                );
            }
            self.host.state.sessions.touched.clear();
            self.readers.poll(
                self.leader_state.is_some() || self.replica.following().is_some(),
                self.replica.known_commit(),
                &self.host.state,
                &mut self.journal,
                turn,
            );
            self.scrubber.poll(self.replica.leader().is_some(), &self.journal, turn)?;
            self.keep_snapshots(turn)?;
            self.control
                .conclude(self.leader_state.as_ref().map(|_| self.host.state.suspended), turn);
            match self.replica.role(&self.journal, turn.me.node) {
                Role::Leading if !self.is_serving(turn) => {}
                role => self.host.tell_role(role, turn)?,
            }
        } else {
            self.wind_down(turn);
        }
        // A cut removes the snapshots beyond it, and would miss one that is still being written.
        if self.life != Lifecycle::Stopped && !(self.journal.is_cutting() && self.host.is_lent()) {
            self.journal.poll(self.leader_state.is_some(), turn);
        }
        turn.alarm.wake_by(self.next_turn(turn));
        self.measure(turn.now());
        self.show(turn);
        Ok(())
    }

    pub(super) fn parts(&mut self) -> (&mut Snapshots, Parts<'_>) {
        let Self { journal, replica, host, scrubber, .. } = self;
        (&mut self.snapshots, Parts { journal, replica, host, scrubber })
    }

    fn keep_snapshots(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        // A leader that has taken messages knows where each session stands only frame by frame.
        if self.leader_state.is_some() && self.host.applied() < self.journal.first() {
            let problem = "its service cannot go on, for its archive is damaged";
            let help = "start the node again; it begins from its newest snapshot";
            return Err(Error::halted(&turn.settings.name, self.host.applied(), problem, help));
        }
        // A command may be a handoff, whose target must not be kept from its service.
        let may_order = self.life == Lifecycle::Running
            && self.control.is_idle()
            && self.leader_state.as_ref().is_none_or(|leader_state| !leader_state.stopping)
            && !self.host.state.awaits_service();
        let needs = self.needs_snapshot(turn);
        let (snapshots, parts) = self.parts();
        snapshots.poll(may_order, needs, parts, turn)
    }

    /// Whether the member is a leader that may take ingress and queries.
    pub(super) fn is_serving(&self, turn: &Turn<'_>) -> bool {
        self.leader_state.as_ref().is_some_and(|leader_state| !leader_state.is_tainted)
            && !self.host.state.awaits_service()
            && self.journal.membership().serves(turn.me.node)
    }

    /// As follower, tells what the service has emitted. As leader, has the majority judge that.
    fn judge(&mut self, turn: &mut Turn<'_>) {
        let Some(leader) = self.replica.leader_mut() else {
            self.judge = None;
            if self.replica.log_match() == LogMatch::Aligned && self.replica.following().is_some() {
                self.reporter.note_output(&self.host, turn);
            }
            return;
        };
        if self.leader_state.as_ref().is_none_or(|leader_state| !leader_state.is_tainted)
            && self.host.is_sound()
            && self.host.state.service.is_some()
            && let Some(verdict) = self.judge.get_or_insert_default().poll(
                leader,
                self.snapshots.digest(),
                &self.host,
                self.journal.membership(),
                turn,
            )
        {
            self.on_verdict(verdict, turn);
        }
    }

    /// Closes the office of a leader that has left, and opens that of one that is ready.
    fn review_leader_state(&mut self, turn: &mut Turn<'_>) {
        let leader = self.replica.leader_mut();
        let successor =
            leader.as_ref().and_then(|leader| leader.ending()?.successor).map(|(id, _)| id);
        let leader =
            leader.filter(|leader| leader.ending().is_none() || planted!("ingress-after-end"));
        let epoch = leader.as_ref().map(|leader| leader.epoch);
        if let Some(leader_state) =
            self.leader_state.take_if(|leader_state| Some(leader_state.epoch) != epoch)
        {
            if let Some(successor) =
                successor.filter(|_| !leader_state.suspended && !leader_state.is_tainted)
            {
                leader_state.gateway.bequeath(successor, &self.host.state, turn);
            }
            leader_state.gateway.dismiss(successor, turn);
        }
        if let Some(leader_state) = self.leader_state.as_mut().filter(|leader_state| {
            !leader_state.is_tainted && !self.host.is_sound() && !planted!("serve-quarantined")
        }) {
            leader_state.is_tainted = true;
            leader_state.queries = Queries::default();
            turn.alarm.wake_now();
        }
        let state = &self.host.state;
        let ready = |leader: &&mut Leader| {
            leader.start_end().is_some_and(|end| end <= state.applied.position)
        };
        if self.leader_state.is_none()
            && !matches!(self.life, Lifecycle::Draining | Lifecycle::Stopped)
            && let Some(leader) = leader.filter(ready)
        {
            leader.follow_time(state.timestamp_ns, turn);
            self.leader_state = Some(LeaderState {
                epoch: leader.epoch,
                gateway: Gateway::new(leader.epoch, turn.now()),
                queries: Queries::default(),
                hash_publisher: HashPublisher::default(),

                registrar: Registrar::default(),
                is_tainted: !self.host.is_sound() && !planted!("serve-quarantined"),
                linker: Linker::default(),
                controller: turn.settings.is_metadata_log().then(Box::default),
                suspended: state.suspended,
                stopping: self.host.is_stopped(),
                stopping_runs: Vec::new(),
            });
            turn.alarm.wake_now();
        }
    }

    fn command(&mut self, turn: &mut Turn<'_>) {
        let leader_state = self.leader_state.as_ref();
        self.control.watch_toggle(&self.replica, leader_state, &self.host, &self.journal, turn);
        if self.control.is_idle()
            && self.life == Lifecycle::Running
            && let (Some(LeaderState { stopping: false, is_tainted, controller, .. }), Some(leader)) =
                (leader_state, self.replica.leader())
            && let Some((target, cause)) =
                self.placer.poll(leader, *is_tainted, &self.journal, turn).or_else(|| {
                    has_odd_file(controller, leader, turn)
                        .then_some((Target::Best, Cause::Caretaker))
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
            self.leader_state.as_mut(),
            &self.host,
            &mut self.journal,
            turn,
        );
    }

    fn append(&mut self, turn: &mut Turn<'_>) {
        let is_upgraded = self.replica.vote_store.record.upgraded;
        let serving = self.is_serving(turn);
        let (Some(leader_state), Some(leader)) =
            (&mut self.leader_state, self.replica.leader_mut())
        else {
            return;
        };
        if !leader_state.stopping {
            leader_state.registrar.poll(is_upgraded, leader, &self.host, &mut self.journal, turn);
        }
        if leader_state.suspended || leader_state.stopping || !serving {
            return leader_state.gateway.hold(turn.now());
        }
        while let Some((epoch, id, expires_at)) = self.expiries.pop() {
            if epoch == leader_state.epoch {
                leader_state.gateway.inherit(id, expires_at);
            }
        }
        let end = self.journal.end();
        leader_state.gateway.append(
            self.control.ingress_until(),
            leader,
            &mut self.host.state,
            &mut self.journal,
            turn,
        );
        leader_state.linker.append(&self.host.state, leader, &mut self.journal, turn);
        leader_state.hash_publisher.poll(
            self.journal.end() > end,
            leader,
            &self.host.state,
            &mut self.journal,
            turn,
        );
    }

    fn apply(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        let before = self.host.applied();
        for _ in 0..MAX_EFFECTS {
            let Some(effect) = self.host.poll(&mut self.journal, turn)? else { break };
            if let Some(leader_state) =
                self.leader_state.as_mut().filter(|leader_state| !leader_state.is_tainted)
            {
                leader_state.gateway.on_effect(effect, &self.host.state, turn);
            }
            if let Effect::SnapshotAgreed(digest) = effect {
                self.snapshots.note_agreed(digest);
                self.on_verdict(Verdict::Snapshot(digest), turn);
            }
            if let Effect::Stop { .. } = effect {
                self.life = Lifecycle::Lingering(turn.now());
                turn.alarm.wake_now();
            }
            if turn.budget.is_spent() {
                break;
            }
        }
        // What was applied may end a command or bring a timer forward.
        if self.host.applied() > before
            && self.leader_state.is_some()
            && (!self.control.is_idle() || self.host.state.timers.next().is_some())
        {
            turn.alarm.wake_now();
        }
        Ok(())
    }

    fn refresh_view(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        if self.viewed != self.host.applied()
            && turn.settings.is_metadata_log()
            && !self.host.is_lent()
        {
            self.viewed = self.host.applied();
            let mut answer = Vec::new();
            self.host.query(&encode(&Question::View), &mut answer, turn)?;
            *turn.view = postcard::from_bytes(&answer).unwrap_or_default();
        }
        Ok(())
    }

    fn review_vote(&mut self, turn: &mut Turn<'_>) {
        let membership = self.journal.membership();
        self.voteless = !membership.votes(turn.me.node, turn.incarnation)
            || (self.voteless && !self.journal.membership_settled());
        if turn.settings.is_metadata_log() {
            // Only a seat of this very incarnation can show that no vote is due to it.
            let observes = membership.member(turn.me.node).is_some_and(|member| {
                member.incarnation == turn.incarnation && !member.voter && !member.regaining
            });
            *turn.regaining = self.voteless && !observes;
        }
    }

    /// The latest time for the next turn. A busy log has one each heartbeat, for its slower timers.
    fn next_turn(&self, turn: &Turn<'_>) -> u64 {
        let idle = self.life == Lifecycle::Running
            && self.control.is_idle()
            && self.watchdog.is_idle()
            && self.scrubber.damage().is_none()
            && (self.leader_state.is_none() || self.host.state.sessions.open.is_empty());
        let timing = turn.settings.timing;
        if self.life == Lifecycle::Stopped || (idle && self.replica.is_resting(turn)) {
            timing.next_quiet_turn(turn.settings.key, turn.now())
        } else {
            turn.now() + timing.heartbeat()
        }
    }
}

/// Whether the built-in log's leader has long waited for a majority to confirm its cluster file. The
/// roster takes no change until one has.
fn has_odd_file(controller: &Option<Box<Controller>>, leader: &Leader, turn: &Turn<'_>) -> bool {
    controller.as_ref().is_some_and(|controller| controller.must_assign(turn))
        && turn.now() > leader.since + 3 * turn.settings.timing.leader_timeout
}

/// A member's state at its start.
pub struct Recovered {
    /// The log's settings.
    pub settings: Arc<LogSettings>,
    pub(crate) record: HardState,
    pub(crate) journal: Journal,
    pub(crate) host: ServiceHost,
    pub(crate) snapshots: Snapshots,
}
