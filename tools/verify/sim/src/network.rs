//! Datagrams in flight, and the network faults that affect them.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use fastrand::Rng;
use viesti_core::config::ClusterConfig;
use viesti_core::wire::{Address, Class, Datagram, Peer, PeerPacket, Request, Response};

use crate::trace::Trace;
use crate::{Coverage, Detail, Reached, micros, nanoseconds};

/// The bytes that IPv4 and UDP headers add to a datagram.
const HEADERS_LENGTH: usize = 28;

/// One end of a link. A bare number converts to that node.
#[derive(Copy, Clone, Debug, Eq, PartialEq, Ord, PartialOrd)]
pub enum Party {
    /// A node.
    Node(u16),
    /// A session, a command, a query or a reader.
    Client(u16),
}

impl From<u16> for Party {
    fn from(node: u16) -> Self {
        Self::Node(node)
    }
}

impl fmt::Display for Party {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node(id) => write!(formatter, "node {id}"),
            Self::Client(id) => write!(formatter, "client {id}"),
        }
    }
}

impl Party {
    /// Different for each party.
    pub(crate) fn number(self) -> u64 {
        match self {
            Self::Node(id) => id.into(),
            Self::Client(id) => 1 << 32 | u64::from(id),
        }
    }

    /// The party's address. Clients count ports up from 0, and nodes count down from 65535.
    pub(crate) fn address(self) -> Address {
        let port = match self {
            Self::Node(id) => u16::MAX - id,
            Self::Client(id) => id,
        };
        Address::Udp(SocketAddr::from((Ipv4Addr::LOCALHOST, port)))
    }

    fn at(address: Address) -> Self {
        match address {
            Address::Node(id) => Self::Node(id.0),
            Address::Udp(address) if address.port() > u16::MAX / 2 => {
                Self::Node(u16::MAX - address.port())
            }
            Address::Udp(address) => Self::Client(address.port()),
            Address::Ring(slot) => Self::Client(slot),
            Address::Sealed(_) => unreachable!("the simulator seals nothing"),
            Address::Via(..) | Address::Behind(..) => unreachable!("the outbox names the next hop"),
        }
    }
}

/// A decoded packet, with the raw bytes that follow its fields.
#[derive(Debug)]
pub enum Packet<'a> {
    /// Member to member.
    Peer(Peer, &'a [u8]),
    /// Client to node.
    Request(Request<'a>, &'a [u8]),
    /// Node to client.
    Response(Response, &'a [u8]),
}

/// A datagram that is leaving, as a filter sees it.
#[derive(Debug)]
pub struct Sent<'a> {
    /// Its sender.
    pub from: Party,
    /// Its destination.
    pub to: Party,
    /// What it carries.
    pub packets: Vec<Packet<'a>>,
}

impl<'a> Sent<'a> {
    pub(crate) fn decode(from: Party, to: Party, bytes: &'a [u8], cluster: u64) -> Self {
        let datagram = Datagram::open(bytes, cluster).expect("the engine sends whole datagrams");
        let class = datagram.class;
        let packets = datagram.map(|packet| {
            let packet = match class {
                Class::Peer => packet
                    .decode()
                    .map(|(PeerPacket { message, .. }, rest)| Packet::Peer(message, rest)),
                Class::Request => packet.decode().map(|(head, rest)| Packet::Request(head, rest)),
                Class::Response => packet.decode().map(|(head, rest)| Packet::Response(head, rest)),
            };
            packet.expect("the engine sends packets that it can read")
        });
        Self { from, to, packets: packets.collect() }
    }

    /// Whether it carries a member's packet for which `wanted` holds, given the bytes after it.
    pub fn has(&self, mut wanted: impl FnMut(Peer, &[u8]) -> bool) -> bool {
        let mut packets = self.packets.iter();
        packets.any(|packet| matches!(packet, Packet::Peer(peer, bytes) if wanted(*peer, bytes)))
    }
}

impl fmt::Display for Sent<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "        {} to {}:", self.from, self.to)?;
        self.packets.iter().try_for_each(|packet| write!(formatter, " {packet}"))
    }
}

