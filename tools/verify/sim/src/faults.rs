//! What a test can do to nodes, disks and the network.

use std::path::PathBuf;
use std::time::Duration;

use viesti_archive::Fs;
use viesti_archive::memory::MemoryFs;

use crate::host::Host;
use crate::network::Parcel;
use crate::{Party, Reached, Sent, Sim, Verdict, Weather, nanoseconds};

impl Sim {
    pub(crate) fn deal(&mut self, fault: Reached, what: &str, node: u16) -> &mut Host {
        self.coverage.hit(fault);
        if self.has_metadata_log
            && self.logs().any(|log| log.is_quiet() && log.leader() == Some(node))
        {
            self.coverage.hit(Reached::QuietLeaderStruck);
        }
        self.mend(what, node)
    }

    pub(crate) fn mend(&mut self, what: &str, node: u16) -> &mut Host {
        self.disturbed_at = self.now;
        self.note(format_args!("{what} node {node}"));
        &mut self.hosts[usize::from(node)]
    }

    /// Kills the process, perhaps inside a write. Its term buffers stay, and its port is closed.
    pub fn kill(&mut self, node: u16) {
        self.deal(Reached::Kill, "kill", node);
        self.crash(node);
    }

    /// Asks the process to close gracefully, which takes time.
    pub fn close(&mut self, node: u16) {
        let now = self.now;
        if let Some(process) = &mut self.deal(Reached::Close, "close", node).process {
            process.agent.close();
            (process.wake_at, process.is_closing) = (now, true);
        }
    }

    /// Cuts the power. The term buffers vanish, unsynced writes are lost, kept or torn, and the
    /// host is silent until it is restarted.
    pub fn power_loss(&mut self, node: u16) {
        self.deal(Reached::PowerLoss, "cut the power of", node);
        self.crash(node);
        let host = &mut self.hosts[usize::from(node)];
        host.fs.power_loss();
        host.terms.clear();
        host.powered = false;
        self.all_checks().for_each(|checks| checks.lost_power(node));
    }

    /// Kills the process and replaces its disk with an empty one.
    pub fn wipe(&mut self, node: u16) {
        self.crash(node);
        let seed = self.random.u64(..);
        let host = self.deal(Reached::Wipe, "wipe", node);
        (host.fs, host.is_tampered) = (MemoryFs::new(seed), false);
        host.terms.clear();
        self.sightings.forgets(node);
        self.all_checks().for_each(|checks| checks.wiped(node));
    }

    /// Starts the node, after killing it if it runs. If it cannot start, [`Sim::failure`] says why.
    pub fn restart(&mut self, node: u16) {
        if self.is_running(node) {
            self.kill(node);
        }
        self.mend("start", node);
        self.boot(node);
    }

    /// Starts the node, and kills it once recovery has made so many changes and syncs.
    pub fn crash_in_recovery(&mut self, node: u16, operations: u64) {
        self.crash(node);
        self.mend("start, and soon kill,", node).fs.fail_after(operations);
        self.boot(node);
        if self.hosts[usize::from(node)].failure.take().is_some() {
            self.coverage.hit(Reached::CrashInRecovery);
        }
        self.crash(node);
        self.hosts[usize::from(node)].fs.stop_failing();
    }

    /// Stops the process without ending it. Its socket goes on filling.
    pub fn freeze(&mut self, node: u16) {
        let host = self.deal(Reached::Freeze, "freeze", node);
        host.frozen = host.process.is_some();
    }

    /// Lets a frozen process run again.
    pub fn thaw(&mut self, node: u16) {
        self.mend("thaw", node).frozen = false;
    }

    /// Moves the wall clock forward, or with a negative number back.
    pub fn jump_clock(&mut self, node: u16, milliseconds: i64) {
        let what = format!("move by {milliseconds} ms the clock of");
        let offset_ns = &mut self.deal(Reached::ClockJump, &what, node).clock_offset_ns;
        *offset_ns += milliseconds * 1_000_000;
        let offset_ns = *offset_ns;
        self.all_checks().for_each(|checks| checks.clock_set(node, offset_ns));
    }

