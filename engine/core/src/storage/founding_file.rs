//! A node's copy of the nodes and logs that its cluster was founded with.
//!
//! The cluster metadata holds only changes. Without this copy, a founding node or log that is
//! deleted from the cluster file would vanish at the next start, though it has votes and messages.

use std::path::Path;

use viesti_archive::{FOUNDING_FILE, Fs, RecordFile};

use super::vote_file;
use crate::config::{ClusterConfig, MetadataRecord};
use crate::types::METADATA_LOG;
use crate::wire::encode;

/// Saves the nodes and logs of `file` in the node directory `path`, unless a copy is in force.
pub fn remember_founding<F: Fs>(fs: &F, path: &Path, file: &ClusterConfig) {
    if load(fs, path).is_some() {
        return;
    }
    // A node with a full disk must still start.
    if let Err(error) =
        viesti_archive::save_metadata(fs, path, FOUNDING_FILE, &encode(&file.founding()))
    {
        log!(WARN, "the founding nodes and logs are not stored: {error}");
    }
}

/// The copy, if it is intact and the node has seen an election of the metadata log. Until then the
/// operator may still correct the cluster file.
pub(super) fn load<F: Fs>(fs: &F, path: &Path) -> Option<Vec<MetadataRecord>> {
    let bytes = viesti_archive::load_metadata(fs, path, FOUNDING_FILE).ok()??;
    let record = RecordFile::read(fs.clone(), &path.join("logs").join(METADATA_LOG)).ok()??;
    let (record, _) = vote_file::decode(&record, METADATA_LOG).ok()?;
    postcard::from_bytes(&bytes).ok().filter(|_| record.election > 0)
}
