use super::*;
use crate::client_proto::StatusSurvey;
use crate::config::ClusterConfig;

const GOING: Tag = Tag::PermanentOffline;

/// A cluster that is all up, with these zones. The first replica of each log leads it.
fn status(zones: &[&str], observers: &[u16], logs: &[Vec<u16>]) -> Status {
    let mut text = String::from("name = 't'\ndurability = 'disk'\n");
    for (id, zone) in (0..).zip(zones) {
        let (port, observer) = (id + 1, observers.contains(&id));
        text += &format!("[[node]]\nid = {id}\naddress = '127.0.0.1:{port}'\n");
        text += &format!("zone = '{zone}'\nobserver = {observer}\n");
    }
    for (index, replicas) in logs.iter().enumerate() {
        text += &format!("[[log]]\nname = 'log-{index}'\nreplicas = {replicas:?}\n");
    }
    let cluster = ClusterConfig::parse(&text, "/".as_ref()).unwrap();
    let mut status = Status::of(&cluster, &StatusSurvey::new(&cluster));
    status.nodes.iter_mut().for_each(|node| node.up = true);
    status.logs.iter_mut().for_each(|log| log.leader = Some(log.replicas[0]));
    status
}

fn plan(status: &Status, tags: &[(u16, Tag)]) -> Plan {
    spread(&[], status, &tags.iter().map(|(id, tag)| (NodeId(*id), *tag)).collect())
}

/// Each log's replicas after the plan, which must name no node twice for one log.
fn carried_out(plan: &Plan, status: &Status) -> Vec<BTreeSet<u16>> {
    let after = |log: &LogStatus| {
        let mut replicas: BTreeSet<_> = log.replicas.iter().map(|id| id.0).collect();
        let mut named = BTreeSet::new();
        for step in plan.steps.iter().filter(|step| step.log == LogKey::of(&log.name).0) {
            assert!(named.insert(step.from) && named.insert(step.to), "{plan:?}");
            assert!(replicas.remove(&step.from.0) && replicas.insert(step.to.0), "{plan:?}");
        }
        replicas
    };
    status.logs.iter().map(after).collect()
}

fn loads(plan: &Plan, status: &Status) -> Vec<usize> {
    let logs = carried_out(plan, status);
    let load = |node: &NodeStatus| logs.iter().filter(|log| log.contains(&node.id.0)).count();
    status.nodes.iter().map(load).collect()
}

#[test]
fn a_new_node_gets_its_share_in_the_fewest_moves_and_an_even_cluster_is_left_alone() {
    let lopsided = status(&[""; 4], &[], &vec![vec![0, 1, 2]; 8]);
    let moves = plan(&lopsided, &[]);
    assert_eq!((moves.steps.len(), loads(&moves, &lopsided)), (6, vec![6; 4]));
    let logs: Vec<_> = carried_out(&moves, &lopsided).into_iter().map(Vec::from_iter).collect();
    assert_eq!(plan(&status(&[""; 4], &[], &logs), &[]).steps, []);
}

#[test]
fn evenness_gives_way_to_zones() {
    let status = status(&["a", "b", "c", "c"], &[], &vec![vec![0, 1, 2]; 8]);
    assert_eq!(loads(&plan(&status, &[]), &status), [8, 8, 4, 4]);
}

#[test]
fn a_node_that_goes_for_good_is_emptied_and_one_that_will_return_is_left_as_it_is() {
    let mut status = status(&[""; 5], &[], &vec![vec![0, 1, 2]; 4]);
    status.nodes[0].up = false;
    let plan = plan(&status, &[(0, GOING), (1, Tag::TemporaryOffline)]);
    let loads = loads(&plan, &status);
    assert_eq!((&loads[..2], plan.skipped.len()), (&[0, 4][..], 0));
}

#[test]
fn a_replica_with_nowhere_to_go_and_a_log_with_no_leader_are_named() {
    let mut status = status(&[""; 4], &[], &vec![vec![0, 1, 2]; 2]);
    (status.nodes[3].up, status.logs[0].leader) = (false, None);
    let plan = plan(&status, &[(0, GOING)]);
    assert_eq!(plan.steps, []);
    assert_eq!(plan.skipped[0], ("log-0".into(), "it has no leader".into()));
    assert!(plan.skipped[1].1.contains("is free to take its replica from node 0"), "{plan:?}");
}

#[test]
fn an_observing_node_is_given_nothing_and_its_replica_moves_without_a_vote() {
    let status = status(&[""; 6], &[4, 5], &[vec![0, 1, 2, 4], vec![0, 1, 2, 4]]);
    assert_eq!(loads(&plan(&status, &[]), &status)[4..], [2, 0]);
    let plan = plan(&status, &[(4, GOING)]);
    assert_eq!(loads(&plan, &status), [2, 2, 2, 2, 0, 0]);
    assert!(plan.steps.iter().all(|step| step.kind == MoveKind::Replace(false)), "{plan:?}");
}

#[test]
fn a_member_that_is_regaining_its_vote_is_replaced_by_a_voter() {
    let mut status = status(&[""; 4], &[], &[vec![0, 1, 2]]);
    let member = &mut status.logs[0].members[2];
    (member.voter, member.regaining) = (false, true);
    assert_eq!(plan(&status, &[(2, GOING)]).steps[0].kind, MoveKind::Replace(true));
}

#[test]
fn random_clusters_end_even_or_keep_their_zones_with_one_step_a_replica() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (count, zoned) = (random.u16(4..9), seed % 2 == 0);
        let zone = |_| if zoned { ["a", "b", "c"][random.usize(..3)] } else { "" };
        let zones: Vec<_> = (0..count).map(zone).collect();
        let replicas = |_| {
            let mut nodes = Vec::from_iter(0..random.u16(3..=count));
            random.shuffle(&mut nodes);
            nodes[..random.usize(1..=3)].to_vec()
        };
        let logs: Vec<_> = (0..=seed % 20).map(replicas).collect();
        let status = status(&zones, &[], &logs);
        if zoned {
            let spanned = |log: &BTreeSet<u16>| {
                log.iter().map(|id| zones[usize::from(*id)]).collect::<BTreeSet<_>>().len()
            };
            for (after, before) in carried_out(&plan(&status, &[]), &status).iter().zip(logs) {
                assert!(spanned(after) >= spanned(&before.into_iter().collect()), "seed {seed}");
            }
        } else {
            let loads = loads(&plan(&status, &[(0, GOING)]), &status);
            let (least, most) = (loads[1..].iter().min().unwrap(), loads.iter().max().unwrap());
            assert!(loads[0] == 0 && most - least <= 1, "seed {seed}: {loads:?}");
        }
    }
}
