//! Times a round trip over AF_XDP against one over sockets. `.ci/xdp bench` runs it.
//!
//! Two spinning threads, each on its own core and in its own network namespace,
//! pass one 32-byte datagram back and forth.

use std::error::Error;
use std::fs::File;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{env, thread};

use rustix::thread::move_into_link_name_space;
use viesti_transport::affinity;
use viesti_transport::datagram::{Arrival, Backend, Endpoint};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const USAGE: &str = "usage: round_trip NAMESPACE ADDRESS NAMESPACE ADDRESS SECONDS RUNS";
const TARGET_RATIO: f64 = 0.8;
const MESSAGE_BYTES: usize = 32;
const WARM_UP: Duration = Duration::from_millis(200);
const PATIENCE: Duration = Duration::from_secs(2);

struct Host {
    namespace: File,
    address: IpAddr,
    core: usize,
}

impl Host {
    fn new(namespace: &str, address: &str, core: usize) -> Result<Self> {
        let path = format!("/run/netns/{namespace}");
        let namespace = File::open(&path).map_err(|error| format!("{path}: {error}"))?;
        let address = address.parse().map_err(|error| format!("{address}: {error}"))?;
        Ok(Self { namespace, address, core })
    }

    fn bind(&self, backend: Backend) -> Result<Endpoint> {
        move_into_link_name_space(self.namespace.as_fd(), None)?;
        Ok(Endpoint::bind(SocketAddr::new(self.address, 0), backend)?)
    }
}

fn echo(endpoint: &mut Endpoint, done: &AtomicBool) {
    let mut message = [0; MESSAGE_BYTES];
    while !done.load(Ordering::Relaxed) {
        let mut sender = None;
        endpoint.receive(|arrival| {
            if let Arrival::Datagram { from, bytes } = arrival
                && bytes.len() == MESSAGE_BYTES
            {
                message.copy_from_slice(bytes);
                sender = Some(from);
            }
        });
        if let Some(sender) = sender {
            endpoint.send(sender, &message, MESSAGE_BYTES);
            endpoint.flush();
        }
    }
}

fn ping(endpoint: &mut Endpoint, to: SocketAddr, length: Duration) -> Result<Vec<Duration>> {
    let (mut samples, start) = (Vec::new(), Instant::now());
    let mut message = [0; MESSAGE_BYTES];
    for number in 0u64.. {
        message[..8].copy_from_slice(&number.to_le_bytes());
        let (sent_at, mut answered) = (Instant::now(), false);
        endpoint.send(to, &message, MESSAGE_BYTES);
        endpoint.flush();
        while !answered {
            if sent_at.elapsed() > PATIENCE {
                return Err(format!("datagram {number} got no answer from {to}").into());
            }
            endpoint.receive(|arrival| {
                answered |= matches!(arrival, Arrival::Datagram { bytes, .. } if *bytes == message);
            });
        }
        if sent_at - start >= WARM_UP {
            samples.push(sent_at.elapsed());
        }
        if sent_at - start >= WARM_UP + length {
            break;
        }
    }
    Ok(samples)
}

/// Prints one row, and returns its median in microseconds.
fn measure([near, far]: &[Host; 2], backend: Backend, length: Duration) -> Result<f64> {
    let (mut client, mut server) = (near.bind(backend)?, far.bind(backend)?);
    let (to, done) = (server.local_address(), AtomicBool::new(false));
    let mut samples = thread::scope(|scope| {
        let echoing = scope.spawn(|| affinity::pin(far.core).map(|()| echo(&mut server, &done)));
        let pinging = scope.spawn(|| {
            affinity::pin(near.core)?;
            ping(&mut client, to, length)
        });
        let samples = pinging.join();
        done.store(true, Ordering::Relaxed);
        echoing.join().expect("the echo does not panic")?;
        samples.expect("the ping does not panic")
    })?;
    samples.sort_unstable();
    let [p50, p99] = [50, 99].map(|rank| samples[samples.len() * rank / 100].as_secs_f64() * 1e6);
    let (count, bypassed) = (samples.len(), client.bypassed());
    println!(
        "{backend:8} p50 {p50:6.2} us  p99 {p99:6.2} us  {count} trips  \
         (by XDP, with the warm-up: {} sent, {} received)",
        bypassed.sent, bypassed.received
    );
    Ok(p50)
}

fn compare() -> Result<bool> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let [near, near_address, far, far_address, seconds, runs] = &arguments[..] else {
        return Err(USAGE.into());
    };
    let length = seconds.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let (Some(length), Ok(runs @ 1..)) = (length, runs.parse::<usize>()) else {
        return Err(format!("SECONDS and RUNS must be positive numbers\n  {USAGE}").into());
    };
    let [first, second, ..] = affinity::current()[..] else {
        return Err("two spinning threads need two cores".into());
    };
    let hosts = [Host::new(near, near_address, first)?, Host::new(far, far_address, second)?];

    let mut ratios = Vec::new();
    for _ in 0..runs {
        let sockets = measure(&hosts, Backend::Sockets, length)?;
        ratios.push(measure(&hosts, Backend::AfXdp, length)? / sockets);
    }
    ratios.sort_by(f64::total_cmp);
    let median = (ratios[(runs - 1) / 2] + ratios[runs / 2]) / 2.0;
    println!("af_xdp / sockets at p50: {median:.2} of {ratios:.2?}; the target is {TARGET_RATIO}");
    Ok(median <= TARGET_RATIO)
}

fn main() -> ExitCode {
    match compare().inspect_err(|error| eprintln!("error: {error}")) {
        Ok(true) => ExitCode::SUCCESS,
        _ => ExitCode::FAILURE,
    }
}
