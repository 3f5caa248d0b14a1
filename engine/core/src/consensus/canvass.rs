//! Fast Leader Election, used as a pre-vote: leaderless members agree on who should stand.
//!
//! Nothing here is durable or bears on safety. A member proposes only a member that it hears
//! directly and that could win a vote, so a half-connected one cannot block the rest.

use arrayvec::ArrayVec;

use super::inquiry::Inquiry;
use super::{Fitness, PeerId};
use crate::format::HardState;
use crate::log::Journal;
use crate::step::{NodeView, Step, StepContext};
use crate::types::{
    Instant, LogEnd, MAX_MEMBERS, MemberConfig, Membership, NodeId, Reason, Trigger,
};
use crate::wire::{Note, Past, Peer};

/// In a log's very first election, a bare majority waits this many election timeouts for the rest.
const FOUNDING_TIMEOUTS: u64 = 5;
/// A salvage waits this many leader timeouts for the observers, which may hold more than any voter.
const OBSERVER_TIMEOUTS: u64 = 5;
/// If the newest election number may be forgotten, a salvage skips at least this many.
const ELECTION_GAP: u32 = 1 << 12;
/// After this many lost elections in a row, a member does not stand for as many election timeouts.
/// Its supporters may be unable to store their votes, while another member's can.
const YIELD_AFTER: u64 = 3;

/// The canvass wants this member to stand.
pub(super) struct Nomination {
    /// Higher than the stored election of every member heard.
    pub election: u32,
    /// Every voter must vote, because too few are intact or were formatted together.
    pub salvage: bool,
    /// Set if the winner may lack committed frames: the reason that its epoch start will give.
    pub doubt: Option<Reason>,
    /// The processes heard in the canvass.
    pub canvassed: ArrayVec<PeerId, MAX_MEMBERS>,
}

pub(super) struct Canvass {
    pub trigger: Trigger,
    pub since: Instant,
    pub round: u64,
    round_started: Instant,
    /// The newest note of each member heard in this round.
    notes: ArrayVec<(PeerId, Note), MAX_MEMBERS>,
    /// The [`Past`] that came with each note.
    pasts: ArrayVec<(NodeId, Past), MAX_MEMBERS>,
    /// Members that sent a note of an older round. Nobody else may tell them of this round.
    stragglers: ArrayVec<NodeId, MAX_MEMBERS>,
    told: Option<Note>,
    tell_at: Instant,
    supported_since: Option<Instant>,
    salvage_since: Option<Instant>,
    has_leapt: bool,
    hold_until: Instant,
    elections_lost: u64,
    yields_until: Instant,
}

impl Canvass {
    pub fn new(trigger: Trigger, round: u64, now: Instant) -> Self {
        Self {
            trigger,
            since: now,
            round,
            round_started: now,
            notes: ArrayVec::new(),
            pasts: ArrayVec::new(),
            salvage_since: None,
            has_leapt: false,
            stragglers: ArrayVec::new(),
            told: None,
            tell_at: now,
            supported_since: None,
            hold_until: Instant::ZERO,
            elections_lost: 0,
            yields_until: Instant::ZERO,
        }
    }

    /// Keeps this member from standing until `deadline`.
    pub fn hold_until(&mut self, deadline: Instant) {
        self.hold_until = deadline;
    }

    /// The member has stood, and got no majority.
    pub fn note_defeat(&mut self, step: &Step<'_>, node: &NodeView<'_>) {
        self.elections_lost += 1;
        if self.elections_lost.is_multiple_of(YIELD_AFTER) {
            self.yields_until = step.now() + YIELD_AFTER * node.settings.timing.election_timeout;
        }
    }

    pub fn enter_round(&mut self, round: u64, now: Instant) {
        self.round = round;
        self.round_started = now;
        self.notes.clear();
        self.pasts.clear();
    }

    pub fn on_note(&mut self, from: PeerId, note: Note, past: Past, now: Instant) {
        if note.round > self.round {
            self.enter_round(note.round, now);
        }
        let known = self.notes.iter().any(|(other, _)| other.id == from.id);
        if !known {
            self.told = None;
        }
        if note.round == self.round {
            self.forget(from.id);
            // With the table full, the sender is no member anyway.
            let _ = self.notes.try_push((from, note));
            let _ = self.pasts.try_push((from.id, past));
        } else if !self.stragglers.contains(&from.id) {
            let _ = self.stragglers.try_push(from.id);
        }
    }

