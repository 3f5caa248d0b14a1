//! Frames, term buffers, shared memory and datagrams for Viesti.
//!
//! This crate moves bytes between processes. Applications depend on
//! `viesti-engine`, which keeps its API stable; this one follows its needs.

pub mod affinity;
pub mod channel;
pub mod checksum;
pub mod control;
pub mod datagram;
pub mod frame;
pub mod idle;
pub mod lifeline;
mod lock;
pub mod seal;
mod shm;
mod sync;
pub mod term;

pub use shm::ShmError;
