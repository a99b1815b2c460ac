//! Adds up two hosts' vectors on their DPAs.

use clap::Parser;
use host_examples::{rdma_allreduce, rdma_link};

/// Adds up two hosts' vectors on their DPAs.
#[derive(Parser)]
struct Cli {
    #[command(flatten)]
    link: rdma_link::Options,
    /// The number of 64-bit elements; the same on both sides
    #[arg(long, value_name = "N", default_value_t = 100_000)]
    elements: u32,
}

fn main() -> anyhow::Result<()> {
    let Cli { link, elements } = Cli::parse();
    rdma_link::run(&link, rdma_allreduce::ELF, |program, role| {
        rdma_allreduce::prepare(program, role, elements as usize)
    })
}
