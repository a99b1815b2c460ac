//! Counts flows on many threads of the DPA, and lists the heaviest.

use anyhow::Result;
use clap::Parser;
use host_examples::demo::{Card, Options};
use host_examples::flow_counter::{ELF, FlowCounter, Uncounted};
use host_examples::traffic::{Traffic, udp};

/// Counts flows on many threads of the DPA, and lists the heaviest.
#[derive(Parser)]
struct Cli {
    #[command(flatten)]
    card: Options,
    #[command(flatten)]
    traffic: Traffic,
    /// How many threads share the traffic
    #[arg(long, value_name = "N", default_value_t = 16)]
    threads: u8,
    /// The size of the table: twice the number of flows is enough
    #[arg(long, value_name = "N", default_value_t = 4096)]
    entries: usize,
    /// How many flows to list
    #[arg(long, value_name = "N", default_value_t = 10)]
    top: usize,
}

fn main() -> Result<()> {
    let cli = Cli::parse();
    let card = Card::open(&cli.card)?;
    let program = card.load(ELF)?;
    let steered = cli.traffic.frames(&card)?;
    let counter = FlowCounter::start(&program, &steered, cli.threads.into(), cli.entries)?;

    // Client n sends 1000 / n frames.
    let mut frames = Vec::new();
    for client in 1..=200 {
        let frame = udp(&format!("198.51.100.{client}:9"), "192.0.2.1:443", &[0; 58])?;
        frames.extend(vec![frame; 1000 / client]);
    }
    cli.traffic.run(&card, &program, &frames)?;

    println!("{:>10}  {:>8}  flow", "bytes", "frames");
    for count in counter.heaviest(cli.top)? {
        println!("{:>10}  {:>8}  {}", count.bytes, count.frames, count.flow);
    }
    let Uncounted { no_flow, no_room } = counter.uncounted()?;
    println!("{no_flow} frames had no flow, and {no_room} found the table full");
    drop(counter);
    card.finish()
}
