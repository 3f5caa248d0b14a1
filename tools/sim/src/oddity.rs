//! Watches a member whose service differs from the others', until they must have judged it.

use viesti_engine::internals::{Member, Response};

use crate::check::demand;
use crate::{Deployed, Packet, Sent, Sim};

/// A member whose output differs.
#[derive(Copy, Clone)]
pub(crate) struct Oddity {
    /// Its output differs by this position.
    position: u64,
    /// Since when a majority that agrees has been past that position, and in touch with it.
    judged_since: Option<u64>,
}

impl Sim {
    /// Whether the state of the node's service differs from the others', shown or not.
    pub(crate) fn is_odd(&self, node: u16) -> bool {
        let host = &self.hosts[usize::from(node)];
        host.process.as_ref().is_some_and(|process| {
            process.deployed != Deployed::Right || host.probe.flaw().is_some()
        })
    }

    /// Looks at what a node is about to send to clients.
    pub(crate) fn watch_oddity(&mut self, node: u16) {
        let host = &self.hosts[usize::from(node)];
        let Some(process) = host.process.as_deref() else { return };
        let is_wrong = process.deployed != Deployed::Right;
        let shows = is_wrong || host.probe.flaw().is_some_and(|flaw| flaw.shows());
        let oddity = shows.then(|| {
            let position = process.member().applier.applied();
            let old = process.oddity.unwrap_or(Oddity { position, judged_since: None });
            let can_judge = self.can_judge(process.member(), old.position);
            Oddity { judged_since: can_judge.then(|| old.judged_since.unwrap_or(self.now)), ..old }
        });
        if let Some(process) = &mut self.hosts[usize::from(node)].process {
            process.oddity = oddity;
        }
        let Some(oddity) = oddity else { return };

        let (mut replies, mut answers) = (false, false);
        for parcel in &self.leaving {
            for packet in
                Sent::decode(parcel.from, parcel.to, &parcel.bytes, self.cluster_id).packets
            {
                // What a node only passes on is another's word.
                let packet = match packet {
                    Packet::Response(Response::Return(_), bytes) => {
                        let (response, bytes) =
                            postcard::take_from_bytes(bytes).expect("a response follows");
                        Packet::Response(response, bytes)
                    }
                    packet => packet,
                };
                replies |= matches!(
                    packet,
                    Packet::Response(Response::Replies(_) | Response::Inherited(..), [_, ..])
                );
                answers |= matches!(packet, Packet::Response(Response::Answer { .. }, _));
            }
        }
        if !replies && !answers {
            return;
        }
        // Its reply stream has another length, so no other member could go on with it.
        demand!(
            !(replies && is_wrong),
            "an odd member serves no client",
            "node {node} replies, and it runs the wrong service"
        );
        let since = oddity.judged_since.map_or(self.now, |since| since.max(self.disturbed_at));
        demand!(
            self.now - since <= self.escape_ns(),
            "an odd member serves no client",
            "node {node} still serves {} ns after a majority could have judged it",
            self.now - since
        );
        self.checks.escaped();
    }

    /// How long a judgement may take: a leader timeout, or several if datagrams often go astray.
    fn escape_ns(&self) -> u64 {
        let weather = self.network.weather;
        let is_bad = weather.loss + weather.delay + weather.corruption > 0.05;
        self.log.timing.leader_timeout * if is_bad { 4 } else { 1 }
    }

    fn can_judge(&self, odd: &Member, position: u64) -> bool {
        // One that has begun from a later snapshot cannot know its hash where another stands.
        let agrees = |node: u16, at: u64| {
            let host = &self.hosts[usize::from(node)];
            self.running(node).is_some_and(|member| {
                (!self.is_odd(node) && member.applier.is_sound() && !host.frozen && !host.stalled)
                    && member.applier.output_at(at).is_some()
                    && member.replica.epoch() == odd.replica.epoch()
                    && (member.replica.leader().is_some() || member.replica.following().is_some())
            })
        };
        let set = odd.journal.membership();
        self.network.cuts.is_empty()
            && self.network.narrow.is_empty()
            && self
                .nodes()
                .filter_map(|node| Some(self.running(node)?.applier.applied()))
                .filter(|at| (position..=odd.applier.applied()).contains(at))
                .any(|at| {
                    set.voters().filter(|seat| agrees(seat.id.0, at)).count() >= set.majority()
                })
    }
}
