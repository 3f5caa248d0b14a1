//! A node's machine and process: what the real driver and its threads do, in simulated time.

use fastrand::Rng;
use viesti_archive::NodeDirectory;
use viesti_archive::memory::MemoryFs;
use viesti_engine::internals::{
    self, Agent, Copied, Done, Happening, Incarnation, LogCounter, LogSettings, MICROSECOND,
    Member, NodeCounter, Run, SECOND, Sender, Starts, Store, Task,
};
use viesti_engine::{Cluster, Error, NodeId, PlainLog, Role, Service};
use viesti_transport::control::ControlFile;
use viesti_transport::term::TermBuffers;

use crate::flaw::Probe;
use crate::lanes::Lanes;
use crate::mishaps::TermsCopy;
use crate::network::Parcel;
use crate::oddity::Oddity;
use crate::{Deployed, Ledger, Party, Reached, Sent, Sim};

/// What the wall clocks show when a run begins.
pub(crate) const START_NS: u64 = 1_800_000_000 * SECOND;
/// That of the nodes that were formatted together.
pub(crate) const SHARED_INCARNATION: Incarnation = Incarnation(0x5eed_0000_5eed_0002);
pub(crate) const SOCKET_DATAGRAMS: usize = 256;
/// A process takes up to this long to notice an input, so inputs sometimes share a cycle.
pub(crate) const MOST_REACTION: u64 = 40 * MICROSECOND;
/// A node that asks for this many cycles in a row with no pause and no input is spinning.
pub(crate) const MOST_IDLE_CYCLES: u32 = 2000;
/// More changes and syncs than most tasks make.
pub(crate) const TASK_OPERATIONS: u64 = 8;

pub(crate) struct Host {
    pub fs: MemoryFs,
    /// Its cluster file.
    pub file: Cluster,
    pub deployed: Deployed,
    /// Into the ledger of its latest process.
    pub probe: Probe,
    pub control: ControlFile,
    pub process: Option<Box<Process>>,
    /// The term buffers, while no process holds them.
    pub terms: Option<TermBuffers>,
    /// What has taken the name of those that the process holds.
    pub next_terms: Option<TermsCopy>,
    pub powered: bool,
    pub frozen: bool,
    pub stalled: bool,
    /// A disk task takes up to twice this long.
    pub disk_latency: u64,
    /// A callback of its ledger takes this long.
    pub callback_ns: u64,
    pub clock_offset_ns: i64,
    /// What stopped the last process, or kept it from starting.
    pub failure: Option<Error>,
    pub events: Vec<Happening>,
}

pub(crate) struct Process {
    pub agent: Agent,
    pub wake_at: u64,
    /// Its last duty cycle lasts until then.
    busy_until: u64,
    pub deployed: Deployed,
    pub oddity: Option<Oddity>,
    store: Store<MemoryFs>,
    inbox: Vec<Parcel>,
    done: Vec<Done>,
    pub lanes: Lanes,
    next_event: u64,
    idle_cycles: u32,
    _directory: NodeDirectory<MemoryFs>,
}

pub(crate) fn term_buffers(log: &LogSettings) -> TermBuffers {
    TermBuffers::anonymous(log.term_length, log.max_frame())
        .expect("there is memory for term buffers")
}

/// Nodes that are formatted together share an `incarnation`.
pub(crate) fn format(fs: &MemoryFs, cluster: &Cluster, id: NodeId, incarnation: Incarnation) {
    internals::format(fs, cluster, id, incarnation.0).expect("an empty disk can be formatted");
}

impl Host {
    pub fn format(cluster: &Cluster, log: &LogSettings, id: NodeId, seed: u64) -> Self {
        let fs = MemoryFs::new(seed);
        format(&fs, cluster, id, SHARED_INCARNATION);
        let control = ControlFile::anonymous(&[&log.name], NodeCounter::LABELS, LogCounter::LABELS);

        Self {
            fs,
            file: cluster.clone(),
            deployed: Deployed::Right,
            probe: Probe::default(),
            next_terms: None,
            control: control.expect("there is memory for a control file"),
            process: None,
            terms: Some(term_buffers(log)),
            powered: true,
            frozen: false,
            stalled: false,
            disk_latency: 200 * MICROSECOND,
            callback_ns: 0,
            clock_offset_ns: 0,
            failure: None,
            events: Vec::new(),
        }
    }

    /// Ends the process. Its term buffers outlive it.
    fn bury(&mut self) {
        let Some(process) = self.process.take() else { return };
        // A flush that waits holds a lease, which must be back before the buffers are used again.
        drop(process.lanes);
        self.terms = process.agent.into_terms().pop();
        if let Some((copy, terms)) = self.next_terms.take().zip(self.terms.as_mut()) {
            copy.write_to(terms);
        }
        self.frozen = false;
    }

    /// Leaves term buffers that no run can claim as its own.
    pub fn lose_terms(&mut self) {
        assert!(self.terms.as_mut().is_some_and(|terms| terms.reset(0, 0)), "a process holds them");
    }
}

