//! The clients of a random run.

use super::plan::pick;
use super::storm::Storm;
use crate::Party;

const SESSIONS: usize = 2;
/// Older queries than these are given up.
const MAX_QUERIES: usize = 3;

#[derive(Default)]
pub(super) struct Load {
    pub sessions: Vec<Party>,
    pub queries: Vec<Party>,
    pub calls: Vec<Party>,
    pub reader: Option<Party>,
    /// Makes each message differ from every other.
    offered: u64,
}

impl Storm<'_> {
    /// Does a little of what clients do.
    pub fn work(&mut self) {
        let (sim, load, random) = (&mut *self.sim, &mut self.load, &mut self.plan.random);
        load.sessions.retain(|client| sim.session(*client).closed.is_none());
        if load.sessions.len() < SESSIONS {
            load.sessions.push(sim.begin_client(pick(random, &["", "", "desk"])));
        }
        let place = random.usize(..load.sessions.len());
        let client = load.sessions[place];
        match random.u8(..64) {
            0 => sim.abandon(load.sessions.swap_remove(place)),
            1 => sim.close_session(client),
            2 if load.reader.is_none() => {
                let position = random.u64(..4096);
                let from = pick(random, &[None, Some(0), Some(position)]);
                load.reader = Some(sim.begin_reader(random.u16(sim.nodes()), true, from));
            }
            3..14 => {
                let first_try = random.bool().then(|| random.u16(sim.nodes()));
                self.query(first_try);
            }
            14 => {
                let node = random.u16(sim.nodes());
                load.queries.push(sim.begin_query(b"tally", Some(node)));
            }
            15 => load.queries.push(sim.begin_query(crate::ledger::POISON, None)),
            _ => {}
        }
        self.burst(client);
    }

    /// Begins a linearizable query, as a client that takes `first_try` for the leader.
    pub fn query(&mut self, first_try: Option<u16>) {
        let (sim, queries) = (&mut *self.sim, &mut self.load.queries);
        queries.retain(|query| sim.answer(*query).is_none());
        if queries.len() >= MAX_QUERIES {
            sim.abandon(queries.remove(0));
        }
        queries.push(sim.begin_query_via(first_try, b"tally", None));
    }

    pub fn burst(&mut self, client: Party) {
        // Only a log of several segments has any to purge.
        let usual =
            if self.sim.log.retain_bytes.or(self.sim.log.retain_age).is_some() { 160 } else { 40 };
        let random = &mut self.plan.random;
        for _ in 0..random.u8(1..32) {
            self.load.offered += 1;
            let longest = if random.u8(..100) == 0 { self.sim.log.max_message } else { usual };
            let mut message = self.load.offered.to_le_bytes().to_vec();
            message.resize(random.usize(..=longest), 0xab);
            if self.sim.offer(client, &message).is_err() {
                break;
            }
        }
    }
}
