//! The network namespaces that `.ci/xdp` makes, each a host on one bridge.

use std::cell::Cell;
use std::env;
use std::fs::File;
use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::AsFd;

/// Host `n`, from 1, is the namespace `PREFIX-n` and has the address 192.0.2.`n`.
const PREFIX_VARIABLE: &str = "VIESTI_TEST_HOSTS";
/// An interface takes one XDP program, so each of a test's ports gets a host.
const ROTATING_HOSTS: u8 = 3;

thread_local!(static PLACED: Cell<u8> = const { Cell::new(0) });

/// Whether the hosts are there.
pub fn exist() -> bool {
    env::var_os(PREFIX_VARIABLE).is_some()
}

/// Runs a test that needs the hosts, or says past the harness's capture that it did not.
#[cfg_attr(not(feature = "xdp"), allow(dead_code))]
pub fn run(test: impl FnOnce()) {
    if exist() {
        test();
    } else {
        io::stderr().write_all(b"SKIPPED: an af_xdp test, which .ci/xdp runs\n").unwrap();
    }
}

/// Moves this thread to a host, and gives the address that stands for `address`
/// there: 127.0.0.1 is each host in turn, and other loopback addresses are one
/// more host. Without hosts, nothing changes.
pub fn place(address: &str) -> SocketAddr {
    let address: SocketAddr = address.parse().unwrap();
    let (Ok(prefix), IpAddr::V4(wanted)) = (env::var(PREFIX_VARIABLE), address.ip().to_canonical())
    else {
        return address;
    };
    let number = match wanted.octets() {
        [127, 0, 0, 1] => 1 + PLACED.replace(PLACED.get() + 1) % ROTATING_HOSTS,
        [127, ..] => ROTATING_HOSTS + 1,
        [.., number] => number,
    };
    let namespace = File::open(format!("/run/netns/{prefix}-{number}")).unwrap();
    rustix::thread::move_into_link_name_space(namespace.as_fd(), None).unwrap();
    let host = Ipv4Addr::new(192, 0, 2, number);
    let host = if address.is_ipv4() { IpAddr::V4(host) } else { host.to_ipv6_mapped().into() };
    SocketAddr::new(host, address.port())
}
