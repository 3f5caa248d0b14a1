//! Requests, reports and summaries as bytes.

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, transmute};

use crate::{Fill, Order, Rejection, Report, Request, Side, Summary};

const VERSION: u8 = 1;

const LIMIT: u8 = 1;
const IMMEDIATE_OR_CANCEL: u8 = 2;
const MARKET: u8 = 3;
const CANCEL: u8 = 4;
const REDUCE: u8 = 5;
const PING: u8 = 6;
const FILL: u8 = 16;
const ACCEPTED: u8 = 17;
const REJECTED: u8 = 18;
const SUMMARY: u8 = 32;

/// Bytes that are not the expected message, or are of an unknown version.
#[derive(Clone, Copy, Debug, Eq, PartialEq, thiserror::Error)]
#[error(
    "not an exchange message of version {VERSION}\n  help: check that the nodes run the exchange, from this release"
)]
pub struct Malformed;

/// The one layout of requests and reports. Unused fields are 0.
#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct Record {
    version: u8,
    kind: u8,
    side: u8,
    /// 1 in a maker's fill; the reason in a rejection.
    detail: u8,
    quantity: U32,
    /// The tag, or in a fill the trade's number.
    number: U64,
    id: U64,
    price: U64,
}

impl Record {
    fn new(kind: u8, number: u64) -> Self {
        Self { version: VERSION, kind, number: number.into(), ..Self::new_zeroed() }
    }

    fn with(self, id: u64, side: Option<Side>, price: u64, quantity: u32) -> Self {
        let side = side.map_or(0, encode_side);
        Self { id: id.into(), side, price: price.into(), quantity: quantity.into(), ..self }
    }

    fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        Self::read_from_bytes(bytes)
            .ok()
            .filter(|record| record.version == VERSION)
            .ok_or(Malformed)
    }
}

pub(crate) fn encode_side(side: Side) -> u8 {
    match side {
        Side::Buy => 1,
        Side::Sell => 2,
    }
}

pub(crate) fn decode_side(byte: u8) -> Result<Side, Malformed> {
    match byte {
        1 => Ok(Side::Buy),
        2 => Ok(Side::Sell),
        _ => Err(Malformed),
    }
}

impl Request {
    /// The message to offer to the log.
    pub fn encode(&self) -> [u8; 32] {
        let record = |kind| Record::new(kind, self.tag);
        let record = match self.order {
            Order::Limit { id, side, price, quantity } => {
                record(LIMIT).with(id, Some(side), price, quantity)
            }
            Order::ImmediateOrCancel { id, side, price, quantity } => {
                record(IMMEDIATE_OR_CANCEL).with(id, Some(side), price, quantity)
            }
            Order::Market { id, side, quantity } => {
                record(MARKET).with(id, Some(side), 0, quantity)
            }
            Order::Cancel { id } => record(CANCEL).with(id, None, 0, 0),
            Order::Reduce { id, quantity } => record(REDUCE).with(id, None, 0, quantity),
            Order::Ping => record(PING),
        };
        transmute!(record)
    }

    /// Reads what [`encode`](Self::encode) wrote.
    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let record = Record::decode(bytes)?;
        let (id, price, quantity) = (record.id.get(), record.price.get(), record.quantity.get());
        let side = decode_side(record.side);
        let order = match record.kind {
            LIMIT => Order::Limit { id, side: side?, price, quantity },
            IMMEDIATE_OR_CANCEL => Order::ImmediateOrCancel { id, side: side?, price, quantity },
            MARKET => Order::Market { id, side: side?, quantity },
            CANCEL => Order::Cancel { id },
            REDUCE => Order::Reduce { id, quantity },
            PING => Order::Ping,
            _ => return Err(Malformed),
        };
        Ok(Self { tag: record.number.get(), order })
    }
}

impl Report {
    /// The reply that carries this report.
    pub fn encode(&self) -> [u8; 32] {
        let record = match *self {
            Self::Fill(Fill { trade, id, side, maker, price, quantity }) => Record {
                detail: maker.into(),
                ..Record::new(FILL, trade).with(id, Some(side), price, quantity)
            },
            Self::Accepted { tag, resting } => Record::new(ACCEPTED, tag).with(0, None, 0, resting),
            Self::Rejected { tag, reason } => {
                Record { detail: reason as u8, ..Record::new(REJECTED, tag) }
            }
        };
        transmute!(record)
    }

    /// Reads what [`encode`](Self::encode) wrote.
    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        use Rejection::{BookFull, DuplicateId, UnknownId, ZeroQuantity};
        let record = Record::decode(bytes)?;
        let (number, quantity) = (record.number.get(), record.quantity.get());
        match record.kind {
            FILL => Ok(Self::Fill(Fill {
                trade: number,
                id: record.id.get(),
                side: decode_side(record.side)?,
                maker: record.detail == 1,
                price: record.price.get(),
                quantity,
            })),
            ACCEPTED => Ok(Self::Accepted { tag: number, resting: quantity }),
            REJECTED => [Rejection::Malformed, ZeroQuantity, DuplicateId, UnknownId, BookFull]
                .into_iter()
                .find(|&reason| reason as u8 == record.detail)
                .map(|reason| Self::Rejected { tag: number, reason })
                .ok_or(Malformed),
            _ => Err(Malformed),
        }
    }
}

#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct SummaryRecord {
    query: [u8; 2],
    values: [U64; 6],
}

impl Summary {
    /// The query that a replica answers with its summary.
    pub const QUERY: [u8; 2] = [VERSION, SUMMARY];

    /// The answer to [`QUERY`](Self::QUERY).
    pub fn encode(&self) -> [u8; 50] {
        let Self { orders, rejected, trades, traded_shares, resting, digest } = *self;
        let values = [orders, rejected, trades, traded_shares, resting, digest].map(U64::new);
        transmute!(SummaryRecord { query: Self::QUERY, values })
    }

    /// Reads what [`encode`](Self::encode) wrote.
    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let record = SummaryRecord::read_from_bytes(bytes).ok();
        let record = record.filter(|record| record.query == Self::QUERY).ok_or(Malformed)?;
        let [orders, rejected, trades, traded_shares, resting, digest] =
            record.values.map(U64::get);
        Ok(Self { orders, rejected, trades, traded_shares, resting, digest })
    }
}
