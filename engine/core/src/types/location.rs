//! A node's address: a fixed one, or a host name that is resolved again and again.

use std::net::SocketAddr;
use std::sync::Arc;

use crossbeam_utils::atomic::AtomicCell;

/// Keeps a [`HostName`]'s address up to date until the name is dropped. The flag allows it to block
/// for the first lookup, which an agent must never do.
pub type Resolver = fn(&Arc<HostName>, bool) -> std::io::Result<()>;

/// A host name and a port, with the address that they last resolved to.
#[derive(Debug)]
pub struct HostName {
    /// The name.
    pub host: String,
    /// The port.
    pub port: u16,
    /// Whether the cluster uses IPv4 addresses.
    pub ipv4: bool,
    /// What a [`Resolver`] has last found.
    pub address: AtomicCell<Option<SocketAddr>>,
}

/// A node's address.
#[derive(Clone, Debug)]
pub enum Location {
    /// Written as an IP address.
    Fixed(SocketAddr),
    /// Written as a host name.
    Named(Arc<HostName>),
}

impl Location {
    /// Reads `host:port`, or says what is wrong with it. A name need not resolve yet.
    pub(crate) fn parse(
        text: &str,
        ipv4: bool,
        resolver: Resolver,
        may_wait: bool,
    ) -> Result<Self, String> {
        if let Ok(address) = text.parse::<SocketAddr>() {
            let is_one = address.port() != 0 && !address.ip().is_unspecified();
            return is_one
                .then_some(Self::Fixed(address))
                .ok_or("it names no one host and port".into());
        }
        let (host, port) = text.rsplit_once(':').ok_or("it has no port")?;
        let port =
            port.parse::<std::num::NonZeroU16>().map_err(|_| "its port is not 1 to 65535")?;
        let plain = |letter: char| letter.is_ascii_alphanumeric() || "-_.".contains(letter);
        if !host.chars().all(plain) || !host.contains(|letter: char| letter.is_ascii_alphabetic()) {
            return Err("its host is neither an IP address nor a name".into());
        }
        let name = Arc::new(HostName {
            host: host.into(),
            port: port.get(),
            ipv4,
            address: AtomicCell::new(None),
        });
        resolver(&name, may_wait).map_err(|error| error.to_string())?;
        Ok(Self::Named(name))
    }

    /// The address, unless its name has never resolved.
    #[inline]
    pub fn get(&self) -> Option<SocketAddr> {
        match self {
            Self::Fixed(address) => Some(*address),
            Self::Named(name) => name.address.load(),
        }
    }
}
