//! The operator's last resort, done on a stopped node's files.

use std::sync::Arc;

use viesti_archive::NodeDirectory;
use viesti_archive::memory::MemoryFs;
use viesti_core::storage::{Done, Store, Task, metadata_file};
use viesti_core::types::{Durability, LogSettings, NodeId, Result, Run};
use viesti_core::{recovery, service};
use viesti_transport::frame::Mark;

use crate::host::{START_NS, term_buffers};
use crate::{Reached, Sim};

impl Sim {
    /// Kills the node and makes it the only voter of all its logs, as `force-recover` does. It
    /// stays stopped.
    #[track_caller]
    pub fn force_recover(&mut self, node: u16) {
        self.crash(node);
        self.note(format_args!("force the recovery of node {node}"));
        self.coverage.hit(Reached::Forced);
        self.force_all(node).unwrap_or_else(|error| panic!("{error}"));
    }

    fn force_all(&mut self, node: u16) -> Result<()> {
        let (id, run) = (NodeId(node), Run(self.random.u64(1..)));
        let host = &self.hosts[usize::from(node)];
        let directory = recovery::open_directory(&host.fs, &host.file, id, run)?;
        let mut known = metadata_file::amended(&host.fs, &host.file, id)?;
        let (logs, mut metadata_log_ns) = (self.held_by(&known, node), 0);
        if self.has_metadata_log {
            let wall_ns = (START_NS + self.now).saturating_add_signed(host.clock_offset_ns);
            metadata_log_ns = recovery::reassert(&mut known, id, &logs, wall_ns)? + 1;
            let records = known.metadata.clone().into();
            metadata_file::save(&host.fs, &self.directory(node), &host.file, records)?;
            self.forget_metadata_log(known);
        }
        logs.iter().try_for_each(|log| {
            let time_ns = if log.is_metadata_log() { metadata_log_ns } else { 0 };
            self.force((node, run), &directory, log, time_ns)
        })
    }

    fn force(
        &mut self,
        (node, run): (u16, Run),
        directory: &NodeDirectory<MemoryFs>,
        settings: &LogSettings,
        time_ns: u64,
    ) -> Result<()> {
        let (log, host) = (self.by_key[&settings.key], &mut self.hosts[usize::from(node)]);
        let settings = Arc::new(LogSettings { durability: Durability::Disk, ..settings.clone() });
        let terms = host.terms.remove(&log).unwrap_or_else(|| term_buffers(&settings));
        let skimmer = Box::new(service::snapshot::StateSkipper);
        let (recovered, mut store) =
            recovery::recover(&host.fs, directory, &settings, terms, skimmer, run)?;
        let read = |store: &mut Store<_>, position| match store.execute(Task::Read(position)) {
            Some(Done::Read(_, Some(chunk))) => chunk,
            _ => panic!("node {node} cannot read its log at {position}"),
        };
        let end = read(&mut store, u64::MAX);
        let from = Mark { position: end.start, chain: end.chain };
        store.force(recovered, NodeId(node), time_ns)?;
        let mut appended = Vec::new();
        while let chunk = read(&mut store, from.position + appended.len() as u64)
            && !chunk.bytes.is_empty()
        {
            appended.extend(chunk.bytes);
        }
        store.close()?;
        self.logs[log].checks.forced(node, from, &appended);
        Ok(())
    }
}
