//! What travels in datagrams. `docs/protocol.md` has the layout.

mod client;
mod envelope;
mod outbox;
mod peer;
mod version;

pub use client::*;
pub use envelope::{Class, Datagram, Junk, Packet, Sender};
pub use outbox::{Address, Outbox, ReturnAddress};
pub use peer::*;
pub use version::SPOKEN;

/// The value that follows a packet's fields, or its default if the sender wrote none.
pub fn following<T: Default + serde::de::DeserializeOwned>(bytes: &[u8]) -> T {
    postcard::from_bytes(bytes).unwrap_or_default()
}
