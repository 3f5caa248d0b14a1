//! The session names that the engine generates.

/// Follows the key's name in an unnamed session's name. A name that a user gives may not have it.
const UNNAMED: &str = "/\0";

/// The name in the log of an unnamed session in a sealed cluster. Any reader of the log sees the
/// session's token, so only the key's name in here stops other writers from using the session.
pub fn unnamed_session(key_name: &str, unique: u64) -> String {
    format!("{key_name}{UNNAMED}{unique:016x}")
}

/// Whether `name`, as the log records it, is that of a session that ends with its client.
pub fn is_unnamed(name: &str) -> bool {
    name.is_empty() || name.contains(UNNAMED)
}

/// The names of the sessions that links use start with this. Such a session never expires.
pub const LINK_PREFIX: &str = ".link/";
