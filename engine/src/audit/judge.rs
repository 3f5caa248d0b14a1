//! The leader's part: when two members differ, it asks all for their hashes at one position, and
//! tells them what a majority of voters has. Its own service is judged like any other.

use arrayvec::ArrayVec;

use crate::NodeId;
use crate::agent::Turn;
use crate::cluster::settings::MAX_MEMBERS;
use crate::consensus::{Leader, Progress};
use crate::journal::Membership;
use crate::service::Applier;
use crate::wire::{Digest, Output, Peer, Verdict};

struct Audit {
    /// The leader's own hash.
    own: Output,
    answers: ArrayVec<(NodeId, u32), MAX_MEMBERS>,
    ask_at: u64,
    deadline: u64,
}

/// One leader's audits.
#[derive(Default)]
pub struct Judge {
    audit: Option<Audit>,
    is_suspicious: bool,
    begin_at: u64,
    look_at: u64,
}

impl Judge {
    /// Takes the steps that are due. Returns a verdict that concerns the leader itself, and for
    /// one on output, the hash that it is to be compared with.
    #[inline]
    pub fn poll(
        &mut self,
        leader: &mut Leader,
        own_snapshot: Option<Digest>,
        applier: &Applier,
        membership: &Membership,
        turn: &mut Turn<'_>,
    ) -> Option<(Verdict, Option<Output>)> {
        let state = &applier.state;
        for (id, Output { position, hash }) in leader.take_outputs() {
            match &mut self.audit {
                Some(audit) if audit.own.position == position => {
                    audit.answers.retain(|(other, _)| *other != id);
                    let _ = audit.answers.try_push((id, hash));
                }
                _ if position > applier.applied() => {}
                _ => {
                    self.is_suspicious |=
                        state.trail.hash_at(position).is_some_and(|own| own != hash)
                }
            }
        }
        if turn.now() >= self.look_at {
            self.look_at = turn.now() + turn.settings.timing.heartbeat();
            self.is_suspicious |= state.trail.diverged_at.is_some()
                || sound(leader, turn)
                    .any(|follower| follower.health.is_some_and(|health| health.diverged));
            if let Some(digest) = compare_snapshots(leader, own_snapshot, membership, turn) {
                return Some((Verdict::Snapshot(digest), None));
            }
        }
        if self.is_suspicious && self.audit.is_none() && turn.alarm.due(self.begin_at) {
            let own = Output { position: applier.applied(), hash: state.output_hash as u32 };
            let answers = [(turn.me.node, own.hash)].into_iter().collect();
            let deadline = turn.now() + 2 * turn.settings.timing.leader_timeout;
            self.audit = Some(Audit { own, answers, ask_at: 0, deadline });
        }
        self.audit.is_some().then(|| self.advance(leader, membership, turn))?
    }

    #[cold]
    fn advance(
        &mut self,
        leader: &Leader,
        membership: &Membership,
        turn: &mut Turn<'_>,
    ) -> Option<(Verdict, Option<Output>)> {
        let (audit, timing) = (self.audit.as_mut()?, turn.settings.timing);
        let Audit { own, ref answers, .. } = *audit;
        let votes = |id| {
            leader.follower(id).map_or(membership.votes(id, turn.incarnation), |follower| {
                follower.votes(membership)
            })
        };
        let count =
            |hash| answers.iter().filter(|(id, other)| *other == hash && votes(*id)).count();
        let majority = answers
            .iter()
            .map(|(_, hash)| *hash)
            .find(|hash| count(*hash) >= membership.majority());
        let awaited: ArrayVec<_, MAX_MEMBERS> = sound(leader, turn)
            .map(|follower| follower.id)
            .filter(|id| answers.iter().all(|(other, _)| other != id))
            .take(MAX_MEMBERS)
            .collect();

        let verdict = majority.map(|hash| Verdict::Output(Output { hash, ..own }));
        let is_over = awaited.is_empty() || turn.alarm.due(audit.deadline);
        let is_asking = turn.alarm.due(audit.ask_at);
        if let Some(verdict) =
            verdict.filter(|_| is_over || is_asking || majority != Some(own.hash))
        {
            for (id, _) in answers.iter().skip(1) {
                turn.tell_new(*id, Peer::Verdict(verdict));
            }
        }
        if is_over {
            (self.audit, self.is_suspicious) = (None, false);
            self.begin_at = turn.now()
                + if verdict.is_some() { timing.heartbeat() } else { timing.leader_timeout };
        } else if is_asking {
            audit.ask_at = turn.now() + timing.heartbeat();
            turn.alarm.wake_by(audit.ask_at);
            awaited.into_iter().for_each(|id| turn.tell_new(id, Peer::Audit(own.position)));
        }
        verdict.map(|verdict| (verdict, Some(own)))
    }
}

fn sound<'a>(leader: &'a Leader, turn: &'a Turn<'_>) -> impl Iterator<Item = &'a Progress> {
    let is_sound = |follower: &&Progress| follower.health.is_some_and(|health| !health.quarantined);
    leader.followers().iter().filter(is_sound).filter(|follower| follower.is_live(turn))
}

/// Tells the followers whose newest snapshot is not that of a majority of voters, and returns the
/// majority's if the leader's own is not.
fn compare_snapshots(
    leader: &Leader,
    own: Option<Digest>,
    membership: &Membership,
    turn: &mut Turn<'_>,
) -> Option<Digest> {
    let me = turn.me.node;
    let theirs = sound(leader, turn).filter_map(|follower| {
        Some((follower.id, follower.votes(membership), follower.health?.snapshot?))
    });
    let own = own.map(|digest| (me, membership.votes(me, turn.incarnation), digest));
    let all: ArrayVec<_, MAX_MEMBERS> = theirs.chain(own).take(MAX_MEMBERS).collect();
    let count = |digest: Digest| {
        all.iter().filter(|(_, votes, other)| *votes && digest.confirms(*other)).count()
    };
    let majority = all
        .iter()
        .map(|(.., digest)| *digest)
        .find(|digest| count(*digest) >= membership.majority())?;
    let mut is_own_odd = false;
    for (id, ..) in all.iter().filter(|(.., digest)| digest.contradicts(majority)) {
        if *id == me {
            is_own_odd = true;
        } else {
            turn.tell_new(*id, Peer::Verdict(Verdict::Snapshot(majority)));
        }
    }
    is_own_odd.then_some(majority)
}
