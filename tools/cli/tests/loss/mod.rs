//! Mishaps that must lose no acknowledged message and give no wrong answer, on real processes.
//!
//! The ignored tests need root for their mounts, or libfaketime.

mod backups;
mod clocks;
mod forced;
mod forgetful;
mod full_disks;
mod history;
mod readers;
mod sessions;
mod term_files;
mod unequal;
