//! The steps by which a leader carries out one command.

use super::conf_change::{Next, has_live_majority};
use super::{LeaderState, Origin};
use crate::apply::ServiceHost;
use crate::consensus::Leader;
use crate::consensus::handoff::{Choice, Handoff};
use crate::format::Entry;
use crate::log::Journal;
use crate::step::Turn;
use crate::types::{
    CONF_CHANGED, Cause, CloseReason, ConfChange, Epoch, EventKind, LINK_PREFIX, LogKey, NodeId,
    Refusal,
};
use crate::wire::{Activity, Command, Target};

pub(super) type Outcome = Result<u64, Refusal>;

pub(super) enum Step {
    Start(Command, u64),
    /// A stop names the processes that run now, so the members must first echo this probe.
    Muster {
        probe: u64,
        snapshot: bool,
    },
    /// The frame that ends here must be applied, and if it calls for a snapshot, that be taken.
    Apply {
        end: u64,
        snapshot: bool,
    },
    /// The leader's own snapshot has failed. Another member's will do, for the rest can copy that.
    Delegate {
        end: u64,
        deadline: u64,
    },
    /// The other members have until the deadline to take the snapshot too.
    Gather {
        position: u64,
        deadline: u64,
    },
    /// A vote is taken away only if a majority of those left echoes this probe by the deadline.
    ConfChange {
        goal: ConfChange,
        probe: u64,
        deadline: u64,
        timeout: u64,
    },
    Choose(Handoff),
    /// The end of stream ends here, and the successor must commit beyond it.
    Switch {
        end: u64,
        successor: NodeId,
        cause: Cause,
    },
    Done(Outcome),
}

pub(super) struct Job {
    pub origin: Origin,
    pub what: &'static str,
    pub epoch: Epoch,
    pub began: u64,
    pub step: Step,
}

impl Job {
    pub fn lead(
        &mut self,
        leader: &mut Leader,
        leader_state: &mut LeaderState,
        host: &ServiceHost,
        journal: &mut Journal,
        turn: &mut Turn<'_>,
    ) -> Option<Step> {
        match &mut self.step {
            Step::Start(command, timeout) => {
                let cause =
                    if let Origin::Own(cause) = self.origin { cause } else { Cause::Operator };
                start(command, (cause, *timeout), leader, (leader_state, host), journal, turn)
            }
            &mut Step::Muster { probe, snapshot } => {
                let mut live = leader.followers().iter().filter(|follower| follower.is_live(turn));
                if leader.confirmed_probe(journal, turn) < probe
                    || live.any(|follower| {
                        follower.reported && follower.report.probe < probe
                            || follower.process.is_none()
                    })
                {
                    return None;
                }
                let others =
                    leader.followers().iter().filter_map(|follower| Some(follower.process?.run));
                leader_state.stopping_runs = others.chain([turn.me.run]).collect();
                let runs = leader_state.stopping_runs.clone();
                let end = leader.append(Entry::Stop { snapshot, runs }, journal, turn)?;
                leader_state.stopping = true;
                Some(Step::Apply { end, snapshot })
            }
            &mut Step::Apply { end, snapshot } => {
                // Once a stop is applied nothing else will be, and the log is as stopped as asked.
                if (host.applied() < end && !host.is_stopped()) || host.is_snapshotting() {
                    return None;
                }
                Some(match host.snapshot_position() {
                    _ if !snapshot => Step::Done(Ok(end)),
                    // A second shutdown is never applied, and the snapshot of the first stands for it.
                    Some(position) if position >= end.min(host.applied()) => Step::Gather {
                        position,
                        deadline: turn.now() + turn.settings.timing.grace(),
                    },
                    _ if host.is_stopped() => Step::Done(Err(Refusal::SnapshotFailed)),
                    _ => {
                        Step::Delegate { end, deadline: turn.now() + turn.settings.timing.grace() }
                    }
                })
            }
            &mut Step::Delegate { end, deadline } => {
                let sound = || {
                    leader.followers().iter().filter(|it| it.is_live(turn) && !it.is_quarantined())
                };
                if let Some(position) = sound().map(|it| it.report.snapshot).find(|at| *at >= end) {
                    return Some(Step::Gather { position, deadline });
                }
                let may_come = sound()
                    .any(|it| it.report.applied < end || it.report.activity == Activity::Busy);
                (!may_come || turn.alarm.due(deadline))
                    .then_some(Step::Done(Err(Refusal::SnapshotFailed)))
            }
            &mut Step::Gather { position, deadline } => {
                let mut live = leader.followers().iter().filter(|follower| follower.is_live(turn));
                let all = live.all(|follower| {
                    follower.report.snapshot >= position
                        || follower.report.applied > position
                        || follower.is_quarantined()
                        || (follower.report.applied < position && follower.has_stalled_service())
                });
                (all || turn.alarm.due(deadline)).then_some(Step::Done(Ok(position)))
            }
            &mut Step::ConfChange { goal, probe, deadline, timeout } => {
                let new = match goal.next(host.state.start, leader, journal, turn) {
                    Err(refusal) => return Some(Step::Done(Err(refusal))),
                    Ok(Next::Answer(outcome)) => return Some(Step::Done(Ok(outcome))),
                    Ok(Next::Confirm) => {
                        let confirmed = leader.confirmed_probe(journal, turn) >= probe;
                        return confirmed.then_some(Step::Done(Ok(CONF_CHANGED)));
                    }
                    Ok(Next::Shrink(new))
                        if !has_live_majority(&new, probe, leader, journal, turn) =>
                    {
                        return turn
                            .alarm
                            .due(deadline)
                            .then_some(Step::Done(Err(Refusal::NoMajority)));
                    }
                    Ok(Next::Shrink(new) | Next::Append(new)) => new,
                };
                if !new.votes(turn.me.node, turn.incarnation) {
                    return Some(Step::Choose(Handoff::new(
                        Target::Best,
                        Cause::ConfChange,
                        timeout,
                        leader,
                        turn.now(),
                    )));
                }
                Some(Step::Apply {
                    end: leader.change_membership(new, journal, turn)?,
                    snapshot: false,
                })
            }
            Step::Choose(handoff) => match handoff.poll(leader, journal, turn) {
                Choice::Waiting => None,
                Choice::Refused(refusal) => Some(Step::Done(Err(refusal))),
                Choice::Ready(successor, run) => {
                    let cause = handoff.cause;
                    let end = leader.end_stream(Some((successor, run)), cause, journal, turn)?;
                    Some(Step::Switch { end, successor, cause })
                }
            },
            Step::Switch { .. } | Step::Done(_) => None,
        }
    }
}