impl Process {
    pub fn member(&self) -> &Member {
        self.agent.members().next().expect("every node holds the log")
    }

    pub fn enqueue(&mut self, parcel: Parcel, now: u64, random: &mut Rng) {
        if self.inbox.len() < SOCKET_DATAGRAMS {
            self.inbox.push(parcel);
        }
        self.rouse(now, random);
    }

    fn rouse(&mut self, now: u64, random: &mut Rng) {
        self.wake_at = self.wake_at.min(now + random.u64(..MOST_REACTION)).max(self.busy_until);
    }
}

impl Sim {
    /// Starts a process on a host that has none.
    pub(crate) fn boot(&mut self, node: u16) {
        let me = Sender { node: NodeId(node), run: Run(self.random.u64(1..)) };
        let log = self.log_of(node);
        let host = &mut self.hosts[usize::from(node)];
        host.probe = Probe::default();
        let service: Box<dyn Service> = match (host.deployed, &mut self.services) {
            (Deployed::Nothing, _) => Box::new(PlainLog),
            (Deployed::Right, Some(make)) => make(node),
            (deployed, _) => {
                Box::new(Ledger::probed(host.probe.clone(), deployed == Deployed::Other))
            }
        };
        let mut terms = host.terms.take().expect("no process holds the term buffers");
        host.powered = true;
        let opened = internals::open_directory(&host.fs, &host.file, me.node, me.run);
        let opened = opened.and_then(|directory| {
            internals::check_service(&host.fs, &directory, &log.name, &*service)?;
            let starts = Starts::begin(&directory, me.run)?;
            let lives = (me.run, Incarnation::newcomer(me.run.0));
            internals::recover_beside(&host.fs, &directory, log, &mut terms, service, lives)
                .map(|adopt| (directory, starts, adopt))
        });
        let (directory, starts, adopt) = match opened {
            Ok(opened) => opened,
            Err(error) => {
                host.terms = Some(terms);
                return self.fail(node, error);
            }
        };
        let (recovered, store) = adopt(terms);
        let process = Process {
            agent: Agent::new(
                &host.file,
                (me, starts),
                vec![recovered],
                &host.control,
                SOCKET_DATAGRAMS,
            ),
            wake_at: self.now,
            busy_until: 0,
            deployed: host.deployed,
            oddity: None,
            store,
            inbox: Vec::new(),
            done: Vec::new(),
            lanes: Lanes::default(),
            next_event: 0,
            idle_cycles: 0,
            _directory: directory,
        };
        if process.member().applier.snapshot.is_some() {
            self.coverage.hit(Reached::Restored);
        }
        self.sightings.started(node, me.run);
        self.checks.check_cut(node, process.member(), &host.fs, &mut self.coverage);
        self.checks.started(node, process.member());
        (host.process, host.failure) = (Some(Box::new(process)), None);
    }

    fn fail(&mut self, node: u16, error: Error) {
        let text = error.to_string();
        self.note(format_args!(
            "    node {node} fails: {}",
            text.lines().next().unwrap_or_default()
        ));
        self.coverage.hit(Reached::Halted);
        self.hosts[usize::from(node)].failure = Some(error);
    }

