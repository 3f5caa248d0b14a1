//! What a test can see of the logs.

use std::ops::Range;
use std::time::Duration;

use viesti_engine::internals::{self, LogKey, Member};
use viesti_engine::{Epoch, NodeId};

use super::relay::look;
use super::{Books, Campaign, Shards, Tag};
use crate::Coverage;

/// Beyond this many logs, the standings leave out the settled ones.
const MOST_LISTED: usize = 16;

impl Shards {
    /// The ids of all nodes, spare ones too.
    pub fn node_ids(&self) -> Range<u16> {
        0..self.hosts.len() as u16
    }

    /// The name of each log that is founded and not removed, but for the built-in one.
    pub fn log_names(&self) -> Vec<String> {
        let logs = (0..self.logs.len() - 1).filter(|log| self.exists(*log));
        logs.map(|log| self.logs[log].settings.name.clone()).collect()
    }

    pub(super) fn exists(&self, log: usize) -> bool {
        let (key, roster) = (self.logs[log].settings.key, self.roster());
        let is_founded = || roster.holders(key).is_some() && !roster.is_unfounded(key);
        let is_first = log < internals::logs(&self.file).len() || log + 1 == self.logs.len();
        !roster.is_log_gone(key) && (is_first || is_founded())
    }

    /// How much time has passed.
    pub fn now(&self) -> Duration {
        Duration::from_nanos(self.now)
    }

    /// Whether the node has a process, frozen or not.
    pub fn is_running(&self, node: u16) -> bool {
        self.hosts[usize::from(node)].process.is_some()
    }

    /// A node's member of a log, if it holds the log and runs.
    pub fn member(&self, log: &str, node: u16) -> Option<&Member> {
        self.member_at(self.index_of(log), node)
    }

    /// The leader of the log's newest epoch, if it has applied its epoch start. One that is frozen
    /// or cut off counts until it steps down or another leads.
    pub fn leader(&self, log: &str) -> Option<u16> {
        self.leader_at(self.index_of(log))
    }

    /// The leader of each log but the built-in one.
    pub fn leaders(&self) -> Vec<Option<u16>> {
        (0..self.logs.len() - 1).map(|log| self.leader_at(log)).collect()
    }

    /// The newest epoch of each log, the built-in one last.
    pub fn epochs(&self) -> Vec<Option<Epoch>> {
        self.logs.iter().map(|log| log.checks.newest_leader().map(|(epoch, _)| epoch)).collect()
    }

    /// Whether the log's members have told each other nothing for ten heartbeats.
    pub fn is_quiet(&self, log: &str) -> bool {
        let log = &self.logs[self.index_of(log)];
        self.now > log.spoke_at + 10 * log.settings.timing.heartbeat()
    }

    /// Whether in every log each running member with a seat follows one leader and has applied its
    /// whole log.
    pub fn is_settled(&self) -> bool {
        (0..self.logs.len()).rev().all(|log| self.is_settled_at(log))
    }

    /// Whether the node has its vote in every log that seats it, and all their history on its disk.
    pub(super) fn is_whole(&self, node: u16) -> bool {
        let host = &self.hosts[usize::from(node)];
        let Some(process) = &host.process else { return false };
        self.logs.iter().enumerate().all(|(index, log)| {
            let Some(seat) = log.checks.committed_seats().iter().find(|it| it.id.0 == node) else {
                return true;
            };
            let directory = process.directory.log_path(&log.settings.name);
            process.member(index).is_some_and(|member| {
                (seat.incarnation == member.replica.ballot.record.incarnation && !seat.regaining)
                    // No setting hastens the built-in log's scrub, which a run does not last for.
                    && (log.settings.is_catalog() || log.checks.is_stored(&host.fs, &directory, member.journal.archived()))
            })
        })
    }

