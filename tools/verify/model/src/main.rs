//! Runs a model check with chosen bounds and prints what it found.

use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::{Parser, Subcommand};
use stateright::{Checker, CheckerBuilder, Expectation, Model};
use viesti_model::canvass::{self, Canvass};
use viesti_model::protocol::{self, Protocol};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Checks a model of the Viesti protocol on one thread.
///
/// Exits with 0 if every state is sound, 1 on a violation, 2 on bad arguments and 3 if time ran out.
#[derive(Parser)]
struct Arguments {
    #[command(subcommand)]
    model: Choice,
    /// Give up after this long.
    #[arg(long, global = true, default_value_t = 120)]
    seconds: u64,
}

#[derive(Subcommand)]
enum Choice {
    /// Votes, alignment, commit, the handoff, crashes, recovery, membership and snapshots.
    Protocol {
        #[command(flatten)]
        bounds: protocol::Bounds,
        /// Break one rule.
        #[arg(long)]
        flaw: Option<protocol::Flaw>,
    },
    /// Who stands for election, on every network.
    Canvass {
        #[command(flatten)]
        bounds: canvass::Bounds,
        /// Break one rule.
        #[arg(long)]
        flaw: Option<canvass::Flaw>,
    },
}

fn main() -> ExitCode {
    let Arguments { model, seconds } = Arguments::parse();
    let limit = Duration::from_secs(seconds);
    let outcome = match model {
        Choice::Protocol { bounds, flaw } => {
            Protocol::new(bounds, flaw).map(|model| run(model.search(), limit))
        }
        Choice::Canvass { bounds, flaw } => {
            Canvass::new(bounds, flaw).map(|model| run(model.search(), limit))
        }
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error}");
        ExitCode::from(2)
    })
}

fn run<M>(search: CheckerBuilder<M>, limit: Duration) -> ExitCode
where
    M: Model + Send + Sync + 'static,
    M::State: Clone + Display + Hash + PartialEq + Send + Sync,
    M::Action: Clone + Debug + PartialEq + Send + Sync,
{
    let start = Instant::now();
    let mut checker = search.spawn_dfs();
    // The checker's own timeout does not stop a lone thread, so this one keeps the time.
    let threads = checker.handles();
    let is_running = || threads.iter().any(|thread| !thread.is_finished());
    let mut next_progress = PROGRESS_INTERVAL;
    while is_running() && start.elapsed() < limit {
        std::thread::sleep(POLL_INTERVAL);
        if start.elapsed() >= next_progress {
            eprintln!("{} states so far", checker.unique_state_count());
            next_progress += PROGRESS_INTERVAL;
        }
    }
    let is_finished = !is_running();
    if is_finished {
        for thread in threads {
            thread.join().expect("the model does not panic");
        }
    }
    let seconds = start.elapsed().as_secs_f64();
    println!("{} states in {seconds:.1} s", checker.unique_state_count());

    let mut discoveries = checker.discoveries();
    let (safety, coverage): (Vec<_>, Vec<_>) = (checker.model().properties().into_iter())
        .partition(|property| property.expectation == Expectation::Always);
    for property in &safety {
        if let Some(path) = discoveries.remove(property.name) {
            println!("VIOLATED: {}", property.name);
            let last_state = path.last_state().to_string();
            for action in path.into_actions() {
                println!("  {action:?}");
            }
            print!("{last_state}");
            return ExitCode::FAILURE;
        }
    }
    for property in safety {
        let verdict = if is_finished { "holds" } else { "holds so far" };
        println!("{verdict}: {}", property.name);
    }
    for property in coverage {
        let verdict =
            if discoveries.contains_key(property.name) { "reached" } else { "not reached" };
        println!("{verdict}: {}", property.name);
    }
    if is_finished {
        return ExitCode::SUCCESS;
    }
    eprintln!(
        "error: time ran out with states unvisited\n  help: raise --seconds or lower a bound"
    );
    ExitCode::from(3)
}
