//! Decides which leaders a rebalance moves. Nothing here changes anything.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::balance::{Choice, balance};
use super::{Step, Tag};
use crate::event::first_line;
use crate::ids::LogKey;
use crate::{LogStatus, MemberStatus, NodeId, Refusal, Status};

/// Why a leader would not move to a member, as that leader sees it.
#[derive(Copy, Clone, Debug, Eq, PartialEq, Serialize, Deserialize)]
pub enum Obstacle {
    /// It would refuse.
    Refused(Refusal),
    /// The log's own `reclaim` or `follow` would move it on, to this member.
    Outranked(NodeId),
}

/// What a rebalance is for.
#[derive(Copy, Clone, Debug, Eq, PartialEq)]
pub enum Aim {
    /// Each leader on the first of its log's replicas.
    Preferred,
    /// As many leaders on each node.
    Even,
    /// No leader on this node.
    Drain(NodeId),
}

/// The moves to make, and the logs that should move and cannot, each with the reason.
#[derive(Debug, Default)]
pub struct Plan {
    /// The moves.
    pub steps: Vec<Step>,
    /// The logs left alone.
    pub skipped: Vec<(String, String)>,
}

/// Plans for the logs in `only`, or for all if that is empty.
pub fn plan(
    aim: Aim,
    only: &[String],
    status: &Status,
    tags: &BTreeMap<NodeId, Tag>,
    assignments: &BTreeMap<u32, Vec<NodeId>>,
) -> Plan {
    let mut plan = Plan::default();
    let chosen = |log: &LogStatus| only.is_empty() || only.contains(&log.name);
    let mut led = Vec::new();
    for log in &status.logs {
        let concerned =
            chosen(log) && !matches!(aim, Aim::Drain(node) if !log.replicas.contains(&node));
        match log.leader {
            Some(leader) => led.push((log, leader)),
            None if concerned => plan.skip(log, "it has no leader".into()),
            None => {}
        }
    }
    if aim == Aim::Preferred {
        for (log, leader) in led.into_iter().filter(|(log, _)| chosen(log)) {
            let replicas = assignments.get(&LogKey::of(&log.name).0).unwrap_or(&log.replicas);
            let Some(&first) = replicas.first().filter(|first| **first != leader) else { continue };
            let member = log.members.iter().find(|member| member.id == first);
            match member.map_or(Some("is no member".into()), |member| hindrance(member, tags)) {
                Some(reason) => {
                    plan.skip(log, format!("its preferred leader, node {first}, {reason}"))
                }
                None => plan.shift(log, leader, first),
            }
        }
        return plan;
    }

    let mut nodes: Vec<NodeId> =
        led.iter().flat_map(|(log, _)| log.replicas.iter().copied()).collect();
    nodes.sort_unstable();
    nodes.dedup();
    let index = |id: NodeId| nodes.partition_point(|other| *other < id);
    let mut choices = Vec::new();
    for &(log, leader) in &led {
        let must_leave =
            if let Aim::Drain(node) = aim { node == leader } else { tags.contains_key(&leader) };
        let others = || {
            log.members.iter().filter(|member| {
                member.id != leader && chosen(log) && (must_leave || aim == Aim::Even)
            })
        };
        let mut allowed: Vec<NodeId> = others()
            .filter(|member| hindrance(member, tags).is_none())
            .map(|member| member.id)
            .collect();
        if must_leave && allowed.is_empty() {
            // A move that reclaim will redo is still better than staying.
            let outranked = |member: &&MemberStatus| {
                matches!(member.obstacle, Some(Obstacle::Outranked(_)))
                    && !tags.contains_key(&member.id)
            };
            allowed = others().filter(outranked).map(|member| member.id).collect();
        }
        if must_leave && allowed.is_empty() && chosen(log) {
            let reasons = others().filter_map(|member| {
                Some(format!("; node {} {}", member.id, hindrance(member, tags)?))
            });
            plan.skip(log, format!("no other member can lead{}", reasons.collect::<String>()));
        }
        if !must_leave || allowed.is_empty() {
            allowed.push(leader);
        }
        choices.push(Choice {
            home: index(leader),
            allowed: allowed.into_iter().map(index).collect(),
        });
    }
    for ((log, leader), place) in led.into_iter().zip(balance(nodes.len(), &choices)) {
        if nodes[place] != leader {
            plan.shift(log, leader, nodes[place]);
        }
    }
    plan
}

impl Plan {
    fn skip(&mut self, log: &LogStatus, reason: String) {
        self.skipped.push((log.name.clone(), reason));
    }

    fn shift(&mut self, log: &LogStatus, from: NodeId, to: NodeId) {
        self.steps.push(Step { log: LogKey::of(&log.name).0, from, to, fate: None });
    }
}

/// Why the leader should not move to `member`, worded to follow its name.
fn hindrance(member: &MemberStatus, tags: &BTreeMap<NodeId, Tag>) -> Option<String> {
    if let Some(tag) = tags.get(&member.id) {
        return Some(format!("is tagged {tag}"));
    }
    Some(
        match member.obstacle.or((!member.up).then_some(Obstacle::Refused(Refusal::TargetDead)))? {
            Obstacle::Refused(Refusal::TargetBehind) => "is not caught up".into(),
            Obstacle::Refused(refusal) => {
                first_line(refusal).replace("the target's", "says its").replace("the target ", "")
            }
            Obstacle::Outranked(by) => {
                format!("would lose the lead again to node {by}, by the log's own placement")
            }
        },
    )
}
