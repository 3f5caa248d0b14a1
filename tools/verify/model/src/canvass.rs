//! The canvass, over every network of a few LOOKING members.
//!
//! The canvass changes nothing durable, so it cannot break safety; what it can do is stall.
//! Each member repeats a note about itself and proposes from the latest notes it has heard.
//! With links and logs held still the notes settle, and the properties judge the result.

use stateright::{CheckerBuilder, HasDiscoveries, Model, Property};

use crate::voters::{Id, MAX_VOTERS, Voters, majority};

/// If any member could win a vote, then one stands once the notes have settled.
pub const SOMEONE_STANDS: &str = "someone stands if anyone can win";
/// No election number is spent on a member that cannot win.
pub const NOMINEES_CAN_WIN: &str = "whoever stands can win";
/// Where all hear all, nobody stands but the freshest intact member, ties going by rank.
pub const BEST_STANDS: &str = "on a whole network only the best stands";
/// A member stands although a better one is cut off.
pub const BEST_PASSED_OVER: &str = "an unreachable best member is passed over";

/// Which networks and logs to try.
#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Bounds {
    /// Members, all of them voters.
    #[arg(long, default_value_t = 5)]
    pub voters: u8,
    /// How many degrees of freshness a log may have.
    #[arg(long, default_value_t = 3)]
    pub logs: u8,
    /// The most members that are recovering.
    #[arg(long, default_value_t = 1)]
    pub recovering: u8,
    /// Also try links that work in one direction only.
    #[arg(long)]
    pub one_way: bool,
}

/// A member wrongly counted towards the majority that makes another electable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Flaw {
    /// One whose log is fresher, and which would refuse its vote.
    CountFresher,
    /// One that is heard but does not hear.
    CountDeaf,
    /// One that is recovering, and has no vote.
    CountRecovering,
}

/// What a member tells the others, beside its log's freshness and whether it is recovering.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Note {
    heard: Voters,
    electable: bool,
    proposal: Option<Id>,
}

/// A member, whose rank is its id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Member {
    freshness: u8,
    recovering: bool,
    hears: Voters,
    note: Note,
}

/// A network, its members' logs, and their latest notes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct State {
    members: [Member; MAX_VOTERS],
    /// How many members have been given their log and links.
    placed: u8,
}

/// One step: the first few lay out a network, the rest canvass on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Adds the next member.
    Place {
        /// Higher is fresher.
        freshness: u8,
        /// Whether it has lost its vote for now.
        recovering: bool,
        /// A bit for each earlier member that it hears.
        hears: u8,
        /// A bit for each earlier member that hears it.
        heard_by: u8,
    },
    /// Every member hears the latest notes and rewrites its own.
    Exchange,
}

/// The canvass within some bounds, with at most one rule broken.
#[derive(Clone, Copy, Debug)]
pub struct Canvass {
    bounds: Bounds,
    flaw: Option<Flaw>,
}

impl State {
    fn member(&self, id: Id) -> &Member {
        &self.members[usize::from(id)]
    }

    fn merit(&self, id: Id) -> (u8, Id) {
        (self.member(id).freshness, id)
    }

    fn best_intact(&self) -> Option<Id> {
        let intact = (0..self.placed).filter(|&id| !self.member(id).recovering);
        intact.max_by_key(|&id| self.merit(id))
    }
}

impl Canvass {
    /// Makes the model, or says which bound it cannot hold.
    pub fn new(bounds: Bounds, flaw: Option<Flaw>) -> Result<Self, String> {
        crate::voters::check_count(bounds.voters)?;
        if bounds.logs == 0 {
            return Err("no log is left to try\n  help: set --logs to 1 or more".to_owned());
        }
        Ok(Self { bounds, flaw })
    }

    /// A checker that stops at the first violation.
    pub fn search(self) -> CheckerBuilder<Self> {
        self.checker().finish_when(HasDiscoveries::AnyFailures)
    }

    fn is_majority(&self, ids: impl Iterator<Item = Id>) -> bool {
        ids.count() >= majority(self.bounds.voters).into()
    }

