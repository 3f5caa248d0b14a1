//! Many logs on real `viesti` processes: rebalances, tags, links and `follow`.

mod links;
mod rules;
mod shards;
mod stalled;
mod twelve;