impl fmt::Display for Packet<'_> {
    /// A forwarded packet is shown after the packet that wraps it.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Request(head @ (Request::Forward { .. } | Request::Forwarded { .. }), bytes)
                if let Ok((inner, rest)) = postcard::take_from_bytes(bytes) =>
            {
                write!(formatter, "{head:?}>{}", Packet::Request(inner, rest))
            }
            Self::Response(head @ (Response::Return(_) | Response::From(_)), bytes)
                if let Ok((inner, rest)) = postcard::take_from_bytes(bytes) =>
            {
                write!(formatter, "{head:?}>{}", Packet::Response(inner, rest))
            }
            Self::Peer(head, bytes) => write!(formatter, "{head:?}+{}", bytes.len()),
            Self::Request(head, bytes) => write!(formatter, "{head:?}+{}", bytes.len()),
            Self::Response(head, bytes) => write!(formatter, "{head:?}+{}", bytes.len()),
        }
    }
}

/// What a filter does with a datagram.
#[derive(Copy, Clone, Debug, Eq, PartialEq)]
pub enum Verdict {
    /// It goes on its way.
    Pass,
    /// It is lost.
    Drop,
    /// It waits for [`Sim::release`](crate::Sim::release).
    Hold,
}

/// How every link treats datagrams. Chances are from 0 to 1.
#[derive(Copy, Clone, Debug)]
pub struct Weather {
    /// A datagram takes between this and twice as long, and overtakes none.
    pub latency: Duration,
    /// The chance that it is lost.
    pub loss: f32,
    /// The chance that a copy arrives too, up to `longest_delay` later.
    pub duplication: f32,
    /// The chance that it arrives up to `longest_delay` late.
    pub delay: f32,
    /// The chance that one of its bits is flipped.
    pub corruption: f32,
    /// The most that a late datagram is late by.
    pub longest_delay: Duration,
}

impl Default for Weather {
    fn default() -> Self {
        Self {
            latency: micros(50),
            loss: 0.0,
            duplication: 0.0,
            delay: 0.0,
            corruption: 0.0,
            longest_delay: micros(5000),
        }
    }
}

/// A datagram, or with no bytes the news that the port of `from` is closed.
#[derive(Clone)]
pub(crate) struct Parcel {
    pub from: Party,
    pub to: Party,
    pub bytes: Vec<u8>,
}

impl Parcel {
    /// Splits what an outbox hands over into datagrams. Drops those for a node not in `cluster`.
    pub fn split<'a>(
        (from, cluster): (Party, &ClusterConfig),
        to: Address,
        bytes: &'a [u8],
        segment: usize,
    ) -> impl Iterator<Item = Self> + use<'a> {
        let is_unknown = matches!(to, Address::Node(id) if cluster.address(id).is_none());
        let (to, bytes) = (Party::at(to), if is_unknown { &[] } else { bytes });
        bytes.chunks(segment).map(move |bytes| Self { from, to, bytes: bytes.into() })
    }
}

