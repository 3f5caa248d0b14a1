//! A conversation that was captured in version 1, which every later release must still hold.

use snow::HandshakeState;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::network::*;
use crate::seal::session::Session;
use crate::seal::wire::{Answer, Initiation, Introduction, Offer, Opening, Verdict, kind};
use crate::seal::*;

/// What the node chose in that conversation.
const EPHEMERAL_SECRET: [u8; 32] = [5; 32];
const INDEX: u32 = 0x0102_0304;
const LIFE: u64 = 0x1112_1314_1516_1718;

fn captured(name: &str) -> Vec<u8> {
    let mut lines = include_str!("version-1.txt").lines().filter_map(|line| line.split_once(' '));
    let digits = lines.find(|(other, _)| *other == name).expect(name).1;
    let byte = |at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap();
    (0..digits.len()).step_by(2).map(byte).collect()
}

fn node_key() -> Key {
    Key::from_parts(captured("secret").try_into().unwrap(), &captured("certificate")).unwrap()
}

fn trust(key: &Key) -> Trust {
    Trust { cluster: CLUSTER, authorities: vec![key.certificate.authority()], ..Trust::default() }
}

fn introduction(handshake: &mut HandshakeState, initiation: &Initiation) -> Introduction {
    let mut introduction = Introduction::new_zeroed();
    handshake.read_message(&initiation.noise, introduction.as_mut_bytes()).unwrap();
    introduction
}

/// Answers as a node does, but with fixed values in place of random ones.
fn answer(key: &Key, initiation: &Initiation) -> (Answer, Session) {
    let builder = snow::Builder::new("Noise_IK_25519_AESGCM_SHA256".parse().unwrap())
        .prologue(&initiation.as_bytes()[..28])
        .and_then(|builder| builder.local_private_key(&key.secret));
    let builder = builder.unwrap().fixed_ephemeral_key_for_testing_only(&EPHEMERAL_SECRET);
    let mut handshake = builder.build_responder().unwrap();
    let Introduction { certificate, index, .. } = introduction(&mut handshake, initiation);
    let verdict = Verdict { rejection: 0, index: INDEX.into(), life: LIFE.into() };
    let opening = Opening::new(kind::ANSWER, initiation.opening.token.get());
    let mut answer = Answer { opening, ..Answer::new_zeroed() };
    handshake.write_message(verdict.as_bytes(), &mut answer.noise).unwrap();
    (answer, Session::new(&mut handshake, (INDEX, index.get()), certificate, 0))
}

/// A reply, and then a notice that denies permission 5 to datagram 0.
fn replies(session: &mut Session) -> [Vec<u8>; 2] {
    let notice = Notice { what: notice::FORBIDDEN, permission: 5, counter: 0.into() };
    [(kind::DATA, &b"a reply"[..]), (kind::NOTICE, notice.as_bytes())].map(|(kind, plain)| {
        let mut sealed = Vec::new();
        session.seal(kind, plain, &mut sealed);
        sealed
    })
}

#[test]
fn a_hello_of_version_1_draws_the_same_offer_whatever_its_padding() {
    let mut network = Network::new();
    network.sides[NODE] = Sealer::node(node_key(), trust(&node_key())).unwrap();
    for padding in [0, 0xff] {
        let mut bytes = captured("knock");
        bytes[size_of::<Opening>()..].fill(padding);
        network.deliver(Sent { from: CLIENT, to: NODE, bytes });
        let offer = Offer::read_from_bytes(&network.under_way.pop_back().unwrap().bytes).unwrap();
        // Each run of a node makes its own cookies.
        let cookie = captured("offer")[12..28].try_into().unwrap();
        assert_eq!(Offer { cookie, ..offer }.as_bytes(), captured("offer"));
    }
}

#[test]
fn a_handshake_and_a_session_of_version_1_give_the_same_bytes() {
    let (key, initiation) = (node_key(), captured("initiation"));
    let initiation = Initiation::ref_from_bytes(&initiation).unwrap();
    let mut handshake = noise::begin(&key, None, initiation).unwrap();
    let Introduction { certificate, is_node, .. } = introduction(&mut handshake, initiation);
    assert_eq!(trust(&key).verify(&certificate), Ok(()));
    assert_eq!((certificate.role(), certificate.name(), is_node), (Role::Writer, "holder", 0));

    let (answer, mut session) = answer(&key, initiation);
    assert_eq!(answer.as_bytes(), captured("answer"));
    assert_eq!(session.open(&mut captured("order")), Ok(&b"an order"[..]));
    assert_eq!(replies(&mut session), [captured("reply"), captured("notice")]);
}