    pub fn forget(&mut self, id: NodeId) {
        self.notes.retain(|(from, _)| from.id != id);
        self.pasts.retain(|(other, _)| *other != id);
    }

    fn past(&self, id: NodeId) -> Past {
        self.pasts.iter().find(|(other, _)| *other == id).map(|(_, past)| *past).unwrap_or_default()
    }

    /// Fills in the founders' incarnations, and returns whether every voter must vote.
    ///
    /// Founders that were formatted together share an incarnation, and a majority of them is
    /// enough. Any other founder may be a wiped member, and only an absent voter would know that.
    fn set_founding_members(&self, record: &HardState, journal: &mut Journal) -> bool {
        let founders = journal.founders_mut();
        let heard =
            |id| self.notes.iter().find(|(from, _)| from.id == id && self.past(id).is_blank);
        let is_sibling = |id| {
            heard(id).is_some_and(|(from, note)| {
                from.incarnation == record.incarnation && !note.recovering
            })
        };
        let siblings = founders.voters().filter(|member| is_sibling(member.id)).count() + 1;
        let needs_all = record.recovering || siblings < founders.majority();
        // An empty directory may be an unmounted volume, so a majority must be formatted.
        let formatted =
            founders.voters().filter(|member| self.past(member.id).is_founder).count() + 1;
        let counts_all = needs_all && formatted >= founders.majority();
        for member in &mut founders.members {
            let theirs = heard(member.id)
                .filter(|_| counts_all || !member.voter)
                .map(|(from, _)| from.incarnation);
            member.incarnation = theirs.unwrap_or(record.incarnation);
        }
        needs_all && !planted!("found-by-majority")
    }

