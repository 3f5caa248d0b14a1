//! The simulated world, and the loop that takes it from one event to the next.

use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use viesti_engine::Cluster;
use viesti_engine::internals::{self, LogSettings, Outbox, Sender};

use crate::builder::{Builder, Services};
use crate::check::Checks;
use crate::conversation::Caller;
use crate::host::Host;
use crate::network::{Network, Parcel};
use crate::sightings::Sightings;
use crate::trace::Trace;
use crate::{Coverage, Detail, Party, nanoseconds, secs};

/// How long [`Sim::run_until`] waits, in simulated time.
const PATIENCE: Duration = secs(60);

/// A cluster, its clients and everything between them. Time passes only when it is told to.
pub struct Sim {
    pub(crate) now: u64,
    pub(crate) random: Rng,
    pub(crate) cluster: Cluster,
    pub(crate) cluster_id: u64,
    pub(crate) log: Arc<LogSettings>,
    pub(crate) file_text: String,
    pub(crate) services: Option<Services>,
    pub(crate) hosts: Vec<Host>,
    pub(crate) callers: Vec<Caller>,
    /// The callers that are not done yet.
    pub(crate) talking: Vec<u16>,
    /// The callers' outbox, which is empty between their turns.
    pub(crate) outbox: Outbox,
    /// What the party whose turn it is has sent.
    pub(crate) leaving: Vec<Parcel>,
    pub(crate) network: Network,
    pub(crate) checks: Checks,
    pub(crate) coverage: Coverage,
    pub(crate) trace: Trace,
    pub(crate) sightings: Sightings,
    /// When a node or the network last had a fault begin or end.
    pub(crate) disturbed_at: u64,
    /// The node that has just recorded an event or sent a vote.
    pub(crate) in_transition: Option<u16>,
}

#[derive(Copy, Clone)]
enum Due {
    Arrival,
    Cycle(u16),
    Disk(u16),
    Caller(u16),
}

impl Sim {
    pub(crate) fn new(cluster: Cluster, builder: Builder) -> Self {
        let mut random = Rng::with_seed(builder.seed);
        let log = Arc::clone(&internals::logs(&cluster)[0]);
        let cluster_id = internals::cluster_id(&cluster);
        let hosts = cluster.node_ids().into_iter();
        Self {
            now: 0,
            sightings: Sightings::new(hosts.len()),
            disturbed_at: 0,
            file_text: builder.cluster_file(),
            checks: Checks::new(&log, builder.services.is_none(), builder.deterministic),
            hosts: hosts.map(|id| Host::format(&cluster, &log, id, random.u64(..))).collect(),
            random,
            services: builder.services,
            callers: Vec::new(),
            talking: Vec::new(),
            outbox: Outbox::new(
                cluster_id,
                Sender::CLIENT,
                internals::datagram_length(&cluster),
                32,
            ),
            leaving: Vec::new(),
            network: Network::default(),
            coverage: Coverage::default(),
            trace: Trace::new(builder.detail),
            in_transition: None,
            cluster,
            cluster_id,
            log,
        }
    }

    /// The ids of all nodes.
    pub fn nodes(&self) -> Range<u16> {
        0..self.hosts.len() as u16
    }

    /// How much time has passed.
    pub fn now(&self) -> Duration {
        Duration::from_nanos(self.now)
    }

    /// Lets time pass.
    pub fn run_for(&mut self, duration: Duration) {
        self.run_within(duration, |_| false);
    }

    /// Runs until `done` holds, which is asked after every event. False if `limit` passes first.
    pub fn run_within(&mut self, limit: Duration, mut done: impl FnMut(&Self) -> bool) -> bool {
        let deadline = self.now + nanoseconds(limit);
        while !done(self) {
            if !self.step(deadline) {
                return false;
            }
        }
        true
    }

    /// Runs until `done` holds, and panics if that takes more than a simulated minute.
    #[track_caller]
    pub fn run_until(&mut self, done: impl FnMut(&Self) -> bool) {
        assert!(self.run_within(PATIENCE, done), "still waiting after {PATIENCE:?}");
    }

    /// Runs until a leader serves, and returns it.
    #[track_caller]
    pub fn await_leader(&mut self) -> u16 {
        self.run_until(|sim| sim.leader().is_some());
        self.leader().expect("it was just seen")
    }

    /// Runs until every running node follows one leader and has applied its whole log.
    #[track_caller]
    pub fn settle(&mut self) -> u16 {
        self.run_until(Self::is_settled);
        self.await_leader()
    }

    /// Adds a line to the trace.
    pub fn note(&mut self, text: impl Display) {
        self.trace.note(self.now, text);
    }

    /// Handles the next event, unless it lies beyond `deadline`.
    pub(crate) fn step(&mut self, deadline: u64) -> bool {
        let mut next = (self.network.next_arrival(), Due::Arrival);
        let mut consider = |time, due| {
            if time < next.0 {
                next = (time, due);
            }
        };
        for (node, host) in (0..).zip(&self.hosts) {
            if let Some(process) = host.process.as_ref().filter(|_| !host.frozen) {
                consider(process.wake_at, Due::Cycle(node));
                if !host.stalled {
                    consider(process.lanes.due_at(), Due::Disk(node));
                }
            }
        }
        for &id in &self.talking {
            consider(self.callers[usize::from(id)].wake_at, Due::Caller(id));
        }
        self.now = self.now.max(next.0.min(deadline));
        match next.1 {
            _ if next.0 > deadline => return false,
            Due::Arrival => self.arrive(),
            Due::Cycle(node) => self.cycle(node),
            Due::Disk(node) => self.work_disk(node),
            Due::Caller(id) => self.converse(id),
        }
        true
    }

    /// Puts what is leaving on the network.
    pub(crate) fn transmit(&mut self) {
        let mut leaving = std::mem::take(&mut self.leaving);
        for parcel in leaving.drain(..) {
            if let Some(parcel) =
                self.network.screen(parcel, self.cluster_id, self.now, &mut self.trace)
            {
                self.network.send(parcel, self.now, &mut self.random, &mut self.coverage);
            }
        }
        self.leaving = leaving;
    }

    fn arrive(&mut self) {
        let Some(parcel) = self.network.take() else { return };
        let host = match parcel.to {
            Party::Client(id) => {
                return self.callers[usize::from(id)].receive(&parcel, self.cluster_id, self.now);
            }
            Party::Node(node) => &mut self.hosts[usize::from(node)],
        };
        if let Some(process) = &mut host.process {
            process.enqueue(parcel, self.now, &mut self.random);
        } else if host.powered {
            self.network.bounce(&parcel, self.now, &mut self.random, &mut self.coverage);
        }
    }
}

impl Drop for Sim {
    fn drop(&mut self) {
        if std::thread::panicking() && self.trace.detail == Detail::Quiet {
            eprintln!("{}{}", self.trace.tail(), self.standings());
        }
    }
}
