//! Runs real `viesti node` processes under faults, and has Porcupine judge what the clients saw.

mod faults;
mod history;
mod judge;
mod network;
mod nodes;
mod workload;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, anyhow};
use clap::Parser;
use fastrand::Rng;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::faults::Nemesis;
use crate::history::Operation;
use crate::network::Network;
use crate::nodes::Nodes;
use crate::workload::Workload;

/// Clients that no partition cuts off. Each node's host has one more.
const HUB_CLIENTS: usize = 2;

/// Drive the kv service through kills, freezes, partitions and loss, and check the history
///
/// Needs root, iproute2, nftables and util-linux.
#[derive(Parser)]
#[command(after_help = "Example, which builds the binaries too:\n  .ci/chaos 60 --seed 7")]
struct Options {
    /// The `viesti` binary
    #[arg(long, value_name = "FILE")]
    viesti: PathBuf,
    /// The binary built from tools/chaos/checker
    #[arg(long, value_name = "FILE")]
    checker: PathBuf,
    /// How long to go on making faults
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u64).range(1..=86_400))]
    seconds: u64,
    /// Picks the faults and the operations [default: random]
    #[arg(long)]
    seed: Option<u64>,
    /// How many voters
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(3..=7))]
    nodes: u16,
    /// The log's durability
    #[arg(long, default_value = "replicated", value_parser = ["replicated", "disk"])]
    durability: String,
    /// How the nodes send datagrams
    #[arg(long, default_value = "sockets", value_parser = ["sockets", "io_uring"])]
    backend: String,
    /// Keep the logs, archives and history after a run that passed too
    #[arg(long)]
    keep: bool,
}

fn main() -> ExitCode {
    let outcome = start(Options::parse()).inspect_err(|error| eprintln!("error: {error:#}"));
    outcome.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn start(options: Options) -> Result<()> {
    let seed = options.seed.unwrap_or_else(|| fastrand::u32(..).into());
    let mut work = tempfile::Builder::new().prefix("viesti-chaos-").tempdir()?;
    println!(
        "seed {seed}: {} nodes, {}, {}, {} s",
        options.nodes, options.durability, options.backend, options.seconds
    );
    let outcome = run(&options, seed, work.path());
    if outcome.is_err() || options.keep {
        work.disable_cleanup(true);
        eprintln!("the nodes' logs and archives are kept in {}", work.path().display());
    }
    outcome
}

fn run(options: &Options, seed: u64, work: &Path) -> Result<()> {
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&interrupted))?;
    }
    let viesti = copy(&options.viesti, work.join("viesti"))?;
    let checker = copy(&options.checker, work.join("checker"))?;
    let network = Network::create(options.nodes)?;
    network.hub().enter()?;
    let mut nodes = Nodes::found(options, &network, viesti, work)?;
    let workload = Workload::new(nodes.cluster().clone());
    let mut random = Rng::with_seed(seed);
    let mut nemesis = Nemesis::new(&network, &mut nodes, random.fork(), work)?;

    let mut history: Vec<Operation> = Vec::new();
    let survived = thread::scope(|scope| {
        let homes = network.hosts().iter().chain([network.hub(); HUB_CLIENTS]);
        let clients: Vec<_> = (1..)
            .zip(homes)
            .map(|(client, home)| {
                let (workload, random) = (&workload, random.fork());
                scope.spawn(move || home.enter().and_then(|()| workload.drive(client, random)))
            })
            .collect();
        let end = Instant::now() + Duration::from_secs(options.seconds);
        let mut outcome = Ok(());
        // A client that ends by itself has met an error, which joining it brings out.
        while outcome.is_ok()
            && Instant::now() < end
            && !clients.iter().any(|client| client.is_finished())
        {
            outcome = nemesis.round();
            if interrupted.load(Ordering::Relaxed) {
                outcome = Err(anyhow!("interrupted"));
            }
        }
        workload.stop();
        for client in clients {
            history.extend(client.join().expect("a client panicked")?);
        }
        outcome
    });
    history::summarize(&history);
    let survived = survived.and_then(|()| {
        nemesis.settle()?;
        let audit = workload.audit(&history).context("the healed cluster made no progress")?;
        println!("healed: {} final reads, of every key on every node", audit.len());
        history.extend(audit);
        Ok(())
    });
    let counted = nemesis.summarize();

    // Even a run that broke off has a history worth judging.
    let judged = judge::accept(&checker, &history, work);
    if let (Err(error), Err(_)) = (&judged, &survived) {
        eprintln!("{error}");
    }
    survived.and(judged).and(counted)?;
    judge::reject_spoiled(&checker, history, &mut random, work)?;
    nodes.close_and_verify()?;
    println!("passed");
    Ok(())
}

/// Nodes restart all through a run, and must not pick up a rebuilt binary.
fn copy(binary: &Path, to: PathBuf) -> Result<PathBuf> {
    fs::copy(binary, &to).with_context(|| {
        format!("cannot copy {}\n  help: run .ci/chaos, which builds it", binary.display())
    })?;
    Ok(to)
}
