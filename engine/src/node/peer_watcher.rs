//! The thread that tells the agent when a peer's process has died.

use std::net::SocketAddr;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use crossbeam_queue::ArrayQueue;
use viesti_core::types::{MAX_MEMBERS, NodeSettings};
use viesti_transport::channel::Waker;
use viesti_transport::lifeline::Lifelines;

use super::workers;
use crate::{Error, NodeId, Result};
use viesti_core::config::ClusterConfig;

/// The agent's end of the watcher thread.
pub(super) struct PeerWatcher {
    me: NodeId,
    /// The version of the cluster metadata whose nodes are watched.
    metadata: Option<u64>,
    dead: Arc<ArrayQueue<SocketAddr>>,
    /// Dropping these wakes the thread and ends it.
    ends: Option<(mpsc::Sender<Vec<NodeSettings>>, UnixStream)>,
    thread: Option<JoinHandle<Result<()>>>,
}

impl PeerWatcher {
    pub fn spawn(
        me: NodeId,
        address: SocketAddr,
        agent: Waker,
        core: Option<usize>,
    ) -> Result<Self> {
        let dead = Arc::new(ArrayQueue::new(MAX_MEMBERS));
        let (found, (metadata, news)) = (Arc::clone(&dead), mpsc::channel::<Vec<NodeSettings>>());
        let (own_end, other_end) =
            UnixStream::pair().map_err(Error::system("make a socket pair"))?;
        let work = move || {
            let (mut lifelines, mut peers) =
                (Lifelines::new(address), news.recv().unwrap_or_default());
            loop {
                match news.try_recv() {
                    Ok(newer) => peers = newer,
                    Err(mpsc::TryRecvError::Empty) => {}
                    Err(mpsc::TryRecvError::Disconnected) => return Ok(()),
                }
                lifelines.set_peers(peers.iter().filter_map(|peer| peer.address.get()));
                lifelines.poll(&other_end, |address| {
                    let _ = found.push(address);
                    agent.wake();
                });
            }
        };
        let thread = Some(workers::spawn("viesti-peers", core, work)?);
        Ok(Self { me, metadata: None, dead, ends: Some((metadata, own_end)), thread })
    }

    /// Watches the nodes that the cluster has now.
    pub fn review(&mut self, cluster: &ClusterConfig) {
        let version = cluster.metadata.version();
        if self.metadata.replace(version) != Some(version)
            && let Some((metadata, _)) = &self.ends
        {
            let _ = metadata
                .send(cluster.nodes.iter().filter(|node| node.id != self.me).cloned().collect());
        }
    }

    #[inline]
    pub fn has_news(&self) -> bool {
        !self.dead.is_empty()
    }

    /// The address of a peer that has died.
    #[inline]
    pub fn next_dead(&self) -> Option<SocketAddr> {
        if self.has_news() { self.dead.pop() } else { None }
    }
}

impl Drop for PeerWatcher {
    fn drop(&mut self) {
        self.ends = None;
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
