//! Finds the zone that another log's leader stands in, for `placement = "follow"`.

use std::sync::Arc;

use crate::agent::{Turn, Zone};
use crate::journal::Membership;
use crate::talk::{Heard, Locator};
use crate::wire::Request;

/// Every member of a following log watches, so that an election already favours the right zone.
#[derive(Default)]
pub struct Follow {
    /// The zone of the other log's last known leader, or empty.
    pub zone: Zone,
    locator: Option<Locator>,
    ask_at: u64,
}

impl Follow {
    /// Takes a response, which may be from the other log.
    pub fn hear(&mut self, heard: &Heard<'_>, own: &Membership) {
        let Some(locator) = self.locator.as_mut().filter(|locator| locator.log.key == heard.log)
        else {
            return;
        };
        locator.hear(heard);
        // A node of both logs stands where this log says, which an operator may have changed.
        let seat = locator
            .leader
            .and_then(|leader| own.seat(leader).or(locator.log.founders.seat(leader)));
        if let Some(zone) = seat.and_then(|seat| Zone::from(&seat.zone).ok()) {
            self.zone = zone;
        }
    }

    /// Asks who leads the other log, once each leader timeout.
    pub fn poll(&mut self, turn: &mut Turn<'_>) {
        let Some(key) = turn.settings.follow else { return };
        if self.locator.is_none() {
            self.locator = turn.cluster.log_by_key(key).map(|log| Locator::new(Arc::clone(log)));
            turn.listen(key);
        }
        let Some(locator) = &mut self.locator else { return };
        if turn.alarm.due(self.ask_at) {
            self.ask_at = turn.now() + turn.settings.timing.leader_timeout;
            turn.alarm.wake_by(self.ask_at);
            for seat in &locator.log.founders.seats {
                turn.outbox.send(crate::wire::Address::Node(seat.id), key, &Request::Hello);
            }
        }
    }
}
