//! The core's imports run one way, and it uses nothing of the host.

use std::fs;
use std::path::{Path, PathBuf};

/// What would tie the core to a socket, a thread, a clock, a name lookup or the real disk.
const FORBIDDEN: &[&str] = &[
    "UdpSocket",
    "TcpStream",
    "TcpListener",
    "socket_addrs",
    "SocketAddrs",
    "Endpoint",
    "std::thread",
    "thread::",
    "std::process",
    "std::env",
    "std::fs",
    "RealFs",
    "Instant::now",
    "SystemTime",
    "UNIX_EPOCH",
    "Mutex",
    "RwLock",
    "Rng::new",
];

fn source() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

/// From the lowest, as `lib.rs` lists them.
fn layers() -> Vec<String> {
    let root = fs::read_to_string(source().join("lib.rs")).unwrap();
    root.lines()
        .filter_map(|line| Some(line.strip_prefix("pub mod ")?.strip_suffix(';')?.into()))
        .collect()
}

/// Each file with its code, less comments and unit tests.
fn files(directory: &Path) -> Vec<(PathBuf, String)> {
    let entries = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let read = |path: PathBuf| {
        if path.is_dir() {
            return files(&path);
        }
        let text = fs::read_to_string(&path).unwrap();
        let lines = text.lines().take_while(|line| !line.starts_with("mod tests"));
        let code =
            lines.filter(|line| !line.trim().starts_with("//")).collect::<Vec<_>>().join("\n");
        vec![(path, code)]
    };
    entries.filter(|path| !path.ends_with("tests.rs")).flat_map(read).collect()
}

/// The paths in `code`, which lies `depth` modules inside its layer, that lead elsewhere than to `allowed`.
fn violations(code: &str, depth: usize, allowed: &[String]) -> Vec<String> {
    let names = |rest: &str| -> Vec<String> {
        let list = rest.strip_prefix('{').map_or(rest.split(',').next(), |it| it.split('}').next());
        let first_word = |path: &str| {
            path.trim().chars().take_while(|it| it.is_alphanumeric() || *it == '_').collect()
        };
        list.unwrap_or_default().split(',').map(first_word).collect()
    };
    let paths = ["crate::".to_owned(), "super::".repeat(depth + 1)];
    let used = paths.iter().flat_map(|root| code.split(root.as_str()).skip(1)).flat_map(names);
    used.filter(|name| !allowed.contains(name)).collect()
}

#[test]
fn no_layer_imports_a_higher_one() {
    let layers = layers();
    assert!(layers.len() > 10);
    let mut found = Vec::new();
    for (index, layer) in layers.iter().enumerate() {
        let directory = source().join(layer);
        for (path, code) in files(&directory) {
            let inner = path.strip_prefix(&directory).unwrap();
            let depth = inner.components().count() - usize::from(inner.ends_with("mod.rs"));
            let above = violations(&code, depth, &layers[..=index]);
            found.extend(
                above.iter().map(|name| format!("{layer}/{} imports {name}", inner.display())),
            );
        }
    }
    assert_eq!(found, [""; 0]);
}

#[test]
fn an_import_against_the_layers_is_seen_however_it_is_written() {
    let allowed = ["types".to_owned()];
    for code in
        ["use crate::agent::Agent;", "use crate::{types, agent};", "super::super::agent::f(a, b)"]
    {
        assert_eq!(violations(code, 1, &allowed), ["agent"], "{code}");
    }
    assert_eq!(violations("use crate::types::{A, B}; use super::C;", 1, &allowed), [""; 0]);
}

#[test]
fn the_core_uses_no_socket_thread_clock_or_name_lookup() {
    for (path, code) in files(&source()) {
        for word in FORBIDDEN {
            assert!(!code.contains(word), "{} uses {word}", path.display());
        }
    }
}

#[test]
fn only_consensus_appends_to_the_log() {
    for (path, code) in files(&source()) {
        assert!(
            !code.contains("journal.append_") || path.starts_with(source().join("consensus")),
            "{}",
            path.display()
        );
    }
}
