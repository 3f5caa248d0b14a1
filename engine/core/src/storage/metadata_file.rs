//! A node's copy of the cluster metadata (the file `roster`): its peers and its logs at a start.

use std::path::Path;

use serde::{Deserialize, Serialize};
use viesti_archive::{Error as DiskError, Fs, METADATA_FILE};

use crate::config::{ClusterConfig, MetadataRecord, Stamped};
use crate::types::{Error, NodeId, Result};

#[derive(Serialize, Deserialize)]
struct Content {
    records: Vec<Stamped>,
    /// The addresses that the cluster file had when this was written.
    filed: Vec<(NodeId, String)>,
}

/// Atomically replaces the copy in `directory`. `file` is the cluster file with no records applied.
pub fn save<F: Fs>(
    fs: &F,
    directory: &Path,
    file: &ClusterConfig,
    records: Vec<Stamped>,
) -> Result<()> {
    let filed = file.nodes.iter().map(|node| (node.id, node.written.clone())).collect();
    let content = crate::wire::encode(&Content { records, filed });
    viesti_archive::save_metadata(fs, directory, METADATA_FILE, &content).map_err(Error::storage)
}

/// The cluster as node `id` last knew it: `file`, plus the founding nodes and logs, plus the
/// metadata records stored in the node's directory.
pub fn amended<F: Fs>(fs: &F, file: &ClusterConfig, id: NodeId) -> Result<ClusterConfig> {
    let mut cluster = ClusterConfig { own_id: Some(id), ..file.clone() };
    let directory = &file.node(id)?.directory;
    cluster.restore_founding(super::founding_file::load(fs, directory).unwrap_or_default());
    let Some(Content { mut records, filed }) = load(fs, directory)? else {
        return Ok(cluster);
    };
    // An address edited in the cluster file since the save wins, as when a whole cluster moves.
    for (_, record) in &mut records {
        if let MetadataRecord::Node(entry) = record
            && let Some(node) = file.find(entry.id)
            && !filed.contains(&(node.id, node.written.clone()))
        {
            entry.address.clone_from(&node.written);
        }
    }
    cluster.amend(records);
    Ok(cluster)
}

/// Whether the copy in `directory` is intact, and has all records up to `version`.
pub fn holds<F: Fs>(fs: &F, directory: &Path, version: u64) -> bool {
    let content = load(fs, directory).ok().flatten();
    content.is_some_and(|content| content.records.iter().any(|(stamp, _)| *stamp >= version))
}

fn load<F: Fs>(fs: &F, directory: &Path) -> Result<Option<Content>> {
    let refusal = |what: &str, help| {
        Error::settings(format!("{} {what}", directory.join(METADATA_FILE).display()), help)
    };
    let bytes =
        viesti_archive::load_metadata(fs, directory, METADATA_FILE).map_err(
            |error| match error {
                DiskError::Damaged { .. } => refusal(
                    "is damaged",
                    "copy the file of that name from another node's directory",
                ),
                other => Error::storage(other),
            },
        )?;
    // The checksum passed, so a decode error means a kind of record from a later release.
    bytes.map(|bytes| postcard::from_bytes(&bytes)).transpose().map_err(|_| {
        let help = "run the release that wrote it, or a later one";
        refusal("has a format that this release cannot read", help)
    })
}

#[cfg(test)]
mod tests {
    use viesti_archive::RealFs;

    use super::*;

    fn file(base: &Path, port_of_1: u16) -> ClusterConfig {
        let text = format!(
            "name = 't'\ndurability = 'disk'\nnode = [{{id = 0, address = '127.0.0.1:1', directory = '.'}}, \
             {{id = 1, address = '127.0.0.1:{port_of_1}'}}]"
        );
        ClusterConfig::parse(&text, base).unwrap()
    }

    fn with_node_1_moved(base: &Path) {
        let moved = file(base, 20).entry(NodeId(1)).unwrap();
        save(&RealFs, base, &file(base, 10), vec![(5, MetadataRecord::Node(moved))]).unwrap();
    }

    #[test]
    fn the_metadata_overrides_the_file_until_the_file_is_edited() {
        let base = tempfile::tempdir().unwrap();
        with_node_1_moved(base.path());
        let port = |filed| {
            let cluster = amended(&RealFs, &file(base.path(), filed), NodeId(0)).unwrap();
            cluster.address(NodeId(1)).unwrap().port()
        };
        assert_eq!([port(10), port(30)], [20, 30]);
    }

    #[test]
    fn a_damaged_or_newer_copy_is_refused_and_left_as_it_is() {
        let base = tempfile::tempdir().unwrap();
        let path = base.path().join(METADATA_FILE);
        let cases = [
            (0, false, "is damaged"),
            (8, false, "is damaged"),
            (20, false, "is damaged"),
            (8, true, "has format version 65"),
            (18, true, "has a format that this release cannot read"),
        ];
        for (offset, is_intact, cause) in cases {
            with_node_1_moved(base.path());
            let mut bytes = std::fs::read(&path).unwrap();
            bytes[offset] ^= 64;
            if is_intact {
                let (covered, checksum) = bytes.split_last_chunk_mut().unwrap();
                *checksum = viesti_transport::checksum::crc32c(0, covered).to_le_bytes();
            }
            std::fs::write(&path, &bytes).unwrap();
            let error = amended(&RealFs, &file(base.path(), 10), NodeId(0)).unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
            assert_eq!(std::fs::read(&path).unwrap(), bytes);
        }
    }
}
