//! Finds the zone that another log's leader stands in, for `placement = "follow"`.

use std::sync::Arc;

use crate::client_proto::{Incoming, Locator};
use crate::config::ClusterConfig;
use crate::step::{StepContext, Zone};
use crate::types::{Instant, Membership};
use crate::wire::Request;

/// Every member of a following log watches, so that an election already favours the right zone.
#[derive(Default)]
pub struct Follow {
    /// The zone of the other log's last known leader, or empty.
    pub zone: Zone,
    locator: Option<Locator>,
    ask_at: Instant,
}

impl Follow {
    /// Takes a response, which may be from the other log.
    pub fn handle_response(
        &mut self,
        incoming: &Incoming<'_>,
        own: &Membership,
        cluster: &ClusterConfig,
    ) {
        let Some(locator) = self.locator.as_mut().filter(|locator| locator.log.key == incoming.log)
        else {
            return;
        };
        locator.handle_response(incoming);
        // Prefer the zone in this log's replica set, which an operator may have changed.
        let Some(leader) = locator.leader else { return };
        let zone = own
            .member(leader)
            .map(|member| &member.zone)
            .or(cluster.find(leader).map(|node| &node.zone));
        if let Some(zone) = zone.and_then(|zone| Zone::from(zone).ok()) {
            self.zone = zone;
        }
    }

    /// The cluster metadata has changed.
    pub fn handle_metadata(&mut self, cluster: &ClusterConfig) {
        self.locator.iter_mut().for_each(|locator| locator.handle_metadata(cluster));
    }

    /// Asks who leads the other log, once each leader timeout.
    pub fn poll(&mut self, cx: &mut StepContext<'_>) {
        let Some(key) = cx.node.settings.follow else { return };
        if self.locator.is_none() {
            self.locator = cx.node.cluster.log_by_key(key).map(|log| Locator::new(Arc::clone(log)));
            cx.effects.listen(key);
        }
        let Some(locator) = &mut self.locator else { return };
        if cx.step.alarm.due(self.ask_at) {
            self.ask_at = cx.step.now() + cx.node.settings.timing.leader_timeout;
            cx.step.alarm.wake_by(self.ask_at);
            for id in &locator.log.holders {
                cx.effects.outbox.send(crate::wire::Address::Node(*id), key, &Request::Hello);
            }
        }
    }
}
