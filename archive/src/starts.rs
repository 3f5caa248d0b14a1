//! A node's record of its own and its peers' starts: opaque bytes, stored twice like the vote.

use std::path::Path;

use crate::Error;
use crate::folder::Folder;
use crate::fs::Fs;
use crate::twin::{Copies, Kind, Twin};

pub(crate) const KIND: Kind = Kind { name: "starts", magic: b"VSTISTRT" };

/// The file `starts` in a node's directory. It keeps no state, so any thread may hold one.
#[derive(Clone)]
pub struct StartsFile<F>(Folder<F>);

impl<F: Fs> StartsFile<F> {
    pub(crate) fn at(fs: F, node_path: &Path) -> Self {
        Self(Folder::at(fs, node_path))
    }

    /// The bytes last saved, unless the file is missing or both its copies are damaged.
    pub fn load(&self) -> Result<Option<Vec<u8>>, Error> {
        Ok(Copies::read(&self.0, KIND)?.and_then(|copies| copies.value().map(<[u8]>::to_vec)))
    }

    /// Durably replaces the bytes, of which there are
    /// [`MAX_RECORD_LENGTH`](crate::MAX_RECORD_LENGTH) at most.
    pub fn save(&self, bytes: &[u8]) -> Result<(), Error> {
        assert!(bytes.len() <= crate::MAX_RECORD_LENGTH);
        match Copies::read(&self.0, KIND)? {
            Some(copies) if copies.both_intact() => {
                Twin::after(self.0.clone(), KIND, &copies).save(bytes)
            }
            Some(copies) if copies.value().is_some() => {
                Twin::resume(self.0.clone(), KIND, &copies)?.0.save(bytes)
            }
            _ => Twin::create(self.0.clone(), KIND, bytes).map(drop),
        }
    }
}
