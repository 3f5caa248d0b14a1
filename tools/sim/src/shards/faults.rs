//! What a test can do to the nodes and the network.

use std::path::Path;

use viesti_archive::memory::MemoryFs;

use super::Shards;
use crate::network::Parcel;
use crate::{Reached, Sent, Verdict, Weather};

impl Shards {
    fn deal(&mut self, fault: Reached, what: &str, node: u16) {
        self.note(format_args!("{what} node {node}"));
        self.coverage.hit(fault);
        let names = self.log_names();
        if names.iter().any(|log| self.is_quiet(log) && self.leader(log) == Some(node)) {
            self.coverage.hit(Reached::QuietLeaderStruck);
        }
    }

    /// Kills the process, perhaps inside a write. Its term buffers stay, and its port is closed.
    pub fn kill(&mut self, node: u16) {
        self.deal(Reached::Kill, "kill", node);
        self.crash(node);
    }

    /// Asks the process to close gracefully, which takes time.
    pub fn close(&mut self, node: u16) {
        self.deal(Reached::Close, "close", node);
        if let Some(process) = &mut self.hosts[usize::from(node)].process {
            process.agent.close();
            process.wake_at = self.now;
        }
    }

    /// Cuts the power. The term buffers vanish, unsynced writes are lost, kept or torn, and the
    /// host is silent until it is restarted.
    pub fn power_loss(&mut self, node: u16) {
        self.deal(Reached::PowerLoss, "cut the power of", node);
        self.crash(node);
        let host = &mut self.hosts[usize::from(node)];
        host.fs.power_loss();
        host.powered = false;
        assert!(host.terms.values_mut().all(|terms| terms.reset(0, 0)), "a lease is still out");
        self.logs.iter_mut().for_each(|log| log.checks.lost_power(node));
    }

    /// Flips one bit in one of the node's segments, if it has any.
    pub fn rot(&mut self, node: u16) {
        let fs = &self.hosts[usize::from(node)].fs;
        let is_segment = |path: &Path| path.extension().is_some_and(|it| it == "segment");
        let Some((path, offset)) = fs.rot_where(is_segment) else { return };
        self.deal(
            Reached::Rot,
            &format!("flip a bit at byte {offset} of {} on", path.display()),
            node,
        );
        self.logs.iter_mut().for_each(|log| log.checks.tampered(node));
    }

    /// Kills the process and replaces its disk with an empty one.
    pub fn wipe(&mut self, node: u16) {
        self.deal(Reached::Wipe, "wipe", node);
        self.crash(node);
        let host = &mut self.hosts[usize::from(node)];
        host.fs = MemoryFs::new(self.random.u64(..));
        host.terms.clear();
        self.logs.iter_mut().for_each(|log| log.checks.wiped(node));
    }

    /// Starts the node, after killing it if it runs.
    pub fn restart(&mut self, node: u16) {
        if self.is_running(node) {
            self.kill(node);
        }
        self.note(format_args!("start node {node}"));
        self.boot(node);
    }

    /// Stops the process without ending it. Its socket goes on filling.
    pub fn freeze(&mut self, node: u16) {
        self.deal(Reached::Freeze, "freeze", node);
        self.hosts[usize::from(node)].frozen = self.is_running(node);
    }

    /// Lets a frozen process run again.
    pub fn thaw(&mut self, node: u16) {
        self.note(format_args!("thaw node {node}"));
        self.hosts[usize::from(node)].frozen = false;
    }

    /// Keeps a node's chores from ending, as a long one before them would, or lets them.
    pub fn hold_chores(&mut self, node: u16, held: bool) {
        self.note(format_args!("hold the chores of node {node}: {held}"));
        self.hosts[usize::from(node)].keeper_held = held;
    }

    /// Fills a node's disk, or frees it.
    pub fn fill_disk(&mut self, node: u16, full: bool) {
        self.note(format_args!("fill the disk of node {node}: {full}"));
        self.hosts[usize::from(node)].fs.set_full(full);
    }

    /// Cuts every link between these nodes and the others. Clients still reach all.
    pub fn partition(&mut self, side: &[u16]) {
        self.note(format_args!("part nodes {side:?} from the others"));
        self.coverage.hit(Reached::Partition);
        for other in self.node_ids().filter(|node| !side.contains(node)) {
            for &one in side {
                let (one, other) = (Some(one.into()), Some(other.into()));
                self.network.cuts.extend([(one, other), (other, one)]);
            }
        }
    }

    /// Drops what one node sends to another, and not the other way.
    pub fn block(&mut self, from: u16, to: u16) {
        self.note(format_args!("block node {from} towards node {to}"));
        self.coverage.hit(Reached::OneWay);
        self.network.cuts.insert((Some(from.into()), Some(to.into())));
    }

    /// Tells `node` that the port of `other` is closed, as news that was long delayed would.
    pub fn report_closed_port(&mut self, node: u16, other: u16) {
        self.note(format_args!("tell node {node} that the port of node {other} is closed"));
        let notice = Parcel { from: other.into(), to: node.into(), bytes: Vec::new() };
        self.network.arrive_at(self.now, notice);
    }

    /// Drops each datagram for which `unwanted` holds, in place of any earlier such rule.
    pub fn drop_if(&mut self, unwanted: impl Fn(&Sent<'_>) -> bool + 'static) {
        let judge =
            move |sent: &Sent<'_>| if unwanted(sent) { Verdict::Drop } else { Verdict::Pass };
        self.filter(judge);
    }

    /// Shows each datagram to `filter` as it leaves, in place of any earlier rule.
    pub fn filter(&mut self, filter: impl FnMut(&Sent<'_>) -> Verdict + 'static) {
        self.network.filter = Some(Box::new(filter));
    }

    /// Lets the held datagrams arrive now, in order.
    pub fn release(&mut self) {
        self.note(format_args!("release {} datagrams", self.network.held.len()));
        self.network.release(self.now);
    }

    /// Undoes every partition, block and rule. The weather stays.
    pub fn heal(&mut self) {
        self.note("heal the network");
        self.network.cuts.clear();
        self.network.filter = None;
    }

    /// Sets how every link treats datagrams.
    pub fn set_weather(&mut self, weather: Weather) {
        self.note(format_args!("{weather:?}"));
        self.network.weather = weather;
    }
}
