//! A node of many logs: what the real driver and its threads do, in simulated time.

use std::collections::VecDeque;
use std::sync::Arc;

use fastrand::Rng;
use viesti_archive::NodeDirectory;
use viesti_archive::memory::MemoryFs;
use viesti_engine::internals::{
    self, Agent, Class, Datagram, Done, LogCounter, MICROSECOND, NodeCounter, Peer, PeerPacket,
    Request, Response, Run, Sender, Store, Task,
};
use viesti_engine::{Cluster, NodeId, Service};
use viesti_transport::control::ControlFile;
use viesti_transport::term::TermBuffers;

use super::moves::{Errands, Watched};
use super::relay::{Books, Relay, Shared};
use super::{Log, Shards, parcels};
use crate::host::{
    MOST_IDLE_CYCLES, MOST_REACTION, SOCKET_DATAGRAMS, START_NS, TASK_OPERATIONS, term_buffers,
};
use crate::network::Parcel;
use crate::{Packet, Party, Reached, Sent};

/// A disk task takes up to this long.
const MOST_DISK_LATENCY: u64 = 200 * MICROSECOND;

pub(super) struct Host {
    pub fs: MemoryFs,
    control: ControlFile,
    /// The places in `Shards::logs` of the logs that it holds, in the agent's order.
    pub held: Vec<usize>,
    pub process: Option<Box<Process>>,
    /// The term buffers, while no process holds them.
    pub terms: Vec<TermBuffers>,
    pub powered: bool,
    pub frozen: bool,
}

/// One thread's disk tasks for all logs, and when the first is done.
#[derive(Default)]
struct Lane {
    tasks: VecDeque<(usize, Task)>,
    done_at: u64,
}

impl Lane {
    fn due_at(&self) -> u64 {
        if self.tasks.is_empty() { u64::MAX } else { self.done_at }
    }
}

pub(super) struct Process {
    pub agent: Agent,
    pub wake_at: u64,
    pub books: Vec<Shared<Books>>,
    pub catalog: Watched,
    pub errands: Errands,
    stores: Vec<Store<MemoryFs>>,
    inbox: Vec<Parcel>,
    done: Vec<(usize, Done)>,
    /// The archives' tasks, and the snapshots.
    lanes: [Lane; 2],
    next_event: u64,
    idle_cycles: u32,
    _directory: NodeDirectory<MemoryFs>,
}

impl Host {
    pub fn format(cluster: &Cluster, logs: &[Log], id: NodeId, seed: u64) -> Self {
        let fs = MemoryFs::new(seed);
        internals::format(&fs, cluster, id).expect("an empty disk can be formatted");
        let own = internals::held_by(cluster, id);
        let names: Vec<_> = own.iter().map(|log| log.name.as_str()).collect();
        let control = ControlFile::anonymous(&names, NodeCounter::LABELS, LogCounter::LABELS);
        let place = |name: &&str| logs.iter().position(|log| log.settings.name == *name);
        Self {
            fs,
            control: control.expect("there is memory for a control file"),
            held: names.iter().filter_map(place).collect(),
            process: None,
            terms: own.iter().map(|log| term_buffers(log)).collect(),
            powered: true,
            frozen: false,
        }
    }

    /// Ends the process at once, which may be before, inside or just after its next disk tasks.
    pub fn crash(&mut self, random: &mut Rng) {
        let Some(mut process) = self.process.take() else { return };
        for (index, task) in process.lanes.iter_mut().filter_map(|lane| lane.tasks.pop_front()) {
            self.fs.fail_after(random.u64(..TASK_OPERATIONS));
            process.stores[index].execute(task);
        }
        self.fs.fail_after(0);
        self.bury(*process);
        self.fs.stop_failing();
    }

    fn bury(&mut self, process: Process) {
        // A flush that waits holds a lease, which must be back before the buffers are used again.
        drop(process.lanes);
        (self.terms, self.frozen) = (process.agent.into_terms(), false);
    }
}

impl Process {
    pub fn disk_at(&self) -> u64 {
        self.lanes[0].due_at().min(self.lanes[1].due_at())
    }

    pub fn enqueue(&mut self, parcel: Parcel, now: u64, random: &mut Rng) {
        if self.inbox.len() < SOCKET_DATAGRAMS {
            self.inbox.push(parcel);
        }
        self.rouse(now, random);
    }

    fn rouse(&mut self, now: u64, random: &mut Rng) {
        self.wake_at = self.wake_at.min(now + random.u64(..MOST_REACTION));
    }

