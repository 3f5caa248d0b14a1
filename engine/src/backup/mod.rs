//! Copies of a log outside its cluster: taking a backup, restoring one, and decoding frames.

mod dump;
mod job;
mod manifest;
mod restore;
mod source;
mod stretch;
mod take;

use std::fmt::Display;

pub use dump::{DumpedFrame, dump};
pub(crate) use manifest::check;
pub use restore::{Restore, RestoredLog};
pub use take::{BackedUpLog, Backup, BackupReport};

use crate::Error;

/// The error for a directory or a log that a backup or a restore cannot use.
fn unfit(problem: impl Display, help: impl Display) -> Error {
    Error::Storage(format!("{problem}\n  help: {help}").into())
}
