//! Our trades, compared with the venue's own record of them.

use super::Row;
use crate::{Exchange, Order, Owner, Report, Request, Summary};

/// How a replay compares with the venue's record.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct Audit {
    /// Executions of visible orders in the file.
    pub executions: u64,
    /// Those that we made too, as one fill with the same maker, price and size.
    pub matching: u64,
    /// The exchange after the last row.
    pub summary: Summary,
}

/// Replays `rows` into an empty book, and compares each execution.
pub fn audit(rows: &[Row]) -> Audit {
    let mut exchange = Exchange::default();
    let (mut executions, mut matching) = (0, 0);
    for row in rows {
        let mut last_fill = None;
        exchange.handle(Owner(0), Request { tag: 0, order: row.order }, |_, report| match report {
            Report::Fill(fill) if fill.maker => {
                last_fill = Some((fill.id, fill.price, fill.quantity))
            }
            _ => {}
        });
        if let (Some(maker), Order::ImmediateOrCancel { price, quantity, .. }) =
            (row.maker, row.order)
        {
            executions += 1;
            // A fill of the whole size is the only fill.
            matching += u64::from(last_fill == Some((maker, price, quantity)));
        }
    }
    Audit { executions, matching, summary: exchange.summary() }
}
