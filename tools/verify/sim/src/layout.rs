//! The text of a cluster file.

use std::collections::BTreeMap;
use std::fmt::Write;

use viesti_core::config::ClusterConfig;

/// Keys, each with its value as TOML.
pub(crate) type Table = BTreeMap<String, String>;

#[derive(Clone, Default)]
pub(crate) struct NodeTable {
    pub observer: bool,
    pub priority: Option<u8>,
    pub zone: Option<String>,
}

#[derive(Clone, Default)]
pub(crate) struct Layout {
    pub top: Table,
    /// With none, the cluster has the default log.
    pub logs: Vec<Table>,
    pub nodes: Vec<NodeTable>,
}

impl Layout {
    pub fn add_log(&mut self, name: &str) -> &mut Table {
        self.logs.push_mut([("name".into(), format!("{name:?}"))].into())
    }

    pub fn set_replicas(&mut self, log: &str, replicas: &[u16]) {
        let name = format!("{log:?}");
        let table = match self.logs.iter().position(|table| table["name"] == name) {
            Some(index) => &mut self.logs[index],
            None => self.add_log(log),
        };
        table.insert("replicas".into(), format!("{replicas:?}"));
    }

    pub fn parse(&self) -> ClusterConfig {
        let logs = self.logs.iter().map(|table| format!("[[log]]\n{}", join(table, "\n")));
        let tables = [join(&self.top, "\n")].into_iter().chain(logs);
        let mut text = tables.collect::<Vec<_>>().join("\n");
        for (id, NodeTable { observer, priority, zone }) in self.nodes.iter().enumerate() {
            let _ = write!(
                text,
                "\n[[node]]\nid = {id}\naddress = \"127.0.0.1:{}\"\nobserver = {observer}\n\
                 priority = {}\nzone = {:?}",
                7400 + id,
                priority.unwrap_or(1),
                zone.as_deref().unwrap_or_default(),
            );
        }
        ClusterConfig::parse(&text, "/".as_ref()).unwrap_or_else(|error| panic!("{error}"))
    }

    /// One line for a trace.
    pub fn summary(&self) -> String {
        let nodes = self.nodes.iter().map(|node| match node.observer {
            true => "observer".to_owned(),
            false => format!("voter of priority {}", node.priority.unwrap_or(1)),
        });
        let logs = self.logs.iter().map(|table| format!("log {{{}}}", join(table, ", ")));
        nodes.chain([join(&self.top, ", ")]).chain(logs).collect::<Vec<_>>().join(", ")
    }
}

fn join(table: &Table, separator: &str) -> String {
    table.iter().map(|(key, value)| format!("{key} = {value}")).collect::<Vec<_>>().join(separator)
}