    /// While the disk is stalled, no task of it ends.
    pub fn stall_disk(&mut self, node: u16, stalled: bool) {
        match stalled {
            true => self.deal(Reached::Stall, "stall the disk of", node).stalled = true,
            false => self.mend("release the disk of", node).stalled = false,
        }
    }

    /// While held, no job of the running process's snapshot thread ends, as if the state were huge.
    pub fn hold_snapshots(&mut self, node: u16, held: bool) {
        let what = if held { "hold the snapshots of" } else { "release the snapshots of" };
        if held {
            self.coverage.hit(Reached::SnapshotsHeld);
        }
        if let Some(process) = &mut self.mend(what, node).process {
            process.lanes.hold_snapshots(held);
        }
    }

    /// Blocks or unblocks a node's node tasks, as a long task ahead of them would.
    pub fn hold_node_tasks(&mut self, node: u16, held: bool) {
        let what = if held { "hold the chores of" } else { "release the chores of" };
        self.mend(what, node).node_worker_held = held;
    }

    /// While the disk is full, no file can be made or grow.
    pub fn fill_disk(&mut self, node: u16, full: bool) {
        match full {
            true => self.deal(Reached::Full, "fill the disk of", node).fs.set_full(true),
            false => self.mend("free the disk of", node).fs.set_full(false),
        }
    }

    /// Makes a full disk refuse overwrites too, as a copy-on-write file system does.
    pub fn copy_on_write(&mut self, node: u16) {
        self.deal(Reached::FullOnRewrite, "copy on write on", node).fs.set_copy_on_write(true);
    }

    /// Makes each callback of the node's ledger take this long, and use up its duty cycle's budget.
    pub fn slow_down(&mut self, node: u16, callback: Duration) {
        if !callback.is_zero() {
            self.coverage.hit(Reached::Slow);
        }
        self.mend(&format!("take {callback:?} for a callback on"), node).callback_ns =
            nanoseconds(callback);
    }

    /// Makes the page that holds a byte of a file fail with EIO.
    pub fn break_sector(&mut self, node: u16, path: &std::path::Path, offset: u64) {
        self.deal(
            Reached::BadSector,
            &format!("break the sector at byte {offset} of {} on", path.display()),
            node,
        );
        self.disk(node).break_sector(path, offset);
    }

    /// Makes each disk task take up to twice `latency`. It starts at 200 microseconds.
    pub fn set_disk_latency(&mut self, node: u16, latency: Duration) {
        self.hosts[usize::from(node)].disk_latency = nanoseconds(latency);
    }

    /// Fails the next sync.
    pub fn fail_next_sync(&mut self, node: u16) {
        self.deal(Reached::FailedSync, "fail the next sync of", node).fs.fail_next_sync();
    }

    /// Flips one bit in a file whose name ends in `suffix`, and says which file and byte.
    pub fn rot(&mut self, node: u16, suffix: &str) -> Option<(PathBuf, u64)> {
        let (path, offset) =
            self.disk(node).rot_where(|path| path.to_string_lossy().ends_with(suffix))?;
        self.deal(
            Reached::Rot,
            &format!("flip a bit at byte {offset} of {} on", path.display()),
            node,
        );
        Some((path, offset))
    }

    /// Removes one of the node's segment files. False if it has none.
    pub fn lose_segment(&mut self, node: u16) -> bool {
        let fs = self.disk(node);
        let mut files = fs.files();
        files.retain(|path| path.extension().is_some_and(|extension| extension == "segment"));
        let Some(path) = self.random.choice(files) else { return false };
        self.deal(Reached::LostSegment, &format!("remove {} on", path.display()), node);
        fs.remove(&path).is_ok()
    }

    /// The node's disk, to do anything with. The checkers then allow that the node has lost data.
    pub fn disk(&mut self, node: u16) -> MemoryFs {
        self.all_checks().for_each(|checks| checks.tampered(node));
        let host = &mut self.hosts[usize::from(node)];
        host.is_tampered = true;
        host.fs.clone()
    }

    /// The paths of the node's files whose names end in `suffix`.
    pub fn files(&self, node: u16, suffix: &str) -> Vec<PathBuf> {
        let mut files = self.hosts[usize::from(node)].fs.files();
        files.retain(|path| path.to_string_lossy().ends_with(suffix));
        files
    }

