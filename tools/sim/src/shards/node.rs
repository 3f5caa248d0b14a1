//! A node of many logs: what the real driver and its threads do, in simulated time.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use viesti_archive::NodeDirectory;
use viesti_archive::memory::MemoryFs;
use viesti_engine::internals::{
    self, Agent, Chore, Chored, Class, Copied, Datagram, Done, Happening, Incarnation, LogCounter,
    LogSettings, MICROSECOND, Member, NodeCounter, Peer, PeerPacket, Request, Response, Run,
    Sender, Task,
};
use viesti_engine::{Cluster, Error, NodeId};
use viesti_transport::control::ControlFile;
use viesti_transport::term::TermBuffers;

use super::chores::Slot;
use super::moves::{Errands, Watched};
use super::{Shards, parcels, socket};
use crate::host::{MOST_IDLE_CYCLES, MOST_REACTION, SOCKET_DATAGRAMS, START_NS, TASK_OPERATIONS};
use crate::lanes::Lanes;
use crate::network::Parcel;
use crate::{Packet, Party, Reached, Sent};

/// A disk task takes up to this long.
const MOST_DISK_LATENCY: u64 = 200 * MICROSECOND;
/// More changes and syncs than most chores make.
const CHORE_OPERATIONS: u64 = 16;

pub(super) struct Host {
    pub fs: MemoryFs,
    /// Its cluster file.
    pub file: Cluster,
    pub process: Option<Box<Process>>,
    /// The term buffers that no process holds, by their logs' places in `Shards::logs`.
    pub terms: BTreeMap<usize, TermBuffers>,
    pub powered: bool,
    pub frozen: bool,
    /// No chore ends.
    pub keeper_held: bool,
    /// It has not been started yet, or has stopped because it was removed.
    pub retired: bool,
}

pub(super) struct Process {
    pub agent: Agent,
    pub wake_at: u64,
    pub run: Run,
    pub control: ControlFile,
    pub slots: BTreeMap<usize, Slot>,
    /// The slot of each log that the agent has, by its place in `Shards::logs`.
    pub indices: BTreeMap<usize, usize>,
    /// The chore under way and when it ends, and then its outcome.
    pub chore: Option<(u64, Chore)>,
    pub chored: Option<(Chored, Option<Slot>)>,
    pub catalog: Watched,
    pub errands: Errands,
    pub lanes: Lanes,
    inbox: Vec<Parcel>,
    done: Vec<(usize, Done)>,
    next_event: u64,
    idle_cycles: u32,
    pub directory: NodeDirectory<MemoryFs>,
}

impl Host {
    pub fn empty(file: Cluster, seed: u64) -> Self {
        Self {
            fs: MemoryFs::new(seed),
            file,
            process: None,
            terms: BTreeMap::new(),
            powered: true,
            frozen: false,
            keeper_held: false,
            retired: true,
        }
    }

    /// A host with the founding file, and formatted if that lists it.
    pub fn format(file: &Cluster, id: NodeId, seed: u64) -> Self {
        let mut host = Self::empty(file.clone(), seed);
        if file.address(id).is_some() {
            internals::format(&host.fs, file, id, crate::host::SHARED_INCARNATION.0)
                .expect("an empty disk can be formatted");
            host.retired = false;
        }
        host
    }

    fn bury(&mut self, mut process: Process) {
        // A member that was opened has promised what its term buffers hold.
        if let Some((Chored::Opened(index, log), Some(slot))) = process.chored.take() {
            process.agent.chored(Chored::Opened(index, log), &process.control);
            process.slots.insert(index, slot);
        }
        // A flush that waits holds a lease, which must be back before the buffers are used again.
        drop(process.lanes);
        let logs: Vec<_> =
            process.agent.held().map(|(index, ..)| process.slots[&index].log).collect();
        self.terms.extend(logs.into_iter().zip(process.agent.into_terms()));
        self.frozen = false;
    }
}

impl Process {
    /// The member of the log at that place in `Shards::logs`.
    pub fn member(&self, log: usize) -> Option<&Member> {
        self.agent.member(*self.indices.get(&log)?)
    }

    fn execute(&mut self, index: usize, task: Task) -> Option<Done> {
        self.slots.get_mut(&index).expect("a task is of an open log").store.execute(task)
    }

    /// Does the tasks that a slot has left, and closes its files.
    pub fn release(&mut self, index: usize) {
        for (_, task) in self.lanes.take(|owner| owner == index) {
            self.execute(index, task);
        }
        self.slots.remove(&index);
    }

    pub fn enqueue(&mut self, parcel: Parcel, now: u64, random: &mut Rng) {
        if self.inbox.len() < SOCKET_DATAGRAMS {
            self.inbox.push(parcel);
        }
        self.rouse(now, random);
    }

    pub fn rouse(&mut self, now: u64, random: &mut Rng) {
        self.wake_at = self.wake_at.min(now + random.u64(..MOST_REACTION));
    }

