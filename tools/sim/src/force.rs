//! The operator's last resort, done on a stopped node's files.

use std::sync::Arc;

use viesti_engine::internals::{self, Done, LogSettings, Run, Task};
use viesti_engine::{Durability, NodeId};

use viesti_transport::frame::Mark;

use crate::{Reached, Sim};

impl Sim {
    /// Kills the node and makes it the only voter, as `force-recover` does. It stays stopped.
    #[track_caller]
    pub fn force_recover(&mut self, node: u16) {
        self.crash(node);
        self.note(format_args!("force the recovery of node {node}"));
        self.coverage.hit(Reached::Forced);
        let (id, run) = (NodeId(node), Run(self.random.u64(1..)));
        let log = Arc::new(LogSettings { durability: Durability::Disk, ..(*self.log).clone() });
        let host = &mut self.hosts[usize::from(node)];
        let terms = host.terms.take().expect("no process holds the term buffers");
        let forced =
            internals::open_directory(&host.fs, &self.cluster, id, run).and_then(|directory| {
                let (recovered, mut store) = internals::recover(
                    &host.fs,
                    &directory,
                    &log,
                    terms,
                    Box::new(internals::snapshot::Skimmer),
                    run,
                )?;
                let read = |store: &mut internals::Store<_>, position| match store
                    .execute(Task::Read(position))
                {
                    Some(Done::Read(_, Some(chunk))) => chunk,
                    _ => panic!("node {node} cannot read its log at {position}"),
                };
                let end = read(&mut store, u64::MAX);
                let from = Mark { position: end.start, chain: end.chain };
                internals::force(recovered, &mut store, id)?;
                let mut appended = Vec::new();
                while let chunk = read(&mut store, from.position + appended.len() as u64)
                    && !chunk.bytes.is_empty()
                {
                    appended.extend(chunk.bytes);
                }
                store.close().map(|()| (from, appended))
            });
        host.terms = Some(crate::host::term_buffers(&log));
        let (from, appended) = forced.unwrap_or_else(|error| panic!("{error}"));
        self.checks.forced(node, from, &appended);
    }
}
