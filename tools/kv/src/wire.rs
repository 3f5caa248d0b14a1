//! Requests and answers as bytes: a two-byte prefix, then postcard's encoding.

use serde::{Deserialize, Serialize};

/// A letter that tells this service's messages from others, and the version.
const PREFIX: [u8; 2] = [b'K', 1];

#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub(crate) enum Request<'a> {
    Get { key: &'a [u8] },
    Put { key: &'a [u8], value: &'a [u8] },
    Swap { key: &'a [u8], expected: Option<&'a [u8]>, value: &'a [u8] },
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub(crate) enum Answer<'a> {
    Stored,
    /// What the key holds: the answer to a get, and to a swap that expected something else.
    Holds(#[serde(borrow)] Option<&'a [u8]>),
    Full,
    Malformed,
}

pub(crate) fn encode(message: &impl Serialize, out: &mut Vec<u8>) {
    out.clear();
    out.extend_from_slice(&PREFIX);
    postcard::to_io(message, out).expect("a vector takes any bytes");
}

pub(crate) fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Option<T> {
    let (message, rest) = postcard::take_from_bytes(bytes.strip_prefix(&PREFIX)?).ok()?;
    rest.is_empty().then_some(message)
}
