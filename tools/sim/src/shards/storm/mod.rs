//! Random runs of many logs. Each seed deals faults, tags, rebalances and changes of members under
//! load that crosses links, with quiet spells between. Then it heals everything and demands progress.

mod ending;
mod reshape;

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use fastrand::Rng;
use viesti_engine::Durability;

use super::{Aim, CATALOG, Layout, Order, Shards, Tag};

use crate::swarm::{self, Failure, Options, Report, pick};
use crate::{Command, Coverage, Detail, NodeId, Party, Reached, Target, Weather, micros, millis};

const LEADER_TIMEOUT: Duration = millis(20);
const LONGEST_DELAY: Duration = millis(100);
/// The logs that an operator may add and remove.
const SPARE_LOGS: [&str; 2] = ["spare-0", "spare-1"];
/// A log that no cluster has.
const NOWHERE: &str = "nowhere";

/// What enough seeds must reach.
const WANTED: &[Reached] = {
    use Reached::*;
    &[
        Commit,
        Reply,
        SnapshotCompared,
        Fault,
        Lost,
        Duplicated,
        Delayed,
        Partition,
        OneWay,
        Kill,
        Close,
        PowerLoss,
        Rot,
        Wipe,
        Freeze,
        Election,
        Handoff,
        Reclaim,
        TailCut,
        Restored,
        Recovered,
        TailLost,
        LinkMessage,
        LinkBroken,
        Woken,
        QuietLeaderStruck,
        Moved,
        NotMoved,
        RebalanceInherited,
        Joined,
        Left,
        Promoted,
        Demoted,
        LeaderReseated,
        LogReplaced,
        Purged,
        ChangeMade,
        SpreadPlanned,
        NodeAdded,
        NodeRemoved,
        LogAdded,
        LogRemoved,
        ReplicaOpened,
        ReplicaDeleted,
        DeletedAtStart,
        CrashInChore,
    ]
};

#[derive(Copy, Clone)]
enum Mischief {
    Kill,
    Close,
    PowerLoss,
    Freeze,
    Partition,
    Block,
    Snapshot,
    RestartAll,
    Resign,
    Tag,
    Rebalance,
    Lull,
    Reshape,
    /// All nodes lose power, which is more than a `replicated` log promises to bear.
    Blackout,
    /// The run's one victim has a bit flipped, or its disk wiped.
    Decay,
}

const MISCHIEFS: [Mischief; 12] = {
    use Mischief::*;
    [
        Kill, Close, PowerLoss, Freeze, Partition, Block, Snapshot, RestartAll, Resign, Tag,
        Rebalance, Lull,
    ]
};

/// Runs many seeds.
pub fn run(options: &Options) -> Report {
    swarm::share(options, run_seed, WANTED.into())
}

/// Runs one seed.
pub fn run_seed(seed: u64, detail: Detail) -> Result<Coverage, Failure> {
    // The simulation draws from the seed itself.
    let mut random = Rng::with_seed(seed).fork();
    let victim = (random.u8(..6) == 0).then(|| random.u16(..3));
    let sim = layout(&mut random, victim.is_some()).seed(seed).trace(detail).formatted();
    let mut storm = Storm {
        sim,
        random,
        clients: Vec::new(),
        unpowered: None,
        victim,
        listings: Vec::new(),
        ordered_out: BTreeSet::new(),
    };
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        storm.rage();
        storm.end();
    }));
    let sim = &storm.sim;
    outcome
        .map(|()| sim.coverage.clone())
        .map_err(|panic| Failure::of(seed, &*panic, sim.standings(), sim.trace.tail()))
}

fn layout(random: &mut Rng, scrubs: bool) -> Layout {
    let nodes = random.u16(3..=5);
    let choices: [(&str, &[&str]); 9] = [
        ("leader_timeout", &["20ms"]),
        ("term_length", &["4KiB", "16KiB"]),
        ("session_window", &["512B", "4KiB"]),
        ("reply_limit", &["32KiB", "1MiB"]),
        ("sync_interval", &["1ms", "100ms"]),
        ("handoff_timeout", &["20ms", "80ms"]),
        ("reclaim_after", &["10ms", "20ms"]),
        ("reclaim_pause", &["0ms", "20ms"]),
        ("durability", &["replicated", "disk"]),
    ];
    let set = |layout: Layout, (key, values): (_, &[_])| layout.set(key, pick(random, values));
    let mut layout = choices.into_iter().fold(Shards::nodes(nodes).spare(2, &SPARE_LOGS), set);
    if scrubs {
        layout = layout.set("scrub_interval", "50ms");
    }
    // New members then find the log purged, and need a snapshot.
    if random.u8(..3) == 0 {
        layout = layout
            .set("snapshot_bytes", "1KiB")
            .set("retain_bytes", "0B")
            .set("segment_length", "4KiB");
    }
    for index in 0..random.u8(2..=6) {
        let mut replicas: Vec<_> = (0..nodes).collect();
        random.shuffle(&mut replicas);
        replicas.truncate(pick(random, &[3, 3, 5]));
        layout = layout.log(&format!("log-{index}"), &replicas);
        layout = match random.u8(..8) {
            0 if index > 0 => layout.set("placement", "follow").set("follow", "log-0"),
            1 => layout.set("placement", "reclaim"),
            2 => layout.set("durability", "disk"),
            _ => layout,
        };
    }
    layout
}