    pub fn poll(
        &mut self,
        record: &HardState,
        fitness: Fitness,
        inquiry: &mut Inquiry,
        journal: &mut Journal,
        cx: &mut StepContext<'_>,
    ) -> Option<Nomination> {
        let timing = cx.node.settings.timing;
        // Nodes never start at the same instant, and the first up should not win for that alone.
        let patience = match self.trigger {
            Trigger::Start if record.election == 0 => {
                timing.finalize_wait.max(FOUNDING_TIMEOUTS * timing.election_timeout)
            }
            Trigger::Start => timing.finalize_wait.max(timing.election_timeout),
            _ => timing.finalize_wait,
        };
        if cx.step.alarm.due(self.round_started + timing.election_timeout) {
            self.enter_round(self.round.saturating_add(1), cx.step.now());
        }

        let founding = is_founding(record, journal);
        let needs_all = founding && self.set_founding_members(record, journal);
        let journal = &*journal;
        let membership = journal.membership();
        let me = PeerId::own(&cx.node);
        let rank = membership.rank(me.id, &cx.node);
        let past = Past {
            is_blank: journal.epoch_index().membership().is_none(),
            is_founder: record.founder,
            rolled_back: record.rolled_back,
            at_rest: record.at_rest.is_some(),
        };
        let past_of = |id| if id == me.id { past } else { self.past(id) };
        let rolled_back =
            membership.voters().filter(|member| past_of(member.id).rolled_back).count();
        let mut own = Note {
            round: self.round,
            election: record.election,
            log: journal.log_end(),
            rank: if fitness == Fitness::Fit && membership.votes(me.id, me.incarnation) {
                rank
            } else {
                rank.as_caretaker()
            },
            recovering: record.recovering && !planted!("vote-while-recovering"),
            hears_you: true,
            can_stand: false,
            proposal: None,
        };
        // Founders with no replica set may need every vote, even this recovering member's.
        let is_blank_or_recovering = |member: &MemberConfig| {
            self.with((me, own)).any(|(from, note)| {
                (from.id, from.incarnation) == (member.id, member.incarnation)
                    && (note.recovering || past_of(from.id).is_blank && past_of(from.id).is_founder)
            })
        };
        let electorate = match needs_all
            || (own.recovering && membership.voters().all(is_blank_or_recovering))
        {
            true => Electorate::whole(membership),
            false => Electorate::of(journal, self.with((me, own))),
        };
        let is_salvage = electorate.salvage && !founding;
        let may_stand = (!founding || inquiry.allows_founding(record.formatted_among, journal, cx))
            && (!is_salvage || rolled_back == 0 || inquiry.allows_salvage(journal, cx));
        let would_vote = |(from, note): &(PeerId, Note)| {
            electorate.includes(*from, note) && note.hears_you && note.log <= own.log
        };
        // An observer stands only if its frames are lost on all voters, or block their founding.
        let mut voters = self.notes.iter().filter(|(from, note)| electorate.includes(*from, note));
        let is_member =
            membership.member(me.id).is_some_and(|member| member.incarnation == me.incarnation);
        let is_last_copy = !past.is_blank
            && voters.all(|(from, note)| {
                note.log < own.log && ((is_salvage && is_member) || self.past(from.id).is_blank)
            });
        own.can_stand = (electorate.includes(me, &own) || is_last_copy)
            && may_stand
            && fitness != Fitness::Abstaining
            && cx.step.now() >= self.yields_until
            && !record.outdates(own.log.position, journal)
            && self.with((me, own)).filter(would_vote).count() >= electorate.needed;
        own.proposal = self
            .with((me, own))
            .filter(|(_, note)| note.can_stand && note.log >= own.log)
            .max_by_key(|(_, note)| (note.log, note.rank))
            .map(|(from, _)| from.id);
        self.tell((own, past), is_salvage, membership, cx);
        let observers_heard =
            !is_salvage || self.has_heard_observers(own, membership, &mut cx.step, &cx.node);

        let supports = |(from, note): &(PeerId, Note)| {
            electorate.includes(*from, note) && note.proposal == Some(me.id)
        };
        if own.proposal != Some(me.id)
            || self.with((me, own)).filter(supports).count() < electorate.needed
        {
            // A new round starts with no notes, which is no loss of support.
            if cx.step.now() > self.round_started + 2 * timing.heartbeat() {
                self.supported_since = None;
            }
            return None;
        }
        // Waiting is pointless for a member that has no vote. But a supporter with a better log or
        // rank may have just joined, and not know yet that it can stand itself.
        let settled = |entry @ (from, note): (PeerId, Note)| {
            !electorate.includes(from, &note)
                || (supports(&entry) && (note.log, note.rank) <= (own.log, own.rank))
        };
        let unanimous = membership.voters().all(|member| {
            let heard = self.with((me, own)).find(|(from, _)| from.id == member.id);
            heard.map_or(self.trigger.gone() == Some(member.id), settled)
        });
        let election = self.with((me, own)).map(|(_, note)| note.election).max()?.checked_add(1)?;
        let since = *self.supported_since.get_or_insert(cx.step.now());
        let ready = (unanimous || cx.step.alarm.due(since + patience))
            && cx.step.alarm.due(self.hold_until)
            && observers_heard;

        if !ready {
            return None;
        }

        // A committed frame was on a majority, so it is lost only if a majority is recovering. If a
        // voter was rolled back, half is enough: 2 of 4 may have been all of a later replica set.
        let (voters, past_of) =
            (membership.voters().count(), |id| if id == me.id { past } else { self.past(id) });
        let lossy = || {
            self.with((me, own))
                .filter(|(from, note)| note.recovering && electorate.includes(*from, note))
        };
        let may_have_lost = lossy().count() >= membership.majority()
            || (2 * lossy().count() >= voters && rolled_back > 0)
            || electorate.older_set_lost;
        let doubt = if !may_have_lost || (founding && election == 1) {
            None
        } else if record.upgraded && lossy().all(|(from, _)| past_of(from.id).at_rest) {
            Some(Reason::Reopened)
        } else {
            Some(Reason::Salvaged)
        };
        let leaps = is_salvage
            && 2 * rolled_back >= voters
            && !std::mem::replace(&mut self.has_leapt, true);
        let election = election.checked_add(if leaps {
            cx.step.random.u32(ELECTION_GAP..8 * ELECTION_GAP)
        } else {
            0
        })?;
        let canvassed = self.notes.iter().map(|(from, _)| *from).collect();
        Some(Nomination { election, salvage: electorate.salvage, doubt, canvassed })
    }

