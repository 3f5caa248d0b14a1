//! Replays a LOBSTER message file, and compares our trades with the venue's.
//!
//! `cargo run -p viesti-exchange --example audit -- messages.csv`

use std::path::PathBuf;
use std::process::ExitCode;

use viesti_exchange::lobster;

fn main() -> ExitCode {
    let arguments: Vec<PathBuf> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    let [path] = arguments.as_slice() else {
        eprintln!("usage: audit LOBSTER_MESSAGE_FILE");
        return ExitCode::from(2);
    };
    match lobster::read(path) {
        Ok(rows) => {
            let lobster::Audit { executions, matching, summary, .. } = lobster::audit(&rows);
            println!(
                "{} orders, {} trades, {} shares",
                summary.orders, summary.trades, summary.traded_shares
            );
            println!("{matching} of {executions} executions match the venue's record");
            println!("{} orders rest, with digest {:016x}", summary.resting, summary.digest);
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {}: {error}", path.display());
            ExitCode::FAILURE
        }
    }
}
