//! Adds two numbers on the DPA.

use clap::Parser;
use host_examples::demo::{Card, Options};
use host_examples::hello;

/// Adds two numbers on the DPA.
#[derive(Parser)]
struct Cli {
    #[command(flatten)]
    card: Options,
    #[arg(default_value_t = 40)]
    a: u64,
    #[arg(default_value_t = 2)]
    b: u64,
}

fn main() -> anyhow::Result<()> {
    let Cli { card, a, b } = Cli::parse();
    let card = Card::open(&card)?;
    let program = card.load(hello::ELF)?;
    println!("{a} + {b} = {}", hello::add(&program, a, b)?);
    card.finish()
}