    fn take_inputs(&mut self, cluster: u64) {
        for parcel in self.inbox.drain(..) {
            match parcel.from {
                Party::Node(id) if parcel.bytes.is_empty() => self.agent.unreachable(NodeId(id)),
                from => self.agent.receive(socket(from), &parcel.bytes),
            }
            let datagram = Datagram::open(&parcel.bytes, cluster).into_iter();
            for packet in datagram.filter(|datagram| datagram.class == Class::Response).flatten() {
                let response = packet.decode().and_then(|(response, bytes)| match response {
                    Response::Return(_) | Response::From(_) => postcard::from_bytes(bytes).ok(),
                    response => Some(response),
                });
                if let Some(Response::Outcome { outcome: Some(_), .. }) = response {
                    self.errands.pending.remove(&packet.log);
                }
            }
        }
        self.done.drain(..).for_each(|(index, done)| self.agent.completed(index, done));
    }
}

impl Shards {
    /// Starts a process on a host that has none.
    pub(super) fn boot(&mut self, node: u16) {
        self.try_boot(node).unwrap_or_else(|error| panic!("node {node} cannot start: {error}"));
    }

    fn try_boot(&mut self, node: u16) -> Result<(), Error> {
        let me = Sender { node: NodeId(node), run: Run(self.random.u64(1..)) };
        let host = &self.hosts[usize::from(node)];
        let directory = internals::open_directory(&host.fs, &host.file, me.node, me.run)?;
        let cluster = self.tidy(node, &directory)?;
        let starts = internals::Starts::begin(&directory, me.run)?;
        let (host, catalog) = (&mut self.hosts[usize::from(node)], Watched::default());
        let held = internals::held_by(&cluster, me.node);
        let open = |log: &Arc<LogSettings>| {
            let lives = (me.run, Incarnation::newcomer(me.run.0));
            host.open(&directory, lives, (self.by_key[&log.key], log), &catalog)
        };
        let (logs, slots): (Vec<_>, Vec<_>) = held.iter().map(open).collect::<Result<_, _>>()?;
        // No slot is to spare, so that each is soon used again.
        let mut names: Vec<_> = held.iter().map(|log| log.name.as_str()).collect();
        names.resize(self.logs.len(), "");
        let control = ControlFile::anonymous(&names, NodeCounter::LABELS, LogCounter::LABELS)
            .expect("there is memory for a control file");
        let agent = Agent::new(&cluster, (me, starts), logs, &control, SOCKET_DATAGRAMS);
        for (slot, member) in slots.iter().zip(agent.members()) {
            self.logs[slot.log].checks.started(node, member);
            if member.applier.snapshot.is_some() {
                self.coverage.hit(Reached::Restored);
            }
        }
        (host.powered, host.retired) = (true, false);
        host.process = Some(Box::new(Process {
            agent,
            wake_at: self.now,
            run: me.run,
            control,
            indices: slots.iter().map(|slot| slot.log).zip(0..).collect(),
            slots: slots.into_iter().enumerate().collect(),
            chore: None,
            chored: None,
            catalog,
            errands: Errands::default(),
            inbox: Vec::new(),
            done: Vec::new(),
            lanes: Lanes::default(),
            next_event: 0,
            idle_cycles: 0,
            directory,
        }));
        Ok(())
    }

    /// Ends a process at once, which may be before, inside or just after its next disk tasks and chore.
    pub(super) fn crash(&mut self, node: u16) {
        let host = &mut self.hosts[usize::from(node)];
        let (fs, keeper_held) = (host.fs.clone(), host.keeper_held);
        let Some(process) = host.process.as_deref_mut() else { return };
        for (index, task) in process.lanes.take_begun() {
            fs.fail_after(self.random.u64(..TASK_OPERATIONS));
            process.execute(index, task);
        }
        fs.fail_after(self.random.u64(..CHORE_OPERATIONS));
        if !keeper_held && !self.do_chore(node) {
            self.coverage.hit(Reached::CrashInChore);
        }
        fs.fail_after(0);
        let host = &mut self.hosts[usize::from(node)];
        host.process.take().into_iter().for_each(|process| host.bury(*process));
        fs.stop_failing();
    }

