//! Who may speak to a node, and what they may say. `docs/security.md` has the design.

mod explain;
mod files;
mod gate;
mod keyring;
mod keys;
mod pass;
mod settings;

pub use gate::Gate;
pub use keys::{Authority, KeyId, KeyInfo, KeyRole};
pub use pass::Pass;
pub use settings::Security;
