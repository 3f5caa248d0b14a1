//! Frames, term buffers, shared memory and datagrams for Viesti.
//!
//! This crate moves bytes between processes. Applications depend on
//! `viesti-engine`, which keeps its API stable; this one follows its needs.
