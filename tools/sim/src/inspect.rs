//! What a test can see of the nodes.

use viesti_engine::internals::{Happening, Journal, LogCounter, LogSettings, MAX_VOTERS, Member};
use viesti_engine::{Epoch, Error, NodeId, Role};

use crate::{Coverage, Sim};

impl Sim {
    /// The log's settings.
    pub fn settings(&self) -> &LogSettings {
        &self.log
    }

    /// Whether the node has a process, frozen or not.
    pub fn is_running(&self, node: u16) -> bool {
        self.running(node).is_some()
    }

    pub(crate) fn running(&self, node: u16) -> Option<&Member> {
        Some(self.hosts[usize::from(node)].process.as_ref()?.member())
    }

    /// A running node's journal, consensus and applier.
    #[track_caller]
    pub fn member(&self, node: u16) -> &Member {
        let Some(member) = self.running(node) else { panic!("node {node} is not running") };
        member
    }

    /// A running node's role.
    #[track_caller]
    pub fn role(&self, node: u16) -> Role {
        let member = self.member(node);
        member.replica.role(&member.journal, NodeId(node))
    }

    /// The roles of running nodes.
    #[track_caller]
    pub fn roles(&self, nodes: &[u16]) -> Vec<Role> {
        nodes.iter().map(|node| self.role(*node)).collect()
    }

    /// The epoch that a running node leads or follows, or last did.
    #[track_caller]
    pub fn epoch(&self, node: u16) -> Epoch {
        self.member(node).replica.epoch()
    }

    /// Whether a running node may have lost data and has not got it back.
    #[track_caller]
    pub fn is_recovering(&self, node: u16) -> bool {
        self.member(node).replica.ballot.record.recovering
    }

    /// The leader of the newest epoch, if it has applied its epoch start and is no caretaker.
    /// One that is cut off counts until it steps down or another leads.
    pub fn leader(&self) -> Option<u16> {
        let (epoch, node) = self.checks.newest_leader()?;
        let member = self.running(node)?;
        let leader = member.replica.leader()?;
        let serves = leader.epoch == epoch
            && leader.ending().is_none()
            && leader.start_end()? <= member.applier.applied()
            && member.journal.membership().serves(NodeId(node));
        serves.then_some(node)
    }

    /// The nodes other than `node`.
    pub fn others(&self, node: u16) -> Vec<u16> {
        self.nodes().filter(|other| *other != node).collect()
    }

    /// Whether every running node follows one leader, has applied its whole log and is intact.
    pub fn is_settled(&self) -> bool {
        let Some(leader) = self.leader().map(|node| self.member(node)) else { return false };
        let leads = |member: &Member| member.replica.leader().is_some();
        self.nodes().filter_map(|node| self.running(node)).all(|member| {
            member.applier.applied() == leader.journal.end()
                && member.replica.epoch() == leader.replica.epoch()
                && (leads(member) || member.replica.following().is_some())
                && !member.replica.ballot.record.recovering
        })
    }

    /// Whether the leader gives each founding voter, as it runs now, its vote.
    pub fn has_all_votes(&self) -> bool {
        self.leader().is_some_and(|leader| self.seats_all(self.member(leader)))
    }

    /// Whether the node has caught up with a leader, and every node has on disk a committed replica
    /// set that gives it the seat that it is due, if any.
    pub(crate) fn is_reinstated(&self, node: u16) -> bool {
        let Some((own, leader)) = self.running(node).zip(self.leader()) else { return false };
        let (ballot, leader) = (&own.replica.ballot, self.member(leader));
        let seats_it = |journal: &Journal| {
            let seat = journal.membership().seat(NodeId(node));
            seat.is_none_or(|it| it.incarnation == ballot.record.incarnation && !it.regaining)
                && journal.membership_settled()
                && journal.outline().membership().is_some_and(|(at, _)| *at < journal.archived())
        };
        (ballot.is_synced() && !ballot.record.recovering)
            && own.replica.epoch() == leader.replica.epoch()
            && own.applier.applied() >= leader.journal.commit()
            && self.nodes().all(|other| self.running(other).is_some_and(|it| seats_it(&it.journal)))
    }

