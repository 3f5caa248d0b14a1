//! An order manager on `log-1`, linked to an exchange on `log-0`.

use std::time::Duration;

use viesti_engine::{Client, ClientEvent};
use viesti_exchange::{AccountId, Instruction, Order, Position, Rejection, Report, Request, Side};

use crate::bed::{Bed, THREE_VOTERS};
use crate::process::{PATIENCE, wait_for, wait_until};
use crate::shards::{IN_ORDER, PREFERRED, expect_reasons, logs};

const BUYER: AccountId = AccountId(0);
const SELLER: AccountId = AccountId(1);

fn venue(settings: &str, nodes: &[&str]) -> Bed {
    let mut bed = Bed::new(settings, nodes);
    bed.node_arguments =
        vec!["--service=log-0=exchange".into(), "--service=log-1=order-manager:log-0".into()];
    bed.start_all();
    bed
}

/// Sends one message to the order manager, and returns why it was rejected, if it was.
fn ask(bed: &Bed, message: [u8; 32]) -> Option<Rejection> {
    let mut client =
        Client::builder(&bed.cluster).log("log-1").timeout(PATIENCE).connect().unwrap();
    client.offer(&message).unwrap();
    wait_for("an answer", || {
        let mut answer = None;
        client.wait(Duration::from_millis(1));
        let polled = client.poll(|event| {
            let ClientEvent::Reply { bytes, .. } = event else { return };
            match Report::decode(bytes).unwrap() {
                Report::Fill(_) => {}
                Report::Accepted { .. } => answer = Some(None),
                Report::Rejected { reason, .. } => answer = Some(Some(reason)),
            }
        });
        polled.unwrap();
        answer
    })
}

fn grant(bed: &Bed, account: AccountId) {
    assert_eq!(ask(bed, Instruction::Grant { account, credit: 1000 }.encode(0)), None);
}

fn order(bed: &Bed, account: AccountId, number: u64, quantity: u32) -> Option<Rejection> {
    let side = if account == BUYER { Side::Buy } else { Side::Sell };
    let order = Order::Limit { id: account.order_id(number), side, price: 10, quantity };
    ask(bed, Request { tag: 0, order }.encode())
}

fn position(bed: &Bed, account: AccountId) -> Option<Position> {
    Position::decode(&bed.admin().query(Some("log-1"), &Position::query(account)).unwrap()).unwrap()
}

#[test]
fn the_link_and_the_credit_in_use_outlast_a_shutdown() {
    let mut bed = venue(&logs(&[IN_ORDER; 2]), THREE_VOTERS);
    assert_eq!(position(&bed, BUYER), None);
    [BUYER, SELLER].into_iter().for_each(|account| grant(&bed, account));
    assert_eq!(order(&bed, BUYER, 1, 70), None);
    bed.level(&[0, 1, 2]);
    bed.run("shutdown");
    (0..3).for_each(|id| bed.expect_clean_exit(id));
    bed.start_all();
    assert_eq!(order(&bed, BUYER, 2, 31), Some(Rejection::NoCredit));
    assert_eq!(order(&bed, SELLER, 1, 50), None);
    let held = position(&bed, BUYER).unwrap();
    assert_eq!((held.shares, held.cash, held.open_buys), (50, -500, 200));
}

#[test]
fn a_forced_recovery_of_the_exchange_breaks_the_link_and_freezes_the_accounts() {
    let mut bed = venue(&logs(&[IN_ORDER; 2]), THREE_VOTERS);
    grant(&bed, BUYER);
    assert_eq!(order(&bed, BUYER, 1, 70), None);
    bed.level(&[0, 1, 2]);
    (0..3).for_each(|id| bed.kill(id));
    bed.run("force-recover --id 0 --log log-0 --yes");
    bed.start(0);
    wait_until("the survivor to lead", || bed.status().leader.is_some());
    (1..3).for_each(|id| bed.start(id));
    wait_until("the account to freeze", || position(&bed, BUYER).unwrap().frozen);
    assert_eq!(order(&bed, BUYER, 2, 1), Some(Rejection::Frozen));
    grant(&bed, BUYER);
    assert_eq!(order(&bed, BUYER, 2, 100), None);
}

#[test]
fn a_following_leader_joins_the_other_logs_zone_and_a_rebalance_leaves_it_there() {
    let follows = format!(
        "{IN_ORDER}, placement = 'follow', follow = 'log-0', reclaim_after = '50ms', reclaim_pause = '0s'"
    );
    // A follower asks once each leader timeout where the other leader is.
    let settings = logs(&["replicas = [2, 1, 0]", &follows]).replace("'4s'", "'2s'");
    let bed = venue(&settings, &["zone = 'a'", "zone = 'b'", "zone = 'c'"]);
    for leader in [1, 2] {
        bed.place(&[leader]);
        wait_until("log-1 to follow", || bed.leaders() == [leader, leader]);
    }
    wait_until("the new leader to know the zone", || {
        bed.level(&[0, 1, 2])[1].preferred.is_some_and(|id| id.0 == 2)
    });
    expect_reasons(&bed.report(PREFERRED)["skipped"], &[("log-1", "again to node 2")]);
    assert_eq!(bed.leaders(), [2, 2]);
}