struct Storm {
    sim: Shards,
    random: Rng,

    /// Each with whether its log may be removed. Those send nothing on, or the books would not add up.
    clients: Vec<(Party, bool)>,
    /// The node that lost its power last.
    unpowered: Option<u16>,
    /// The one node whose disk may decay. Every log has three voters or more, so it is a minority.
    victim: Option<u16>,
    /// The orders to list a node, and the nodes whose removal has been ordered.
    listings: Vec<Party>,
    ordered_out: BTreeSet<u16>,
}

impl Storm {
    fn rage(&mut self) {
        let random = &mut self.random;
        let mut menu: Vec<_> = MISCHIEFS.into_iter().filter(|_| random.bool()).collect();
        menu.extend([Mischief::Kill, Mischief::Rebalance]);
        let reshapes = if self.victim.is_some() { 0 } else { pick(random, &[0, 2, 5]) };
        menu.extend(std::iter::repeat_n(Mischief::Reshape, reshapes));
        self.sim.ambushes = random.bool();
        match self.victim {
            Some(_) => menu.extend([Mischief::Decay; 2]),
            None => menu.extend((random.u8(..5) == 0).then_some(Mischief::Blackout)),
        }
        let mut chance = |most| if random.u8(..3) == 0 { most * random.f32().powi(2) } else { 0.0 };
        self.sim.set_weather(Weather {
            loss: chance(0.2),
            duplication: chance(0.2),
            delay: chance(0.3),
            corruption: 0.0,
            latency: micros(pick(random, &[20, 50, 200])),
            longest_delay: LONGEST_DELAY / pick(random, &[1, 10, 100]),
        });
        self.mend();
        for _ in 0..self.random.u8(6..16) {
            for _ in 0..self.random.u8(1..4) {
                self.load();
                self.pause(LEADER_TIMEOUT / 2);
            }
            let mischief = pick(&mut self.random, &menu);
            self.deal(mischief);
            if self.random.bool() {
                self.pause(2 * LEADER_TIMEOUT);
                self.mend();
            }
        }
    }

    /// Lets up to `most` pass, and often far less.
    fn pause(&mut self, most: Duration) {
        self.sim.run_for(most.mul_f32(self.random.f32().powi(2)));
        self.spring_ambush();
    }

    fn any_log(&mut self) -> String {
        self.random.choice(self.sim.log_names()).expect("the founding logs stay")
    }

    /// Has a client offer a burst, some of which goes on over one link or several.
    fn load(&mut self) {
        if self.clients.len() < 2 || self.random.u8(..4) == 0 {
            let log = self.any_log();
            self.clients.push((self.sim.client(&log), SPARE_LOGS.contains(&log.as_str())));
        }
        if self.clients.len() > 3 {
            self.sim.leave(self.clients.remove(0).0);
        }
        let (client, is_spare) = pick(&mut self.random, &self.clients);
        let other = self.any_log();
        let routes = ["", "log-0", "log-1", "log-0 log-1 log-0", "log-1 log-0", &other];
        let route = match self.random.u8(..30) {
            _ if is_spare => "",
            0 => NOWHERE,
            _ => pick(&mut self.random, &routes),
        };
        for _ in 0..self.random.u8(1..24) {
            self.sim.offer(client, format!("{route}|{}", "x".repeat(self.random.usize(..120))));
        }
    }

    fn deal(&mut self, mischief: Mischief) {
        let log = if self.random.u8(..4) == 0 { CATALOG.into() } else { self.any_log() };
        let anyone = pick(&mut self.random, &self.sim.listed_nodes());
        self.strike(mischief, self.sim.leader(&log).unwrap_or(anyone), &log);
    }

