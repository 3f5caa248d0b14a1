//! Whether a node has a key that it can start with.

use viesti_engine::{Cluster, Node, NodeId};

use super::{Finding, Level};

pub fn examine(cluster: &Cluster, id: NodeId) -> Finding {
    let check = "key";
    match Node::check_key(cluster, id) {
        Ok(Some(path)) => Finding::ok(check, format!("{} is node {id}'s", path.display())),
        Ok(None) => Finding::warn(
            check,
            format!("node {id} has none, so whoever reaches it can read, write and stop its logs"),
            match cluster.has_trusted_network() {
                true => {
                    "give the cluster keys (`viesti keys --help`), unless all of those are trusted"
                }
                false => {
                    "give the cluster keys (`viesti keys --help`); without, it starts only with \
                          --trusted-network or `trusted_network = true`"
                }
            },
        ),
        Err(error) => Finding::from_error(check, Level::Fail, &error.into()),
    }
}
