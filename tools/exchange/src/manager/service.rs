//! The order manager as a replicated service, linked to the exchange's log.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};

use serde::{Deserialize, Serialize};
use viesti_engine::{CloseReason, Context, Message, Service, SessionId};

use super::{MAX_ACCOUNTS, MAX_OPEN, OrderManager, Outlet, Pending, Position, Resting};
use crate::{Owner, Report, Request};

/// The magic, and a 32-bit version.
const HEADER: &[u8; 8] = b"OMGR\x01\0\0\0";

#[derive(Serialize, Deserialize)]
struct Saved {
    last_price: u64,
    accounts: Vec<Option<Position>>,
    pending: Vec<Pending>,
    resting: BTreeMap<u64, Resting>,
}

struct Linked<'a, 'b> {
    cx: &'a mut Context<'b>,
    exchange: &'a str,
}

impl Outlet for Linked<'_, '_> {
    fn reply(&mut self, to: Owner, report: Report) {
        self.cx.reply(SessionId(to.0), &report.encode());
    }

    fn forward(&mut self, request: Request) -> bool {
        self.cx.send(self.exchange, &request.encode())
    }
}

impl Service for OrderManager {
    fn name(&self) -> &str {
        "order-manager"
    }

    fn on_message(&mut self, cx: &mut Context<'_>, message: Message<'_>) {
        let exchange = std::mem::take(&mut self.exchange);
        let owner = Owner(message.session().0);
        self.take_message(owner, message.bytes(), &mut Linked { cx, exchange: &exchange });
        self.exchange = exchange;
    }

    fn on_link_reply(&mut self, cx: &mut Context<'_>, exchange: &str, reply: &[u8]) {
        let out = &mut Linked { cx, exchange };
        match Report::decode(reply) {
            Ok(report) => self.take_report(report, out),
            Err(_) => self.lose_link(out),
        }
    }

    fn on_link_broken(&mut self, cx: &mut Context<'_>, exchange: &str, _: CloseReason) {
        self.lose_link(&mut Linked { cx, exchange });
    }

    fn on_query(&self, query: &[u8], answer: &mut Vec<u8>) {
        if let Some(account) = Position::queried(query) {
            Position::encode(self.position(account), answer);
        }
    }

    fn snapshot(&self, out: &mut dyn Write) -> io::Result<()> {
        let saved = Saved {
            last_price: self.last_price,
            accounts: self.accounts.clone(),
            pending: self.pending.iter().copied().collect(),
            resting: self.resting.iter().map(|(id, order)| (*id, *order)).collect(),
        };
        out.write_all(HEADER)?;
        postcard::to_io(&saved, out).map(drop).map_err(io::Error::other)
    }

    fn restore(&mut self, input: &mut dyn Read) -> io::Result<()> {
        let mut bytes = Vec::new();
        input.read_to_end(&mut bytes)?;
        let saved = bytes.strip_prefix(HEADER).and_then(|body| postcard::from_bytes(body).ok());
        let fits = |saved: &Saved| {
            saved.accounts.len() == MAX_ACCOUNTS
                && saved.pending.len().max(saved.resting.len()) <= MAX_OPEN
        };
        let saved = saved.filter(fits).ok_or_else(|| {
            io::Error::new(
                io::ErrorKind::InvalidData,
                "the snapshot is not an order manager's of version 1\n  \
                 help: run the service and the release that wrote it",
            )
        })?;
        *self = Self::new(&self.exchange);
        (self.last_price, self.accounts) = (saved.last_price, saved.accounts);
        self.pending.extend(saved.pending);
        self.resting.extend(saved.resting);
        Ok(())
    }
}
