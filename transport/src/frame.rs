//! Frames: the checksummed records that a log is made of.
//!
//! A log is frames laid end to end with no alignment or padding. Each checksum is seeded from the
//! one before it and from the frame's position, so bytes left by an earlier lap of a buffer, or
//! by a tail that was cut, do not pass as the next frame.

use serde::{Deserialize, Serialize};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::checksum::crc32c;

/// The bytes before a frame's body.
pub const HEADER_LENGTH: usize = 20;
/// The longest frame, header included: a message of 1 MiB with room for its envelope.
pub const MAX_LENGTH: usize = (1 << 20) + 4096;
/// The flag on the last frame that a leader writes.
pub const END_OF_STREAM: u8 = 1;

const VERSION: u8 = 1;
const CHECKSUM_LENGTH: usize = 4;

#[derive(Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Header {
    checksum: U32,
    length: U32,
    version: u8,
    kind: u8,
    flags: u8,
    reserved: u8,
    timestamp_ns: U64,
}

const _: () = assert!(size_of::<Header>() == HEADER_LENGTH);

/// A boundary between two frames. The default is the start of a log.
#[derive(Copy, Clone, Default, Debug, Eq, PartialEq, Hash, Serialize, Deserialize)]
pub struct Mark {
    /// The byte offset in the log.
    pub position: u64,
    /// The checksum of the frame that ends here, which stands for all before it.
    pub chain: u32,
}

impl Mark {
    #[inline]
    fn seed(self) -> u32 {
        // The multiplication spreads every bit of the position into the high half.
        self.chain ^ (self.position.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32
    }
}

/// Writes the header of `frame`, whose body is already in place, and returns the mark after it.
///
/// # Panics
///
/// If `frame` is shorter than [`HEADER_LENGTH`] or longer than [`MAX_LENGTH`].
#[inline]
pub fn seal(frame: &mut [u8], at: Mark, kind: u8, flags: u8, timestamp_ns: u64) -> Mark {
    assert!((HEADER_LENGTH..=MAX_LENGTH).contains(&frame.len()));
    let header = Header {
        checksum: U32::ZERO,
        length: U32::new(frame.len() as u32),
        version: VERSION,
        kind,
        flags,
        reserved: 0,
        timestamp_ns: U64::new(timestamp_ns),
    };
    frame[..HEADER_LENGTH].copy_from_slice(header.as_bytes());
    let chain = crc32c(at.seed(), &frame[CHECKSUM_LENGTH..]);
    frame[..CHECKSUM_LENGTH].copy_from_slice(&chain.to_le_bytes());
    Mark { position: at.position + frame.len() as u64, chain }
}

/// Why some bytes do not begin with a frame.
#[derive(Copy, Clone, Debug, Eq, PartialEq, thiserror::Error)]
pub enum FrameError {
    /// More bytes could still make it one.
    #[error("the frame is incomplete")]
    Incomplete,
    /// Its length, version or checksum is wrong.
    #[error("the frame is corrupt")]
    Corrupt,
}

/// One whole frame, borrowed from where it lies.
#[derive(Copy, Clone, Debug)]
pub struct Frame<'a> {
    header: &'a Header,
    bytes: &'a [u8],
    position: u64,
}

impl<'a> Frame<'a> {
    /// The first frame in `bytes`, verified to be the one that follows `at`.
    #[inline]
    pub fn check(bytes: &'a [u8], at: Mark) -> Result<Self, FrameError> {
        let frame = Self::trusted(bytes, at.position)?;
        if crc32c(at.seed(), &frame.bytes[CHECKSUM_LENGTH..]) != frame.header.checksum.get() {
            return Err(FrameError::Corrupt);
        }
        Ok(frame)
    }

    /// The first frame in `bytes` that were verified earlier. The checksum is not computed.
    #[inline]
    pub fn trusted(bytes: &'a [u8], position: u64) -> Result<Self, FrameError> {
        let (header, _) = Header::ref_from_prefix(bytes).map_err(|_| FrameError::Incomplete)?;
        let length = header.length.get() as usize;
        if header.version != VERSION
            || !(HEADER_LENGTH..=MAX_LENGTH).contains(&length)
            || position.checked_add(length as u64).is_none()
        {
            return Err(FrameError::Corrupt);
        }
        let bytes = bytes.get(..length).ok_or(FrameError::Incomplete)?;
        Ok(Self { header, bytes, position })
    }

    /// Where the frame starts in its log.
    #[inline]
    pub fn position(&self) -> u64 {
        self.position
    }

    /// The boundary after the frame.
    #[inline]
    pub fn end(&self) -> Mark {
        Mark {
            position: self.position + self.bytes.len() as u64,
            chain: self.header.checksum.get(),
        }
    }

    /// What the body holds. The engine gives the values their meaning.
    #[inline]
    pub fn kind(&self) -> u8 {
        self.header.kind
    }

    /// Bits such as [`END_OF_STREAM`].
    #[inline]
    pub fn flags(&self) -> u8 {
        self.header.flags
    }

    /// The log's time when the frame was appended.
    #[inline]
    pub fn timestamp_ns(&self) -> u64 {
        self.header.timestamp_ns.get()
    }

    /// What follows the header.
    #[inline]
    pub fn body(&self) -> &'a [u8] {
        &self.bytes[HEADER_LENGTH..]
    }

    /// The header and the body.
    #[inline]
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const AT: Mark = Mark { position: 4096, chain: 7 };

    fn sealed() -> (Vec<u8>, Mark) {
        let mut bytes = [&[0; HEADER_LENGTH][..], b"order"].concat();
        let end = seal(&mut bytes, AT, 3, END_OF_STREAM, 99);
        (bytes, end)
    }

    #[test]
    fn a_sealed_frame_has_the_documented_layout_and_reads_back() {
        let (mut bytes, end) = sealed();
        assert_eq!(bytes[4..20], [25, 0, 0, 0, 1, 3, 1, 0, 99, 0, 0, 0, 0, 0, 0, 0]);
        assert_eq!(end.chain, crc32c(7 ^ 0x779b_97f4, &bytes[4..]));
        bytes.extend(b"the next frame");
        let frame = Frame::check(&bytes, AT).unwrap();
        assert_eq!((frame.position(), frame.end()), (4096, end));
        assert_eq!((frame.kind(), frame.flags(), frame.timestamp_ns()), (3, END_OF_STREAM, 99));
        assert_eq!(frame.body(), b"order");
    }

    #[test]
    fn every_prefix_is_incomplete_and_every_flipped_bit_is_refused() {
        let (bytes, _) = sealed();
        for length in 0..bytes.len() {
            assert_eq!(Frame::check(&bytes[..length], AT).err(), Some(FrameError::Incomplete));
        }
        for bit in 0..bytes.len() * 8 {
            let mut flipped = bytes.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert!(Frame::check(&flipped, AT).is_err(), "bit {bit}");
        }
    }

    #[test]
    fn a_frame_passes_only_at_its_own_mark() {
        let (bytes, _) = sealed();
        for (position, chain) in [(4096, 8), (4096 * 4, 7), (4096 + (1 << 32), 7), (u64::MAX, 7)] {
            let elsewhere = Mark { position, chain };
            assert_eq!(Frame::check(&bytes, elsewhere).err(), Some(FrameError::Corrupt));
        }
        assert_eq!(Frame::check(&[0; 64], Mark::default()).err(), Some(FrameError::Corrupt));
    }
}
