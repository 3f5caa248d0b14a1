//! What a node knows of the metadata log.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Reassignment;
use crate::types::{NodeId, Tag};

/// The part of the metadata log's state that every node keeps in memory.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MetadataView {
    /// The tagged nodes.
    pub tags: BTreeMap<NodeId, Tag>,
    /// The latest reassignment.
    pub reassignment: Option<Reassignment>,
    /// The ids of the revoked keys.
    pub revoked_keys: BTreeSet<u64>,
    /// The version of the cluster metadata.
    pub metadata: u64,
    /// The founding logs have been recorded, so the cluster metadata accepts changes.
    pub founded: bool,
}

/// The most revoked keys that the metadata log holds.
pub const MAX_REVOKED: usize = 1024;
