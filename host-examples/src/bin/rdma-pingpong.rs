//! Passes a message back and forth between two DPAs.

use clap::Parser;
use host_examples::{rdma_link, rdma_pingpong};

/// Passes a message back and forth between two DPAs.
#[derive(Parser)]
struct Cli {
    #[command(flatten)]
    link: rdma_link::Options,
    /// How many round trips
    #[arg(long, value_name = "N", default_value_t = 1000)]
    rounds: u32,
    /// The message's size; on the server, the most that it takes
    #[arg(long, value_name = "BYTES", default_value_t = 64, value_parser = clap::value_parser!(u32).range(..=1 << 20))]
    size: u32,
}

fn main() -> anyhow::Result<()> {
    let Cli { link, rounds, size } = Cli::parse();
    rdma_link::run(&link, rdma_pingpong::ELF, |program, role| {
        rdma_pingpong::prepare(program, role, rounds, size as usize)
    })
}
