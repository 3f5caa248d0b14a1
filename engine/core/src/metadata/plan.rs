//! Decides which leaders a rebalance moves. Nothing here changes anything.

use std::collections::{BTreeMap, BTreeSet};

use super::balance::{Choice, balance};
use crate::client_proto::{LogStatus, MemberStatus, Status};
use crate::config::{MoveKind, PlannedMove};
use crate::types::{LogKey, NodeId, Obstacle, Refusal, Tag, first_line};

/// What a rebalance is for.
#[derive(Copy, Clone, Debug, Eq, PartialEq)]
pub enum RebalanceGoal {
    /// Each leader on the first of its log's replicas.
    Preferred,
    /// The same number of leaders on each node.
    Even,
    /// No leader on this node.
    Drain(NodeId),
    /// The same number of replicas on each node, and none on a node that is leaving for good.
    Spread,
}

/// The moves to make, and the logs that should move and cannot, each with the reason.
#[derive(Debug, Default)]
pub struct Plan {
    /// The moves.
    pub steps: Vec<PlannedMove>,
    /// The logs left alone.
    pub skipped: Vec<(String, String)>,
}

/// Plans for the logs in `only`, or for all if that is empty.
pub fn plan(
    aim: RebalanceGoal,
    only: &[String],
    status: &Status,
    tags: &BTreeMap<NodeId, Tag>,
) -> Plan {
    if aim == RebalanceGoal::Spread {
        return super::spread::spread(only, status, tags);
    }
    let mut plan = Plan::default();
    let chosen = |log: &LogStatus| only.is_empty() || only.contains(&log.name);
    let mut led = Vec::new();
    for log in &status.logs {
        let concerned = chosen(log)
            && !matches!(aim, RebalanceGoal::Drain(node) if !log.replicas.contains(&node));
        match log.leader {
            Some(leader) => led.push((log, leader)),
            None if concerned => plan.skip(log, "it has no leader".into()),
            None => {}
        }
    }
    if aim == RebalanceGoal::Preferred {
        led.sort_by_key(|(log, _)| log.follows.is_some());
        for (log, leader) in led.into_iter().filter(|(log, _)| chosen(log)) {
            let Some(&first) = log.replicas.first().filter(|first| **first != leader) else {
                continue;
            };
            let member = log.members.iter().find(|member| member.id == first);
            // If the followed log is about to move, use its planned zone, not the reported one.
            let moved =
                log.follows.and_then(|key| plan.steps.iter().find(|step| step.log == key.0));
            let zone = moved.and_then(|step| zone_of(status, LogKey(step.log), step.to));
            let drawn_to = zone.and_then(|zone| best_in(zone, log));
            let reason = match (member, drawn_to) {
                (None, _) => Some("is no member".into()),
                (Some(member), Some(by)) if is_fit(member, tags) => {
                    (by != first).then(|| outranked(by))
                }
                (Some(member), _) => hindrance(member, tags),
            };
            match reason {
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
    // Moving a followed log would drag the logs that follow it along.
    let followed: BTreeSet<LogKey> = status.logs.iter().filter_map(|log| log.follows).collect();
    let mut choices = Vec::new();
    for &(log, leader) in &led {
        let must_leave = if let RebalanceGoal::Drain(node) = aim {
            node == leader
        } else {
            tags.contains_key(&leader)
        };
        let others = || {
            log.members.iter().filter(|member| {
                member.id != leader
                    && chosen(log)
                    && (must_leave
                        || (aim == RebalanceGoal::Even
                            && !followed.contains(&LogKey::of(&log.name))))
            })
        };
        let mut allowed: Vec<NodeId> = others()
            .filter(|member| hindrance(member, tags).is_none())
            .map(|member| member.id)
            .collect();
        if must_leave && allowed.is_empty() {
            // Even a move after which reclaim moves the leader again is better than staying.
            allowed =
                others().filter(|member| is_fit(member, tags)).map(|member| member.id).collect();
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
    let places: Vec<NodeId> =
        balance(nodes.len(), &choices).into_iter().map(|place| nodes[place]).collect();
    let planned_zone = |key: LogKey| {
        let (_, place) =
            led.iter().zip(&places).find(|((log, _), _)| LogKey::of(&log.name) == key)?;
        zone_of(status, key, *place)
    };
    for (&(log, leader), &place) in
        led.iter().zip(&places).filter(|((_, leader), place)| leader != *place)
    {
        // A following log that must move goes where the other log will be.
        let zone = log.follows.and_then(planned_zone);
        let beside = log.members.iter().find(|member| {
            Some(member.zone.as_str()) == zone && member.id != leader && is_fit(member, tags)
        });
        plan.shift(log, leader, beside.map_or(place, |member| member.id));
    }
    plan
}

/// Whether the leader could move to `member`, even if the log's own placement prefers another.
fn is_fit(member: &MemberStatus, tags: &BTreeMap<NodeId, Tag>) -> bool {
    member.up
        && !matches!(member.obstacle, Some(Obstacle::Refused(_)))
        && !tags.contains_key(&member.id)
}

impl Plan {
    pub(super) fn skip(&mut self, log: &LogStatus, reason: String) {
        self.skipped.push((log.name.clone(), reason));
    }

    fn shift(&mut self, log: &LogStatus, from: NodeId, to: NodeId) {
        self.steps.push(PlannedMove {
            log: LogKey::of(&log.name).0,
            kind: MoveKind::Lead,
            from,
            to,
            outcome: None,
        });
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
            Obstacle::Outranked(by) => outranked(by),
        },
    )
}

fn outranked(by: NodeId) -> String {
    format!("would lose the lead again to node {by}, by the log's own placement")
}

/// The zone that a member of a log stands in, if any.
fn zone_of(status: &Status, log: LogKey, id: NodeId) -> Option<&str> {
    let log = status.logs.iter().find(|other| LogKey::of(&other.name) == log)?;
    let member = log.members.iter().find(|member| member.id == id)?;
    Some(member.zone.as_str()).filter(|zone| !zone.is_empty())
}

/// The member of `zone` that `follow` would choose: highest priority, then earliest replica.
fn best_in(zone: &str, log: &LogStatus) -> Option<NodeId> {
    let members = log
        .replicas
        .iter()
        .rev()
        .filter_map(|id| log.members.iter().find(|member| member.id == *id));
    let able = members.filter(|member| {
        member.zone == zone && member.voter && member.priority > 0 && member.tag.is_none()
    });
    able.max_by_key(|member| member.priority).map(|member| member.id)
}
