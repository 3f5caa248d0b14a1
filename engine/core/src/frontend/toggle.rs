//! Watches one log's control toggle in shared memory.

use viesti_transport::control::{Toggle, toggle};

use crate::types::{Membership, NodeId, Refusal};
use crate::wire::{Command, Target};

const DONE: u32 = 1;
/// With this bit, RESIGN's target is the best member of the named node's zone.
const ZONE_OF: u64 = 1 << 31;

/// A toggle, and the value that the agent last left in it. Any other is a request.
pub struct ToggleWatch {
    toggle: Toggle,
    resting: u64,
}

impl ToggleWatch {
    /// Forgets whatever was written while no node ran.
    pub fn new(toggle: Toggle) -> Self {
        toggle.store(toggle::INACTIVE);
        Self { toggle, resting: toggle::INACTIVE }
    }

    /// Where the toggle lies in the control file.
    pub fn offset(&self) -> u64 {
        self.toggle.offset()
    }

    /// The value that somebody has written, if any.
    pub fn request(&self) -> Option<u64> {
        Some(self.toggle.load()).filter(|value| *value != self.resting)
    }

    /// The toggle's value with no request in it. `suspended` is `None` except on a ready leader.
    pub fn resting_value(suspended: Option<bool>) -> u64 {
        suspended.map_or(toggle::INACTIVE, |suspended| {
            if suspended { toggle::SUSPEND } else { toggle::NEUTRAL }
        })
    }

    /// Moves the toggle to a new resting value, unless a request lies in it.
    pub fn rest_at(&mut self, value: u64) {
        if value != self.resting && self.toggle.compare_and_swap(self.resting, value) {
            self.resting = value;
        }
    }

    /// Writes the outcome of `request`, then puts the toggle back, unless another request has
    /// overwritten it.
    pub fn answer(&mut self, request: u64, outcome: Result<u64, Refusal>, resting: u64) {
        self.toggle.write_outcome(outcome.map_or_else(Refusal::code, |_| DONE));
        self.toggle.compare_and_swap(request, resting);
        self.resting = resting;
    }

    /// What a value asks for.
    pub fn decode(value: u64, membership: &Membership) -> Result<Command, Refusal> {
        let member = |high: u64| {
            let id = high.checked_sub(1).and_then(|id| u16::try_from(id).ok());
            id.and_then(|id| membership.member(NodeId(id))).ok_or(Refusal::NotMember)
        };
        Ok(match (value & u64::from(u32::MAX), value >> 32) {
            (toggle::SUSPEND, 0) => Command::Suspend,
            (toggle::RESUME, 0) => Command::Resume,
            (toggle::SNAPSHOT, 0) => Command::Snapshot,
            (toggle::SHUTDOWN, 0) => Command::Shutdown,
            (toggle::ABORT, 0) => Command::Abort,
            (toggle::RESIGN, 0) => Command::Resign(Target::Best),
            (toggle::RESIGN, high) if high & ZONE_OF == 0 => {
                Command::Resign(Target::Node(member(high)?.id))
            }
            (toggle::RESIGN, high) => {
                Command::Resign(Target::Zone(member(high & !ZONE_OF)?.zone.clone()))
            }
            _ => return Err(Refusal::UnknownValue),
        })
    }
}
