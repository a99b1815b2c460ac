//! Frames for the demonstrations: made up on the simulator, and waited for on a card.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use dpa_host::{Match, Program};
use etherparse::PacketBuilder;

use crate::demo::Card;

/// What to take from a card's traffic.
#[derive(Debug, clap::Args)]
pub struct Traffic {
    /// The frames to steer to the program, such as udp-dport=53 or all; required on a card
    #[arg(long = "match", value_name = "EXPR")]
    frames: Option<Match>,
    /// How long each step waits for a card's traffic
    #[arg(long, value_name = "N", default_value_t = 10, requires = "device")]
    seconds: u32,
}

impl Traffic {
    /// The frames to steer.
    pub fn frames(&self, card: &Card) -> Result<Match> {
        let all = || card.simulator.is_some().then(Match::all);
        (self.frames.clone().or_else(all)).context(
            "--device needs --match, since the kernel no longer sees the frames that it takes",
        )
    }

    /// On the simulator, [exchanges](exchange) `frames`. On a card, lets its own traffic run.
    pub fn run(&self, card: &Card, program: &Program, frames: &[Vec<u8>]) -> Result<()> {
        match card.simulator {
            Some(_) => drop(exchange(card, frames)?),
            None => program.wait(Duration::from_secs(self.seconds.into()))?,
        }
        Ok(())
    }
}

/// Puts `frames` on the simulated wire, and gives those that come back.
pub fn exchange(card: &Card, frames: &[Vec<u8>]) -> Result<Vec<Vec<u8>>> {
    let simulator = card.simulator.as_ref().context("the card is real")?;
    let mut sent = Vec::new();
    for some in frames.chunks(1024) {
        for frame in some {
            simulator.offer(0, frame, simulator.now())?;
        }
        simulator.settle(|frame| sent.push(frame.bytes.to_vec()));
    }
    Ok(sent)
}

/// A frame of UDP between two addresses with ports, such as `192.0.2.1:53` or `[2001:db8::1]:53`.
pub fn udp(from: &str, to: &str, payload: &[u8]) -> Result<Vec<u8>> {
    let (from, to): (SocketAddr, SocketAddr) = (from.parse()?, to.parse()?);
    let ethernet = PacketBuilder::ethernet2([2, 0, 0, 0, 0, 2], [2, 0, 0, 0, 0, 1]);
    let ip = match (from.ip(), to.ip()) {
        (IpAddr::V4(from), IpAddr::V4(to)) => ethernet.ipv4(from.octets(), to.octets(), 64),
        (IpAddr::V6(from), IpAddr::V6(to)) => ethernet.ipv6(from.octets(), to.octets(), 64),
        _ => bail!("{from} and {to} are of different IP versions"),
    };
    let mut frame = Vec::new();
    ip.udp(from.port(), to.port()).write(&mut frame, payload)?;
    Ok(frame)
}
