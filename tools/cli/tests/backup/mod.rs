//! Backups, restores, standbys and dumps, on real `viesti` processes.

mod book;
mod dump;
mod restore;
mod standby;
mod take;
