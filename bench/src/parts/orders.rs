//! Lets the load generator talk to an order manager as if that were an echo service.

use anyhow::{Result, bail};
use viesti_exchange::{Order, Report, Request};

use super::load::Link;

/// Sends each message's number as the tag of a ping, which passes the manager and the matching
/// engine like any order.
pub struct Orders<L> {
    link: L,
    /// The last message offered, in which each answer's tag is handed back.
    echo: Vec<u8>,
}

impl<L> Orders<L> {
    pub fn new(link: L) -> Self {
        Self { link, echo: Vec::new() }
    }
}

impl<L: Link> Link for Orders<L> {
    fn offer(&mut self, message: &[u8]) -> Result<bool> {
        message.clone_into(&mut self.echo);
        let tag = u64::from_le_bytes(*message.first_chunk().expect("it starts with its number"));
        self.link.offer(&Request { tag, order: Order::Ping }.encode())
    }

    fn flush(&mut self) -> Result<()> {
        self.link.flush()
    }

    fn poll(&mut self, mut on_reply: impl FnMut(&[u8])) -> Result<()> {
        let mut wrong = None;
        self.link.poll(|reply| match Report::decode(reply) {
            Ok(Report::Accepted { tag, .. }) => {
                self.echo[..8].copy_from_slice(&tag.to_le_bytes());
                on_reply(&self.echo);
            }
            other => wrong = Some(other),
        })?;
        if let Some(report) = wrong {
            bail!("the order manager answered a ping with {report:?}");
        }
        Ok(())
    }

    fn idle(&mut self) {
        self.link.idle();
    }

    fn leader(&self) -> usize {
        self.link.leader()
    }
}
