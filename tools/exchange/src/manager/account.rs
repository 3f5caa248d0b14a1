//! Accounts, their positions, and the credit check.

use serde::{Deserialize, Serialize};

use crate::Rejection;

const ID_BITS: u32 = 48;

/// An account of an [`OrderManager`](crate::OrderManager): 0 to 4,095.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct AccountId(pub u16);

impl AccountId {
    /// The id of this account's order `number`, of which the low 48 bits count.
    pub fn order_id(self, number: u64) -> u64 {
        u64::from(self.0) << ID_BITS | number & ((1 << ID_BITS) - 1)
    }

    /// The account that an order's id names, in its high 16 bits.
    pub fn of(order_id: u64) -> Self {
        Self((order_id >> ID_BITS) as u16)
    }
}

/// An operator's message to an order manager. It is answered like a request.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Instruction {
    /// Opens the account or changes its limit, and lets a frozen one trade again.
    Grant {
        /// The account.
        account: AccountId,
        /// Its credit limit, in ticks times shares.
        credit: u64,
    },
    /// Adds to a position, for fills that a broken link has lost.
    Correct {
        /// The account.
        account: AccountId,
        /// Added to its shares.
        shares: i64,
        /// Added to its cash.
        cash: i64,
    },
}

/// How an account stands. Money is in ticks times shares.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Position {
    /// Shares bought, less shares sold.
    pub shares: i64,
    /// Money from sales, less money for purchases.
    pub cash: i128,
    /// The value of the buy orders that rest or await an answer.
    pub open_buys: i128,
    /// The same for sell orders.
    pub open_sells: i128,
    /// How far from zero the open orders of either side may take `cash`.
    pub credit: u64,
    /// The link broke, so fills may be missing. New orders are rejected.
    pub frozen: bool,
}

/// What an order holds of its account's credit.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Stake {
    pub buys: bool,
    pub price: u64,
    pub quantity: u32,
}

impl Position {
    pub(super) fn check(mut self, stake: Stake) -> Result<(), Rejection> {
        if self.frozen {
            return Err(Rejection::Frozen);
        }
        self.reserve(stake, stake.quantity.into());
        let exposure = if stake.buys {
            self.open_buys.saturating_sub(self.cash)
        } else {
            self.open_sells.saturating_add(self.cash)
        };
        if exposure > self.credit.into() { Err(Rejection::NoCredit) } else { Ok(()) }
    }

    /// Holds credit for `shares` more at the stake's price, or frees it if they are negative.
    pub(super) fn reserve(&mut self, stake: Stake, shares: i64) {
        let open = if stake.buys { &mut self.open_buys } else { &mut self.open_sells };
        *open = open.saturating_add(i128::from(stake.price) * i128::from(shares));
    }

    pub(super) fn add(&mut self, shares: i64, cash: i128) {
        self.shares = self.shares.saturating_add(shares);
        self.cash = self.cash.saturating_add(cash);
    }
}
