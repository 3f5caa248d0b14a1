//! A quick slice of the random runs.

use viesti_sim::Detail;
use viesti_sim::swarm::{self, Options};

#[test]
fn a_thousand_seeds_keep_every_promise_and_reach_every_path() {
    let run =
        |seeds, many_logs| swarm::run(&Options { seeds, many_logs, threads: 2, max_failures: 1 });
    // One seed in 16 has many logs, which is too few to reach all their paths.
    let report = run(0..1000, false).merge(run(1000..4000, true));
    if let Some(failure) = report.failures.first() {
        let command = "cargo run --release -p viesti-sim -- --replay";
        panic!("{}{failure}  replay: {command} {}", failure.trace, failure.seed);
    }
    assert_eq!(report.shortfalls(), [""; 0], "\n{report}");
}

#[test]
fn a_seed_runs_the_same_way_every_time() {
    let run = |seed| swarm::run_seed(seed, Detail::Quiet).unwrap();
    for seed in 0..20 {
        assert_eq!(run(seed), run(seed));
        assert_ne!(run(seed), run(seed + 1));
    }
}
