//! Translates between two ports on the DPA, and lists the mappings.

use anyhow::{Context, Result};
use clap::Parser;
use dpa_host::Device;
use dpa_host::packet::{Ipv4Address, Mac};
use host_examples::demo::{Card, Options};
use host_examples::nat::{ELF, Nat, Settings};
use host_examples::traffic::{Traffic, udp};

/// Runs a NAT on the DPA, with --device as its inside, and lists its mappings.
#[derive(Parser)]
struct Cli {
    #[command(flatten)]
    card: Options,
    /// The outside port of the same card, such as mlx5_1
    #[arg(long, value_name = "NAME", requires = "device")]
    outside: Option<String>,
    #[command(flatten)]
    traffic: Traffic,
    /// The first public address: there is one for every 32768 entries
    #[arg(long, value_name = "ADDRESS", default_value = "203.0.113.1")]
    public: std::net::Ipv4Addr,
    /// The address by which inside hosts know their router
    #[arg(long, value_name = "ADDRESS", default_value = "10.0.0.1")]
    gateway: std::net::Ipv4Addr,
    /// The NAT's own MAC address
    #[arg(long, value_name = "MAC", default_value = "02:00:00:00:00:01", value_parser = mac)]
    mac: Mac,
    /// The outside router's MAC address
    #[arg(long, value_name = "MAC", default_value = "02:00:00:00:00:03", value_parser = mac)]
    next_hop: Mac,
    /// How many threads share the traffic
    #[arg(long, value_name = "N", default_value_t = 16)]
    threads: u8,
    /// The size of the table
    #[arg(long, value_name = "N", default_value_t = 32768)]
    entries: usize,
}

fn mac(text: &str) -> Result<Mac> {
    let bytes = dpa_image::manifest::parse_mac(text).context("expected six pairs of hex digits")?;
    Ok(Mac::new(bytes))
}

fn main() -> Result<()> {
    let cli = Cli::parse();
    let card = Card::open(&cli.card)?;
    let outside = match &card.simulator {
        Some(simulator) => &simulator.device_names()[1],
        None => cli.outside.as_ref().context("--device needs --outside")?,
    };
    let outside = Device::open(card.device.api(), outside)?;
    let settings = Settings {
        public: Ipv4Address::new(cli.public.octets()),
        gateway: Ipv4Address::new(cli.gateway.octets()),
        mac: cli.mac,
        next_hop: cli.next_hop,
        ..Settings::DEFAULT
    };
    let (program, steered) = (card.load(ELF)?, cli.traffic.frames(&card)?);
    let nat = Nat::start(
        &program,
        &outside,
        &steered,
        settings,
        cli.threads.into(),
        cli.entries,
    )?;

    // Each of five clients asks twenty servers.
    let request = |n: u32| {
        udp(
            &format!("10.0.0.{}:4000", 2 + n % 5),
            &format!("198.51.100.{n}:53"),
            b"?",
        )
    };
    let frames: Vec<_> = (0..100).map(request).collect::<Result<_>>()?;
    cli.traffic.run(&card, &program, &frames)?;

    for translation in nat.translations()? {
        println!("{:>21}  is  {}", translation.public, translation.inside);
    }
    for (counter, count) in nat.counters()? {
        println!("{count:>10}  {counter:?}");
    }
    drop(nat);
    card.finish()
}
