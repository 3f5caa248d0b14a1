//! The node processes.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use viesti_engine::{Cluster, Node, NodeId};

use crate::Options;
use crate::network::{self, Network};

const CLOSE_LIMIT: Duration = Duration::from_secs(30);

/// A cluster's processes. Dropping it kills them.
pub struct Nodes<'a> {
    network: &'a Network,
    cluster: Cluster,
    binary: PathBuf,
    work: PathBuf,
    running: BTreeMap<NodeId, Child>,
    _shared_memory: TempDir,
}

impl<'a> Nodes<'a> {
    /// Formats a cluster in `work` and starts it.
    pub fn found(
        options: &Options,
        network: &'a Network,
        binary: PathBuf,
        work: &Path,
    ) -> Result<Self> {
        let shared_memory = TempDir::with_prefix_in("viesti-chaos-", "/dev/shm")?;
        // Terms and segments are short, so that even a paced load wraps and rolls them.
        let mut text = format!(
            "name = \"chaos\"\ndurability = {:?}\nbackend = {:?}\nshared_memory = {:?}\n\
             term_length = \"16KiB\"\nsegment_length = \"128KiB\"\n",
            options.durability,
            options.backend,
            shared_memory.path(),
        );
        for id in (0..options.nodes).map(NodeId) {
            let address = network::address(id);
            text += &format!("[[node]]\nid = {id}\naddress = \"{address}:7400\"\n");
        }
        fs::write(work.join("cluster.toml"), text)?;
        let cluster = Cluster::load(work.join("cluster.toml"))?;
        cluster.node_ids().into_iter().try_for_each(|id| Node::format(&cluster, id))?;
        let mut nodes = Self {
            network,
            cluster,
            binary,
            work: work.into(),
            running: BTreeMap::new(),
            _shared_memory: shared_memory,
        };
        nodes.revive()?;
        Ok(nodes)
    }

    /// The cluster file.
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// Thaws the frozen nodes and starts the dead ones.
    pub fn revive(&mut self) -> Result<()> {
        for id in self.cluster.node_ids() {
            if self.signal(&[id], Signal::CONT)? {
                continue;
            }
            let log = File::options().create(true).append(true).open(self.log_path(id))?;
            let child = self.network.hosts()[usize::from(id.0)]
                .command(&self.binary)
                .args(["node", "--service", "kv", "--id", &id.to_string(), "-c"])
                .arg(self.work.join("cluster.toml"))
                .env("RUST_BACKTRACE", "1")
                .stdin(Stdio::null())
                .stdout(log.try_clone()?)
                .stderr(log)
                .spawn()?;
            self.running.insert(id, child);
        }
        Ok(())
    }

    /// Fails if a node has ended that nobody stopped.
    pub fn check(&mut self) -> Result<()> {
        let mut running = self.running.iter_mut();
        match running.find_map(|(&id, child)| Some((id, child.try_wait().ok()??))) {
            Some((id, status)) => self.blame(id, status),
            None => Ok(()),
        }
    }

    /// Kills the nodes at once. Returns whether any of them ran.
    pub fn kill(&mut self, ids: &[NodeId]) -> Result<bool> {
        let any = self.signal(ids, Signal::KILL)?;
        for mut child in ids.iter().filter_map(|id| self.running.remove(id)) {
            child.wait()?;
        }
        Ok(any)
    }

    /// Stops the nodes until they are revived. Returns whether any of them ran.
    pub fn freeze(&mut self, ids: &[NodeId]) -> Result<bool> {
        self.signal(ids, Signal::STOP)
    }

    /// Removes what a reboot would take from a dead node: its shared memory.
    pub fn wipe_memory(&self, id: NodeId) -> Result<()> {
        Ok(fs::remove_dir_all(self.cluster.shared_memory_directory(id))?)
    }

    /// Closes a node gracefully, and demands that it exits with success.
    pub fn close(&mut self, id: NodeId) -> Result<()> {
        self.signal(&[id], Signal::TERM)?;
        let began = Instant::now();
        while let Some(child) = self.running.get_mut(&id) {
            match child.try_wait()? {
                Some(status) if status.success() => drop(self.running.remove(&id)),
                Some(status) => return self.blame(id, status),
                None => thread::sleep(Duration::from_millis(5)),
            }
            ensure!(began.elapsed() < CLOSE_LIMIT, "node {id} did not close in {CLOSE_LIMIT:?}");
        }
        Ok(())
    }

    /// Closes every node, and checks its archive.
    pub fn close_and_verify(mut self) -> Result<()> {
        for id in self.cluster.node_ids() {
            self.close(id)?;
            let directory = self.cluster.data_directory(id).expect("it is one of the cluster's");
            let damage = viesti_engine::verify(directory, |_, _| {})?.damage;
            ensure!(damage.is_empty(), "the archive of node {id} is damaged: {damage:?}");
        }
        Ok(())
    }

    /// Returns whether any of the nodes ran.
    fn signal(&mut self, ids: &[NodeId], signal: Signal) -> Result<bool> {
        // Or a kill would hide a crash that came just before it.
        self.check()?;
        let mut any = false;
        for child in ids.iter().filter_map(|id| self.running.get(id)) {
            kill_process(Pid::from_child(child), signal)?;
            any = true;
        }
        Ok(any)
    }

    fn blame(&self, id: NodeId, status: ExitStatus) -> Result<()> {
        bail!("node {id} ended with {status}\n  help: see {}", self.log_path(id).display())
    }

    fn log_path(&self, id: NodeId) -> PathBuf {
        self.work.join(format!("node-{id}.log"))
    }
}

impl Drop for Nodes<'_> {
    fn drop(&mut self) {
        for child in self.running.values_mut() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}