    /// The books of the log's running member that has applied most. Empty if none runs.
    pub fn books(&self, log: &str) -> Books {
        let log = self.index_of(log);
        let applied = |node: &u16| self.member_at(log, *node).map(|it| it.applier.applied());
        let node = self.node_ids().max_by_key(applied);
        node.and_then(|node| self.books_at(log, node)).unwrap_or_default()
    }

    /// The latest rebalance, as far as any node has applied it.
    pub fn campaign(&self) -> Option<&Campaign> {
        self.moves.view.campaign.as_ref()
    }

    /// A node's tag, as far as any node has applied it.
    pub fn tag_of(&self, node: u16) -> Option<Tag> {
        self.moves.view.tags.get(&NodeId(node)).copied()
    }

    /// The most handoffs that a leader of the built-in log has had under way at once.
    pub fn most_moves_at_once(&self) -> usize {
        self.moves.most_at_once
    }

    /// How often each fault and rare path has been reached.
    pub fn coverage(&self) -> &Coverage {
        &self.coverage
    }

    /// The name of the log that a move concerns.
    pub fn name_of(&self, step: &super::Step) -> &str {
        &self.logs[self.index_of_key(LogKey(step.log))].settings.name
    }

    pub(super) fn index_of(&self, name: &str) -> usize {
        self.index_of_key(LogKey::of(name))
    }

    pub(super) fn index_of_key(&self, key: LogKey) -> usize {
        *self.by_key.get(&key).expect("the cluster has that log")
    }

    pub(super) fn books_at(&self, log: usize, node: u16) -> Option<Books> {
        let process = self.hosts[usize::from(node)].process.as_ref()?;
        Some(look(&process.slots[process.indices.get(&log)?].books).clone())
    }

    fn member_at(&self, log: usize, node: u16) -> Option<&Member> {
        self.hosts[usize::from(node)].process.as_ref()?.member(log)
    }

    fn leader_at(&self, log: usize) -> Option<u16> {
        let (epoch, node) = self.logs[log].checks.newest_leader()?;
        let member = self.member_at(log, node)?;
        let leader = member.replica.leader()?;
        let serves = leader.epoch == epoch
            && leader.ending().is_none()
            && leader.start_end()? <= member.applier.applied();
        serves.then_some(node)
    }

    fn is_settled_at(&self, log: usize) -> bool {
        let leader = self.leader_at(log).and_then(|node| self.member_at(log, node));
        let Some(leader) = leader else { return !self.exists(log) };
        let seats = leader.journal.membership().seats.iter();
        !self.exists(log)
            || seats.filter_map(|seat| self.member_at(log, seat.id.0)).all(|member| {
                member.applier.applied() == leader.journal.end()
                    && member.replica.epoch() == leader.replica.epoch()
                    && (member.replica.leader().is_some() || member.replica.following().is_some())
                    && !member.replica.ballot.record.recovering
            })
    }

    /// A line for each running member that says where it stands.
    pub(super) fn standings(&self) -> String {
        let line = |(log, node): (usize, u16)| {
            let member @ Member { journal, replica, .. } = self.member_at(log, node)?;
            let books = self.books_at(log, node).filter(|_| replica.leader().is_some());
            Some(format!(
                "{} on node {node}: {} in {}; appended {}, committed {}, applied {}; {:?}, {}{}\n",
                self.logs[log].settings.name,
                replica.role(journal, NodeId(node)),
                replica.epoch(),
                journal.end(),
                journal.commit(),
                member.applier.applied(),
                replica.ballot.record,
                crate::inspect::seats(journal),
                books.map(|books| format!("; {books:?}")).unwrap_or_default(),
            ))
        };
        let listed = |log: &usize| self.logs.len() <= MOST_LISTED || !self.is_settled_at(*log);
        let logs = (0..self.logs.len()).filter(listed).take(MOST_LISTED);
        logs.flat_map(|log| self.node_ids().map(move |node| (log, node))).filter_map(line).collect()
    }
}
