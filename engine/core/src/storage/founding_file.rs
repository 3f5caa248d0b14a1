//! A node's copy of the nodes and logs that its cluster was founded with.
//!
//! The roster holds only changes. Without this, a founding node or log that is taken out of the
//! cluster file would be gone at the next start, though it still has its votes and its messages.

use std::path::Path;

use viesti_archive::{FOUNDING_FILE, Fs, RecordFile};

use super::vote_file;
use crate::config::{ClusterConfig, MetadataRecord};
use crate::types::METADATA_LOG;
use crate::wire::encode;

/// Copies the nodes and logs of `file` into the node's directory at `path`, unless a copy is in force.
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

/// The copy, if it is intact and the node has been part of the cluster. Until then the cluster file
/// may yet be corrected.
pub(super) fn load<F: Fs>(fs: &F, path: &Path) -> Option<Vec<MetadataRecord>> {
    let bytes = viesti_archive::load_metadata(fs, path, FOUNDING_FILE).ok()??;
    let record = RecordFile::read(fs.clone(), &path.join("logs").join(METADATA_LOG)).ok()??;
    let (record, _) = vote_file::decode(&record, METADATA_LOG).ok()?;
    postcard::from_bytes(&bytes).ok().filter(|_| record.election > 0)
}
