//! A price-time matching engine for one instrument.
//!
//! Clients send [`Request`]s and get [`Report`]s. [`Exchange`] turns one into
//! the other, deterministically, so it can run as a replicated service.
//! [`OrderManager`] is a second service, which checks credit in front of it.
//!
//! ```
//! use viesti_exchange::{Exchange, Order, Owner, Request, Side};
//!
//! let mut exchange = Exchange::default();
//! let mut reports = Vec::new();
//! for (owner, side) in [(Owner(1), Side::Sell), (Owner(2), Side::Buy)] {
//!     let order = Order::Limit { id: 7, side, price: 1_000, quantity: 50 };
//!     exchange.handle(owner, Request { tag: 0, order }, |to, report| reports.push((to, report)));
//! }
//! assert_eq!(exchange.summary().traded_shares, 50);
//! assert_eq!(reports.len(), 4); // an answer and a fill for each side
//! ```

mod book;
mod exchange;
mod generator;
pub mod lobster;
mod manager;
mod order;
mod service;
mod snapshot;
mod wire;

pub use book::Limits;
pub use exchange::{Exchange, Summary};
pub use generator::Generator;
pub use manager::{AccountId, Instruction, OrderManager, Position};
pub use order::{Fill, Order, Owner, Rejection, Report, Request, Side};
pub use wire::Malformed;
