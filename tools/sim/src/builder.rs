//! Describes a cluster before it starts.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};

use viesti_engine::{Cluster, Durability, Service};

use crate::{Detail, Sim};

pub(crate) type Services = Box<dyn FnMut(u16) -> Box<dyn Service>>;

#[derive(Clone, Default)]
struct NodeTable {
    observer: bool,
    priority: Option<u8>,
    zone: String,
}

/// A cluster of one log that has not started yet. Its nodes are numbered from 0, voters first.
///
/// Terms and segments are 16 KiB, and everything else has the cluster file's default.
pub struct Builder {
    pub(crate) seed: u64,
    /// `None` stands for the ledger.
    pub(crate) services: Option<Services>,
    pub(crate) deterministic: bool,
    pub(crate) detail: Detail,
    nodes: Vec<NodeTable>,
    settings: BTreeMap<String, String>,
}

impl Sim {
    /// Begins to describe a `replicated` log with `count` voters that run the [`Ledger`](crate::Ledger).
    pub fn voters(count: u16) -> Builder {
        let builder = Builder {
            seed: 0,
            services: None,
            deterministic: true,
            detail: Detail::Quiet,
            nodes: vec![NodeTable::default(); count.into()],
            settings: BTreeMap::new(),
        };
        builder
            .durability(Durability::Replicated)
            .set("term_length", "16KiB")
            .set("segment_length", "16KiB")
    }
}

impl Builder {
    /// Sets the seed, which is otherwise 0.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = seed;
        self
    }

    /// Adds observers.
    pub fn observers(mut self, count: u16) -> Self {
        let observer = NodeTable { observer: true, ..NodeTable::default() };
        self.nodes.extend(std::iter::repeat_n(observer, count.into()));
        self
    }

    /// Gives the first nodes these priorities.
    pub fn priorities(mut self, priorities: &[u8]) -> Self {
        for (node, priority) in self.nodes.iter_mut().zip(priorities) {
            node.priority = Some(*priority);
        }
        self
    }

    /// Puts the first nodes in these zones.
    pub fn zones(mut self, zones: &[&str]) -> Self {
        for (node, zone) in self.nodes.iter_mut().zip(zones) {
            node.zone = (*zone).into();
        }
        self
    }

    /// Sets the durability.
    pub fn durability(self, durability: Durability) -> Self {
        self.set("durability", if durability == Durability::Disk { "disk" } else { "replicated" })
    }

    /// Sets a top-level key of the cluster file, as in `set("leader_timeout", "50ms")`.
    pub fn set(mut self, key: &str, value: impl Display) -> Self {
        let value = value.to_string();
        let value = if value.parse::<u64>().is_ok() { value } else { format!("{value:?}") };
        self.settings.insert(key.into(), value);
        self
    }

    /// Runs another service. `make` is given the node's id, at every start.
    pub fn service<S: Service>(mut self, mut make: impl FnMut(u16) -> S + 'static) -> Self {
        self.services = Some(Box::new(move |node| Box::new(make(node))));
        self
    }

    /// Says that the service differs between nodes on purpose, so its outputs are not compared.
    pub fn nondeterministic(mut self) -> Self {
        self.deterministic = false;
        self
    }

    /// Prints the trace as it grows. Without this, a run that panics prints the end of it.
    pub fn trace(mut self, detail: Detail) -> Self {
        self.detail = detail;
        self
    }

    /// Formats every node and starts none.
    pub fn formatted(self) -> Sim {
        let cluster = Cluster::parse(&self.cluster_file(), "/".as_ref());
        Sim::new(cluster.unwrap_or_else(|error| panic!("{error}")), self)
    }

    /// Starts every node, and lets no time pass.
    pub fn started(self) -> Sim {
        let mut sim = self.formatted();
        sim.nodes().for_each(|node| sim.restart(node));
        sim
    }

    /// Starts every node, and runs until they all follow one leader.
    #[track_caller]
    pub fn elected(self) -> Sim {
        let mut sim = self.started();
        sim.settle();
        sim
    }

    pub(crate) fn summary(&self) -> String {
        let nodes = self.nodes.iter().map(|node| match node.observer {
            true => "observer".to_owned(),
            false => format!("voter of priority {}", node.priority.unwrap_or(1)),
        });
        let settings = self.settings.iter().map(|(key, value)| format!("{key} = {value}"));
        nodes.chain(settings).collect::<Vec<_>>().join(", ")
    }

    pub(crate) fn cluster_file(&self) -> String {
        let mut text = String::from("name = \"sim\"\n");
        for (key, value) in &self.settings {
            let _ = writeln!(text, "{key} = {value}");
        }
        for (id, NodeTable { observer, priority, zone }) in self.nodes.iter().enumerate() {
            let _ = writeln!(
                text,
                "[[node]]\nid = {id}\naddress = \"127.0.0.1:{}\"\nobserver = {observer}\n\
                 priority = {}\nzone = {zone:?}",
                7400 + id,
                priority.unwrap_or(1),
            );
        }
        text
    }
}
