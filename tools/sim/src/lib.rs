//! Runs the shipped engine, archive and client code on a simulated network, disks and clocks.
//!
//! One seed decides everything, so a run can be repeated exactly. The checkers watch every run,
//! scripted or random, and panic with a trace at the first broken promise.
//!
//! ```
//! use viesti_sim::{Role, Sim, secs};
//!
//! let mut sim = Sim::voters(5).seed(7).elected();
//! let client = sim.client();
//! sim.partition(&[3, 4], &[0, 1, 2]);
//! sim.run_for(secs(1));
//! assert_eq!(sim.roles(&[3, 4]), [Role::Looking, Role::Looking]);
//! sim.commit(client, b"order");
//! ```

mod builder;
mod callers;
mod check;
mod conversation;
mod coverage;
mod faults;
mod flaw;
mod force;
mod host;
mod inspect;
mod lanes;
mod ledger;
mod mishaps;
mod network;
mod oddity;
pub mod shards;
mod sightings;
mod sim;
pub mod swarm;
mod trace;

use std::time::Duration;

pub use builder::Builder;
pub use conversation::{Delivered, Session};
pub use coverage::{Coverage, Reached};
pub use ledger::Ledger;
pub use mishaps::{Backup, Deployed};
pub use network::{Packet, Party, Sent, Verdict, Weather};
pub use sim::Sim;
pub use trace::Detail;
pub use viesti_archive::memory::PutBack;
pub use viesti_engine::internals::{Cause, Command, Happening, Peer, Reason, Response, Trigger};
pub use viesti_engine::{CloseReason, Durability, NodeId, Refusal, Role, Target};
pub use viesti_transport::control::toggle;

/// So many seconds.
pub const fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// So many milliseconds.
pub const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// So many microseconds.
pub const fn micros(count: u64) -> Duration {
    Duration::from_micros(count)
}

fn nanoseconds(duration: Duration) -> u64 {
    duration.as_nanos() as u64
}
