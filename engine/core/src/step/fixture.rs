//! Node 0 of three voters with nothing around it, for tests of one rule.

use std::collections::{BTreeSet, VecDeque};

use viesti_transport::control::{ControlFile, Counters};

use super::{Effects, LogCounter, Neighbours, NodeCounter, NodeView, Step, StepContext, Zone};
use crate::config::{ClusterConfig, MetadataView};
use crate::storage::Task;
use crate::types::{Alarm, Budget, Events, Incarnation, Instant, LogKey, NodeId, Run};
use crate::wire::{Datagram, Outbox, Response, Sender};

pub const ME: Sender = Sender { node: NodeId(0), run: Run(1) };

pub struct Fixture {
    pub now: Instant,
    pub cluster: ClusterConfig,
    pub tasks: VecDeque<(usize, Task)>,
    outbox: Outbox,
    neighbours: Neighbours,
    counters: Counters,
    random: fastrand::Rng,
    listeners: BTreeSet<(LogKey, usize)>,
    rest: (Budget, MetadataView, bool, Vec<u8>, Events),
}

impl Fixture {
    pub fn new() -> Self {
        let nodes =
            (0..3).map(|id| format!("[[node]]\nid = {id}\naddress = '127.0.0.1:{}'\n", id + 1));
        let text = format!(
            "name = 't'\ndurability = 'replicated'\nterm_length = '4KiB'\n{}",
            nodes.collect::<String>()
        );
        let cluster = ClusterConfig::parse(&text, "/".as_ref()).unwrap();
        let control = ControlFile::anonymous(&["log-0"], NodeCounter::LABELS, LogCounter::LABELS);
        Self {
            now: Instant::ZERO,
            tasks: VecDeque::new(),
            outbox: Outbox::new(cluster.id(), ME, cluster.datagram_length(), 64),
            neighbours: Neighbours::new(&cluster, ME.node),
            counters: control.unwrap().node_counters(),
            random: fastrand::Rng::with_seed(0),
            listeners: BTreeSet::new(),
            rest: Default::default(),
            cluster,
        }
    }

    pub fn cx(&mut self) -> StepContext<'_> {
        let Self { now, cluster, tasks, outbox, neighbours, counters, random, listeners, rest } =
            self;
        let (budget, metadata, regaining, scratch, events) = rest;
        let (settings, incarnation, wall_ns) =
            (&cluster.logs[0], Incarnation::FOUNDER, now.as_nanos());
        StepContext {
            step: Step { alarm: Alarm::at(*now), budget, wall_ns, random },
            node: NodeView {
                me: ME,
                incarnation,
                settings,
                room_datagrams: 64,
                is_disk_troubled: false,
                cluster,
                neighbours,
                metadata,
                wanted_zone: Zone::new(),
                regaining,
            },
            effects: Effects {
                outbox,
                scratch,
                events,
                counters,
                tasks,
                listeners,
                is_blocked: false,
                index: 0,
                settings,
                incarnation,
                wall_ns,
                neighbours,
            },
        }
    }

    /// What has been sent to clients since the last call.
    pub fn responses(&mut self) -> Vec<Response> {
        let (mut responses, id) = (Vec::new(), self.cluster.id());
        self.outbox.drain(|_, bytes, segment| {
            let packets = bytes.chunks(segment).flat_map(|it| Datagram::open(it, id).unwrap());
            responses.extend(packets.map(|packet| packet.decode::<Response>().unwrap().0));
        });
        responses
    }
}
