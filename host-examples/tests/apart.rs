//! The RDMA examples as a separate server and client: two threads, each with a card of one simulator.

use std::sync::mpsc;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use dpa_host::Program;
use dpa_sim::{Config, Simulator};
use host_examples::rdma_link::{Options, Role, Side, run_side};
use host_examples::{rdma_allreduce, rdma_pingpong};

/// How each way to meet is asked for, and where its server listens.
const WAYS: [(&str, &str); 2] = [("", "127.0.0.1:0"), ("--cm", "192.0.2.1:0")];
const TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Parser)]
struct Cli {
    #[command(flatten)]
    link: Options,
}

/// Starts one side on a thread. Its lines come back, and last its error if it has one.
fn spawn<P: Fn(&Program, Role) -> Result<Side> + Send + 'static>(
    sim: &Simulator,
    card: usize,
    arguments: &str,
    elf: &'static [u8],
    prepare: P,
) -> impl Iterator<Item = String> + use<P> {
    let command = format!("example --device {} {arguments}", sim.device_names()[card]);
    let (api, options) = (sim.api(), Cli::parse_from(command.split_whitespace()).link);
    let (sender, lines) = mpsc::channel();
    std::thread::spawn(move || {
        let say = |line| sender.send(line).unwrap();
        run_side(api, &options, elf, prepare, say)
            .unwrap_or_else(|error| say(format!("{error:#}")));
    });
    std::iter::from_fn(move || match lines.recv_timeout(TIMEOUT) {
        Err(mpsc::RecvTimeoutError::Timeout) => panic!("a side hangs"),
        line => line.ok(),
    })
}

/// Runs a server, and then each client in turn. Gives what the server and each client said.
fn meet<P: Fn(&Program, Role) -> Result<Side> + Send + 'static>(
    (way, address): (&str, &str),
    seed: u64,
    elf: &'static [u8],
    sides: impl IntoIterator<Item = P>,
) -> Vec<String> {
    let mut config = Config::default();
    (config.seed, config.devices) = (seed, 2);
    let (sim, mut sides) = (Simulator::new(config).unwrap(), sides.into_iter());
    let mut server = spawn(
        &sim,
        0,
        &format!("{way} --listen {address}"),
        elf,
        sides.next().unwrap(),
    );
    let first = server.next().unwrap();
    let arguments = format!(
        "{way} --connect {}",
        first.strip_prefix("listening on ").expect(&first)
    );
    let clients = Vec::from_iter(sides.flat_map(|side| spawn(&sim, 1, &arguments, elf, side)));
    let without_time = |line: String| line.split(" in ").next().unwrap().to_owned();
    let said = server.chain(clients).map(without_time).collect();
    assert_eq!(sim.findings(), []);
    assert!(sim.live().is_empty(), "{:?}", sim.live());
    said
}

#[test]
fn pingpong_runs_apart() {
    for (way, seed) in WAYS
        .into_iter()
        .flat_map(|way| (0..4).map(move |seed| (way, seed)))
    {
        let side = |program: &Program, role| rdma_pingpong::prepare(program, role, 100, 64);
        let said = meet(way, seed, rdma_pingpong::ELF, [side; 2]);
        assert_eq!(
            said,
            ["the client has hung up", "100 round trips of 64 bytes"],
            "{way:?}, seed {seed}"
        );
    }
}

#[test]
fn allreduce_runs_apart_after_refusing_a_client_that_does_not_fit() {
    for (way, seed) in WAYS
        .into_iter()
        .flat_map(|way| (0..4).map(move |seed| (way, seed)))
    {
        let side = |len| move |program: &Program, role| rdma_allreduce::prepare(program, role, len);
        let said = meet(way, seed, rdma_allreduce::ELF, [3000, 10, 3000].map(side));
        let refusal = "the peer refused the link: one side has regions of [24000, 24000] bytes, and the other of [80, 80]";
        assert_eq!(
            said,
            [
                "all 3000 sums are right",
                refusal,
                "all 3000 sums are right"
            ],
            "{way:?}, seed {seed}"
        );
    }
}
