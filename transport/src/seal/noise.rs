//! The handshake: Noise IK, run by `snow`.

use snow::params::DHChoice;
use snow::resolvers::{CryptoResolver, DefaultResolver};
use snow::{Builder, HandshakeState};
use zerocopy::IntoBytes;

use super::Key;
use super::wire::Initiation;

/// AES-128-GCM and ChaCha20-Poly1305 are not clearly faster on short datagrams.
const PATTERN: &str = "Noise_IK_25519_AESGCM_SHA256";

pub(super) fn public_key(secret: &[u8; 32]) -> Option<[u8; 32]> {
    let mut pair = DefaultResolver.resolve_dh(&DHChoice::Curve25519)?;
    pair.set(secret);
    pair.pubkey().try_into().ok()
}

/// The initiator's side if `responder` is given, and else the responder's.
pub(super) fn begin(
    key: &Key,
    responder: Option<&[u8; 32]>,
    initiation: &Initiation,
) -> Result<HandshakeState, snow::Error> {
    // The prologue includes the cookie, so a replay fails from another address or at a later time.
    let prologue = [initiation.opening.as_bytes(), &initiation.cookie].concat();
    let builder =
        Builder::new(PATTERN.parse()?).prologue(&prologue)?.local_private_key(&key.secret)?;
    match responder {
        Some(public) => builder.remote_public_key(public)?.build_initiator(),
        None => builder.build_responder(),
    }
}
