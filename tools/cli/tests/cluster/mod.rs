//! Clusters of real `viesti` processes on loopback, driven as their users drive them.

mod bad_input;
mod delivery;
mod looking;
mod observers;
mod pinning;
mod placement;
mod toggles;
mod transfers;
