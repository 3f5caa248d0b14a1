//! Sealed clusters of real `viesti` processes on loopback: what they refuse, and what they hide.

#[allow(dead_code, reason = "the other suite uses the rest")]
#[path = "../cluster/bed.rs"]
mod bed;
mod defaults;
mod keys;
#[allow(dead_code, reason = "the other suite uses the rest")]
#[path = "../cluster/process.rs"]
mod process;
mod relay;
mod rotation;
mod sealed;
mod wire;
