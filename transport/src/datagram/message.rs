//! The kernel's message structures: addresses, control messages and headers.
#![allow(unsafe_code)]

use std::net::{Ipv6Addr, SocketAddr, SocketAddrV6};
use std::{mem, ptr};

use socket2::SockAddr;

use super::Arrival;

/// Room for an IPv4 or IPv6 address, rounded up so that what follows is aligned.
pub(super) const NAME_LENGTH: usize = size_of::<libc::sockaddr_in6>().next_multiple_of(8);
/// Room for the control message that gives a coalesced batch's segment length.
pub(super) const CONTROL_LENGTH: usize = size_of::<SegmentControl>();
/// Room for the longest datagram or coalesced batch.
pub(super) const PAYLOAD_LENGTH: usize = 64 * 1024;

const CONTROL_HEADER_LENGTH: usize = size_of::<libc::cmsghdr>();

/// A header that points at nothing.
pub(super) fn empty_header() -> libc::msghdr {
    // SAFETY: `msghdr` holds only integers and raw pointers, for which zero is valid.
    unsafe { mem::zeroed() }
}

/// A header that tells the kernel where to put one received message.
pub(super) fn receive_header(
    name: &mut [u8],
    control: &mut [u8],
    vector: &mut libc::iovec,
) -> libc::msghdr {
    let mut header = empty_header();
    header.msg_name = name.as_mut_ptr().cast();
    header.msg_namelen = name.len() as _;
    header.msg_control = control.as_mut_ptr().cast();
    header.msg_controllen = control.len() as _;
    header.msg_iov = vector;
    header.msg_iovlen = 1;
    header
}

#[repr(C)]
struct SegmentControl {
    header: libc::cmsghdr,
    segment: u16,
}

/// Everything that one `sendmsg` reads, apart from the payload.
pub(super) struct Outgoing {
    address: SockAddr,
    vector: libc::iovec,
    control: SegmentControl,
    header: libc::msghdr,
}

// SAFETY: the pointers inside are only ever read by the kernel, on behalf of a
// caller who has undertaken to keep their targets alive.
unsafe impl Send for Outgoing {}

impl Outgoing {
    pub(super) fn new(to: SocketAddr, bytes: &[u8], segment: usize) -> Self {
        // SAFETY: the structure holds only integers, for which zero is valid.
        let mut control: SegmentControl = unsafe { mem::zeroed() };
        control.header.cmsg_len = (CONTROL_HEADER_LENGTH + size_of::<u16>()) as _;
        control.header.cmsg_level = libc::SOL_UDP;
        control.header.cmsg_type = libc::UDP_SEGMENT;
        control.segment = segment as u16;
        Self {
            address: to.into(),
            vector: libc::iovec {
                iov_base: bytes.as_ptr().cast_mut().cast(),
                iov_len: bytes.len(),
            },
            control,
            header: empty_header(),
        }
    }

    /// The header, which is valid until `self` or the payload moves.
    pub(super) fn header(&mut self) -> *const libc::msghdr {
        self.header.msg_name = self.address.as_ptr().cast_mut().cast();
        self.header.msg_namelen = self.address.len();
        self.header.msg_iov = &raw mut self.vector;
        self.header.msg_iovlen = 1;
        if self.vector.iov_len > usize::from(self.control.segment) {
            self.header.msg_control = (&raw mut self.control).cast();
            self.header.msg_controllen = CONTROL_LENGTH as _;
        }
        &raw const self.header
    }
}

fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

/// Decodes a `sockaddr_in` or `sockaddr_in6`.
pub(super) fn parse_address(name: &[u8]) -> Option<SocketAddr> {
    let port = u16::from_be_bytes(field(name, 2)?);
    match i32::from(u16::from_ne_bytes(field(name, 0)?)) {
        libc::AF_INET => Some((field::<4>(name, 4)?, port).into()),
        libc::AF_INET6 => {
            let host = Ipv6Addr::from(field::<16>(name, 8)?);
            let scope = u32::from_ne_bytes(field(name, 24)?);
            Some(match host.to_ipv4_mapped() {
                Some(host) => (host, port).into(),
                None => SocketAddrV6::new(host, port, 0, scope).into(),
            })
        }
        _ => None,
    }
}

/// The first 32 bits of the first control message that is one of `kinds`,
/// each a level and a type.
pub(super) fn control_value(mut control: &[u8], kinds: &[(i32, i32)]) -> Option<i32> {
    while control.len() >= CONTROL_HEADER_LENGTH {
        // SAFETY: the slice is long enough, and any bytes are a valid `cmsghdr`.
        let header: libc::cmsghdr = unsafe { ptr::read_unaligned(control.as_ptr().cast()) };
        if kinds.contains(&(header.cmsg_level, header.cmsg_type)) {
            return field(control, CONTROL_HEADER_LENGTH).map(i32::from_ne_bytes);
        }
        let length: usize = header.cmsg_len as _;
        let length = length.max(CONTROL_HEADER_LENGTH);
        control = control.get(length.checked_next_multiple_of(size_of::<usize>())?..)?;
    }
    None
}

/// Cuts a received message back into the datagrams that the kernel coalesced,
/// and returns how many there were.
pub(super) fn deliver(
    name: &[u8],
    control: &[u8],
    payload: &mut [u8],
    on: &mut impl FnMut(Arrival<'_>),
) -> usize {
    let Some(from) = parse_address(name) else {
        return 1;
    };
    match control_value(control, &[(libc::SOL_UDP, libc::UDP_GRO)]) {
        Some(segment @ 1..) if !payload.is_empty() => {
            let datagrams = payload.chunks_mut(segment as usize);
            let count = datagrams.len();
            datagrams.for_each(|bytes| on(Arrival::Datagram { from, bytes }));
            count
        }
        _ => {
            on(Arrival::Datagram { from, bytes: payload });
            1
        }
    }
}
