//! What an operator's slip, or bad memory, can do to a node's files and its service.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use viesti_archive::Snapshots;
use viesti_archive::memory::{Image, PutBack};
use viesti_engine::internals::{self, Incarnation};
use viesti_engine::{Cluster, NodeId};
use viesti_transport::term::TermBuffers;

use crate::flaw::Flaw;
use crate::{Reached, Sim};

/// Which service a node is started with.
#[derive(Copy, Clone, Debug, Default, Eq, PartialEq)]
pub enum Deployed {
    /// The log's own.
    #[default]
    Right,
    /// None, so that it takes the log for a plain one.
    Nothing,
    /// Another one, which reads the same snapshots and gives other replies.
    Other,
}

/// A copy of a node's disk and term buffers.
#[derive(Clone)]
pub struct Backup {
    pub(crate) disk: Image,
    pub(crate) terms: TermsCopy,
    /// How many times the node had started.
    pub(crate) starts: u32,
}

/// The content of term buffers. The default is that of a file that is missing.
#[derive(Clone, Default)]
pub(crate) struct TermsCopy {
    owner: u64,
    start: u64,
    bytes: Vec<u8>,
}

impl TermsCopy {
    fn of(terms: &TermBuffers) -> Self {
        let owner = terms.owner().unwrap_or(0);
        let mut copy = Self { owner, start: terms.released(), bytes: Vec::new() };
        while copy.end() < terms.end() {
            copy.bytes.extend(terms.slice(copy.end(), terms.end()));
        }
        copy
    }

    pub fn end(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }

    pub fn write_to(&self, terms: &mut TermBuffers) {
        assert!(terms.reset(self.owner, self.start), "a process holds them");
        for piece in self.bytes.chunks(64) {
            let end = terms.end();
            terms.slice_mut(end, piece.len()).expect("it fitted before").copy_from_slice(piece);
            terms.publish(end + piece.len() as u64);
        }
    }
}

impl Sim {
    /// Where on its disk the node keeps everything.
    pub fn directory(&self, node: u16) -> PathBuf {
        self.cluster.data_directory(NodeId(node)).expect("there is such a node")
    }

    /// Copies the node's disk and term buffers at one instant, whether it runs or not.
    pub fn back_up(&self, node: u16) -> Backup {
        let host = &self.hosts[usize::from(node)];
        let terms = self.running(node).map(|member| member.journal.terms()).or(host.terms.as_ref());
        Backup {
            disk: host.fs.image(),
            terms: terms.map(TermsCopy::of).unwrap_or_default(),
            starts: self.sightings.starts(node),
        }
    }

    /// Deletes a file or a directory, whether the node runs or not.
    pub fn delete(&mut self, node: u16, path: &Path) {
        let fault = self.by_state(node, Reached::DeletedRunning, Reached::DeletedStopped);
        self.deal(fault, &format!("delete {} on", path.display()), node);
        self.sightings.forgets(node);
        self.disk(node).delete(path);
    }

    /// Puts a file or a directory back from a copy, whether the node runs or not.
    pub fn put_back(&mut self, node: u16, backup: &Backup, path: &Path, how: PutBack) {
        let fault = match how {
            PutBack::AsNew => {
                self.by_state(node, Reached::ReplacedRunning, Reached::ReplacedStopped)
            }
            PutBack::InPlace => {
                self.by_state(node, Reached::OverwrittenRunning, Reached::OverwrittenStopped)
            }
            PutBack::Exactly => Reached::VolumeRolledBack,
        };
        let what = format!("put back {} from run {}, {how:?}, on", path.display(), backup.starts);
        self.deal(fault, &what, node);
        self.sightings.forgets(node);
        self.checks.rolled_back(node, how != PutBack::AsNew);
        self.disk(node).put_back(&backup.disk, path, how);
    }

    fn by_state(&self, node: u16, running: Reached, stopped: Reached) -> Reached {
        if self.is_running(node) { running } else { stopped }
    }

    /// Deletes the node's term buffers, or replaces them with a copy. A process that runs keeps
    /// those that it has mapped.
    pub fn replace_terms(&mut self, node: u16, backup: Option<&Backup>) {
        self.checks.tampered(node);
        let host = match backup {
            Some(_) => self.deal(Reached::TermsPutBack, "put back the term buffers of", node),
            None => self.deal(Reached::TermsDeleted, "delete the term buffers of", node),
        };
        let copy = backup.map(|backup| backup.terms.clone()).unwrap_or_default();
        match &mut host.terms {
            Some(terms) => copy.write_to(terms),
            None => host.next_terms = Some(copy),
        }
    }

    /// Wipes the node and formats it again, as an init container would.
    pub fn format_again(&mut self, node: u16) {
        self.wipe(node);
        self.deal(Reached::FormattedAgain, "format", node);
        self.format_alone(node);
    }

    /// Formats each node by itself, in place of the format that they shared. None has started yet.
    pub fn format_separately(&mut self) {
        self.note("format each node by itself");
        self.coverage.hit(Reached::FormattedSeparately);
        for node in self.nodes() {
            self.hosts[usize::from(node)].fs.delete(&self.directory(node));
            self.format_alone(node);
        }
    }

    fn format_alone(&mut self, node: u16) {
        let (host, own) =
            (&self.hosts[usize::from(node)], Incarnation::newcomer(self.random.u64(..)));
        crate::host::format(&host.fs, &host.file, NodeId(node), own);
    }

