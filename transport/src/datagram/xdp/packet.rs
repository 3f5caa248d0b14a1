//! Ethernet, IPv4 and UDP headers, written and checked without the kernel.

use std::net::{Ipv4Addr, SocketAddrV4};

use zerocopy::network_endian::U16;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

const ETHERNET_LENGTH: usize = 14;
const IP_LENGTH: usize = 20;
const UDP_LENGTH: usize = 8;
/// Not every driver pads a shorter frame.
const MIN_FRAME_LENGTH: usize = 60;
const DONT_FRAGMENT: u16 = 0x4000;

pub(super) const IP_UDP_LENGTH: usize = IP_LENGTH + UDP_LENGTH;
/// Longer packets take the socket, in both directions.
pub(super) const MAX_IP_LENGTH: usize = 1500;
pub(super) const ETHER_TYPE_IPV4: u16 = 0x0800;
pub(super) const VERSION_4_NO_OPTIONS: u8 = 0x45;
pub(super) const PROTOCOL_UDP: u8 = 17;

/// The first link on the way to a peer.
#[derive(Copy, Clone)]
pub(super) struct Hop {
    pub(super) source: [u8; 6],
    pub(super) destination: [u8; 6],
    pub(super) mtu: usize,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(super) struct Headers {
    destination_hardware: [u8; 6],
    source_hardware: [u8; 6],
    pub(super) ether_type: U16,
    pub(super) version: u8,
    service: u8,
    pub(super) ip_length: U16,
    identification: U16,
    pub(super) fragment: U16,
    time_to_live: u8,
    pub(super) protocol: u8,
    ip_checksum: U16,
    source: [u8; 4],
    pub(super) destination: [u8; 4],
    source_port: U16,
    pub(super) destination_port: U16,
    udp_length: U16,
    udp_checksum: U16,
}

const _: () = assert!(size_of::<Headers>() == ETHERNET_LENGTH + IP_UDP_LENGTH);

impl Headers {
    fn ip_sum(&self) -> u16 {
        fold(sum(&self.as_bytes()[ETHERNET_LENGTH..][..IP_LENGTH]))
    }

    fn pseudo_header_sum(&self) -> u64 {
        let addresses = sum(&self.source) + sum(&self.destination);
        addresses + sum(&[0, PROTOCOL_UDP]) + sum(self.udp_length.as_bytes())
    }

    fn udp_sum(&self, payload: &[u8]) -> u16 {
        let header = &self.as_bytes()[ETHERNET_LENGTH + IP_LENGTH..];
        fold(self.pseudo_header_sum() + sum(header) + sum(payload))
    }
}

/// Builds a frame around `payload`, which must fit, and returns its length.
pub(super) fn write(
    frame: &mut [u8],
    hop: &Hop,
    from: SocketAddrV4,
    to: SocketAddrV4,
    payload: &[u8],
) -> usize {
    let mut headers = Headers {
        destination_hardware: hop.destination,
        source_hardware: hop.source,
        ether_type: ETHER_TYPE_IPV4.into(),
        version: VERSION_4_NO_OPTIONS,
        service: 0,
        ip_length: ((IP_UDP_LENGTH + payload.len()) as u16).into(),
        identification: U16::ZERO,
        fragment: DONT_FRAGMENT.into(),
        time_to_live: 64,
        protocol: PROTOCOL_UDP,
        ip_checksum: U16::ZERO,
        source: from.ip().octets(),
        destination: to.ip().octets(),
        source_port: from.port().into(),
        destination_port: to.port().into(),
        udp_length: ((UDP_LENGTH + payload.len()) as u16).into(),
        udp_checksum: U16::ZERO,
    };
    headers.ip_checksum.set(!headers.ip_sum());
    headers.udp_checksum.set(match !headers.udp_sum(payload) {
        // Zero would say that there is no checksum.
        0 => u16::MAX,
        checksum => checksum,
    });
    let end = size_of::<Headers>() + payload.len();
    let padded = end.max(MIN_FRAME_LENGTH);
    frame[..size_of::<Headers>()].copy_from_slice(headers.as_bytes());
    frame[size_of::<Headers>()..end].copy_from_slice(payload);
    frame[end..padded].fill(0);
    padded
}

/// The sender and payload of a frame that the XDP program picked, if it is sound.
pub(super) fn read(frame: &mut [u8]) -> Option<(SocketAddrV4, &mut [u8])> {
    let (headers, rest) = Headers::mut_from_prefix(frame).ok()?;
    let room = rest.get_mut(..usize::from(headers.ip_length.get()).checked_sub(IP_UDP_LENGTH)?)?;
    let payload = room.get_mut(..usize::from(headers.udp_length.get()).checked_sub(UDP_LENGTH)?)?;

    // A sender on a virtual link leaves the checksum to hardware that the frame
    // never meets, and the field then holds the sum of the pseudo-header alone.
    let unchecked = [0, fold(headers.pseudo_header_sum())].contains(&headers.udp_checksum.get());
    let intact =
        headers.ip_sum() == u16::MAX && (unchecked || headers.udp_sum(payload) == u16::MAX);
    let host = Ipv4Addr::from(headers.source);
    let impossible =
        host.is_loopback() || host.is_multicast() || host.is_broadcast() || host.is_unspecified();
    (intact && !impossible).then(|| (SocketAddrV4::new(host, headers.source_port.get()), payload))
}

/// The Internet checksum's sum, unfolded. It may be taken in either byte order.
fn sum(bytes: &[u8]) -> u64 {
    let (words, tail) = bytes.as_chunks::<4>();
    let mut last = [0; 4];
    last[..tail.len()].copy_from_slice(tail);
    words.iter().chain([&last]).map(|word| u64::from(u32::from_le_bytes(*word))).sum()
}

fn fold(mut sum: u64) -> u16 {
    while sum > 0xffff {
        sum = (sum >> 16) + (sum & 0xffff);
    }
    (sum as u16).swap_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    const FROM: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, 1), 7400);

    fn frame(from: SocketAddrV4, payload: &[u8]) -> Vec<u8> {
        let hop = Hop { source: [2; 6], destination: [4; 6], mtu: 1500 };
        let mut frame = vec![0xee; 2048];
        let length = write(&mut frame, &hop, from, "192.0.2.2:7401".parse().unwrap(), payload);
        frame[..length].to_vec()
    }

    #[test]
    fn padding_is_not_payload() {
        for length in 0..40 {
            let mut payload = vec![7; length];
            assert_eq!(read(&mut frame(FROM, &payload)), Some((FROM, &mut payload[..])));
        }
    }

    #[test]
    fn a_flipped_bit_a_short_frame_and_an_impossible_sender_are_refused() {
        let whole = frame(FROM, b"thirty-three bytes of the payload");
        for bit in 8 * ETHERNET_LENGTH..8 * whole.len() {
            let mut damaged = whole.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(read(&mut damaged), None, "bit {bit}");
        }
        for length in 0..whole.len() {
            assert_eq!(read(&mut whole.clone()[..length]), None, "length {length}");
        }
        assert_eq!(read(&mut frame("127.0.0.1:7400".parse().unwrap(), b"local")), None);
    }
}
