//! Who may speak to a node, and what they may say. `docs/security.md` has the design.

mod explain;
mod files;
mod gate;
mod keyring;
mod keys;
mod pass;
mod roles;
mod settings;

pub use gate::Gate;
pub use keys::{Authority, KeyId, KeyInfo, KeyRole};
pub use pass::Pass;
pub use roles::{Deed, Proof, Scope, is_unnamed, unnamed_session};
pub use settings::{Security, SecurityTable};

/// The most keys that the built-in log holds revoked.
pub const MAX_REVOKED: usize = 1024;