    fn strike(&mut self, mischief: Mischief, node: u16, log: &str) {
        let other = pick(&mut self.random, &self.sim.listed_nodes());
        // A command to a log that is then removed would wait for ever.
        let log = if SPARE_LOGS.contains(&log) { CATALOG } else { log };
        self.sim.coverage.hit(Reached::Fault);
        match mischief {
            Mischief::Kill => self.sim.kill(node),
            Mischief::Close => self.sim.close(node),
            Mischief::PowerLoss => self.cut_power(node),
            Mischief::Blackout => self.sim.node_ids().for_each(|node| self.sim.power_loss(node)),
            Mischief::Decay => match (self.victim, self.random.u8(..3)) {
                (Some(victim), 0) => self.sim.wipe(victim),
                (Some(victim), _) => self.sim.rot(victim),
                (None, _) => {}
            },
            Mischief::Freeze => self.sim.freeze(node),
            Mischief::Partition => self.sim.partition(&[node, other][..self.random.usize(1..=2)]),
            Mischief::Block => self.sim.block(other, node),
            Mischief::Snapshot => _ = self.sim.begin_command(log, Command::Snapshot),
            Mischief::RestartAll => {
                let founding = self.sim.file.clone();
                let logs = founding.log_names().into_iter().chain([CATALOG]);
                let calls: Vec<_> =
                    logs.map(|log| self.sim.begin_command(log, Command::Snapshot)).collect();
                self.sim.run_within(LEADER_TIMEOUT, |sim| calls.iter().all(|it| sim.is_over(*it)));
                self.sim.node_ids().for_each(|node| self.sim.kill(node));
                self.mend();
            }
            Mischief::Resign => _ = self.sim.begin_command(log, Command::Resign(Target::Best)),
            Mischief::Tag => {
                let tags = [None, Some(Tag::TemporaryOffline), Some(Tag::PermanentOffline)];
                self.sim.order(&Order::Tag(NodeId(other), pick(&mut self.random, &tags)));
            }
            Mischief::Rebalance => self.rebalance(node),
            Mischief::Reshape => self.reshape(),
            Mischief::Lull => {
                self.mend();
                self.clients.drain(..).for_each(|(client, _)| self.sim.leave(client));
                self.sim.run_for(LEADER_TIMEOUT * self.random.u32(2..8));
                let next =
                    pick(&mut self.random, &[Mischief::Kill, Mischief::Freeze, Mischief::Block]);
                self.deal(next);
            }
        }
    }

    fn rebalance(&mut self, node: u16) {
        let aim = pick(&mut self.random, &[Aim::Preferred, Aim::Even, Aim::Drain(NodeId(node))]);
        let plan = self.sim.plan(aim);
        let Some(target) = plan.steps.last().map(|step| step.to.0) else { return };
        let id = self.sim.begin_rebalance(plan, self.random.u16(1..=3));
        self.sim.run_within(LEADER_TIMEOUT, |sim| sim.campaign().is_some_and(|it| it.id == id));
        self.pause(millis(3));
        match (self.random.u8(..6), self.sim.leader(CATALOG)) {
            (0, Some(steward)) => self.sim.kill(steward),
            (1, Some(steward)) => self.sim.partition(&[steward]),
            (2, _) => self.sim.kill(target),
            (3, _) => _ = self.sim.order(&Order::Cancel),
            _ => {}
        }
    }

    /// Cuts power as far as every log's durability promises to bear.
    fn cut_power(&mut self, node: u16) {
        // Beside a victim, a power cut would harm a second node, or hide its rot as a torn write.
        if self.victim.is_some() {
            return self.sim.kill(node);
        }
        let sim = &mut self.sim;
        if sim.logs.iter().all(|log| log.settings.durability == Durability::Disk) {
            let victims = sim.node_ids().filter(|other| *other == node || self.random.bool());
            return victims.for_each(|node| sim.power_loss(node));
        }
        let is_whole = |node: u16| {
            let host = &sim.hosts[usize::from(node)];
            host.process.as_ref().map_or(host.retired, |process| {
                // A replica with no seat has no leader to recover from.
                let seated = process.agent.held().filter(|(_, log, _)| {
                    sim.seats(&log.name).iter().any(|seat| seat.id.0 == node)
                });
                let mut ballots = seated.map(|(.., member)| &member.replica.ballot);
                ballots.all(|ballot| !ballot.record.recovering && ballot.is_synced())
            })
        };
        let node = self.unpowered.filter(|last| !is_whole(*last)).unwrap_or(node);
        self.unpowered = Some(node);
        sim.power_loss(node);
    }

    fn mend(&mut self) {
        if !self.sim.network.cuts.is_empty() {
            self.sim.heal();
        }
        for node in self.sim.node_ids() {
            if !self.sim.is_running(node) && !self.sim.hosts[usize::from(node)].retired {
                self.sim.restart(node);
            } else if self.sim.hosts[usize::from(node)].frozen {
                self.sim.thaw(node);
            }
        }
    }
}