    fn take_inputs(&mut self, cluster: u64) {
        for parcel in self.inbox.drain(..) {
            match parcel.from {
                Party::Node(id) if parcel.bytes.is_empty() => self.agent.unreachable(NodeId(id)),
                from => self.agent.receive(from.address(), &parcel.bytes),
            }
            let datagram = Datagram::open(&parcel.bytes, cluster).into_iter();
            for packet in datagram.filter(|datagram| datagram.class == Class::Response).flatten() {
                if let Some((Response::Outcome { outcome: Some(_), .. }, _)) = packet.decode() {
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
        let me = Sender { node: NodeId(node), run: Run(self.random.u64(1..)) };
        let host = &mut self.hosts[usize::from(node)];
        let directory = internals::open_directory(&host.fs, &self.cluster, me.node, me.run)
            .unwrap_or_else(|error| panic!("node {node} cannot start: {error}"));
        let catalog = Watched::default();
        let books: Vec<Shared<Books>> = host.held.iter().map(|_| Arc::default()).collect();
        let recover = |((log, books), terms): ((&usize, &Shared<Books>), _)| {
            let settings = &self.logs[*log].settings;
            let service: Box<dyn Service> = match settings.is_catalog() {
                true => Box::new(catalog.clone()),
                false => Box::new(Relay::new(&settings.name, Arc::clone(books))),
            };
            internals::recover(&host.fs, &directory, settings, terms, service, me.run)
                .unwrap_or_else(|error| panic!("node {node} cannot start: {error}"))
        };
        let (logs, stores) =
            host.held.iter().zip(&books).zip(host.terms.drain(..)).map(recover).unzip();
        let agent = Agent::new(&self.cluster, me, logs, &host.control, SOCKET_DATAGRAMS);
        for (log, member) in host.held.iter().zip(agent.members()) {
            self.logs[*log].checks.started(node, member);
            if member.applier.snapshot.is_some() {
                self.coverage.hit(Reached::Restored);
            }
        }
        host.powered = true;
        host.process = Some(Box::new(Process {
            agent,
            wake_at: self.now,
            books,
            catalog,
            errands: Errands::default(),
            stores,
            inbox: Vec::new(),
            done: Vec::new(),
            lanes: Default::default(),
            next_event: 0,
            idle_cycles: 0,
            _directory: directory,
        }));
    }

    /// Runs one duty cycle.
    pub(super) fn cycle(&mut self, node: u16) {
        let host = &mut self.hosts[usize::from(node)];
        let Some(process) = host.process.as_deref_mut() else { return };
        let had_input = !process.inbox.is_empty() || !process.done.is_empty();
        process.agent.set_time(self.now, START_NS + self.now);
        process.take_inputs(self.cluster_id);
        let (agent, mut leaving) = (&mut process.agent, Vec::new());
        let mut send =
            |to, bytes: &[u8], segment| leaving.extend(parcels(node.into(), to, bytes, segment));
        agent.replicate();
        agent.drain(&mut send);
        agent.serve();
        agent.drain(&mut send);

        for (index, task) in agent.tasks().drain(..) {
            let lane = &mut process.lanes[usize::from(matches!(task, Task::Snapshot(_)))];
            if lane.tasks.is_empty() {
                lane.done_at = self.now + self.random.u64(..=MOST_DISK_LATENCY);
            }
            lane.tasks.push_back((index, task));
        }
        while let Some((number, event)) = agent.events().first_from(process.next_event) {
            process.next_event = number + 1;
            let (log, happening) = (&event.log.name, event.happening);
            self.trace.note(self.now, format_args!("    node {node}, {log}: {happening}"));
            self.coverage.happened(happening);
        }
        // No fault that is dealt here may stop a node. A service that finds a promise broken does.
        if let Some(error) = agent.take_failure() {
            panic!("node {node} fails: {error}");
        }
        let (patience, stopped) = (agent.patience(), agent.is_stopped());
        process.wake_at = self.now + patience.max(MICROSECOND);
        process.idle_cycles = if had_input || patience > 0 { 0 } else { process.idle_cycles + 1 };
        assert!(process.idle_cycles < MOST_IDLE_CYCLES, "node {node} spins with nothing to do");

        for (log, member) in host.held.iter().zip(process.agent.members()) {
            let log = &mut self.logs[*log];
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
        let lane = usize::from(process.lanes[1].due_at() < process.lanes[0].due_at());
        let Some((index, task)) = process.lanes[lane].tasks.pop_front() else { return };
        process.lanes[lane].done_at = self.now + self.random.u64(..=MOST_DISK_LATENCY);
        let Some(done) = process.stores[index].execute(task) else { return };
        if let Done::Snapshot { succeeded: true, .. } = done
            && let Some(member) = process.agent.members().nth(index)
        {
            let (at, files) = (member.applier.state.applied, process.stores[index].snapshots());
            self.logs[host.held[index]].checks.snapshot(node, at, files, &mut self.coverage);
        }
        process.done.push((index, done));
        process.rouse(self.now, &mut self.random);
    }

    /// Ends a process whose agent has stopped.
    fn exit(&mut self, node: u16) {
        let host = &mut self.hosts[usize::from(node)];
        let Some(mut process) = host.process.take() else { return };
        for (index, task) in process.lanes.iter_mut().flat_map(|lane| lane.tasks.drain(..)) {
            process.stores[index].execute(task);
        }
        for store in &mut process.stores {
            store.close().unwrap_or_else(|error| panic!("node {node} fails: {error}"));
        }
        host.bury(*process);
        self.note(format_args!("    node {node} has stopped"));
    }
}
