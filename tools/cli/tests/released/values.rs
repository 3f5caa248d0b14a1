//! Every variant in packets, frames and the cluster metadata, the rare ones too. Postcard numbers
//! variants and fields by their order, so moving one changes what old bytes mean.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use viesti_core::config::{MetadataRecord, MetadataView};
use viesti_core::format::Entry;
use viesti_core::metadata::{Order, Question};
use viesti_core::wire::{Condition, OfferTerms, Past, PeerPacket, Request, Response};

use super::{hex, samples, sets};

/// Decodes the value at the front of some bytes, and gives it as the product writes it and as text.
type Codec = fn(&[u8]) -> Option<(Vec<u8>, String)>;

macro_rules! codecs {
    ($($name:ident),*) => {
        [$((stringify!($name), |bytes| {
            let value: $name = postcard::from_bytes(bytes).ok()?;
            Some((postcard::to_stdvec(&value).unwrap(), format!("{value:?}")))
        })),*]
    };
}

const CODECS: [(&str, Codec); 8] =
    codecs![PeerPacket, Request, Response, Entry, MetadataRecord, Order, Question, MetadataView];

/// What follows some packets from the second set on.
const TRAILERS: [(&str, Codec); 3] = codecs![Condition, OfferTerms, Past];

fn path(set: &Path, name: &str) -> std::path::PathBuf {
    set.join(format!("values/{}.txt", name.to_lowercase()))
}

/// The types, variants and fields that a value's text names.
fn names(text: &str) -> BTreeSet<String> {
    let words = text.split(|letter: char| !letter.is_ascii_alphabetic());
    words.filter(|word| word.len() > 1).map(String::from).collect()
}

/// Changes bytes at random, and keeps each value that names something new, or a variant by a name
/// that was seen only inside another.
fn explore(codec: Codec, random: &mut fastrand::Rng) -> Vec<Vec<u8>> {
    let (mut found, mut seen) = (Vec::<Vec<u8>>::new(), BTreeSet::new());
    for _ in 0..200_000 {
        let mut bytes =
            random.choice(&found).filter(|_| random.bool()).cloned().unwrap_or_default();
        let reach = bytes.len().max(2);
        bytes.resize_with(128, || random.u8(..2));
        for _ in 0..random.u8(1..3) {
            bytes[random.usize(..reach)] = random.u8(..32);
        }
        let Some((written, text)) = codec(&bytes) else { continue };
        let variant = text.split_once("message: ").map_or(&*text, |(_, message)| message);
        let variant = variant.split([' ', '(']).next().map(|name| format!("variant {name}"));
        let known = seen.len();
        seen.extend(names(&text).into_iter().chain(variant));
        if seen.len() > known {
            found.push(written);
        }
    }
    found
}

pub fn make(set: &Path) {
    fs::create_dir(set.join("values")).unwrap();
    let random = &mut fastrand::Rng::with_seed(1);
    for (name, codec) in CODECS.into_iter().chain(TRAILERS) {
        let mut lines = BTreeSet::new();
        for mut bytes in explore(codec, random) {
            // Equal numbers would let two fields trade places unseen.
            let shape = names(&codec(&bytes).unwrap().1);
            for place in 0..bytes.len() {
                let mut other = bytes.clone();
                other[place] = 32 + (place % 32) as u8;
                if codec(&other)
                    .is_some_and(|(written, text)| written == other && names(&text) == shape)
                {
                    bytes = other;
                }
            }
            lines.insert(format!("{} {}\n", hex(&bytes), codec(&bytes).unwrap().1));
        }
        fs::write(path(set, name), lines.into_iter().collect::<String>()).unwrap();
    }
}

#[test]
fn every_variant_is_read_and_written_as_it_was() {
    for (index, set) in sets().into_iter().enumerate() {
        for (name, codec) in CODECS.into_iter().chain(TRAILERS.into_iter().filter(|_| index > 0)) {
            for sample in samples(&path(&set, name)) {
                assert_eq!(codec(&sample.0), Some(sample));
            }
        }
    }
}
