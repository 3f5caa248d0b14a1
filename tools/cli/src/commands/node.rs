//! `viesti node`

use std::{io, thread};

use anyhow::Result;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use viesti_engine::{Idle, Node, NodeId};

use super::services::{self, Services};
use crate::options::{ClusterFile, node_id, nodes_key};

/// The size of the kernel's affinity mask, as the C library declares it.
const MAX_CORES: usize = 1024;

/// Run one node in the foreground
///
/// SIGTERM or Ctrl-C closes it gracefully: it hands over what it leads, drains
/// its archive, and exits with 0.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  viesti node -c demo/cluster.toml --id 0
  viesti node -c cluster.toml --id 1 --service exchange --cores 2,3 --idle spin
  viesti node -c cluster.toml --id 1 --service book=exchange --service orders=order-manager:book")]
#[command(mut_arg("key_file", nodes_key))]
pub struct Args {
    #[command(flatten)]
    file: ClusterFile,
    /// The node's id in the cluster file
    #[arg(long, value_name = "N", value_parser = node_id)]
    id: NodeId,
    /// The state machine: none (a plain log, the default), kv, exchange, or order-manager:LOG in
    /// front of LOG's exchange. Repeat it with LOG= before it for single logs. All nodes need the same
    #[arg(long = "service", value_name = "[LOG=]SERVICE", value_parser = services::choice)]
    services: Vec<services::Choice>,
    /// Cores to pin to, such as 2,4-6: the first for the agent, the rest for archiving
    #[arg(long, value_name = "LIST", value_parser = cores)]
    cores: Option<Cores>,
    /// What the agent does without work [default: spin with --cores, else block]
    #[arg(long, value_name = "spin|yield|block")]
    idle: Option<Idle>,
    /// Run without keys: anyone who reaches the node can read, write and stop it
    #[arg(long)]
    trusted_network: bool,
    /// Close when standard input ends, so that a parent's death stops the node
    #[arg(long, hide = true)]
    close_with_stdin: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Cores(pub Vec<usize>);

pub fn run(args: Args) -> Result<()> {
    // Caught from here on, so that a signal during recovery still ends in a graceful close.
    let mut signals = Signals::new([SIGTERM, SIGINT])?;
    let cluster = args.file.load_without_environment()?;
    let services = Services::new(args.services, &cluster)?;
    let mut builder = Node::builder(cluster, args.id)
        .services(move |log| services.make(log))
        .trusted_network(args.trusted_network)
        .idle(args.idle.unwrap_or(if args.cores.is_some() { Idle::Spin } else { Idle::Block }));
    if let Some(Cores(cores)) = &args.cores {
        builder = builder.cores(cores);
    }
    let node = builder.start()?;
    let closer = node.closer();
    thread::Builder::new().name("viesti-signals".into()).spawn(move || {
        // A full pipe may keep this thread from logging, so that comes last.
        if let Some(signal) = signals.forever().next() {
            closer.close();
            tracing::info!(signal, "closing");
        }
        signals.forever().for_each(drop);
    })?;
    if args.close_with_stdin {
        let closer = node.closer();
        thread::Builder::new().name("viesti-stdin".into()).spawn(move || {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            closer.close();
        })?;
    }
    Ok(node.wait()?)
}

pub(super) fn cores(list: &str) -> Result<Cores, String> {
    let number = |text: &str| text.trim().parse().ok().filter(|&core: &usize| core < MAX_CORES);
    let mut cores = Vec::new();
    for item in list.split(',') {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        match (number(first), number(last)) {
            (Some(first), Some(last)) if first <= last => cores.extend(first..=last),
            _ => {
                return Err(format!(
                    "{item:?} is not a core below {MAX_CORES} or a range such as 4-6"
                ));
            }
        }
    }
    Ok(Cores(cores))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_core_list_keeps_its_order_and_takes_ranges() {
        assert_eq!(cores("7, 2-4"), Ok(Cores(vec![7, 2, 3, 4])));
        for list in ["", "1,", "4-2", "a", "0-99999999999"] {
            assert!(cores(list).is_err(), "{list}");
        }
    }
}
