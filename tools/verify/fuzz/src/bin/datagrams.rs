//! Edited, repeated, misdirected and invented datagrams, into live agents and clients.
#![no_main]

use std::collections::BTreeMap;
use std::ops::Range;

use viesti_core::types::{MICROSECOND, MILLISECOND, NodeId};
use viesti_core::wire::{Address, Class, Peer, PeerPacket};
use viesti_fuzz::script::Script;
use viesti_fuzz::seal;
use viesti_fuzz::stage::{ALONE, FOUR, Flight, Stage};
use viesti_transport::frame::Mark;

const HEADER_LENGTH: usize = 26;
const PACKET_HEADER_LENGTH: usize = 6;
const MAX_STEPS: usize = 64;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let script = &mut Script(input);
    let cluster = [&FOUR[0], &FOUR[1], &*ALONE][script.choose(3)];
    let mut wire = Wire { stage: Stage::found(cluster), chains: BTreeMap::new(), ambush: None };
    // Otherwise the script starts among members that are still looking.
    if script.choose(4) > 0 {
        let opened = (0..100).any(|_| {
            wire.run(1, MILLISECOND);
            wire.stage.clients.session.opened().is_some()
        });
        assert!(opened, "an undisturbed cluster serves");
    }
    for _ in 0..MAX_STEPS {
        if script.is_over() {
            break;
        }
        wire.step(script);
    }
    wire.run(4, 5 * MILLISECOND);
});

struct Wire {
    stage: Stage,
    /// The chain at each frame boundary that a node has been sent.
    chains: BTreeMap<(NodeId, u64), u32>,
    ambush: Option<Ambush>,
}

/// An edit that waits for a kind of packet, since the rare ones are seldom caught in flight.
#[derive(Copy, Clone)]
struct Ambush {
    class: u8,
    variant: u8,
    field: usize,
    number: u64,
    shots: usize,
}

impl Ambush {
    fn new(script: &mut Script<'_>) -> Self {
        Self {
            class: 1 + script.choose(3) as u8,
            variant: script.choose(13) as u8,
            field: script.choose(12),
            number: script.number(),
            shots: 1 + script.choose(4),
        }
    }

    /// Sets the field in the first packet of the kind. Fields are variable-length integers.
    fn strike(&mut self, datagram: &mut Vec<u8>) -> Option<()> {
        if self.shots == 0 || datagram.get(3) != Some(&self.class) {
            return None;
        }
        // A member's incarnation comes before the variant.
        let variant_at = usize::from(self.class == Class::Peer as u8);
        let (range, body) = bodies(datagram).into_iter().find_map(|range| {
            let mut fields: Vec<_> =
                datagram[range.clone()].split_inclusive(|byte| byte & 0x80 == 0).collect();
            let number = postcard::to_stdvec(&self.number).unwrap();
            fields.get(variant_at).filter(|variant| **variant == [self.variant])?;
            *fields.get_mut(variant_at + 1 + self.field)? = &number;
            Some((range, fields.concat()))
        })?;
        replace_body(datagram, range, body);
        self.shots -= 1;
        Some(())
    }
}

impl Wire {
    fn step(&mut self, script: &mut Script<'_>) {
        let stage = &mut self.stage;
        let id = script.choose(stage.nodes.len());
        match script.choose(32) {
            0 => stage.restart(id),
            1 => stage.flights.clear(),
            2 => stage.flights.retain(|flight| flight.to != Address::Node(NodeId(id as u16))),
            3 => {
                let toggle = stage.nodes[id].as_ref().and_then(|node| node.control.toggle(0));
                let value = script.number() << 32 | script.choose(10) as u64;
                toggle.inspect(|toggle| toggle.store(value));
            }
            4..=5 => self.run(1 + script.choose(5), 10 * MILLISECOND),
            6..=11 => self.run(1, 100 * MICROSECOND),
            12..=16 => {
                stage.clients.act(script, stage.now);
                self.run(1 + script.choose(5), 100 * MICROSECOND);
            }
            17..=22 => {
                self.ambush = Some(Ambush::new(script));
                stage.clients.act(script, stage.now);
                self.run(6, MILLISECOND);
            }
            _ => {
                if stage.flights.is_empty() {
                    stage.cycle(10 * MILLISECOND);
                }
                let Some(mut flight) = stage.flights.remove(script.choose(stage.flights.len()))
                else {
                    return;
                };
                match script.choose(8) {
                    0 => stage.flights.push_back(flight.clone()),
                    1 => flight.to = Address::Node(NodeId(id as u16)),
                    _ => {}
                }
                edit(&mut flight.bytes, script);
                self.deliver(flight);
            }
        }
    }

    fn run(&mut self, cycles: usize, nanoseconds: u64) {
        for _ in 0..cycles {
            while let Some(flight) = self.stage.flights.pop_front() {
                self.deliver(flight);
            }
            self.stage.cycle(nanoseconds);
        }
    }

    /// Untouched frames are sealed again too, so that they chain on from an edited one.
    fn deliver(&mut self, mut flight: Flight) {
        if let Some(ambush) = &mut self.ambush {
            ambush.strike(&mut flight.bytes);
        }
        if flight.bytes.len() >= HEADER_LENGTH {
            if let Address::Node(to) = flight.to
                && flight.bytes[3] == Class::Peer as u8
            {
                for body in bodies(&flight.bytes) {
                    self.seal_frames(to, &mut flight.bytes[body]);
                }
            }
            seal::datagram(&mut flight.bytes);
        }
        self.stage.deliver(&flight);
    }

    fn seal_frames(&mut self, to: NodeId, body: &mut [u8]) -> Option<()> {
        let (packet, frames) = postcard::take_from_bytes::<PeerPacket>(body).ok()?;
        let Peer::Data(data) = packet.message else { return None };
        self.chains.insert((to, 0), 0);
        let mut boundaries = self.chains.range((to, data.position)..=(to, u64::MAX));
        let (&(_, position), &chain) = boundaries.next()?;
        let skipped = (position - data.position).checked_add((body.len() - frames.len()) as u64)?;
        seal::frames(body.get_mut(skipped as usize..)?, Mark { position, chain }, |end| {
            self.chains.insert((to, end.position), end.chain);
        })
    }
}

/// Where the packets' bodies lie in a datagram.
fn bodies(datagram: &[u8]) -> Vec<Range<usize>> {
    let (mut bodies, mut at) = (Vec::new(), HEADER_LENGTH);
    while let Some(&length) = datagram.get(at..).and_then(<[u8]>::first_chunk) {
        let start = at + PACKET_HEADER_LENGTH;
        at = start + usize::from(u16::from_le_bytes(length));
        bodies.extend((at <= datagram.len()).then_some(start..at));
    }
    bodies
}

fn edit(datagram: &mut Vec<u8>, script: &mut Script<'_>) {
    let bodies = bodies(datagram);
    // One choice past the packets stands for the whole datagram.
    let choice = script.choose(8 * bodies.len() + 1) / 8;
    let Some(range) = bodies.get(choice).cloned() else { return script.edit(datagram) };
    let mut body = datagram[range.clone()].to_vec();
    match script.choose(8) {
        0 => body = script.bytes().into(),
        count => (0..count.div_ceil(4)).for_each(|_| script.edit(&mut body)),
    }
    replace_body(datagram, range, body);
}

fn replace_body(datagram: &mut Vec<u8>, range: Range<usize>, body: Vec<u8>) {
    let length_at = range.start - PACKET_HEADER_LENGTH;
    datagram[length_at..][..2].copy_from_slice(&(body.len() as u16).to_le_bytes());
    datagram.splice(range, body);
}
