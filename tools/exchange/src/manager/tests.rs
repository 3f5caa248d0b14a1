//! The manager against an exchange in this process, with the link between them held by the test.

use viesti_engine::Service;

use super::*;
use crate::{Exchange, Generator};

const ALICE: AccountId = AccountId(1);
const BOB: AccountId = AccountId(2);

#[derive(Default)]
struct Wires {
    forwarded: VecDeque<Request>,
    replies: Vec<Report>,
    link_is_full: bool,
}

impl Outlet for Wires {
    fn reply(&mut self, _: Owner, report: Report) {
        self.replies.push(report);
    }

    fn forward(&mut self, request: Request) -> bool {
        self.forwarded.extend((!self.link_is_full).then_some(request));
        !self.link_is_full
    }
}

struct Venue {
    manager: OrderManager,
    exchange: Exchange,
    wires: Wires,
}

impl Venue {
    fn with_credit(credit: u64) -> Self {
        let (manager, exchange) = (OrderManager::new("book"), Exchange::default());
        let mut venue = Self { manager, exchange, wires: Wires::default() };
        for account in [ALICE, BOB] {
            venue.instruct(Instruction::Grant { account, credit });
        }
        assert_eq!(venue.answers(), [None, None]);
        venue
    }

    fn instruct(&mut self, instruction: Instruction) {
        self.manager.take_message(Owner(9), &instruction.encode(0), &mut self.wires);
    }

    fn send(&mut self, order: Order) {
        self.manager.take_message(Owner(9), &Request { tag: 0, order }.encode(), &mut self.wires);
    }

    fn limit(&mut self, account: AccountId, number: u64, side: Side, price: u64, quantity: u32) {
        self.send(Order::Limit { id: account.order_id(number), side, price, quantity });
    }

    fn deliver(&mut self) {
        while let Some(request) = self.wires.forwarded.pop_front() {
            let take = |_, report| self.manager.take_report(report, &mut self.wires);
            self.exchange.handle(Owner(1), request, take);
        }
    }

    /// Lets the exchange answer, and returns why each request was rejected, if it was.
    fn answers(&mut self) -> Vec<Option<Rejection>> {
        self.deliver();
        let answers = self.wires.replies.drain(..).filter_map(|report| match report {
            Report::Fill(_) => None,
            Report::Accepted { .. } => Some(None),
            Report::Rejected { reason, .. } => Some(Some(reason)),
        });
        answers.collect()
    }

    /// Shares, cash, open buys and open sells.
    fn standing(&self, account: AccountId) -> [i128; 4] {
        let position = self.manager.position(account).unwrap();
        [position.shares.into(), position.cash, position.open_buys, position.open_sells]
    }

    fn snapshot(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.manager.snapshot(&mut bytes).unwrap();
        bytes
    }
}

#[test]
fn orders_in_flight_hold_credit_and_a_cancel_frees_it() {
    let mut venue = Venue::with_credit(1000);
    venue.limit(ALICE, 1, Side::Buy, 10, 60);
    venue.limit(ALICE, 2, Side::Buy, 10, 41);
    venue.limit(ALICE, 3, Side::Buy, 10, 40);
    assert_eq!(venue.wires.replies, [], "a rejection waits for its turn");
    assert_eq!(venue.answers(), [None, Some(Rejection::NoCredit), None]);
    venue.send(Order::Cancel { id: ALICE.order_id(1) });
    venue.send(Order::Reduce { id: ALICE.order_id(3), quantity: 15 });
    venue.limit(ALICE, 3, Side::Buy, 0, 5);
    assert_eq!(venue.answers(), [None, None, Some(Rejection::DuplicateId)]);
    assert_eq!(venue.standing(ALICE), [0, 0, 250, 0]);
}

#[test]
fn fills_move_positions_and_count_against_credit_on_both_sides() {
    let mut venue = Venue::with_credit(1000);
    venue.limit(ALICE, 1, Side::Sell, 10, 80);
    venue.limit(BOB, 1, Side::Buy, 11, 90);
    assert_eq!(venue.answers(), [None, None]);
    assert_eq!(venue.standing(ALICE), [-80, 800, 0, 0]);
    assert_eq!(venue.standing(BOB), [80, -800, 110, 0]);
    venue.limit(BOB, 2, Side::Buy, 10, 10);
    // Valued at the last trade's 10, not at its own price.
    venue.limit(ALICE, 2, Side::Sell, 1, 21);
    venue.limit(ALICE, 3, Side::Buy, 10, 180);
    assert_eq!(venue.answers(), [Some(Rejection::NoCredit), Some(Rejection::NoCredit), None]);
}

