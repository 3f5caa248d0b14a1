//! Edited control files, client rings and term files, in use and after a crash.
#![no_main]

use std::fs::{self, File};
use std::hint::black_box;
use std::os::unix::fs::FileExt;
use std::path::Path;

use viesti_fuzz::node::{Node, process};
use viesti_fuzz::script::Script;
use viesti_fuzz::stage::{ALONE, Stage};
use viesti_transport::channel::{Channel, Hub, MAX_RECORD, MIN_RING_LENGTH};
use viesti_transport::control::ControlFile;
use viesti_transport::term::TermBuffers;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let script = &mut Script(input);
    let directory = tempfile::tempdir().unwrap();
    [control, rings, terms][script.choose(3)](directory.path(), script);
});

/// A file that is mapped keeps its length, since no program survives the other case.
fn edit(path: &Path, mapped: bool, script: &mut Script<'_>) {
    let mut bytes = fs::read(path).unwrap();
    let length = bytes.len();
    script.edit(&mut bytes);
    if mapped || script.choose(4) > 0 {
        bytes.resize(length, 0);
    }
    let file = File::options().write(true).open(path).unwrap();
    file.write_all_at(&bytes, 0).unwrap();
    file.set_len(bytes.len() as u64).unwrap();
}

fn control(directory: &Path, script: &mut Script<'_>) {
    let path = &directory.join("control");
    let create = || ControlFile::create(path, &["a", "b"], &["sent"], &["commit", "role"]);
    let touch = |file: &ControlFile| {
        black_box((file.node_alive(), file.counters()));
        file.node_counters().add(0, 1);
        for log in 0..file.logs().len() {
            file.log_counters(log).unwrap().add(1, 1);
            let toggle = file.toggle(log).unwrap();
            toggle.write_outcome(toggle.load() as u32);
        }
    };
    let mut node = Some(create().unwrap());
    for _ in 0..=script.choose(6) {
        node.take_if(|_| script.choose(2) == 0);
        edit(path, node.is_some(), script);
        node.iter().chain(&ControlFile::open(path)).for_each(touch);
    }
    drop(node);
    touch(&create().expect("a node starts over any control file"));
}

fn rings(directory: &Path, script: &mut Script<'_>) {
    let mut hub = Hub::create(directory, 1, MIN_RING_LENGTH).unwrap();
    let mut client = Some(Channel::attach(directory).unwrap());
    for _ in 0..script.choose(24) {
        match (script.choose(8), &mut client) {
            (0, _) => _ = hub.send(0, &vec![7; script.choose(MAX_RECORD + 1)]),
            (1, _) => {
                _ = hub.receive(|slot, bytes| assert!(slot == 0 && bytes.len() <= MAX_RECORD))
            }
            (2, Some(client)) => _ = client.send(&vec![7; script.choose(MAX_RECORD + 1)]),
            (3, Some(client)) => _ = client.receive(|bytes| assert!(bytes.len() <= MAX_RECORD)),
            (4, Some(client)) => {
                black_box((hub.prepare_to_sleep(), client.prepare_to_sleep()));
                hub.awake();
                client.awake();
            }
            (5, _) => {
                drop(client.take());
                client = Channel::attach(directory).ok();
            }
            _ => edit(&directory.join("clients"), true, script),
        }
    }
}

fn terms(directory: &Path, script: &mut Script<'_>) {
    let (path, log) = (&directory.join("terms"), &ALONE.logs[0]);
    let mut stage = Stage::found(&ALONE);
    let start = |stage: &mut Stage, starts, term_length| {
        let terms = TermBuffers::open(path, term_length, log.max_frame()).ok()?;
        Node::start(&ALONE, process(0, starts), &stage.disks[0], Some(terms)).ok()
    };
    stage.nodes[0] = None;
    stage.nodes[0] = start(&mut stage, 1, log.term_length);
    for _ in 0..=script.choose(3) {
        assert!(stage.write(&[7; 100]), "an undisturbed node serves");
    }
    stage.nodes[0] = None;
    (0..=script.choose(4)).for_each(|_| edit(path, false, script));
    stage.nodes[0] = start(&mut stage, 2, log.term_length << script.choose(2));
    stage.write(b"after");
}
