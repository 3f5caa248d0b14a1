//! Mends checksums after an edit, as `docs/formats.md` defines them.

use viesti_transport::checksum::crc32c;
use viesti_transport::frame::{self, Mark};

const ENVELOPE_PREFIX: usize = 16;
const PAGE: usize = 4096;

fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

/// A datagram, whose header is whole.
pub fn datagram(bytes: &mut [u8]) {
    let checksum = crc32c(bytes[3].into(), &bytes[8..]);
    bytes[4..8].copy_from_slice(&checksum.to_le_bytes());
}

/// The frames in `bytes`, which start `at` a boundary. Each one's end goes to `on_end`, also that
/// of a last one which is cut short and so keeps its checksum.
pub fn frames(mut bytes: &mut [u8], mut at: Mark, mut on_end: impl FnMut(Mark)) -> Option<()> {
    loop {
        let length = u32_at(bytes, 4)? as usize;
        let position = at.position.checked_add(length as u64)?;
        if length < frame::HEADER_LENGTH {
            return None;
        } else if length > bytes.len() {
            on_end(Mark { position, chain: u32_at(bytes, 0)? });
            return None;
        }
        let (whole, rest) = bytes.split_at_mut(length);
        let timestamp_ns = u64::from_le_bytes(*whole[12..].first_chunk()?);
        (bytes, at) = (rest, frame::seal(whole, at, whole[9], whole[10], timestamp_ns));
        on_end(at);
    }
}

/// Any file of a node's directory.
pub fn file(bytes: &mut [u8]) -> Option<()> {
    for offset in [0, 512, PAGE] {
        bytes.get_mut(offset..).filter(|rest| rest.starts_with(b"VSTI")).and_then(envelope);
    }
    let position = u64::from_le_bytes(*bytes.get(ENVELOPE_PREFIX..)?.first_chunk()?);
    let at = Mark { position, chain: u32_at(bytes, ENVELOPE_PREFIX + 8)? };
    match &bytes[..8] {
        b"VSTISEGM" => frames(bytes.get_mut(PAGE + position as usize % PAGE..)?, at, |_| {}),
        b"VSTISNAP" => blocks(bytes.get_mut(ENVELOPE_PREFIX + 16..)?, at.chain),
        _ => None,
    }
}

fn envelope(bytes: &mut [u8]) -> Option<()> {
    let length = ENVELOPE_PREFIX + u32_at(bytes, 12)? as usize;
    let (covered, rest) = bytes.split_at_mut_checked(length)?;
    *rest.first_chunk_mut()? = crc32c(0, covered).to_le_bytes();
    Some(())
}

fn blocks(mut bytes: &mut [u8], mut chain: u32) -> Option<()> {
    loop {
        let length = 8 + u32_at(bytes, 4)? as usize;
        let (block, rest) = bytes.split_at_mut_checked(length)?;
        chain = crc32c(chain, &block[4..]);
        block[..4].copy_from_slice(&chain.to_le_bytes());
        bytes = rest;
    }
}
