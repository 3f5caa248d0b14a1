//! Mishaps that must lose no acknowledged message and give no wrong answer, on real processes.
//!
//! The ignored tests need root for their mounts, or libfaketime.

#[allow(dead_code, reason = "shared with the cluster tests")]
#[path = "../cluster/bed.rs"]
mod bed;
#[allow(dead_code, reason = "shared with the cluster tests")]
#[path = "../cluster/process.rs"]
mod process;
#[allow(dead_code, reason = "shared with the security tests")]
#[path = "../security/sealed.rs"]
mod sealed;

mod backups;
mod clocks;
mod forced;
mod forgetful;
mod full_disks;
mod history;
mod mishaps;
mod readers;
mod sessions;
mod term_files;
mod unequal;
