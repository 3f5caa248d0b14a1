//! The majority judges each member's service: which one it is, what it has emitted, and what its
//! snapshots hold. `docs/promises.md` has the rules.

mod host;
mod judge;
mod registrar;
mod reporter;

pub use host::ServiceHost;
pub use judge::Judge;
pub use registrar::{Registrar, max_message};
pub use reporter::Reporter;
