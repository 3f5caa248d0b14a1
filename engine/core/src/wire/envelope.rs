//! A datagram: a checksummed header, then packets, each for one log.

use serde::Deserialize;
use viesti_transport::checksum::crc32c;
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::SPOKEN;
use crate::types::{LogKey, NodeId, Run};

const MAGIC: [u8; 2] = *b"Vi";
/// Magic, version, class and checksum come before the bytes that the checksum covers.
const CHECKED_FROM: usize = 8;
pub(super) const HEADER_LENGTH: usize = size_of::<Header>();
pub(super) const PACKET_HEADER_LENGTH: usize = size_of::<PacketHeader>();

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Header {
    magic: [u8; 2],
    version: u8,
    class: u8,
    checksum: U32,
    cluster: U64,
    run: U64,
    node: U16,
    newest: u8,
    metadata: U64,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub(super) struct PacketHeader {
    pub length: U16,
    pub log: U32,
}

/// The direction of a datagram, which decides the type of its packets.
#[derive(Copy, Clone, Debug, Eq, PartialEq)]
pub enum Class {
    /// Member to member.
    Peer = 1,
    /// Client to node.
    Request = 2,
    /// Node to client.
    Response = 3,
}

/// The process that sent a datagram.
#[derive(Copy, Clone, Debug, Eq, PartialEq)]
pub struct Sender {
    /// Its node, or [`Sender::CLIENT`].
    pub node: NodeId,
    /// Its run.
    pub run: Run,
}

impl Sender {
    /// The sender that every client uses.
    pub const CLIENT: Self = Self { node: NodeId(u16::MAX), run: Run(0) };
}

/// Why a datagram was dropped.
#[derive(Copy, Clone, Debug, Eq, PartialEq)]
pub enum DecodeError {
    /// It is truncated, corrupt, or not Viesti's.
    Malformed,
    /// It belongs to another cluster.
    Foreign,
    /// This release does not read its wire version.
    Version,
}

/// A datagram whose header has been checked. Iterating gives its packets.
pub struct Datagram<'a> {
    /// The type of its packets.
    pub class: Class,
    /// Who sent it.
    pub sender: Sender,
    /// The newest wire version that the sender reads.
    pub newest: u8,
    /// The version of the sender's cluster metadata.
    pub metadata: u64,
    rest: &'a [u8],
}

/// One packet, not yet decoded.
pub struct Packet<'a> {
    /// The log that it concerns.
    pub log: LogKey,
    body: &'a [u8],
}

impl<'a> Packet<'a> {
    /// The packet's fields, and the raw bytes that follow them.
    pub fn decode<T: Deserialize<'a>>(&self) -> Option<(T, &'a [u8])> {
        postcard::take_from_bytes(self.body).ok()
    }
}

impl<'a> Datagram<'a> {
    /// The node that `bytes` claim to be from, with nothing checked.
    #[inline]
    pub fn claimed_node(bytes: &[u8]) -> Option<NodeId> {
        Some(NodeId(Header::ref_from_prefix(bytes).ok()?.0.node.get()))
    }

    /// Checks that `bytes` are a whole datagram of `cluster`.
    pub fn open(bytes: &'a [u8], cluster: u64) -> Result<Self, DecodeError> {
        let (header, rest) = Header::ref_from_prefix(bytes).map_err(|_| DecodeError::Malformed)?;
        if header.magic != MAGIC {
            return Err(DecodeError::Malformed);
        }
        if !SPOKEN.reads(header.version) {
            return Err(DecodeError::Version);
        }
        let class = match header.class {
            1 => Class::Peer,
            2 => Class::Request,
            3 => Class::Response,
            _ => return Err(DecodeError::Malformed),
        };
        if header.checksum.get() != checksum(class, bytes) {
            return Err(DecodeError::Malformed);
        }
        if header.cluster.get() != cluster {
            return Err(DecodeError::Foreign);
        }
        let sender = Sender { node: NodeId(header.node.get()), run: Run(header.run.get()) };
        Ok(Self { class, sender, newest: header.newest, metadata: header.metadata.get(), rest })
    }
}

impl<'a> Iterator for Datagram<'a> {
    type Item = Packet<'a>;

    fn next(&mut self) -> Option<Packet<'a>> {
        let (header, rest) = PacketHeader::ref_from_prefix(self.rest).ok()?;
        let (body, rest) = rest.split_at_checked(header.length.get().into())?;
        self.rest = rest;
        Some(Packet { log: LogKey(header.log.get()), body })
    }
}

pub(super) struct HeaderFields {
    pub cluster: u64,
    pub sender: Sender,
    pub metadata: u64,
}

/// Writes the header in front of the packets that `datagram` already holds.
pub(super) fn close(datagram: &mut [u8], head: &HeaderFields, class: Class, version: u8) {
    let HeaderFields { cluster, sender, metadata } = *head;
    let header = Header {
        magic: MAGIC,
        version,
        class: class as u8,
        checksum: U32::ZERO,
        cluster: cluster.into(),
        run: sender.run.0.into(),
        node: sender.node.0.into(),
        newest: SPOKEN.newest,
        metadata: metadata.into(),
    };
    datagram[..HEADER_LENGTH].copy_from_slice(header.as_bytes());
    let checksum = checksum(class, datagram).to_le_bytes();
    datagram[CHECKED_FROM - checksum.len()..CHECKED_FROM].copy_from_slice(&checksum);
}

fn checksum(class: Class, datagram: &[u8]) -> u32 {
    crc32c(class as u32, &datagram[CHECKED_FROM..])
}
