//! What a node knows of the metadata log.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Reassignment;
use crate::types::{NodeId, Tag};

/// What every node keeps at hand of the built-in log.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MetadataView {
    /// The tagged nodes.
    pub tags: BTreeMap<NodeId, Tag>,
    /// The latest rebalance.
    pub reassignment: Option<Reassignment>,
    /// The ids of the revoked keys.
    pub revoked_keys: BTreeSet<u64>,
    /// The version of the roster.
    pub metadata: u64,
    /// The founding logs are recorded, so the roster takes changes.
    pub founded: bool,
}

/// The most keys that the built-in log holds revoked.
pub const MAX_REVOKED: usize = 1024;
