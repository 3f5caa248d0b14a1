//! Which of each node's runs its peers have met, and have had time to store.

use viesti_core::types::Run;
use viesti_core::wire::{Class, Datagram, Greeting, Peer, PeerPacket};

#[derive(Copy, Clone, Default)]
struct Sighting {
    /// The newest run that has been met, and when it first was.
    heard: (u32, u64),
    stored: u32,
}

pub(crate) struct Sightings {
    /// Each node's latest run, and how many it has had.
    runs: Vec<(Run, u32)>,
    /// By the node that saw, then the node that was seen.
    seen: Vec<Vec<Sighting>>,
}

impl Sightings {
    pub fn new(nodes: usize) -> Self {
        let seen = vec![vec![Sighting::default(); nodes]; nodes];
        Self { runs: vec![Default::default(); nodes], seen }
    }

    /// How many times the node has started.
    pub fn starts(&self, node: u16) -> u32 {
        self.runs[usize::from(node)].1
    }

    pub fn started(&mut self, node: u16, run: Run) {
        self.runs[usize::from(node)] = (run, self.starts(node) + 1);
        self.seen[usize::from(node)].iter_mut().for_each(|it| it.heard = (it.stored, 0));
    }

    pub fn hears(&mut self, node: u16, from: u16, bytes: &[u8], cluster: u64, now: u64) {
        let (run, starts) = self.runs[usize::from(from)];
        let heard = &mut self.seen[usize::from(node)][usize::from(from)].heard;
        if heard.0 < starts && meets(bytes, cluster, run, self.runs[usize::from(node)].0) {
            *heard = (starts, now);
        }
    }

    /// The node's disk has done all that it was given, so what was heard by `time` is stored.
    pub fn stores(&mut self, node: u16, time: u64) {
        for sighting in self.seen[usize::from(node)].iter_mut().filter(|it| it.heard.1 <= time) {
            sighting.stored = sighting.heard.0;
        }
    }

    /// The node has lost files, so it may have forgotten every run that it has met.
    pub fn forgets(&mut self, node: u16) {
        self.seen[usize::from(node)]
            .iter_mut()
            .for_each(|it| (it.heard.1, it.stored) = (u64::MAX, 0));
    }

    /// Whether every other of `nodes` knows of a run of `node` that came after its first `starts`.
    pub fn all_saw_past(&self, node: u16, starts: u32, nodes: &[u16]) -> bool {
        let mut others = nodes.iter().filter(|other| **other != node);
        others.all(|other| self.seen[usize::from(*other)][usize::from(node)].stored > starts)
    }
}

/// Whether the datagram ends an exchange of greetings between the runs `from` and `to`.
fn meets(bytes: &[u8], cluster: u64, from: Run, to: Run) -> bool {
    let datagram = Datagram::open(bytes, cluster)
        .into_iter()
        .filter(|it| it.sender.run == from && it.class == Class::Peer);
    datagram.flatten().filter_map(|packet| packet.decode::<PeerPacket>()).any(|(packet, _)| {
matches!(packet.message, Peer::Greeting(Greeting { to: run, accepts: Some(_), .. }) if run == to)
})
}
