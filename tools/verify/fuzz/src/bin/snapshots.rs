//! An edited snapshot, into the archive's reader and a node that restores it and goes on.
#![no_main]

use std::io::{Read, Write};
use std::path::Path;

use viesti_archive::SnapshotStore;
use viesti_fuzz::files::{self, FILES, LOG};
use viesti_fuzz::script::Script;

/// The preamble's two versions and its length.
const PREFIX_LENGTH: usize = 16;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let script = &mut Script(input);
    let mut files = FILES.clone();
    let in_container = script.choose(4) == 0;
    if in_container {
        let (_, bytes) = files.iter_mut().find(|(path, _)| files::is(path, "snapshot")).unwrap();
        (0..=script.choose(4)).for_each(|_| files::edit(bytes, script));
    }
    let disk = files::disk_with(&files);
    let snapshots = SnapshotStore::open(disk.clone(), Path::new(LOG)).unwrap();
    let position = snapshots.list().unwrap()[0];
    let mut content = Vec::new();
    let read = snapshots.read(position).ok().and_then(|mut reader| {
        reader.read_to_end(&mut content).ok()?;
        Some(reader.mark())
    });
    assert_eq!(read.is_some(), snapshots.check(position).is_ok(), "a check foretells the read");

    if !in_container {
        let mut writer = snapshots.create(read.unwrap()).unwrap();
        writer.write_all(&edit(&content, script)).unwrap();
        writer.finish().unwrap();
    }
    files::serve(disk);
});

/// Edits the engine's state and the service's, and mends the length between them.
fn edit(content: &[u8], script: &mut Script<'_>) -> Vec<u8> {
    let length = u64::from_le_bytes(*content[8..].first_chunk().unwrap());
    let (engine, service) = content[PREFIX_LENGTH..].split_at(length as usize);
    let (mut engine, mut service) = (engine.to_vec(), service.to_vec());
    for _ in 0..=script.choose(6) {
        let part = if script.choose(8) == 0 { &mut service } else { &mut engine };
        script.edit(part);
    }
    let mut edited = [&content[..8], &engine.len().to_le_bytes(), &engine, &service].concat();
    if script.choose(16) == 1 {
        script.edit(&mut edited);
    }
    edited
}