    /// Cuts every link between the two sides. Clients still reach both.
    pub fn partition(&mut self, side: &[u16], other: &[u16]) {
        self.note(format_args!("part nodes {side:?} from {other:?}"));
        self.coverage.hit(Reached::Partition);
        for (&one, &another) in side.iter().flat_map(|one| other.iter().map(move |to| (one, to))) {
            let (one, another) = (Some(one.into()), Some(another.into()));
            self.network.cuts.extend([(one, another), (another, one)]);
        }
    }

    /// Drops what `from` sends to `to`, and not the other way.
    pub fn block(&mut self, from: impl Into<Party>, to: impl Into<Party>) {
        let (from, to) = (from.into(), to.into());
        self.cut(format!("block {from} towards {to}"), Some(from), Some(to));
    }

    /// Drops everything that is sent to a party.
    pub fn deafen(&mut self, party: impl Into<Party>) {
        let party = party.into();
        self.cut(format!("drop all to {party}"), None, Some(party));
    }

    /// Drops everything that a party sends.
    pub fn mute(&mut self, party: impl Into<Party>) {
        let party = party.into();
        self.cut(format!("drop all from {party}"), Some(party), None);
    }

    fn cut(&mut self, what: String, from: Option<Party>, to: Option<Party>) {
        self.note(what);
        self.coverage.hit(Reached::OneWay);
        self.network.cuts.insert((from, to));
    }

    /// Cuts a party off from all nodes and clients.
    pub fn isolate(&mut self, party: impl Into<Party>) {
        let party = party.into();
        self.note(format_args!("isolate {party}"));
        self.coverage.hit(Reached::Partition);
        self.network.cuts.extend([(Some(party), None), (None, Some(party))]);
    }

    /// Cuts a node off from all clients. The other nodes still reach it.
    pub fn hide(&mut self, node: u16) {
        self.deal(Reached::Hidden, "keep all clients from", node);
        self.network.hidden.insert(node);
    }

    /// Drops the packets to and from a party that are longer than `mtu`.
    pub fn limit_mtu(&mut self, party: impl Into<Party>, mtu: usize) {
        let party = party.into();
        self.note(format_args!("limit the MTU of {party} to {mtu}"));
        self.network.narrow.push((party, mtu));
    }

    /// Undoes every partition, block and limit of the MTU. The filter and the weather stay.
    pub fn heal(&mut self) {
        self.note("heal the network");
        self.disturbed_at = self.now;
        self.network.cuts.clear();
        self.network.narrow.clear();
        self.network.hidden.clear();
    }

    /// Sets how every link treats datagrams.
    pub fn set_weather(&mut self, weather: Weather) {
        self.note(format_args!("{weather:?}"));
        self.network.weather = weather;
    }

    /// Whether a live host tells a sender that a port is closed, as it does at first.
    pub fn report_closed_ports(&mut self, report: bool) {
        self.network.hides_closed_ports = !report;
    }

    /// Tells `node` that the port of `other` is closed, as a long-delayed ICMP error would.
    pub fn report_closed_port(&mut self, node: u16, other: u16) {
        self.note(format_args!("tell node {node} that the port of node {other} is closed"));
        let notice = Parcel { from: other.into(), to: node.into(), bytes: Vec::new() };
        self.network.arrive_at(self.now, notice);
    }

    /// Shows each datagram to `filter` as it leaves, in place of any earlier filter.
    pub fn filter(&mut self, filter: impl FnMut(&Sent<'_>) -> Verdict + 'static) {
        self.network.filter = Some(Box::new(filter));
    }

    /// Removes the filter. What it held stays held.
    pub fn clear_filter(&mut self) {
        self.network.filter = None;
    }

    /// How many datagrams are held.
    pub fn held(&self) -> usize {
        self.network.held.len()
    }

    /// Lets the held datagrams arrive now, in order, whatever the network is like.
    pub fn release(&mut self) {
        self.note(format_args!("release {} datagrams", self.held()));
        self.network.release(self.now);
    }
}
