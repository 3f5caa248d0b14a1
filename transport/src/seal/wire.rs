//! The datagrams of the sealing layer. `docs/security.md` has the layout.

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::Certificate;

pub(super) const MAGIC: [u8; 2] = *b"Vs";
pub(super) const VERSION: u8 = 1;
pub(super) const TAG_LENGTH: usize = 16;
const PUBLIC_LENGTH: usize = 32;

/// Magic, version and kind.
pub(super) type Prefix = [u8; 4];
pub(super) type Cookie = [u8; 16];

pub(super) const fn prefix(kind: u8) -> Prefix {
    [MAGIC[0], MAGIC[1], VERSION, kind]
}

pub(super) mod kind {
    /// Asks a node for its certificate and a cookie.
    pub const HELLO: u8 = 1;
    pub const OFFER: u8 = 2;
    /// The first message of the Noise handshake.
    pub const INITIATION: u8 = 3;
    /// The second message of the Noise handshake.
    pub const ANSWER: u8 = 4;
    /// A sealed datagram of the layer above. An empty one keeps the session alive.
    pub const DATA: u8 = 5;
    /// A sealed [`Notice`](super::Notice).
    pub const NOTICE: u8 = 6;
    /// Echoes the header of a datagram whose session the node does not have.
    pub const UNKNOWN: u8 = 7;
    /// The offer that an initiation answers is no longer valid.
    pub const STALE: u8 = 8;
    /// Answers a hello: this node has no keys.
    pub const UNSEALED: u8 = 9;
    /// Answers an unsealed datagram: this node takes only sealed ones.
    pub const SEALED: u8 = 10;
}

pub(super) mod notice {
    /// The sender is done with the session.
    pub const GOODBYE: u8 = 1;
    /// The node has a new key, and asks for a new handshake.
    pub const RENEW: u8 = 2;
    /// A datagram asked for something that the key's role does not allow.
    pub const FORBIDDEN: u8 = 3;
}

macro_rules! layouts {
    ($($(#[$doc:meta])* $name:ident { $($field:ident: $kind:ty,)* })*) => {$(
        $(#[$doc])*
        #[derive(Copy, Clone, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
        #[repr(C)]
        pub(super) struct $name { $(pub $field: $kind,)* }
    )*};
}

layouts! {
    /// The start of every handshake datagram. Only those who saw the hello know the token.
    Opening {
        prefix: Prefix,
        token: U64,
    }
    /// Padded so that the offer is no larger (no amplification). The padding is free for later use.
    Hello {
        opening: Opening,
        padding: [u8; size_of::<Cookie>() + size_of::<Certificate>()],
    }
    Offer {
        opening: Opening,
        cookie: Cookie,
        certificate: Certificate,
    }
    Initiation {
        opening: Opening,
        cookie: Cookie,
        noise: [u8; 2 * PUBLIC_LENGTH + size_of::<Introduction>() + 2 * TAG_LENGTH],
    }
    /// An initiation's payload. `life` tells one process's use of a key from another's.
    Introduction {
        certificate: Certificate,
        index: U32,
        life: U64,
        is_node: u8,
    }
    Answer {
        opening: Opening,
        noise: [u8; PUBLIC_LENGTH + size_of::<Verdict>() + TAG_LENGTH],
    }
    /// An answer's payload. `rejection` is 0 if the key is accepted.
    Verdict {
        rejection: u8,
        index: U32,
        life: U64,
    }
    /// Comes before sealed bytes, and is authenticated with them. The receiver chose `index`.
    Header {
        prefix: Prefix,
        index: U32,
        counter: U64,
    }
    /// For `FORBIDDEN`, `permission` is the permission denied, and `counter` names the datagram.
    Notice {
        what: u8,
        permission: u8,
        counter: U64,
    }
}

impl Opening {
    pub fn new(kind: u8, token: u64) -> Self {
        Self { prefix: prefix(kind), token: token.into() }
    }
}

impl Notice {
    pub fn plain(what: u8) -> Self {
        Self { what, permission: 0, counter: U64::ZERO }
    }
}

const _: () = assert!(size_of::<Offer>() <= size_of::<Hello>());
const _: () = assert!(size_of::<Answer>() <= size_of::<Initiation>());