    /// Whether the node runs, and its files hold all that it has archived and no retention released.
    pub fn stores_history(&self, node: u16) -> bool {
        let (fs, directory) = (&self.hosts[usize::from(node)].fs, self.log_directory(node));
        self.running(node)
            .is_some_and(|it| self.checks.is_stored(fs, &directory, it.journal.archived()))
    }

    fn seats_all(&self, judge: &Member) -> bool {
        let set = judge.journal.membership();
        // A forced observer takes a vote too, so the last of seven founders finds no room.
        let is_full = set.voters().count() == MAX_VOTERS;
        self.log.founders.voters().all(|seat| {
            self.running(seat.id.0).is_some_and(|member| {
                set.votes(seat.id, member.replica.ballot.record.incarnation)
                    || (is_full && set.seat(seat.id).is_some_and(|seat| seat.regaining))
            })
        })
    }

    pub(crate) fn knows_of_damage(&self, node: u16) -> bool {
        let counters = self.hosts[usize::from(node)].control.log_counters(0);
        counters.is_some_and(|counters| counters.get(LogCounter::Damaged as usize) > 0)
    }

    /// Whether the node's log begins at 0, or its disk has an intact snapshot to start from.
    pub(crate) fn stores_start(&self, node: u16) -> bool {
        let Some(first) = self.running(node).map(|member| member.journal.first()) else {
            return false;
        };
        let fs = self.hosts[usize::from(node)].fs.clone();
        let snapshots =
            viesti_archive::Snapshots::inspect(fs, &self.log_directory(node)).ok().flatten();
        first == 0
            || snapshots.is_some_and(|snapshots| {
                let mut positions = snapshots.list().into_iter().flatten();
                positions.any(|position| position >= first && snapshots.check(position).is_ok())
            })
    }

    /// Everything that the node has recorded, in all its runs.
    pub fn events(&self, node: u16) -> &[Happening] {
        &self.hosts[usize::from(node)].events
    }

    /// How many events of all nodes are `wanted`.
    pub fn count_events(&self, wanted: impl Fn(&Happening) -> bool) -> usize {
        self.hosts.iter().flat_map(|host| &host.events).filter(|event| wanted(event)).count()
    }

    /// What stopped the node's last process, or kept it from starting.
    pub fn failure(&self, node: u16) -> Option<&Error> {
        self.hosts[usize::from(node)].failure.as_ref()
    }

    /// A counter of the node's control file, by its label. Counts add up over the node's runs.
    #[track_caller]
    pub fn counter(&self, node: u16, label: &str) -> u64 {
        let mut counters = self.hosts[usize::from(node)].control.counters().into_iter();
        counters.find(|counter| counter.label == label).expect("no counter has that label").value
    }

    /// Every message that has been committed, in the log's order.
    pub fn committed(&self) -> Vec<Vec<u8>> {
        self.checks.committed_messages()
    }

    /// How often each fault and rare path has been reached.
    pub fn coverage(&self) -> &Coverage {
        &self.coverage
    }

    /// A line for each node that says where it stands.
    pub fn standings(&self) -> String {
        let line = |node| match self.running(node) {
            None => format!("node {node}: down\n"),
            Some(member @ Member { journal, replica, .. }) => format!(
                "node {node}: {} in {}, {:?}; log from {} to {:?}, snapshot {:?}, {:?}, committed {}, applied {}, archived {}; {:?}, {}\n",
                self.role(node),
                replica.epoch(),
                member.life,
                journal.first(),
                journal.log_end(),
                member.applier.snapshot,
                member.applier.standing().activity,
                journal.commit(),
                member.applier.applied(),
                journal.archived(),
                replica.ballot.record,
                seats(journal),
            ),
        };
        self.nodes().map(line).collect()
    }
}

/// The voters and observers of a member's replica set.
pub(crate) fn seats(journal: &Journal) -> String {
    let ids = |voter: bool| {
        let seats = journal.membership().seats.iter().filter(|seat| seat.voter == voter);
        seats.map(|seat| seat.id.0).collect::<Vec<_>>()
    };
    format!("voters {:?}, observers {:?}", ids(true), ids(false))
}
