//! The session names that the engine gives.

/// Follows the key's name in what an unnamed session is called. No user's name may have it.
const UNNAMED: &str = "/\0";

/// What an unnamed session of a sealed cluster is called in the log. Whoever reads the log has the
/// session's token, so only the name can keep other writers from using it.
pub fn unnamed_session(key_name: &str, unique: u64) -> String {
    format!("{key_name}{UNNAMED}{unique:016x}")
}

/// Whether a session that is called so in the log ends with its client.
pub fn is_unnamed(name: &str) -> bool {
    name.is_empty() || name.contains(UNNAMED)
}

/// The names of the sessions that links use start with this. Such a session never expires.
pub const LINK_PREFIX: &str = ".link/";