#[test]
fn what_cannot_be_checked_or_sent_is_rejected_and_holds_nothing() {
    use Rejection::{Busy, Malformed, NoCredit, NoPrice, UnknownAccount};
    let mut venue = Venue::with_credit(u64::MAX);
    venue.limit(AccountId(3), 1, Side::Buy, 1, 1);
    venue.instruct(Instruction::Grant { account: AccountId(4096), credit: 1 });
    venue.send(Order::Market { id: ALICE.order_id(1), side: Side::Buy, quantity: 1 });
    venue.limit(ALICE, 1, Side::Buy, u64::MAX, u32::MAX);
    venue.manager.take_message(Owner(9), b"buy", &mut venue.wires);
    venue.wires.link_is_full = true;
    venue.limit(ALICE, 1, Side::Buy, 1, 1);
    let reasons = [UnknownAccount, UnknownAccount, NoPrice, NoCredit, Malformed, Busy];
    assert_eq!(venue.answers(), reasons.map(Some));
    assert_eq!(venue.standing(ALICE), [0; 4]);

    venue.wires.link_is_full = false;
    (0..=MAX_OPEN).for_each(|_| venue.send(Order::Ping));
    assert_eq!(venue.wires.replies, [Report::Rejected { tag: 0, reason: Busy }]);
}

#[test]
fn a_broken_link_answers_everything_and_freezes_accounts_until_the_next_grant() {
    let mut venue = Venue::with_credit(1000);
    venue.limit(ALICE, 1, Side::Buy, 10, 5);
    assert_eq!(venue.answers(), [None]);
    venue.limit(ALICE, 2, Side::Buy, 10, 5);
    venue.limit(ALICE, 3, Side::Buy, 10, 500);
    venue.wires.forwarded.clear();
    venue.manager.lose_link(&mut venue.wires);
    venue.limit(BOB, 1, Side::Buy, 10, 5);
    let reasons = [Rejection::LinkBroken, Rejection::NoCredit, Rejection::Frozen];
    assert_eq!(venue.answers(), reasons.map(Some));

    venue.instruct(Instruction::Correct { account: ALICE, shares: 5, cash: -50 });
    venue.instruct(Instruction::Grant { account: ALICE, credit: 1000 });
    venue.limit(ALICE, 4, Side::Buy, 10, 1);
    assert_eq!(venue.answers(), [None; 3]);
    assert_eq!(venue.standing(ALICE), [5, -50, 10, 0]);
}

#[test]
fn with_ample_credit_clients_hear_what_the_exchange_says_through_any_snapshot() {
    let (mut venue, mut alone) = (Venue::with_credit(u64::MAX), Exchange::default());
    let (mut expected, mut ids) = (Vec::new(), Vec::new());
    for (index, mut order) in Generator::new(5).take(20_000).enumerate() {
        let (Order::Limit { id, .. }
        | Order::ImmediateOrCancel { id, .. }
        | Order::Cancel { id }
        | Order::Reduce { id, .. }) = &mut order
        else {
            continue;
        };
        *id = [ALICE, BOB][*id as usize % 2].order_id(*id);
        ids.push(*id);
        venue.send(order);
        alone.handle(Owner(1), Request { tag: 0, order }, |_, report| expected.push(report));
        if index % 997 == 0 {
            let bytes = venue.snapshot();
            venue.manager = OrderManager::new("book");
            venue.manager.restore(&mut &bytes[..]).unwrap();
            assert_eq!(venue.snapshot(), bytes);
            assert!(venue.manager.restore(&mut &bytes[..bytes.len() - 1]).is_err());
        }
        if index % 50 == 0 {
            venue.deliver();
        }
    }
    venue.deliver();
    assert!(venue.wires.replies == expected);

    ids.into_iter().for_each(|id| venue.send(Order::Cancel { id }));
    venue.deliver();
    let [shares, cash, ..] = venue.standing(ALICE);
    assert_ne!(shares, 0);
    assert_eq!(venue.standing(ALICE), [shares, cash, 0, 0]);
    assert_eq!(venue.standing(BOB), [-shares, -cash, 0, 0]);
}
