//! Sealed clusters of real `viesti` processes on loopback: what they refuse, and what they hide.

mod defaults;
mod keys;
mod rotation;
mod wire;
