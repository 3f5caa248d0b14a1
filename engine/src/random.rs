//! Random numbers from the kernel.

use crate::{Error, Result};

/// A random number, for use as a unique id.
pub(crate) fn unique() -> Result<u64> {
    getrandom::u64().map_err(|error| {
        Error::system("read random bytes")(std::io::Error::other(error.to_string()))
    })
}