    fn next_note(&self, state: &State, id: Id) -> Note {
        let own = state.member(id);
        let backers = own.hears.iter().filter(|&other| {
            let other = state.member(other);
            (other.freshness <= own.freshness || self.flaw == Some(Flaw::CountFresher))
                && (other.note.heard.contains(id) || self.flaw == Some(Flaw::CountDeaf))
                && (!other.recovering || self.flaw == Some(Flaw::CountRecovering))
        });
        let choices = own.hears.iter().filter(|&other| {
            let other = state.member(other);
            other.note.electable && other.freshness >= own.freshness
        });
        Note {
            heard: own.hears,
            electable: !own.recovering && self.is_majority(backers),
            proposal: choices.max_by_key(|&other| state.merit(other)).filter(|_| !own.recovering),
        }
    }

    fn is_settled(&self, state: &State) -> bool {
        state.placed == self.bounds.voters
            && (0..state.placed).all(|id| self.next_note(state, id) == state.member(id).note)
    }

    fn nominees(&self, state: &State) -> impl Iterator<Item = Id> {
        (0..state.placed).filter(move |&id| {
            let heard = state.member(id).hears.iter();
            self.is_majority(heard.filter(|&other| state.member(other).note.proposal == Some(id)))
        })
    }

    /// The outcome of a real vote, judged from the network itself and not from notes.
    fn can_win(&self, state: &State, id: Id) -> bool {
        let own = state.member(id);
        let votes = own.hears.iter().filter(|&voter| {
            let voter = state.member(voter);
            voter.hears.contains(id) && !voter.recovering && voter.freshness <= own.freshness
        });
        !own.recovering && self.is_majority(votes)
    }
}

impl Model for Canvass {
    type State = State;
    type Action = Action;

    fn init_states(&self) -> Vec<State> {
        vec![State::default()]
    }

    fn actions(&self, state: &State, actions: &mut Vec<Action>) {
        if state.placed == self.bounds.voters {
            actions.push(Action::Exchange);
            return;
        }
        let already = state.members.iter().filter(|member| member.recovering).count();
        let may_recover = already < self.bounds.recovering.into();
        let subsets = 0..1 << state.placed;
        for freshness in 0..self.bounds.logs {
            for recovering in [false, true].into_iter().filter(|&is| !is || may_recover) {
                for hears in subsets.clone() {
                    let back = subsets.clone().filter(|&by| self.bounds.one_way || by == hears);
                    actions.extend(back.map(|heard_by| Action::Place {
                        freshness,
                        recovering,
                        hears,
                        heard_by,
                    }));
                }
            }
        }
    }

    fn next_state(&self, state: &State, action: Action) -> Option<State> {
        let mut next = state.clone();
        match action {
            Action::Place { freshness, recovering, hears, heard_by } => {
                let id = state.placed;
                let hears = Voters::from_bits(hears).with(id);
                next.members[usize::from(id)] =
                    Member { freshness, recovering, hears, note: Note::default() };
                for other in Voters::from_bits(heard_by).iter() {
                    next.members[usize::from(other)].hears = state.member(other).hears.with(id);
                }
                next.placed += 1;
            }
            Action::Exchange => {
                for id in 0..state.placed {
                    next.members[usize::from(id)].note = self.next_note(state, id);
                }
            }
        }
        Some(next)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always(SOMEONE_STANDS, |model: &Self, state: &State| {
                !model.is_settled(state)
                    || model.nominees(state).next().is_some()
                    || !(0..state.placed).any(|id| model.can_win(state, id))
            }),
            Property::always(NOMINEES_CAN_WIN, |model: &Self, state: &State| {
                model.nominees(state).all(|id| model.can_win(state, id))
            }),
            Property::always(BEST_STANDS, |model: &Self, state: &State| {
                let is_whole =
                    (0..state.placed).all(|id| state.member(id).hears.count() == state.placed);
                !is_whole || model.nominees(state).all(|id| Some(id) == state.best_intact())
            }),
            Property::sometimes(BEST_PASSED_OVER, |model: &Self, state: &State| {
                model.nominees(state).any(|id| Some(id) != state.best_intact())
            }),
        ]
    }
}

impl std::fmt::Display for State {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        for id in 0..self.placed {
            let Member { freshness, recovering, hears, note } = self.member(id);
            let hears: Vec<_> = hears.iter().filter(|&other| other != id).collect();
            let recovering = if *recovering { ", recovering" } else { "" };
            let proposal = note.proposal.map_or("nobody".to_owned(), |id| id.to_string());
            writeln!(
                f,
                "member {id}: log {freshness}{recovering}, hears {hears:?}, proposes {proposal}"
            )?;
        }
        Ok(())
    }
}