pub(crate) type Filter = Box<dyn FnMut(&Sent<'_>) -> Verdict>;

#[derive(Default)]
pub(crate) struct Network {
    pub weather: Weather,
    /// Links that pass nothing, as (from, to). `None` stands for everyone.
    pub cuts: BTreeSet<(Option<Party>, Option<Party>)>,
    /// Parties that no packet longer than this reaches or leaves.
    pub narrow: Vec<(Party, usize)>,
    /// Nodes that no client reaches or hears.
    pub hidden: BTreeSet<u16>,
    pub filter: Option<Filter>,
    pub held: Vec<Parcel>,
    pub hides_closed_ports: bool,
    /// The time of arrival, the order of sending, and the place in `parcels`.
    arrivals: BinaryHeap<Reverse<(u64, u64, usize)>>,
    parcels: Vec<Option<Parcel>>,
    vacant: Vec<usize>,
    sent: u64,
    /// When the last undelayed datagram reaches each node. All clients share the last entry.
    last_arrival: [u64; 17],
}

impl Network {
    /// Shows a parcel to the trace and the filter. Returns it unless the filter drops or holds it.
    pub fn screen(
        &mut self,
        parcel: Parcel,
        cluster: u64,
        now: u64,
        trace: &mut Trace,
    ) -> Option<Parcel> {
        let traced = trace.detail == Detail::Datagrams;
        if !traced && self.filter.is_none() {
            return Some(parcel);
        }
        let sent = Sent::decode(parcel.from, parcel.to, &parcel.bytes, cluster);
        if traced {
            trace.note(now, &sent);
        }
        match self.filter.as_mut().map_or(Verdict::Pass, |filter| filter(&sent)) {
            Verdict::Pass => return Some(parcel),
            Verdict::Drop => {}
            Verdict::Hold => self.held.push(parcel),
        }
        None
    }

    /// Answers a parcel that found no process on a live host.
    pub fn bounce(&mut self, parcel: &Parcel, now: u64, random: &mut Rng, seen: &mut Coverage) {
        if !parcel.bytes.is_empty() && !self.hides_closed_ports {
            seen.hit(Reached::ClosedPort);
            let notice = Parcel { from: parcel.to, to: parcel.from, bytes: Vec::new() };
            self.send(notice, now, random, seen);
        }
    }

    pub fn send(&mut self, mut parcel: Parcel, now: u64, random: &mut Rng, seen: &mut Coverage) {
        let (from, to) = (Some(parcel.from), Some(parcel.to));
        if [(from, to), (from, None), (None, to)].iter().any(|link| self.cuts.contains(link)) {
            return;
        }
        if let (Party::Node(node), Party::Client(_)) | (Party::Client(_), Party::Node(node)) =
            (parcel.from, parcel.to)
            && self.hidden.contains(&node)
        {
            return;
        }
        let too_large = |(party, mtu): &(Party, usize)| {
            [parcel.from, parcel.to].contains(party) && parcel.bytes.len() + HEADERS_LENGTH > *mtu
        };
        if self.narrow.iter().any(too_large) {
            return seen.hit(Reached::TooLarge);
        }
        let weather = self.weather;
        let mut befalls = |chance: f32, random: &mut Rng, what| {
            (chance > 0.0 && random.f32() < chance).then(|| seen.hit(what)).is_some()
        };
        if befalls(weather.loss, random, Reached::Lost) {
            return;
        }
        if !parcel.bytes.is_empty() && befalls(weather.corruption, random, Reached::Corrupted) {
            let offset = random.usize(..parcel.bytes.len());
            parcel.bytes[offset] ^= 1 << random.u8(..8);
        }
        let latency = nanoseconds(weather.latency);
        let punctual = now + random.u64(latency..=2 * latency);
        let late = |random: &mut Rng| {
            punctual + (random.u64(..=nanoseconds(weather.longest_delay)) >> random.u8(..8))
        };
        if befalls(weather.duplication, random, Reached::Duplicated) {
            self.arrive_at(late(random), parcel.clone());
        }
        if befalls(weather.delay, random, Reached::Delayed) {
            return self.arrive_at(late(random), parcel);
        }
        let lane = if let Party::Node(id) = parcel.to { id.into() } else { 16 };
        self.last_arrival[lane] = self.last_arrival[lane].max(punctual);
        self.arrive_at(self.last_arrival[lane], parcel);
    }

    pub fn release(&mut self, now: u64) {
        for parcel in std::mem::take(&mut self.held) {
            self.arrive_at(now, parcel);
        }
    }

    pub fn arrive_at(&mut self, time: u64, parcel: Parcel) {
        let place = self.vacant.pop().unwrap_or_else(|| {
            self.parcels.push(None);
            self.parcels.len() - 1
        });
        self.parcels[place] = Some(parcel);
        self.sent += 1;
        self.arrivals.push(Reverse((time, self.sent, place)));
    }

    pub fn next_arrival(&self) -> u64 {
        self.arrivals.peek().map_or(u64::MAX, |Reverse((time, ..))| *time)
    }

    pub fn take(&mut self) -> Option<Parcel> {
        let Reverse((.., place)) = self.arrivals.pop()?;
        self.vacant.push(place);
        self.parcels[place].take()
    }
}
