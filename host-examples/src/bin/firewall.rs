//! Filters traffic on the DPA, and changes the rules as it runs.

use anyhow::Result;
use clap::Parser;
use host_examples::demo::{Card, Options};
use host_examples::firewall::{Action, ELF, Firewall, Rule, UDP};
use host_examples::traffic::{Traffic, udp};

/// Passes only DNS on the DPA, and then, as it runs, shuts two networks out of that too.
#[derive(Parser)]
struct Cli {
    #[command(flatten)]
    card: Options,
    #[command(flatten)]
    traffic: Traffic,
    /// How many threads share the traffic
    #[arg(long, value_name = "N", default_value_t = 4)]
    threads: u8,
}

fn main() -> Result<()> {
    let cli = Cli::parse();
    let card = Card::open(&cli.card)?;
    let program = card.load(ELF)?;
    let mut firewall = Firewall::start(&program, &cli.traffic.frames(&card)?, cli.threads.into())?;

    let dns = Rule {
        protocol: Some(UDP),
        ports: Some(53..=53),
        ..Rule::default()
    };
    let shut_out = |network| Rule {
        action: Action::Drop,
        source: Some(network),
        ..Rule::default()
    };
    let rules = [
        shut_out(("198.51.100.0".parse()?, 24)),
        shut_out(("2001:db8:bad::".parse()?, 48)),
        dns,
    ];
    let names = ["drop 198.51.100.0/24", "drop 2001:db8:bad::/48", "pass DNS"];

    let mut frames = Vec::new();
    for host in 1..=100 {
        frames.extend([
            udp(&format!("203.0.113.{host}:9"), "192.0.2.1:53", b"?")?,
            udp(&format!("203.0.113.{host}:9"), "192.0.2.1:23", b"?")?,
            udp(&format!("198.51.100.{host}:9"), "192.0.2.1:53", b"?")?,
            udp(
                &format!("[2001:db8:bad::{host}]:9"),
                "[2001:db8::1]:53",
                b"?",
            )?,
        ]);
    }

    for first in [2, 0] {
        firewall.set_rules(&rules[first..], Action::Drop)?;
        cli.traffic.run(&card, &program, &frames)?;
        let counters = firewall.counters()?;
        println!("frames  rule");
        for (count, name) in counters.rules.iter().zip(&names[first..]) {
            println!("{count:>6}  {name}");
        }
        println!("{:>6}  drop the rest", counters.unmatched);
        println!("{:>6}  drop what is unreadable\n", counters.unreadable);
    }
    drop(firewall);
    card.finish()
}
