//! What the demo does to its cluster, step by step.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use viesti_engine::{Admin, Client, NodeId, Target};
use viesti_exchange::{Order, Summary};

use super::Interrupt;
use super::nodes::{IDS, Nodes};
use super::report::{Percentiles, Report, microseconds};
use super::trader::{PATIENCE, Trader};

/// How long the suspended log is watched for an answer that must not come.
const SUSPENSION: Duration = Duration::from_millis(100);
/// Requests sent into the suspended log, and kept in flight when the leader is killed.
const AT_RISK: usize = 32;

pub fn play(nodes: &mut Nodes, orders: &[Order], interrupt: &Interrupt) -> Result<Report> {
    let mut admin = Admin::connect(&nodes.cluster)?;
    wait_until_ready(nodes, &mut admin, interrupt)?;
    admin.set_timeout(PATIENCE);
    let client = Client::builder(&nodes.cluster).timeout(PATIENCE).connect()?;
    let mut trader = Trader::new(client, orders, interrupt)?;
    trader.narrate(
        "start",
        format_args!("three node processes are up, and node {} leads", trader.leader()?),
    );

    trader.allow(15);
    let round_trips = trader.round_trips(10_000, Duration::from_secs(2))?;
    trader.narrate("trade", format_args!("timed {} round trips, one at a time", round_trips.len()));
    trader.pipeline(30)?;

    trader.allow(35);
    suspend_and_snapshot(&mut trader, &mut admin)?;
    trader.pipeline(45)?;

    trader.allow(55);
    let old = trader.leader()?;
    let (new, resign_pause) = trader.trade_through(1, || Ok(admin.resign(None, Target::Best)?))?;
    ensure!(new != old, "node {old} still leads after RESIGN");
    trader.narrate(
        "RESIGN",
        format_args!("node {old} handed over to node {new} while trading went on"),
    );
    trader.pipeline(65)?;

    trader.allow(80);
    let victim = trader.leader()?;
    let (killed, failover_pause) = trader.trade_through(AT_RISK, || nodes.kill(victim))?;
    let heir = trader.leader()?;
    ensure!(heir != victim, "node {victim} still leads after it was killed");
    trader.narrate(
        "kill -9",
        format_args!("node {victim} died with requests in flight, and node {heir} took over"),
    );
    trader.pipeline(90)?;

    drop(killed);
    nodes.launch(victim)?;
    trader.pipeline(100)?;
    let books = books_at_one_position(nodes, &mut admin, &mut trader)?;
    trader.narrate("restart", format_args!("node {victim} came back and caught up"));

    let (counts, expected) = (trader.ledger.counts, trader.ledger.expected_summary());
    // An order that was applied twice, or answered and then forgotten, shows in a replica's total.
    let applied = || books.iter().map(|book| book.orders);
    let orders = trader.orders_sent();
    Ok(Report {
        orders,
        trades: counts.trades,
        traded_shares: counts.traded_shares,
        lost: trader.ledger.lost() + orders.saturating_sub(applied().min().unwrap_or(0)),
        duplicated: counts.duplicated + applied().max().unwrap_or(0).saturating_sub(orders),
        wrong_replies: counts.wrong,
        replicas_agree: books.iter().all(|book| *book == expected),
        resting_orders: expected.resting,
        book_digests: books.iter().map(|book| format!("{:016x}", book.digest)).collect(),
        round_trip_us: Percentiles::of(&round_trips),
        resign_pause_us: microseconds(resign_pause),
        failover_pause_us: microseconds(failover_pause),
        venue_record: None,
    })
}

/// Waits in short steps, so that Ctrl-C or a node that cannot start is noticed at once.
fn wait_until_ready(nodes: &mut Nodes, admin: &mut Admin, interrupt: &Interrupt) -> Result<()> {
    admin.set_timeout(Duration::from_millis(100));
    let started = Instant::now();
    loop {
        interrupt.check()?;
        nodes.check()?;
        let logs = admin.status().map(|status| status.logs).unwrap_or_default();
        if logs.first().is_some_and(|log| {
            log.leader.is_some() && log.members.iter().all(|member| member.applied > 0)
        }) {
            return Ok(());
        }
        ensure!(
            started.elapsed() < PATIENCE,
            "the nodes elected no leader in {PATIENCE:?}\n  help: check that this host lets UDP through on loopback"
        );
        std::thread::sleep(Duration::from_millis(5));
    }
}

fn suspend_and_snapshot(trader: &mut Trader<'_>, admin: &mut Admin) -> Result<()> {
    admin.suspend(None)?;
    let answers = trader.ledger.counts.answers;
    trader.send(AT_RISK)?;
    let started = Instant::now();
    while started.elapsed() < SUSPENSION {
        trader.receive()?;
    }
    ensure!(trader.ledger.counts.answers == answers, "the suspended log answered a request");
    trader.narrate(
        "SUSPEND",
        format_args!("the log holds back {} requests", trader.ledger.in_flight()),
    );
    let position = admin.snapshot(None)?;
    trader.narrate("SNAPSHOT", format_args!("the book is saved at position {position}"));
    admin.resume(None)?;
    trader.drain()?;
    trader.narrate("RESUME", "the held requests are answered");
    Ok(())
}

/// Each node's own book, read while all have applied the same position.
fn books_at_one_position(
    nodes: &mut Nodes,
    admin: &mut Admin,
    trader: &mut Trader<'_>,
) -> Result<Vec<Summary>> {
    let started = Instant::now();
    loop {
        nodes.check()?;
        trader.receive()?;
        if let Some(position) = common_position(admin)? {
            let books = IDS.iter().map(|&id| book(admin, id)).collect::<Result<_>>()?;
            if common_position(admin)? == Some(position) {
                return Ok(books);
            }
        }
        ensure!(
            started.elapsed() < PATIENCE,
            "the nodes did not reach one position in {PATIENCE:?}"
        );
    }
}

fn common_position(admin: &mut Admin) -> Result<Option<u64>> {
    let log = admin.status()?.logs.into_iter().next().filter(|log| log.leader.is_some());
    let level = log
        .filter(|log| log.members.iter().all(|member| member.up && member.applied == log.commit));
    Ok(level.map(|log| log.commit))
}

fn book(admin: &mut Admin, id: NodeId) -> Result<Summary> {
    Ok(Summary::decode(&admin.query_stale(None, id, &Summary::QUERY)?)?)
}
