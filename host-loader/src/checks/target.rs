//! The card that is checked, or a simulator in its place.

use std::fs;
use std::path::PathBuf;

use anyhow::{Result, bail};
use dpa_host::{Api, Device};
use dpa_sim::{Config, Defect, Side, Simulator};

use crate::simulated::{Allowed, CardArgs};

/// The device program of both commands.
pub(crate) const PROGRAM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/selftest.elf"));

/// How the simulated card differs from the default. The hidden flags are for testing the checks.
#[derive(clap::Args)]
pub(crate) struct Simulated {
    #[arg(long, hide = true, conflicts_with = "device", value_parser = defect)]
    defect: Option<Defect>,
    #[arg(long, hide = true, conflicts_with = "device")]
    host_side: bool,
    #[arg(long, hide = true, conflicts_with = "device", default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    card: CardArgs,
}

fn defect(name: &str) -> Result<Defect, &'static str> {
    Defect::ALL
        .iter()
        .find(|known| known.0 == name)
        .map(|known| known.1)
        .ok_or("there is no such defect")
}

#[derive(Clone)]
pub(crate) enum Target {
    Card(&'static Api, String),
    Simulator(Box<Config>),
}

/// An open device. On the simulator it is a new card each time.
pub(crate) struct Session {
    pub(crate) device: Device,
    simulator: Option<Simulator>,
}

impl Simulated {
    pub(crate) fn target(&self) -> Result<Target> {
        let mut config = self.card.config(self.seed)?;
        config.defect = self.defect;
        if self.host_side {
            config.side = Side::Host;
        }
        Ok(Target::Simulator(Box::new(config)))
    }
}

impl Target {
    pub(crate) fn open(&self) -> Result<Session> {
        let config = match self {
            Self::Card(api, name) => {
                return Ok(Session {
                    device: Device::open(api, name)?,
                    simulator: None,
                });
            }
            Self::Simulator(config) => config,
        };
        let simulator = Simulator::new(Config::clone(config))?;
        simulator.add_debug_info(PROGRAM);
        let device = Device::open(simulator.api(), simulator.device_name())?;
        Ok(Session {
            device,
            simulator: Some(simulator),
        })
    }
}

impl Session {
    /// Closes the device. Fails if the simulator has a finding, or an object or heap block has
    /// leaked. Drop everything that uses the device first.
    pub(crate) fn close(self) -> Result<()> {
        drop(self.device);
        let Some(simulator) = self.simulator else {
            return Ok(());
        };
        let mut allowed = Allowed(simulator.stats().allowed);
        allowed.0.retain(|_, times| *times > 0);
        allowed.line().inspect(|line| log::warn!("{line}"));
        let findings = simulator.findings();
        findings
            .iter()
            .for_each(|finding| log::warn!("[{}] {}", finding.code, finding.message));
        match (findings.first(), simulator.live()) {
            (Some(finding), _) => bail!("the simulator found `{}`", finding.code),
            (_, live) if !live.is_empty() => bail!("something was left behind: {live:?}"),
            _ => Ok(()),
        }
    }
}

/// Where the kernel describes a device.
pub(crate) fn sysfs_of(device: &str) -> PathBuf {
    PathBuf::from("/sys/class/infiniband").join(device)
}

pub(crate) fn firmware_of(device: &str) -> Option<String> {
    Some(
        fs::read_to_string(sysfs_of(device).join("fw_ver"))
            .ok()?
            .trim()
            .to_owned(),
    )
}
