//! Many logs on real `viesti` processes: rebalances, tags, links and `follow`.

#[allow(dead_code, reason = "shared with the cluster tests")]
#[path = "../cluster/bed.rs"]
mod bed;
#[allow(dead_code, reason = "shared with the cluster tests")]
#[path = "../cluster/process.rs"]
mod process;

mod links;
mod rules;
mod shards;
mod stalled;
mod twelve;