    /// Moves the directory of every node, all cleanly stopped, to another file system.
    pub fn move_directories(&mut self) {
        self.note("move every node's directory");
        self.coverage.hit(Reached::DirectoriesMoved);
        for node in self.nodes() {
            assert!(!self.is_running(node), "node {node} runs");
            let fs = &self.hosts[usize::from(node)].fs;
            fs.put_back(&fs.image(), &self.directory(node), PutBack::AsNew);
            self.checks.moved(node);
        }
    }

    /// From its next start, the node's cluster file gives the log these replicas, or else is the
    /// same as the others'.
    pub fn set_replicas(&mut self, node: u16, replicas: Option<&[u16]>) {
        let Some(replicas) = replicas else {
            self.mend("correct the cluster file of", node).file = self.cluster.clone();
            return;
        };
        let name = &self.log.name;
        let text = format!("{}[[log]]\nname = {name:?}\nreplicas = {replicas:?}\n", self.file_text);
        let file = Cluster::parse(&text, "/".as_ref()).unwrap_or_else(|error| panic!("{error}"));
        let what = format!("write `replicas = {replicas:?}` in the cluster file of");
        self.deal(Reached::FilesDiffer, &what, node).file = file;
    }

    /// Whether the log is under way, and the node stopped with nothing in its term buffers.
    pub(crate) fn may_change_terms(&self, node: u16) -> bool {
        let terms = self.hosts[usize::from(node)].terms.as_ref();
        terms.is_some_and(|terms| terms.owner().is_none_or(|run| run == 0))
            && self
                .leader()
                .is_some_and(|leader| self.member(leader).applier.state.max_message.is_some())
    }

    /// Gives a stopped node longer terms than the others have, and with them a greater `max_message`.
    pub fn lengthen_terms(&mut self, node: u16, term_length: usize) {
        let lines = self.file_text.lines().filter(|line| !line.starts_with("term_length"));
        let lines = lines.filter(|line| !line.starts_with("reply_limit"));
        let text = format!("term_length = {term_length}\n{}", lines.collect::<Vec<_>>().join("\n"));
        let file = Cluster::parse(&text, "/".as_ref()).unwrap_or_else(|error| panic!("{error}"));
        let host = self.deal(
            Reached::SettingsDiffer,
            &format!("make terms {term_length} bytes long on"),
            node,
        );
        (host.terms, host.file) =
            (Some(crate::host::term_buffers(&internals::logs(&file)[0])), file);
    }

    pub(crate) fn log_of(&self, node: u16) -> Arc<internals::LogSettings> {
        Arc::clone(&internals::logs(&self.hosts[usize::from(node)].file)[0])
    }

    /// Chooses the service that the node runs from its next start.
    pub fn deploy(&mut self, node: u16, service: Deployed) {
        let host = match service {
            Deployed::Right => self.mend("deploy the right service on", node),
            Deployed::Nothing => self.deal(Reached::NoService, "deploy no service on", node),
            Deployed::Other => self.deal(Reached::OtherService, "deploy another service on", node),
        };
        host.deployed = service;
    }

    /// Corrupts the state of the node's ledger at its next message. That shows in its replies after
    /// `delay` more.
    pub fn corrupt_state(&mut self, node: u16, delay: u16) {
        let what = format!("corrupt the state, to show after {delay} messages, of");
        self.deal(Reached::StateCorrupted, &what, node).probe.inject(Flaw::new(node, delay));
    }

    /// As [`corrupt_state`](Self::corrupt_state), in a stopped node's newest snapshot, whose checksums
    /// stay right. False if it has none that is sound, or no room.
    pub fn corrupt_snapshot(&mut self, node: u16, delay: u16) -> bool {
        let rewrite = || {
            let snapshots = self.snapshots(node)?;
            let mut reader = snapshots.read(snapshots.list().ok()?.pop()?).ok()?;
            let mut bytes = Vec::new();
            reader.read_to_end(&mut bytes).ok().filter(|_| Flaw::split(&bytes).1.is_none())?;
            bytes.extend(Flaw::new(node, delay).to_bytes());
            let mut writer = snapshots.create(reader.mark()).ok()?;
            writer.write_all(&bytes).ok()?;
            writer.finish().ok()
        };
        let done = rewrite().is_some();
        if done {
            let what = format!("corrupt the snapshot, to show after {delay} messages, of");
            self.deal(Reached::SnapshotCorrupted, &what, node);
        }
        done
    }

    fn snapshots(&self, node: u16) -> Option<Snapshots<viesti_archive::memory::MemoryFs>> {
        let fs = self.hosts[usize::from(node)].fs.clone();
        Snapshots::inspect(fs, &self.log_directory(node)).ok()?
    }

    /// For each of the node's snapshots, oldest first, whether it holds a corrupt state.
    pub(crate) fn flawed_snapshots(&self, node: u16) -> Vec<bool> {
        let Some(snapshots) = self.snapshots(node) else { return Vec::new() };
        let is_flawed = |position| {
            let mut bytes = Vec::new();
            snapshots.read(position).is_ok_and(|mut file| file.read_to_end(&mut bytes).is_ok())
                && Flaw::split(&bytes).1.is_some()
        };
        snapshots.list().unwrap_or_default().into_iter().map(is_flawed).collect()
    }
}
