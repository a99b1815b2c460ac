//! The flags that configure the simulated card.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use dpa_host::{Api, Chip};
use dpa_sim::{Code, Config};

use crate::text::count;

#[derive(clap::Args)]
#[command(next_help_heading = "The simulated card")]
pub(crate) struct CardArgs {
    /// The chip: bf3, cx7 or cx8
    #[arg(long, default_value = "bf3", conflicts_with = "device")]
    chip: Chip,
    /// Where the host program runs; a ConnectX has only the host
    #[arg(long, default_value = "arm", conflicts_with = "device")]
    side: Side,
    /// How many windows on host memory a thread can use
    #[arg(long, value_name = "N", default_value_t = 2, conflicts_with = "device", value_parser = clap::value_parser!(u8).range(1..=2))]
    windows: u8,

    /// Whether moderation delays a completion queue's event [default: yes, but for one harsh seed in four]
    #[arg(long, value_name = "YES|NO", conflicts_with = "device", value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true)]
    moderation: Option<bool>,
    /// Forgive this kind of finding as a card might, and count it; may be repeated
    #[arg(long, value_name = "CODE", conflicts_with = "device", value_delimiter = ',', value_parser = Config::parse_allow)]
    allow: Vec<Code>,
    /// How long one activation may run, in virtual time [default: 12]
    #[arg(long, value_name = "SECONDS|off", conflicts_with = "device", value_parser = Config::parse_watchdog)]
    watchdog: Option<Duration>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Side {
    /// The card's Arm cores
    Arm,
    /// A host, with the card in NIC mode
    Host,
}

impl CardArgs {
    pub(crate) fn config(&self, seed: u64) -> Result<Config> {
        let mut config = Config::for_chip(self.chip);
        config.read_variables()?;
        (config.seed, config.windows) = (seed, self.windows.into());
        config.moderation = self.moderation;
        config.allow.extend(&self.allow);
        config.watchdog = self.watchdog.unwrap_or(config.watchdog);
        config.side = match self.side {
            Side::Arm => dpa_sim::Side::Arm,
            Side::Host => dpa_sim::Side::Host,
        };
        Ok(config)
    }
}

/// The backend of a `--device` run. It is the simulator if its shared libraries were loaded.
pub(crate) fn backend(api: &Api) -> &'static str {
    if api.is_sim_libs { "simulator" } else { "card" }
}

/// How often each rule that `--allow` names was broken.
#[derive(Clone, Default, serde::Serialize)]
pub(crate) struct Allowed(pub(crate) BTreeMap<Code, u64>);

impl Allowed {
    pub(crate) fn add(&mut self, other: &Self) {
        for (&code, times) in &other.0 {
            *self.0.entry(code).or_default() += times;
        }
    }

    pub(crate) fn line(&self) -> Option<String> {
        let each = |(code, &times)| format!("{code} {}", count(times, "time"));
        let all = Vec::from_iter(self.0.iter().map(each));
        (!all.is_empty()).then(|| format!("allowed: {}", all.join(", ")))
    }
}