/// The first step of a command, or `None` while the log has no room for its frame.
fn start(
    command: &Command,
    (cause, timeout): (Cause, u64),
    leader: &mut Leader,
    (leader_state, host): (&mut LeaderState, &ServiceHost),
    journal: &mut Journal,
    turn: &mut Turn<'_>,
) -> Option<Step> {
    let me = turn.me;
    let applied = |end| Step::Apply { end, snapshot: false };
    let mut changed = match command {
        // Until the log has recorded its service, a member with the wrong one would take part.
        Command::Snapshot | Command::Shutdown if host.state.awaits_service() => return None,
        Command::Suspend | Command::Resume => {
            let suspend = *command == Command::Suspend;
            let entry = if suspend { Entry::Suspend } else { Entry::Resume };
            let end = if suspend == leader_state.suspended {
                journal.commit()
            } else {
                leader.append(entry, journal, turn)?
            };
            leader_state.suspended = suspend;
            return Some(applied(end));
        }
        Command::Snapshot => {
            return Some(Step::Apply {
                end: leader.append(Entry::Snapshot, journal, turn)?,
                snapshot: true,
            });
        }
        Command::Shutdown | Command::Abort => {
            return Some(Step::Muster {
                probe: leader.probe(),
                snapshot: *command == Command::Shutdown,
            });
        }
        // Unlike an operator's own move, this one does not hold off the log's reclaim.
        &Command::Rebalance(id) => {
            return start(
                &Command::Resign(Target::Node(id)),
                (Cause::Rebalance, timeout),
                leader,
                (leader_state, host),
                journal,
                turn,
            );
        }
        &Command::RaiseStart(position) => {
            let firsts =
                leader.followers().iter().filter_map(|follower| Some(follower.health?.first));
            let mut marks = firsts.chain([journal.first_mark()]).chain(host.snapshot);
            let start =
                marks.find(|mark| mark.position == position && position <= journal.commit());
            let Some(start) = start.filter(|_| host.state.start.is_some()) else {
                return Some(Step::Done(Err(Refusal::NoSuchStart)));
            };
            let end = leader.append(Entry::Start(start), journal, turn)?;
            turn.record(EventKind::StartRaised(start.position), None);
            return Some(applied(end));
        }
        &Command::CloseSession(id) => {
            let Some(session) = host.state.sessions.open.get(&id) else {
                return Some(Step::Done(Ok(0)));
            };
            // A link's session may go once the log that sent through it has.
            let sender = session
                .name
                .strip_prefix(LINK_PREFIX)
                .and_then(|rest| u32::from_str_radix(rest.split('/').next()?, 16).ok());
            if sender.is_some_and(|key| turn.cluster.log_by_key(LogKey(key)).is_some()) {
                return Some(Step::Done(Err(Refusal::LinkSession)));
            }
            // Members of the last release know no other reason that fits.
            let reason = if host.state.start.is_some() {
                CloseReason::ByOperator
            } else {
                CloseReason::Expired
            };
            return leader_state.gateway.close(id, reason, leader, journal, turn).map(applied);
        }
        &Command::ConfChange(goal) => {
            let deadline = turn.now() + 2 * turn.settings.timing.leader_timeout;
            return Some(Step::ConfChange { goal, probe: leader.probe(), deadline, timeout });
        }
        Command::Resign(target) => {
            let membership = journal.membership();
            let in_place = *target != Target::Best
                && Handoff::names(target, me.node, membership)
                && membership.serves(me.node)
                && !leader_state.is_tainted;
            return Some(match in_place {
                true => Step::Done(Ok(me.node.0.into())),
                false => {
                    Step::Choose(Handoff::new(target.clone(), cause, timeout, leader, turn.now()))
                }
            });
        }
        Command::SetPriority(..) | Command::SetZone(..) => journal.membership().clone(),
    };
    let found = match command {
        Command::SetPriority(id, priority) => {
            changed.member_mut(*id).map(|member| member.priority = *priority)
        }
        Command::SetZone(id, zone) if crate::config::check::zone(zone).is_ok() => {
            changed.member_mut(*id).map(|member| member.zone.clone_from(zone))
        }
        _ => return Some(Step::Done(Err(Refusal::UnknownValue))),
    };
    Some(match (found, changed.can_serve()) {
        (None, _) => Step::Done(Err(Refusal::NotMember)),
        (_, false) => Step::Done(Err(Refusal::LastServer)),
        _ => applied(leader.change_membership(changed, journal, turn)?),
    })
}