    /// Runs one duty cycle.
    pub(super) fn cycle(&mut self, node: u16) {
        let Some(process) = self.hosts[usize::from(node)].process.as_deref_mut() else { return };
        let had_input = !process.inbox.is_empty() || !process.done.is_empty();
        process.agent.set_time(self.now, START_NS + self.now);
        process.take_inputs(self.cluster_id);
        self.poll_keeper(node);
        let host = &mut self.hosts[usize::from(node)];
        let Some(process) = host.process.as_deref_mut() else { return };
        let (agent, mut leaving) = (&mut process.agent, Vec::new());
        let mut send = |cluster: &Cluster, to, bytes: &[u8], segment| {
            leaving.extend(parcels((node.into(), cluster), to, bytes, segment))
        };
        agent.replicate();
        agent.drain_to(&mut send);
        agent.serve();
        agent.drain_to(&mut send);

        for (index, task) in agent.tasks().drain(..) {
            process.lanes.push(index, task, || self.now + self.random.u64(..=MOST_DISK_LATENCY));
        }
        while let Some((number, event)) = agent.events().first_from(process.next_event) {
            process.next_event = number + 1;
            let (log, happening) = (&event.log.name, event.happening);
            self.trace.note(self.now, format_args!("    node {node}, {log}: {happening}"));
            self.coverage.happened(happening);
            if let Happening::Removed = happening {
                host.retired = true;
                self.coverage.hit(Reached::NodeRemoved);
            }
        }
        // Only a salvage may stop a node here. A service that finds a promise broken does too.
        if let Some(error) = agent.take_failure() {
            let excused = error.to_string().contains("the log lost frames")
                && self.logs.iter().any(|log| log.checks.may_halt(node));
            assert!(excused, "node {node} fails: {error}");
            self.trace.note(self.now, format_args!("    node {node} fails: {error}"));
        }
        let (patience, stopped) = (agent.patience(), agent.is_stopped());
        process.wake_at = self.now + patience.max(MICROSECOND);
        process.idle_cycles = if had_input || patience > 0 { 0 } else { process.idle_cycles + 1 };
        assert!(process.idle_cycles < MOST_IDLE_CYCLES, "node {node} spins with nothing to do");

        for (index, _, member) in process.agent.held() {
            let log = &mut self.logs[process.slots[&index].log];
            log.checks.observe(node, member, &mut self.coverage);
            let start_end = member.replica.leader().and_then(|leader| leader.start_end());
            if start_end.is_some_and(|end| end <= member.journal.commit()) {
                log.led_at[usize::from(node)] = Some(self.now);
            }
        }
        self.check_catalog(node);
        leaving.iter().for_each(|parcel| self.overhear(node, parcel));
        self.transmit(leaving);
        if stopped {
            self.exit(node);
        }
    }

    /// Shows the checkers the votes and the requests for handoffs that a node sends.
    fn overhear(&mut self, node: u16, parcel: &Parcel) {
        let datagram = Datagram::open(&parcel.bytes, self.cluster_id);
        let datagram = datagram.expect("the engine sends whole datagrams");
        let class = datagram.class;
        for packet in datagram.filter(|packet| packet.log != internals::LogKey::NODE) {
            if class == Class::Request
                && let Some((Request::Command { timeout, .. }, _)) = packet.decode()
            {
                self.check_bound(node, packet.log, timeout);
            } else if class == Class::Peer
                && let Some((PeerPacket { message, .. }, bytes)) = packet.decode()
            {
                let index = self.index_of_key(packet.log);
                self.logs[index].spoke_at = self.now;
                if let Peer::Vote(_) = message {
                    let packets = vec![Packet::Peer(message, bytes)];
                    let sent = Sent { from: parcel.from, to: parcel.to, packets };
                    self.logs[index].checks.overhear(node, &sent);
                }
            }
        }
    }

    /// Ends the disk task that is due.
    pub(super) fn work_disk(&mut self, node: u16) {
        let host = &mut self.hosts[usize::from(node)];
        let Some(process) = host.process.as_deref_mut() else { return };
        let next_at = self.now + self.random.u64(..=MOST_DISK_LATENCY);
        let Some((index, task)) = process.lanes.pop(next_at) else { return };
        let adopted =
            if let Task::Adopt { at, replace } = task { Some((at, replace)) } else { None };
        let Some(done) = process.execute(index, task) else { return };
        let written = match done {
            Done::Snapshot { written: Some(_), .. } => {
                process.agent.member(index).map(|member| member.applier.state.applied)
            }
            Done::Copied(Copied::Adopted) => adopted.map(|(at, _)| at),
            _ => None,
        };
        if let Some(at) = written {
            let Slot { log, store, .. } = &process.slots[&index];
            self.logs[*log].checks.snapshot(node, at, store.snapshots(), &mut self.coverage);
            if adopted.is_some_and(|(_, replace)| replace.is_some()) {
                self.coverage.hit(Reached::LogReplaced);
            }
        }
        process.done.push((index, done));
        process.rouse(self.now, &mut self.random);
    }

    /// Ends a process whose agent has stopped.
    fn exit(&mut self, node: u16) {
        assert!(self.do_chore(node), "a chore of node {node} fails");
        let host = &mut self.hosts[usize::from(node)];
        let Some(mut process) = host.process.take() else { return };
        for (index, task) in process.lanes.take(|_| true) {
            process.execute(index, task);
        }
        for slot in process.slots.values_mut() {
            slot.store.close().unwrap_or_else(|error| panic!("node {node} fails: {error}"));
        }
        host.bury(*process);
        self.note(format_args!("    node {node} has stopped"));
    }
}
