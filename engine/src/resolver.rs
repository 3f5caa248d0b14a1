//! Looks up the names of nodes' hosts, on a thread for each, so that no agent waits for a lookup.

use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::{Arc, Weak};
use std::time::Duration;

use viesti_core::types::HostName;

const LOOK_UP_EVERY: Duration = Duration::from_secs(1);

/// The [`Resolver`](viesti_core::types::Resolver) of real clusters.
pub fn watch(name: &Arc<HostName>, may_wait: bool) -> std::io::Result<()> {
    if may_wait && look_up(name).is_none() {
        let HostName { host, port, .. } = &**name;
        tracing::warn!("{host}:{port} does not resolve; it is looked up again each second");
    }
    let name = Arc::downgrade(name);
    let thread = std::thread::Builder::new().name("viesti-names".into());
    thread.spawn(move || look_up_until_dropped(&name, may_wait)).map(drop)
}

/// A name that stops resolving keeps its last address, where the node may well still be.
fn look_up(name: &HostName) -> Option<SocketAddr> {
    let addresses = (name.host.as_str(), name.port).to_socket_addrs().ok()?;
    // Take the lowest address, so that a resolver which rotates its answers does not move the node.
    let address = addresses.filter(|address| address.is_ipv4() == name.ipv4).min()?;
    if name.address.load() != Some(address) {
        name.address.store(Some(address));
    }
    Some(address)
}

fn look_up_until_dropped(name: &Weak<HostName>, mut has_looked: bool) {
    loop {
        if std::mem::replace(&mut has_looked, true) {
            std::thread::sleep(LOOK_UP_EVERY);
        }
        let Some(name) = name.upgrade() else { return };
        look_up(&name);
    }
}