    /// Runs one duty cycle.
    pub(crate) fn cycle(&mut self, node: u16) {
        let host = &mut self.hosts[usize::from(node)];
        let Some(process) = host.process.as_deref_mut() else { return };
        let had_input = !process.inbox.is_empty() || !process.done.is_empty();
        let could_vote = process.member().replica.following().is_none()
            && process.member().replica.role(&process.member().journal, NodeId(node))
                != Role::Leading;

        let agent = &mut process.agent;
        agent.set_time(self.now, (START_NS + self.now).saturating_add_signed(host.clock_offset_ns));
        agent.set_disk_troubled(host.stalled || host.fs.is_full());
        *host.probe.1.budget.lock().expect("a run has one thread") =
            (host.callback_ns > 0).then(|| agent.budget());
        let forwarded = || host.control.node_counters().get(NodeCounter::Forwarded as usize);
        let forwarded_before = forwarded();
        for parcel in process.inbox.drain(..) {
            if let Party::Node(from) = parcel.from {
                self.sightings.hears(node, from, &parcel.bytes, self.cluster_id, self.now);
            }
            match parcel.from {
                Party::Node(id) if parcel.bytes.is_empty() => agent.unreachable(NodeId(id)),
                from => agent.receive(from.address(), &parcel.bytes),
            }
        }
        process.done.drain(..).for_each(|done| agent.completed(0, done));
        let mut send = |to, bytes: &[u8], segment: usize| {
            let (from, to) = (Party::Node(node), Party::at(to));
            self.leaving.extend(bytes.chunks(segment).map(|bytes| Parcel {
                from,
                to,
                bytes: bytes.into(),
            }));
        };
        agent.replicate();
        agent.drain(&mut send);
        agent.serve();
        agent.drain(&mut send);

        for (_, task) in agent.tasks().drain(..) {
            if let Task::Adopt { replace: Some(_), .. } = task {
                self.in_transition = Some(node);
            }
            process.lanes.push(0, task, || self.now + self.random.u64(..=2 * host.disk_latency));
        }
        while let Some((number, event)) = agent.events().first_from(process.next_event) {
            process.next_event = number + 1;
            host.events.push(event.happening);
            self.trace.event(self.now, node, event.happening);
            self.coverage.happened(event.happening);
            self.in_transition = Some(node);
        }
        if forwarded() > forwarded_before {
            self.coverage.hit(Reached::Forwarded);
        }
        let busy =
            host.probe.1.callbacks.swap(0, std::sync::atomic::Ordering::Relaxed) * host.callback_ns;
        process.busy_until = self.now + busy;
        let (patience, stopped) = (agent.patience().max(busy), agent.is_stopped());
        process.wake_at = if stopped { u64::MAX } else { self.now + patience.max(MICROSECOND) };
        process.idle_cycles = if had_input || patience > 0 { 0 } else { process.idle_cycles + 1 };
        assert!(process.idle_cycles < MOST_IDLE_CYCLES, "node {node} spins with nothing to do");

        if process.lanes.is_empty() {
            let heard_by = self.now.saturating_sub(self.log.timing.leader_timeout / 2);
            self.sightings.stores(node, heard_by);
        }
        let member = process.member();
        if member.applier.state.is_within_frame() {
            self.coverage.hit(Reached::BrokeOff);
        }
        self.checks.service_is(node, member, process.deployed, host.probe.flaw());
        self.checks.check_cut(node, member, &host.fs, &mut self.coverage);
        self.checks.observe(node, member, &mut self.coverage);
        self.checks.check_time(node, member, START_NS + self.now);
        self.watch_oddity(node);
        for parcel in self.leaving.iter().filter(|_| could_vote) {
            let sent = Sent::decode(parcel.from, parcel.to, &parcel.bytes, self.cluster_id);
            if self.checks.overhear(node, &sent) {
                self.in_transition = Some(node);
            }
        }
        self.transmit();
        if stopped {
            self.exit(node);
        }
    }

    /// Ends the disk task that is due.
    pub(crate) fn work_disk(&mut self, node: u16) {
        let host = &mut self.hosts[usize::from(node)];
        let Some(process) = host.process.as_deref_mut() else { return };
        let next_at = self.now + self.random.u64(..=2 * host.disk_latency);
        let Some((_, task)) = process.lanes.pop(next_at) else { return };
        let adopted =
            if let Task::Adopt { at, replace } = task { Some((at, replace)) } else { None };
        let Some(done) = process.store.execute(task) else { return };
        match done {
            Done::Copied(Copied::Adopted) => {
                let (at, replace) = adopted.expect("only that task adopts");
                if replace.is_some() {
                    self.coverage.hit(Reached::LogReplaced);
                }
                self.checks.snapshot(node, at, process.store.snapshots(), &mut self.coverage);
            }
            Done::Read(..) => self.coverage.hit(Reached::ArchiveRead),
            Done::Snapshot { written: Some(_), .. } => {
                let at = process.member().applier.state.applied;
                self.checks.snapshot(node, at, process.store.snapshots(), &mut self.coverage);
            }
            _ => {}
        }
        process.done.push(done);
        process.rouse(self.now, &mut self.random);
    }

    /// Ends a process whose agent has stopped.
    fn exit(&mut self, node: u16) {
        let host = &mut self.hosts[usize::from(node)];
        let Some(process) = host.process.as_deref_mut() else { return };
        for (_, task) in process.lanes.take(|_| true) {
            process.done.extend(process.store.execute(task));
        }
        process.done.drain(..).for_each(|done| process.agent.completed(0, done));
        self.checks.follow_log(node, process.member());
        let failure = process.agent.take_failure().or(process.store.close().err());
        let rests_on_terms = process.member().replica.ballot.rests_on_terms();
        host.bury();
        match failure {
            Some(error) => return self.fail(node, error),
            None if rests_on_terms => {}
            None => host.lose_terms(),
        }
        self.note(format_args!("    node {node} has stopped"));
    }

    /// Ends a process at once, which may be before, inside or just after its next disk tasks.
    pub(crate) fn crash(&mut self, node: u16) {
        let host = &mut self.hosts[usize::from(node)];
        let Some(process) = host.process.as_deref_mut() else { return };
        if !host.stalled {
            for (_, task) in process.lanes.take_begun() {
                host.fs.fail_after(self.random.u64(..TASK_OPERATIONS));
                let installs = matches!(task, Task::Adopt { replace: Some(_), .. });
                if let Some(Done::Failed(_)) = process.store.execute(task) {
                    self.coverage.hit(if installs {
                        Reached::CrashInInstall
                    } else {
                        Reached::CrashInTask
                    });
                }
            }
        }
        host.fs.fail_after(0);
        host.bury();
        host.fs.stop_failing();
    }
}
