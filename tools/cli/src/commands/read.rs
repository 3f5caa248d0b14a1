//! `viesti read`

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use indicatif::ProgressBar;
use viesti_engine::{NodeId, Reader};

use crate::options::{FOR_EVER, ToLog, node_id};
use crate::output;

/// Print a log's committed messages, a line each
#[derive(clap::Args)]
#[command(after_help = "Examples:
  viesti read -c demo/cluster.toml
  viesti read -c demo/cluster.toml --node 2 --from 4096 --follow")]
pub struct Args {
    #[command(flatten)]
    to: ToLog,
    /// Read this member's copy, as far as it knows it to be committed
    #[arg(long, value_name = "N", value_parser = node_id)]
    node: Option<NodeId>,
    /// Begin with the first message at or after this position
    #[arg(long, value_name = "POSITION")]
    from: Option<u64>,
    /// Go on printing messages as they commit; without --timeout, through any outage
    #[arg(long)]
    follow: bool,
    /// Put each message's position and a tab before it
    #[arg(long)]
    positions: bool,
}

pub fn run(args: Args) -> Result<()> {
    let timeout =
        if args.follow { args.to.cluster.timeout_or(FOR_EVER) } else { args.to.cluster.timeout() };
    let mut reader = open(&args, timeout)?;
    let end = if args.follow { u64::MAX } else { reader.end_at_open() };
    let bar = if args.follow || io::stdout().is_terminal() {
        ProgressBar::hidden()
    } else {
        output::progress("reading {wide_bar} {bytes}/{total_bytes}")
    };
    bar.set_length(end);
    let mut out = io::stdout().lock();
    let mut lines = Vec::new();
    let mut progressed = Instant::now();
    while reader.position() < end {
        let before = reader.position();
        let polled = reader.poll(|message| {
            if args.positions {
                lines.extend_from_slice(itoa::Buffer::new().format(message.position()).as_bytes());
                lines.push(b'\t');
            }
            lines.extend_from_slice(message.bytes());
            lines.push(b'\n');
        });
        out.write_all(&lines)?;
        lines.clear();
        if polled? > 0 || reader.position() > before {
            progressed = Instant::now();
            bar.set_position(reader.position());
            continue;
        }
        ensure!(
            args.follow || progressed.elapsed() < timeout,
            "read up to position {before} of {end}, then nothing for {timeout:?}\n  help: see `viesti status`, \
             then go on with --from {before}"
        );
        reader.wait(Duration::from_millis(100));
    }
    Ok(())
}

fn open(args: &Args, timeout: Duration) -> Result<Reader> {
    let cluster = args.to.cluster.file.load()?;
    let mut builder = Reader::builder(&cluster).timeout(timeout);
    if let Some(log) = args.to.log() {
        builder = builder.log(log);
    }
    if let Some(node) = args.node {
        builder = builder.node(node);
    }
    if let Some(position) = args.from {
        builder = builder.from(position);
    }
    Ok(builder.open()?)
}
