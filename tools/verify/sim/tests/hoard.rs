//! A service with a version and as much state as a test wants, and the words for snapshots.

use std::io;

use viesti_core::format::Message;
use viesti_core::service::{Context, Service};
use viesti_sim::{Builder, Command, Party, Sim, millis};

use crate::support::{Script, ranked};

/// Counts messages. Its answer to a query is the count, and the version that it was restored from.
#[derive(Default)]
pub struct Hoard {
    count: u64,
    ballast_bytes: usize,
    version: u32,
    restored_from: Option<u32>,
}

impl Hoard {
    pub fn weighing(ballast_bytes: usize) -> Self {
        Self { ballast_bytes, ..Self::default() }
    }

    pub fn of_version(version: u32) -> Self {
        Self { version, ..Self::default() }
    }

    fn ballast(&self) -> Vec<u8> {
        (0..self.ballast_bytes).map(|index| (index as u64 % 251 + self.count) as u8).collect()
    }
}

impl Service for Hoard {
    fn on_message(&mut self, _: &mut Context<'_>, _: Message<'_>) {
        self.count += 1;
    }

    fn on_query(&self, _: &[u8], answer: &mut Vec<u8>) {
        answer.extend(format!("{} {:?}", self.count, self.restored_from).bytes());
    }

    fn version(&self) -> u32 {
        self.version
    }

    fn snapshot(&self, out: &mut dyn io::Write) -> io::Result<()> {
        out.write_all(&self.count.to_le_bytes())?;
        out.write_all(&self.ballast())
    }

    fn restore(&mut self, input: &mut dyn io::Read) -> io::Result<()> {
        self.restore_older(self.version, input)
    }

    fn restore_older(&mut self, version: u32, input: &mut dyn io::Read) -> io::Result<()> {
        let (mut count, mut ballast) = ([0; 8], Vec::new());
        input.read_exact(&mut count)?;
        input.read_to_end(&mut ballast)?;
        (self.count, self.restored_from) = (u64::from_le_bytes(count), Some(version));
        assert!(ballast == self.ballast(), "the snapshot has changed on its way");
        Ok(())
    }
}

/// Three ranked voters that keep as little of the log as they may.
pub fn purging() -> Builder {
    ranked(3).set("retain_bytes", "0B")
}

/// Shorthands for snapshots.
pub trait Stores {
    fn first(&self, node: u16) -> u64;
    fn newest(&self, node: u16) -> u64;
    /// What a node's [`Hoard`] answers.
    fn hoard(&mut self, node: u16) -> String;
    /// Commits 80 KiB with two snapshots, and runs until the leader has purged what came before.
    /// Returns the second snapshot's position.
    fn snapshot_and_purge(&mut self, client: Party) -> u64;
}

impl Stores for Sim {
    fn first(&self, node: u16) -> u64 {
        self.member(node).journal.first()
    }

    fn newest(&self, node: u16) -> u64 {
        self.member(node).host.snapshot_position().unwrap_or(0)
    }

    #[track_caller]
    fn hoard(&mut self, node: u16) -> String {
        String::from_utf8(self.query_at(node, b"")).unwrap()
    }

    #[track_caller]
    fn snapshot_and_purge(&mut self, client: Party) -> u64 {
        let leader = self.await_leader();
        let before = self.end(leader);
        let [_, newest] = [(); 2].map(|()| {
            self.write_kibibytes(client, 40);
            self.command(Command::Snapshot).unwrap()
        });
        self.run_until(|sim| sim.first(leader) > before);
        self.run_for(millis(500));
        newest
    }
}
