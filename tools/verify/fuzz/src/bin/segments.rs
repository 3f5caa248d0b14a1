//! Edited segments and records (identity, vote, extent), into the archive and a starting node.
#![no_main]

use std::path::Path;

use viesti_archive::{Error, Segments};
use viesti_fuzz::files::{self, FILES, Files, LOG};
use viesti_fuzz::script::Script;
use viesti_transport::frame::{Frame, Mark};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let script = &mut Script(input);
    let mut files = FILES.clone();
    for _ in 0..=script.choose(4) {
        let index = script.choose(files.len());
        let (path, bytes) = &mut files[index];
        match script.choose(16) {
            0 => drop(files.remove(index)),
            1 => path.set_file_name(format!("{:020}.segment", script.number())),
            _ => files::edit(bytes, script),
        }
    }
    if script.choose(2) == 0 {
        files::serve(files::disk_with(&files));
    } else {
        let _ = exercise(&files, script);
    }
});

fn exercise(files: &Files, script: &mut Script<'_>) -> Result<(), Error> {
    // Recovery checks nothing before the snapshot, so from there reads meet the edits.
    let snapshot = FILES.iter().find(|(path, _)| files::is(path, "snapshot")).unwrap();
    let position = u64::from_le_bytes(*snapshot.1[16..].first_chunk().unwrap());
    let chain = u32::from_le_bytes(*snapshot.1[24..].first_chunk().unwrap());
    let from = [Mark::default(), Mark { position, chain }][script.choose(2)];
    let (mut segments, _) =
        Segments::open(files::disk_with(files), Path::new(LOG), 4096, from, |_| {})?;
    for _ in 0..4 {
        let position = script.number() % (segments.end().position + 2);
        let Ok((start, bytes)) = segments.read(position, script.choose(8192)) else { continue };
        let (mut at, mut rest) = (start, &bytes[..]);
        while !rest.is_empty() {
            let frame = Frame::check(rest, at).expect("a read gives only frames that verify");
            (at, rest) = (frame.end(), &rest[frame.bytes().len()..]);
        }
        match script.choose(4) {
            0 => segments.repair(start, &bytes)?,
            1 => segments.purge(position)?,
            2 => {
                segments.cut(start.position)?;
                segments.append(&bytes)?;
            }
            _ => segments.checkpoint()?,
        }
    }
    Ok(())
}
