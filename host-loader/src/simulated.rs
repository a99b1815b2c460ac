//! Which card the simulator is.

use dpa_host::Chip;
use dpa_sim::Config;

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
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Side {
    /// The card's Arm cores
    Arm,
    /// A host, with the card in NIC mode
    Host,
}

impl CardArgs {
    pub(crate) fn config(&self, seed: u64) -> Config {
        let mut config = Config::for_chip(self.chip);
        (config.seed, config.windows) = (seed, self.windows.into());
        config.moderation = self.moderation;
        config.side = match self.side {
            Side::Arm => dpa_sim::Side::Arm,
            Side::Host => dpa_sim::Side::Host,
        };
        config
    }
}
