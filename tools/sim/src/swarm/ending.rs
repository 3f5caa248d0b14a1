//! The end of a random run: every fault is healed, and the cluster must then do its work.

use std::time::Duration;

use viesti_engine::internals::Replay;

use super::mischief::Mischief;
use super::storm::Storm;
use crate::check::demand;
use crate::conversation::Conversation;
use crate::{Happening, Party, Reached, Sim, Weather, secs};

/// How long a healed cluster has for each demand.
const GRACE: Duration = secs(3);

impl Storm<'_> {
    pub fn end(&mut self) {
        self.sim.note("the faults end");
        self.sim.heal();
        self.sim.set_weather(Weather::default());
        self.plan.menu.retain(|mischief| *mischief != Mischief::CrashInRecovery);
        for node in self.sim.nodes() {
            self.mend(node);
        }
        self.drive_until("every node whose files are gone has stopped", |storm| {
            let must_stop =
                |node| storm.is_still(node, storm.charts[usize::from(node)].must_stop_in);
            !storm.sim.nodes().any(must_stop)
        });
        self.heal_states();

        let (calls, queries) = (self.load.calls.clone(), self.load.queries.clone());
        self.demand("every command has an outcome", |sim| {
            calls.iter().all(|call| sim.outcome(*call).is_some())
        });
        self.demand("every query is answered", |sim| {
            queries.iter().all(|query| sim.answer(*query).is_some())
        });
        // A session that opens now can still be ended by a salvage or expire, so it may take a few.
        let mut clients = self.load.sessions.clone();
        let served = (0..4).any(|_| {
            let client = self.sim.begin_client("");
            clients.push(client);
            self.demand("a session opens", |sim| {
                sim.session(client).id.is_some() || sim.session(client).closed.is_some()
            });
            self.burst(client);
            self.demand("every message commits", |sim| {
                clients.iter().all(|client| is_at_rest(sim, *client))
            });
            self.sim.session(client).closed.is_none()
        });
        assert!(served, "no progress: new sessions keep ending");
        self.demand("every node catches up, is repaired and has its vote", |sim| {
            let is_mended = |node| sim.is_running(node) && !sim.knows_of_damage(node);
            sim.is_settled() && sim.nodes().all(is_mended) && sim.has_all_votes()
        });
        self.finish_reader();
        self.read_history();
    }

    /// Ends the faults of a node's own, as far as an operator can.
    pub fn mend(&mut self, node: u16) {
        self.free_disk(node);
        let host = &mut self.sim.hosts[usize::from(node)];
        (host.frozen, host.stalled, host.callback_ns) = (false, false, 0);
        host.process.iter_mut().for_each(|process| process.lanes.hold_snapshots(false));
        host.fs.stop_failing();
        self.correct(node);
    }

    /// Keeps the load up, so that every corrupt state shows, until none is left.
    fn heal_states(&mut self) {
        self.drive_until("every member's state is the majority's", |storm| {
            // A member that has differed three times waits for the operator to restart it.
            for node in storm.sim.nodes() {
                let chart = &mut storm.charts[usize::from(node)];
                if chart.corruptions >= 3 && storm.sim.events(node).contains(&Happening::Incurable)
                {
                    chart.corruptions = 0;
                    storm.kill(node);
                }
            }
            let sim = &*storm.sim;
            let is_sound = |node: u16| {
                storm.charts[usize::from(node)].harmed_in.is_none()
                    || (sim.is_running(node)
                        && !sim.is_odd(node)
                        && sim.flawed_snapshots(node).last() != Some(&true))
            };
            let is_healed = sim.nodes().all(is_sound);
            // One that is known to be odd must heal on an idle log too.
            let is_known = |node| sim.running(node).is_some_and(|it| !it.applier.is_sound());
            let is_hidden = sim.nodes().any(|node| !is_sound(node) && !is_known(node));
            if is_hidden && storm.plan.random.u8(..4) == 0 {
                storm.work();
            }
            is_healed
        });
    }

    fn finish_reader(&mut self) {
        let Some(reader) = self.load.reader else { return };
        let last = self.sim.checks.last_message();
        self.demand("the reader catches up", |sim| {
            let replay = replay_of(sim, reader);
            let (position, released) = (replay.position(), sim.checks.released());
            demand!(
                replay.not_held.is_none() || position < released,
                "history goes only by retention",
                "{reader} is refused {position}, and all from {released} on should be held"
            );
            replay.not_held.is_some() || replay.forked || last.is_none_or(|last| position > last)
        });
    }

    /// Reads from each member alone all that no retention has released.
    fn read_history(&mut self) {
        let Some(last) = self.sim.checks.last_message() else { return };
        for node in self.sim.nodes() {
            let mut reader = None;
            self.drive_until(&format!("the log's history can be read from node {node}"), |storm| {
                let sim = &mut *storm.sim;
                // A member that is still fetching history refuses, and so does one that has just purged.
                if let Some(refused) = reader.take_if(|it| sim.first_held(*it).is_some()) {
                    sim.abandon(refused);
                }
                let reader =
                    *reader.get_or_insert_with(|| sim.reader(node, false, sim.checks.released()));
                let is_read = |sim: &Sim| replay_of(sim, reader).position() > last;
                sim.run_within(Duration::from_nanos(storm.timeout), is_read)
            });
            reader.into_iter().for_each(|reader| self.sim.abandon(reader));
            self.sim.coverage.hit(Reached::HistoryRead);
            // A reader is served from memory where that can be.
            let what = format!("the log's history is on the disk of node {node}");
            self.demand(&what, |sim| sim.stores_history(node));
            let what = format!("the log's history has a snapshot to start from on node {node}");
            self.demand(&what, |sim| sim.stores_start(node));
        }
    }

    fn demand(&mut self, what: &str, done: impl Fn(&Sim) -> bool) {
        self.drive_until(what, |storm| done(storm.sim));
    }

    /// Runs until `done` holds, while starting stopped nodes, ending suspensions and giving seats back.
    fn drive_until(&mut self, what: &str, mut done: impl FnMut(&mut Self) -> bool) {
        let deadline = self.sim.now() + GRACE;
        let mut resuming = None;
        while !done(self) {
            assert!(self.sim.now() < deadline, "no progress: waited in vain until {what}");
            self.sim.nodes().for_each(|node| self.start(node));
            // A leader does one command at a time, so a pile of these would crowd out the others.
            if resuming.is_none_or(|call| self.sim.outcome(call).is_some()) {
                let asked = self.load.calls.len();
                self.resume();
                resuming = self.load.calls.get(asked).copied().or_else(|| self.restore_seats());
            }
            self.sim.run_for(Duration::from_nanos(self.timeout / 8));
        }
    }
}

fn replay_of(sim: &Sim, reader: Party) -> &Replay {
    let Conversation::Reader(replay, ..) = sim.conversation(reader) else {
        panic!("{reader} is no reader")
    };
    replay
}

/// Whether a session is over, or else has all its messages committed and none of them lost.
pub(super) fn is_at_rest(sim: &Sim, client: Party) -> bool {
    let Conversation::Session(_, told, stream) = sim.conversation(client) else { return false };
    told.closed.is_some() || (told.in_flight == 0 && sim.checks.is_fulfilled(stream))
}