    /// Whether every observer's log is no fresher than `own`, or the wait for them is over.
    fn has_heard_observers(
        &mut self,
        own: Note,
        membership: &Membership,
        step: &mut Step<'_>,
        node: &NodeView<'_>,
    ) -> bool {
        let has_shown = |id| match self.notes.iter().find(|(from, _)| from.id == id) {
            Some((_, note)) => note.log <= own.log,
            None => id == node.me.node || node.neighbours.is_unreachable(id),
        };
        let since = *self.salvage_since.get_or_insert(step.now());
        membership.members.iter().all(|member| member.voter || has_shown(member.id))
            || step.alarm.due(since + OBSERVER_TIMEOUTS * node.settings.timing.leader_timeout)
    }

    fn with(&self, own: (PeerId, Note)) -> impl Iterator<Item = (PeerId, Note)> + Clone {
        self.notes.iter().copied().chain([own])
    }

    fn tell(
        &mut self,
        (own, past): (Note, Past),
        to_all: bool,
        membership: &Membership,
        cx: &mut StepContext<'_>,
    ) {
        // An unchanged note is not repeated while no peer is up. A peer's return steps this log.
        let anyone = membership.voters().any(|member| cx.node.neighbours.is_up(member.id));
        if self.told == Some(own) && !(anyone && cx.step.alarm.due(self.tell_at)) {
            return;
        }
        self.told = Some(own);
        self.tell_at = cx.step.now() + cx.node.settings.timing.heartbeat();
        cx.step.alarm.wake_by(self.tell_at);
        // Non-members that we heard get the note too: we may be a voter in their newer set.
        let members = || {
            membership
                .members
                .iter()
                .filter(|member| member.voter || to_all)
                .map(|member| member.id)
        };
        let heard = self.notes.iter().map(|(from, _)| from.id).chain(self.stragglers.take());
        for id in members().chain(heard.filter(|id| members().all(|listed| listed != *id))) {
            if id != cx.node.me.node {
                let hears_you = self.notes.iter().any(|(from, _)| from.id == id);
                cx.effects.send_with(id, Peer::Canvass(Note { hears_you, ..own }), &past);
            }
        }
    }
}

/// Whether the member was formatted as a founder, and its log has no replica set yet.
fn is_founding(record: &HardState, journal: &Journal) -> bool {
    record.founder && journal.epoch_index().membership().is_none()
}

/// Whose support counts in this round, and how many must agree.
struct Electorate<'a> {
    membership: &'a Membership,
    salvage: bool,
    /// A majority of the previous replica set may have lost frames.
    older_set_lost: bool,
    needed: usize,
}

impl<'a> Electorate<'a> {
    fn whole(membership: &'a Membership) -> Self {
        Self {
            membership,
            salvage: true,
            older_set_lost: false,
            needed: membership.voters().count(),
        }
    }

    /// If no intact voter holds the newest replica set, they go by the previous one. If that needs
    /// a salvage, they wait for the freshest log, whose holder must then join the salvage too.
    fn of(journal: &'a Journal, heard: impl Iterator<Item = (PeerId, Note)> + Clone) -> Self {
        let (epoch_index, membership) = (journal.epoch_index(), journal.membership());
        let own = Self::among(membership, heard.clone());
        let [.., (_, older), (position, _)] = epoch_index.sets_before(u64::MAX) else { return own };
        let before = LogEnd { election: epoch_index.election_at(*position), position: *position };
        let present = heard.clone().filter(|(from, _)| membership.votes(from.id, from.incarnation));
        let voters = membership.voters().count();
        let is_awaited = present.clone().all(|(_, note)| note.recovering || note.log <= before)
            && present.count() == voters
            && Self::among(older, heard.clone()).salvage;
        let recovering =
            heard.filter(|(from, note)| note.recovering && older.votes(from.id, from.incarnation));
        if is_awaited {
            Self {
                older_set_lost: recovering.count() >= older.majority(),
                ..Self::whole(membership)
            }
        } else {
            own
        }
    }

    fn among(
        membership: &'a Membership,
        heard: impl Iterator<Item = (PeerId, Note)> + Clone,
    ) -> Self {
        let present = heard.filter(|(from, _)| membership.votes(from.id, from.incarnation));
        let intact = present.clone().filter(|(_, note)| !note.recovering).count();
        let voters = membership.voters().count();
        let salvage = intact < membership.majority() && present.count() == voters;
        Self {
            membership,
            salvage,
            older_set_lost: false,
            needed: if salvage { voters } else { membership.majority() },
        }
    }

    fn includes(&self, from: PeerId, note: &Note) -> bool {
        self.membership.votes(from.id, from.incarnation) && (self.salvage || !note.recovering)
    }
}
