//! What a member makes of each packet from another, in each role.

use super::{PeerId, Replica, State, vote};
use crate::log::Journal;
use crate::step::{NodeCounter, Turn};
use crate::types::{EventKind, NodeId, Trigger};
use crate::wire::{Data, Note, Past, Peer, Sender, Vote, VoteRequest, following};

impl Replica {
    /// Takes a packet from another member.
    pub fn receive(
        &mut self,
        from: PeerId,
        message: Peer,
        bytes: &[u8],
        journal: &mut Journal,
        turn: &mut Turn<'_>,
    ) {
        if self.vote_store.record.incarnation.is_estranged_from(from.incarnation) {
            if !std::mem::replace(&mut self.met_stranger, true) {
                turn.record(EventKind::Estranged(from.id), None);
            }
            return turn.count(NodeCounter::Foreign);
        }
        match (message, &mut self.state) {
            (Peer::Data(data), _) => self.on_data(from, data, bytes, journal, turn),
            (Peer::Canvass(note), _) => self.on_note(from, (note, following(bytes)), journal, turn),
            (Peer::VoteRequest(request), _) => self.on_vote_request(from, request, journal, turn),
            (Peer::Overtaken(election), _) => self.on_overtaken(election, journal, turn),
            (Peer::Vote(vote), State::Looking(_, Some(candidacy))) => {
                candidacy.on_vote(from, vote, journal, turn)
            }
            (Peer::InquiryReply(inquiry_reply), _) => self.inquiry.on_inquiry_reply(
                from.id,
                inquiry_reply,
                self.vote_store.record.founder,
                turn,
            ),
            (Peer::Align(align), State::Following(follower)) => {
                let record = &mut self.vote_store.record;
                if !record.forgot || following(bytes) || turn.neighbours.is_old(from.id) {
                    let alignment = follower.on_align(align, journal, turn);
                    record.forgot &= alignment.is_none();
                    self.alignment = alignment.or(self.alignment);
                }
            }
            (Peer::Health(health), State::Leading(leader)) => leader
                .process_mut(from)
                .into_iter()
                .for_each(|follower| follower.health = Some(health)),
            (Peer::Report(report), State::Leading(leader)) => {
                if !leader.on_report(from, report, journal, turn.now()) {
                    turn.count(NodeCounter::StalePackets);
                }
            }
            (Peer::Nak(epoch, gap), State::Leading(leader)) if epoch == leader.epoch => {
                leader.on_nak(from, gap)
            }
            (Peer::AlignRequest(request), State::Leading(leader)) => {
                leader.on_align_request(from, (request, following(bytes)), journal, turn)
            }
            _ => turn.count(NodeCounter::StalePackets),
        }
    }

    fn on_data(
        &mut self,
        from: PeerId,
        data: Data,
        bytes: &[u8],
        journal: &mut Journal,
        turn: &mut Turn<'_>,
    ) {
        let election = self.vote_store.record.election;
        if data.epoch.election < election {
            turn.tell(from.id, Peer::Overtaken(election));
        }
        let current = match &self.state {
            State::Looking(..) => data.epoch >= self.floor,
            State::Following(follower) => {
                data.epoch > self.floor || (data.epoch == self.floor && from.id == follower.leader)
            }
            State::Leading(_) => data.epoch > self.floor,
        };
        if !current || data.epoch.election < election {
            return turn.count(NodeCounter::StalePackets);
        }
        if !matches!(&self.state, State::Following(follower) if follower.epoch == data.epoch) {
            self.follow(from.id, data.epoch, journal, turn);
        }
        if let State::Following(follower) = &mut self.state {
            if !follower.heard {
                turn.record(EventKind::Following(from.id, data.epoch), None);
            }
            follower.on_data(from.run, data, bytes, journal, turn);
            self.known_commit = self.known_commit.max(data.commit);
        }
    }

    fn on_note(
        &mut self,
        from: PeerId,
        (note, past): (Note, Past),
        journal: &Journal,
        turn: &mut Turn<'_>,
    ) {
        let in_office = note.election >= self.vote_store.record.election;
        match &mut self.state {
            State::Following(follower) if follower.leader == from.id && in_office => {
                self.look(Trigger::LeaderLeft(from.id), turn)
            }
            State::Following(follower) => follower.probe_leader(),
            State::Leading(leader) => {
                leader.greet(from.id);
                self.on_overtaken(note.election, journal, turn);
            }
            State::Looking(..) => {}
        }
        if let State::Looking(canvass, _) = &mut self.state {
            canvass.on_note(from, note, past, turn.now());
        }
    }

    fn on_vote_request(
        &mut self,
        from: PeerId,
        request: VoteRequest,
        journal: &Journal,
        turn: &mut Turn<'_>,
    ) {
        // A member that hears a live leader helps nobody to replace it.
        let State::Looking(canvass, candidacy) = &mut self.state else {
            self.probe_leader();
            return turn.count(NodeCounter::StalePackets);
        };
        if !vote::grant(
            &mut self.vote_store,
            Sender { node: from.id, run: from.run },
            request,
            journal,
        ) {
            return turn.count(NodeCounter::StalePackets);
        }
        *candidacy = None;

        canvass.hold_until(turn.now() + turn.settings.timing.election_timeout / 2);
        self.owed_vote = Some((from.id, Vote { election: request.election, run: from.run }));
    }

    fn on_overtaken(&mut self, election: u32, journal: &Journal, turn: &mut Turn<'_>) {
        if election > self.vote_store.record.election && self.leader().is_some() {
            self.vote_store.enter(election);
            self.look(Trigger::Overtaken(election), turn);
            // A forced survivor needs no other vote, and would win again before it had heard the
            // leader that overtook it.
            if let State::Looking(canvass, _) = &mut self.state
                && journal.membership().majority() == 1
            {
                canvass.hold_until(turn.now() + turn.settings.timing.leader_timeout);
            }
        }
    }

    /// A datagram to `id` met a closed port.
    pub fn on_unreachable(&mut self, id: NodeId, turn: &mut Turn<'_>) {
        match &mut self.state {
            State::Looking(canvass, _) => canvass.forget(id),
            State::Following(follower) if follower.leader == id => {
                self.look(Trigger::LeaderUnreachable(id), turn)
            }
            State::Following(_) => {}
            State::Leading(leader) => leader.on_unreachable(id),
        }
    }
}
