//! How nodes of different releases agree on a wire version.
//!
//! Each datagram says which version it is written in, and the newest that its sender reads. A node
//! writes the newest version that all nodes read, so the last one to be upgraded switches them all.

/// The wire versions that a release reads and writes.
#[derive(Copy, Clone, Debug, Eq, PartialEq)]
pub struct Versions {
    /// The oldest. It is used with clients, and among nodes until each has announced its newest.
    pub oldest: u8,
    /// The newest.
    pub newest: u8,
}

/// This release's versions. Version 2 only adds kinds of packet, and values after old fields.
pub const SPOKEN: Versions = Versions { oldest: 1, newest: 2 };

impl Versions {
    /// Whether a datagram in `version` can be read.
    pub fn reads(self, version: u8) -> bool {
        (self.oldest..=self.newest).contains(&version)
    }

    /// The version to write to nodes, given the newest that each other one has announced.
    pub fn agree(self, announced: impl Iterator<Item = Option<u8>>) -> u8 {
        announced.map(|newest| newest.unwrap_or(0)).fold(self.newest, u8::min).max(self.oldest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_node_reads_every_other_throughout_an_upgrade_and_its_undoing() {
        let later = Versions { newest: SPOKEN.newest + 1, ..SPOKEN };
        for upgraded in 0..8 {
            let nodes = [1, 2, 4].map(|bit| if upgraded & bit == 0 { SPOKEN } else { later });
            for node in nodes {
                let written = node.agree(nodes.iter().map(|other| Some(other.newest)));
                assert!(nodes.iter().all(|other| other.reads(written)));
                assert_eq!(written == later.newest, upgraded == 7);
            }
        }
        assert_eq!(later.agree([Some(later.newest), None].into_iter()), SPOKEN.oldest);
    }
}
