//! Random runs of many logs. Each seed deals faults, tags and rebalances under load that crosses
//! links, with quiet spells between. Then it heals everything and demands progress.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use fastrand::Rng;
use viesti_engine::{Durability, Placement};

use super::{Aim, CATALOG, Layout, Order, Shards, Tag};
use crate::check::demand;
use crate::swarm::{self, Failure, Options, Report, pick};
use crate::{
    CloseReason, Command, Coverage, Detail, NodeId, Party, Reached, Target, Weather, micros,
    millis, secs,
};

const LEADER_TIMEOUT: Duration = millis(20);
const LONGEST_DELAY: Duration = millis(100);
/// How long a healed cluster has for each demand.
const GRACE: Duration = secs(3);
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
    /// All nodes lose power, which is more than a `replicated` log promises to bear.
    Blackout,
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
    let sim = layout(&mut random).seed(seed).trace(detail).formatted();
    let mut storm = Storm {
        logs: sim.log_names(),
        sim,
        random,
        clients: Vec::new(),
        unpowered: None,
        blacked_out: false,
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

fn layout(random: &mut Rng) -> Layout {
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
    let mut layout = choices.into_iter().fold(Shards::nodes(nodes), set);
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
    logs: Vec<String>,
    clients: Vec<Party>,
    /// The node that lost its power last.
    unpowered: Option<u16>,
    blacked_out: bool,
}

impl Storm {
    fn rage(&mut self) {
        let random = &mut self.random;
        let mut menu: Vec<_> = MISCHIEFS.into_iter().filter(|_| random.bool()).collect();
        menu.extend([Mischief::Kill, Mischief::Rebalance]);
        menu.extend((random.u8(..5) == 0).then_some(Mischief::Blackout));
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
    }

    fn any_log(&mut self) -> String {
        self.logs[self.random.usize(..self.logs.len())].clone()
    }

    /// Has a client offer a burst, some of which goes on over one link or several.
    fn load(&mut self) {
        if self.clients.len() < 2 || self.random.u8(..4) == 0 {
            let log = self.any_log();
            self.clients.push(self.sim.client(&log));
        }
        if self.clients.len() > 3 {
            self.sim.leave(self.clients.remove(0));
        }
        let client = pick(&mut self.random, &self.clients);
        let other = self.any_log();
        let routes = ["", "log-0", "log-1", "log-0 log-1 log-0", "log-1 log-0", &other];
        let route =
            if self.random.u8(..30) == 0 { NOWHERE } else { pick(&mut self.random, &routes) };
        for _ in 0..self.random.u8(1..24) {
            self.sim.offer(client, format!("{route}|{}", "x".repeat(self.random.usize(..120))));
        }
    }

    fn deal(&mut self, mischief: Mischief) {
        let log = if self.random.u8(..4) == 0 { CATALOG.into() } else { self.any_log() };
        let [anyone, other] = [(); 2].map(|()| self.random.u16(self.sim.node_ids()));
        let node = self.sim.leader(&log).unwrap_or(anyone);
        self.sim.coverage.hit(Reached::Fault);
        match mischief {
            Mischief::Kill => self.sim.kill(node),
            Mischief::Close => self.sim.close(node),
            Mischief::PowerLoss => self.cut_power(node),
            Mischief::Blackout => {
                self.blacked_out = true;
                self.sim.node_ids().for_each(|node| self.sim.power_loss(node));
            }
            Mischief::Freeze => self.sim.freeze(node),
            Mischief::Partition => self.sim.partition(&[node, other][..self.random.usize(1..=2)]),
            Mischief::Block => self.sim.block(other, node),
            Mischief::Snapshot => _ = self.sim.begin_command(&log, Command::Snapshot),
            Mischief::RestartAll => {
                let logs = self.logs.iter().map(String::as_str).chain([CATALOG]);
                let calls: Vec<_> =
                    logs.map(|log| self.sim.begin_command(log, Command::Snapshot)).collect();
                self.sim.run_within(LEADER_TIMEOUT, |sim| calls.iter().all(|it| sim.is_over(*it)));
                self.sim.node_ids().for_each(|node| self.sim.restart(node));
            }
            Mischief::Resign => _ = self.sim.begin_command(&log, Command::Resign(Target::Best)),
            Mischief::Tag => {
                let tags = [None, Some(Tag::TemporaryOffline), Some(Tag::PermanentOffline)];
                self.sim.order(&Order::Tag(NodeId(other), pick(&mut self.random, &tags)));
            }
            Mischief::Rebalance => self.rebalance(node),
            Mischief::Lull => {
                self.mend();
                self.clients.drain(..).for_each(|client| self.sim.leave(client));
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
        let sim = &mut self.sim;
        if sim.logs.iter().all(|log| log.settings.durability == Durability::Disk) {
            let victims = sim.node_ids().filter(|other| *other == node || self.random.bool());
            return victims.for_each(|node| sim.power_loss(node));
        }
        let is_whole = |node: u16| {
            sim.hosts[usize::from(node)].process.as_ref().is_some_and(|process| {
                let mut ballots = process.agent.members().map(|member| &member.replica.ballot);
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
            if !self.sim.is_running(node) {
                self.sim.restart(node);
            } else if self.sim.hosts[usize::from(node)].frozen {
                self.sim.thaw(node);
            }
        }
    }

    fn end(&mut self) {
        self.sim.note("the faults end");
        self.sim.set_weather(Weather::default());
        self.clients.drain(..).for_each(|client| self.sim.leave(client));
        self.demand("every client and command is done", |sim| sim.talking.is_empty());
        for node in self.sim.node_ids() {
            if self.sim.tag_of(node).is_some() {
                self.sim.order(&Order::Tag(NodeId(node), None));
            }
        }
        // A blackout ends sessions, and the checkers see to it that their clients are told.
        self.demand("every log has a leader", Shards::is_settled);
        let first = if self.blacked_out { self.sim.callers.len() as u16 } else { 0 };
        for log in &self.logs {
            let client = self.sim.client(log);
            self.sim.offer(client, "log-0");
            self.sim.leave(client);
        }
        self.demand("every log serves", |sim| sim.talking.is_empty());
        let clients = (first..self.sim.callers.len() as u16).map(Party::Client);
        let waiting: u64 = clients.map(|client| self.sim.waiting(client)).sum();
        assert_eq!(waiting, 0, "no progress: sessions ended before their messages committed");

        let logs = self.logs.clone();
        self.demand("every link has its replies, and every rebalance ends", |sim| {
            sim.is_settled()
                && sim.campaign().is_none_or(|campaign| !campaign.is_running())
                && logs.iter().all(|log| sim.books(log).is_answered())
        });
        self.audit();
        // A datagram that is still on its way could yet make a live member look dead for a moment.
        self.sim.run_for(LONGEST_DELAY + LEADER_TIMEOUT);
        self.demand("every log that reclaims or follows is in place", |sim| {
            sim.is_settled() && misplaced(sim).all(|placement| placement == Placement::Manual)
        });
        let plan = self.sim.plan(Aim::Preferred);
        if !plan.steps.is_empty() {
            self.sim.begin_rebalance(plan, 2);
        }
        self.demand("a rebalance puts every leader in place", |sim| {
            misplaced(sim).next().is_none()
        });
    }

    /// Compares the books of a cluster at rest.
    fn audit(&mut self) {
        let books: Vec<_> = self.logs.iter().map(|log| self.sim.books(log)).collect();
        for (index, (log, own)) in self.logs.iter().zip(&books).enumerate() {
            let mut copies = self.sim.node_ids().filter_map(|node| self.sim.books_at(index, node));
            demand!(copies.all(|copy| copy == *own), "equal states", "the books of {log} differ");
            // The services have still checked each message and reply, and every link that stands is answered.
            if self.blacked_out {
                continue;
            }
            let excused = (NOWHERE.to_owned(), CloseReason::UnknownLog);
            demand!(
                own.closed.is_empty() && own.broken.iter().all(|broken| *broken == excused),
                "links break only for a reason",
                "{log} has {own:?}"
            );
            let sent: u64 = books.iter().map(|books| books.sent(log)).sum();
            demand!(
                sent == own.received,
                "each link message once and in order",
                "{log} was sent {sent} and received {}",
                own.received
            );
            (0..sent).for_each(|_| self.sim.coverage.hit(Reached::LinkMessage));
            own.broken.iter().for_each(|_| self.sim.coverage.hit(Reached::LinkBroken));
        }
    }

    /// Runs until `done` holds, while starting the nodes that were still closing.
    fn demand(&mut self, what: &str, done: impl Fn(&Shards) -> bool) {
        let deadline = self.sim.now() + GRACE;
        self.mend();
        while !done(&self.sim) {
            assert!(self.sim.now() < deadline, "no progress: waited in vain until {what}");
            self.sim.run_for(LEADER_TIMEOUT / 8);
            self.mend();
        }
    }
}

/// The placement of each log whose leader is neither beside the one it follows nor, if it cannot
/// be, on its first replica.
fn misplaced(sim: &Shards) -> impl Iterator<Item = Placement> {
    let leaders = sim.leaders();
    let logs = sim.logs.iter().map(|log| &log.settings).zip(leaders.clone());
    logs.filter_map(move |(log, leader)| {
        let followed = log.follow.and_then(|key| leaders[sim.index_of_key(key)]);
        let beside = followed.and_then(|node| log.founders.seat(NodeId(node)));
        (leader != Some(beside.unwrap_or(&log.founders.seats[0]).id.0)).then_some(log.placement)
    })
}
