//! The name by which members check that they run the same service.

use std::fmt;

use arrayvec::ArrayString;
use serde::{Deserialize, Serialize};

/// A service's identity, as members compare it.
#[derive(Copy, Clone, Debug, Default, Eq, PartialEq, Serialize, Deserialize)]
pub struct ServiceName {
    /// It is `PlainLog`.
    pub is_plain: bool,
    text: ArrayString<32>,
}

impl ServiceName {
    /// Keeps the first 32 bytes of `name`.
    pub fn new(name: &str, is_plain: bool) -> Self {
        let mut text = ArrayString::new();
        let _ = name.chars().try_for_each(|letter| text.try_push(letter));
        Self { is_plain, text }
    }

    /// Whether the two could be the same service. An unnamed one matches any but `PlainLog`.
    pub fn matches(self, other: Self) -> bool {
        self.is_plain == other.is_plain
            && (self == other || self.text.is_empty() || other.text.is_empty())
    }
}

impl fmt::Display for ServiceName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self.text.as_str() {
            _ if self.is_plain => "none",
            "" => "unnamed",
            text => text,
        })
    }
}
