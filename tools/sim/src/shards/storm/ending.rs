//! The end of a random run of many logs: every fault is healed, and the cluster must do its work.

use std::time::Duration;

use viesti_engine::Placement;
use viesti_engine::internals::{self, LogKey, Stamped};

use super::{LEADER_TIMEOUT, LONGEST_DELAY, NOWHERE, SPARE_LOGS, Storm};
use crate::check::demand;
use crate::shards::{Aim, CATALOG, Order, Shards};
use crate::{CloseReason, NodeId, Party, Reached, Weather, secs};

/// How long a healed cluster has for each demand.
const GRACE: Duration = secs(3);

impl Storm {
    pub(super) fn end(&mut self) {
        self.sim.note("the faults end");
        self.sim.set_weather(Weather::default());
        self.clients.drain(..).for_each(|(client, _)| self.sim.leave(client));
        self.demand("every client and command is done", |sim| sim.talking.is_empty());
        for node in self.sim.node_ids() {
            if self.sim.tag_of(node).is_some() {
                self.sim.order(&Order::Tag(NodeId(node), None));
            }
        }
        self.demand("every campaign ends", |sim| {
            sim.talking.is_empty() && sim.campaign().is_none_or(|campaign| !campaign.is_running())
        });
        // A datagram that is still on its way could yet change a replica set, or make a live member
        // look dead for a moment.
        self.sim.run_for(LONGEST_DELAY + LEADER_TIMEOUT);
        self.demand("every log has a leader", Shards::is_settled);
        if let Some(victim) = self.victim {
            self.demand("the decayed node has its votes and its history", |sim| {
                sim.is_whole(victim)
            });
        }
        self.demand("every node has stored the roster, and holds its logs or has left", |sim| {
            sim.node_ids().all(|node| obeys_roster(sim, node))
        });

        // Only a tail that was truly lost may end sessions and links. The checkers see to it that
        // their clients are told.
        let lost_tail = self.sim.coverage.count(Reached::TailLost) > 0;
        let (logs, ended) = (self.sim.log_names(), self.sim.callers.len() as u16);
        for log in &logs {
            let client = self.sim.client(log);
            self.sim.offer(client, if SPARE_LOGS.contains(&log.as_str()) { "" } else { "log-0" });
            self.sim.leave(client);
        }
        self.demand("every log serves", |sim| sim.talking.is_empty());
        let clients =
            (if lost_tail { ended } else { 0 }..self.sim.callers.len() as u16).map(Party::Client);
        let waiting: u64 = clients.map(|client| self.sim.waiting(client)).sum();
        assert_eq!(waiting, 0, "no progress: sessions ended before their messages committed");
        self.demand("every link has its replies", |sim| {
            sim.is_settled() && logs.iter().all(|log| sim.books(log).is_answered())
        });
        self.audit_seats(&logs);
        self.audit_books(&logs, lost_tail);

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

    fn audit_seats(&mut self, logs: &[String]) {
        let sim = &mut self.sim;
        for log in logs.iter().map(String::as_str).chain([CATALOG]) {
            let holders = if log == CATALOG { sim.listed_nodes() } else { sim.holders(log) };
            for seat in sim.seats(log) {
                let record = sim.member(log, seat.id.0).map(|member| member.replica.ballot.record);
                demand!(
                    holders.contains(&seat.id.0)
                        && record.is_some_and(|it| it.incarnation == seat.incarnation),
                    "every seat has its replica",
                    "{log} has {seat:?}, with {record:?} and the holders {holders:?}"
                );
            }
        }
        for log in SPARE_LOGS {
            if sim.roster().is_log_gone(LogKey::of(log)) {
                sim.coverage.hit(Reached::LogRemoved);
            } else if logs.iter().any(|other| other == log) {
                sim.coverage.hit(Reached::LogAdded);
            }
        }
    }

    /// Compares the books of a cluster at rest.
    fn audit_books(&mut self, logs: &[String], lost_tail: bool) {
        let books: Vec<_> = logs.iter().map(|log| self.sim.books(log)).collect();
        for (log, own) in logs.iter().zip(&books) {
            let (index, seats) = (self.sim.index_of(log), self.sim.seats(log).iter());
            let mut copies = seats.filter_map(|seat| self.sim.books_at(index, seat.id.0));
            demand!(copies.all(|copy| copy == *own), "equal states", "the books of {log} differ");
            // The services have still checked each message and reply, and every link that stands is answered.
            if lost_tail {
                continue;
            }
            let is_excused = |(other, reason): &(String, CloseReason)| {
                *reason == CloseReason::UnknownLog
                    && (other == NOWHERE || self.sim.roster().is_log_gone(LogKey::of(other)))
            };
            demand!(
                own.closed.is_empty() && own.broken.iter().all(is_excused),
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

/// Whether a listed node has the roster on its disk, the logs that it is given, and no frame of
/// another. One that was removed must have stopped, unless it never had a seat.
fn obeys_roster(sim: &Shards, node: u16) -> bool {
    let (host, id) = (&sim.hosts[usize::from(node)], NodeId(node));
    let frames = |log: &str| sim.member(log, node).map(|member| member.journal.end());
    if !sim.listed_nodes().contains(&node) {
        return frames(CATALOG).unwrap_or(0) == 0;
    }
    let amendments = |cluster| Vec::<Stamped>::from(internals::roster_of(cluster).clone());
    let stored = internals::amended(&host.fs, &host.file, id).expect("its roster can be read");
    let mut logs = sim.logs.iter().map(|log| &log.settings).filter(|log| !log.is_catalog());
    amendments(&stored) == amendments(&sim.cluster)
        && logs.all(|log| match frames(&log.name) {
            Some(end) => end == 0 || !sim.roster().releases(log.key, id),
            None => !sim.holders(&log.name).contains(&node) && !sim.has_files(&log.name, node),
        })
}

/// The placement of each log whose leader is neither beside the one it follows nor, if it cannot
/// be, on its first replica. One whose first replica has no vote is not judged.
fn misplaced(sim: &Shards) -> impl Iterator<Item = Placement> {
    let leaders = sim.leaders();
    let logs = sim.logs.iter().map(|log| &log.settings).zip(leaders.clone()).enumerate();
    logs.filter(|(index, _)| sim.exists(*index)).filter_map(move |(_, (log, leader))| {
        let followed = log.follow.and_then(|key| leaders[sim.index_of_key(key)]);
        let beside = followed.filter(|node| sim.voters(&log.name).contains(node));
        let first = sim.seats(&log.name).first().filter(|seat| seat.voter).map(|seat| seat.id.0);
        (leader != Some(beside.or(first)?)).then_some(log.placement)
    })
}
