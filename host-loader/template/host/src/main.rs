//! Runs the device program on the simulator or on a card.

mod service;
#[cfg(test)]
mod tests;

use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use dpa_harness::Harness;
use dpa_host::{Api, Device, Image, Match, Program};

/// The device crate, as `build.rs` compiled it.
const ELF: &[u8] = include_bytes!(concat!(
    env!("OUT_DIR"),
    "/",
    env!("CARGO_PKG_NAME"),
    "-device.elf"
));

/// Runs the handler on the simulator or on a BlueField-3.
#[derive(Parser)]
struct Cli {
    /// A card, such as mlx5_0. Without it: the simulator
    #[arg(long, value_name = "NAME", requires = "steer")]
    device: Option<String>,
    /// The frames to take from the card's kernel, such as udp-dport=7
    #[arg(long = "match", value_name = "EXPR", requires = "device")]
    steer: Option<Match>,
    /// How long to run on the card
    #[arg(long, value_name = "N", default_value_t = 60, requires = "device")]
    seconds: u64,
}

fn main() -> Result<()> {
    // Shows what the device logs. Set RUST_LOG=debug for more.
    env_logger::init_from_env(env_logger::Env::new().default_filter_or("info"));
    let cli = Cli::parse();

    if let Some((name, steer)) = cli.device.zip(cli.steer) {
        let device = Device::open(Api::load()?, &name)?;
        let program = Program::load(&device, &Image::parse(ELF)?)?;
        let thread = service::start(&program)?;
        thread.receive_queue("port")?.steer(&steer)?;
        program.wait(Duration::from_secs(cli.seconds))?;
        let frames = thread.frames()?;
        thread.stop()?;
        println!("{name}: {} frames in, {} out", frames.received, frames.sent);
    } else {
        let frames = vec![service::sample_frame(); 100];
        let sent = Harness::new(ELF)?.exchange(service::start, &frames)?;
        println!("simulator: {} frames in, {} out", frames.len(), sent.len());
    }
    Ok(())
}
