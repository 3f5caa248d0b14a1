//! The machine that the figures belong to.

use std::{fs, path::Path, time::SystemTime};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::{options::Options, scratch};

pub fn describe(options: &Options) -> Result<Value> {
    let read = |path| fs::read_to_string(path).ok().map(|text| text.trim().to_owned());
    Ok(json!({
        "time": humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
        "processor": field("/proc/cpuinfo", "model name"),
        "architecture": std::env::consts::ARCH,
        "cores": std::thread::available_parallelism()?.get(),
        "memory_mib": kilobyte_field("/proc/meminfo", "MemTotal")? / 1024,
        "kernel": read("/proc/sys/kernel/osrelease"),
        "rmem_max": read("/proc/sys/net/core/rmem_max"),
        "file_system": file_system(&scratch::archive_root(options)?.canonicalize()?),
    }))
}

/// A line such as `VmHWM:  1234 kB`.
pub fn kilobyte_field(path: &str, key: &str) -> Result<u64> {
    field(path, key)
        .and_then(|value| value.strip_suffix(" kB")?.parse().ok())
        .with_context(|| format!("{path} does not give {key}"))
}

fn field(path: &str, key: &str) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    let (_, value) = fields.find(|field| field.0.trim() == key)?;
    Some(value.trim().to_owned())
}

fn file_system(directory: &Path) -> Option<String> {
    let mounts = fs::read_to_string("/proc/self/mounts").ok()?;
    let points = mounts.lines().filter_map(|line| {
        let mut words = line.split(' ').skip(1);
        Some((words.next()?, words.next()?))
    });
    let above = points.filter(|(point, _)| directory.starts_with(point));
    Some(above.max_by_key(|(point, _)| point.len())?.1.to_owned())
}
