//! What the demonstrations share: the choice of a card or the simulator.

use anyhow::{Result, bail};
use dpa_host::logs::Report;
use dpa_host::{Api, Device, Image, Program};
use dpa_sim::{Config, Simulator};

/// Where to run.
#[derive(Debug, clap::Args)]
pub struct Options {
    /// A card, such as mlx5_0. Without it: the simulator
    #[arg(long, value_name = "NAME")]
    pub device: Option<String>,
    /// The simulator's seed. Any but 0 makes its timing harsh
    #[arg(long, value_name = "N", default_value_t, conflicts_with = "device")]
    pub seed: u64,
}

/// A card, real or simulated.
#[derive(Debug)]
pub struct Card {
    /// Its first port.
    pub device: Device,
    /// The other end of the cable, if the card is simulated.
    pub simulator: Option<Simulator>,
}

impl Card {
    /// Opens the card that `options` name.
    pub fn open(options: &Options) -> Result<Self> {
        if let Some(name) = &options.device {
            return Ok(Self {
                device: Device::open(Api::load()?, name)?,
                simulator: None,
            });
        }
        let mut config = Config::default();
        (config.seed, config.devices) = (options.seed, 2);
        config.read_variables()?;
        let simulator = Simulator::new(config)?;
        Ok(Self {
            device: Device::open(simulator.api(), simulator.device_name())?,
            simulator: Some(simulator),
        })
    }

    /// Loads a device program, whose log goes to standard error.
    pub fn load(&self, elf: &[u8]) -> Result<Program> {
        if let Some(simulator) = &self.simulator {
            simulator.add_debug_info(elf);
        }
        let program = Program::load(&self.device, &Image::parse(elf)?)?;
        program.logs().deliver_to(|report| match report {
            Report::Message(message) => eprintln!("{}: {}", message.origin, message.text),
            other => eprintln!("{other:?}"),
        })?;
        Ok(program)
    }

    /// Fails if the simulator has seen a rule of the hardware broken.
    pub fn finish(self) -> Result<()> {
        match self.simulator.iter().flat_map(Simulator::findings).next() {
            Some(finding) => bail!("{finding}"),
            None => Ok(()),
        }
    }
}
