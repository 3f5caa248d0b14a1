//! The archive's tests, on a simulated disk and on a real one.

mod common;
mod crash;
mod history;
mod keeping;
mod real;
mod segments;
mod snapshots;
