//! What the fuzz targets share.
//!
//! Random bytes rarely get far into a format. So an input is a script of edits to traffic or files
//! that the shipped code has just made, and checksums are mended after each edit.

mod allocator;
pub mod clients;
pub mod files;
pub mod node;
pub mod script;
pub mod seal;
pub mod stage;
