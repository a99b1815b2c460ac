//! What kind of card is simulated, and how it behaves.

use std::collections::BTreeMap;
use std::time::Duration;

use dpa_abi::Chip;
use dpa_abi::text::escaped;

use crate::finding::Code;
use crate::model::Model;

/// The most execution units that a DPA has: 16 cores of 16 threads.
pub(crate) const MAX_UNITS: u32 = 256;
const MAX_DEVICES: usize = 16;
const MAX_FRAME: usize = 65_535;

/// The settings of a [`Simulator`](crate::Simulator). Start from the default and change fields.
///
/// ```
/// use dpa_sim::{Config, Simulator};
///
/// let mut config = Config::default();
/// config.devices = 2;
/// assert_eq!(Simulator::new(config.clone())?.device_names().len(), 2);
///
/// config.burst = 0;
/// let error = Simulator::new(config).unwrap_err();
/// assert_eq!(error.to_string(), "the simulator's `burst` must be at least 1");
/// # Ok::<(), dpa_sim::ConfigError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Config {
    /// Decides everything that is random. The same seed and calls give the same run. Default: 0.
    pub seed: u64,
    /// How much of its freedom the hardware uses.
    pub harshness: Harshness,
    /// How many frames a wire offers at once. Default: 32.
    pub burst: usize,
    /// Whether a frame that finds no posted buffer is dropped. By default the wire waits.
    pub lossy: bool,
    /// The chip. [`Config::for_chip`] sets its execution units too. Default: BlueField-3.
    pub chip: Chip,
    /// Where the host program runs. On a chip without Arm cores it is the host, whatever this says.
    pub side: Side,
    /// On the Arm side, how many scalable functions each Ethernet device has. Default: 1.
    pub scalable_functions: usize,
    /// How many windows a thread can use: 1 or 2. Default: 2.
    pub windows: usize,
    /// The longest frame that a port passes, in bytes, without its FCS. Default: 9,216.
    pub max_frame: usize,
    /// What the ports speak for RDMA, for which they are all on one switch.
    pub link_layer: LinkLayer,
    /// How often a reliable queue pair tries again when its peer has no buffer posted. Default: 7,
    /// which means for ever and is what libflexio always sets; less shows what follows otherwise.
    pub rnr_retries: u8,
    /// How many devices the card has, each with its own wire. Default: 1.
    pub devices: usize,
    /// The devices are named this, followed by their index. By default the prefix is unique.
    pub device_prefix: Option<String>,
    /// How long one activation may run, in virtual time. Default: 12 s, or 240 million instructions.
    /// [`Duration::MAX`] turns the watchdog off.
    pub watchdog: Duration,
    /// The rules that the card forgives. Each breach is [counted](crate::Stats::allowed), and is no
    /// finding. Not every code [can be allowed](Code::can_be_allowed). Default: none.
    pub allow: Vec<Code>,
    /// How long threads that never rest are given to send the frames that they still have, in
    /// virtual time, before the card counts as [drained](crate::Progress::Drained). Default: 2 s.
    pub linger: Duration,
    /// Whether moderation delays a CQ's event. By default it does, except with one harsh seed in
    /// four.
    pub moderation: Option<bool>,
    /// How many threads can run at once. Default: 190.
    pub execution_units: u32,
    /// The groups of execution units that have been made, by their id. Default: none.
    pub unit_groups: BTreeMap<u32, Vec<u32>>,
    /// The release of libflexio, as `flexio_version_set` encodes it. What is known of those up to
    /// 26.04 is simulated. Default: 25.01.
    pub library_version: u64,
    /// Whether the library acts as the release that the program passes to `flexio_version_set`, from
    /// 25.01 up to its own. By default it acts as its own, as a real one does.
    pub follows_version_set: bool,
    /// With a model, an instruction takes what it would on a card, and there is an
    /// [estimate](crate::Simulator::estimate). By default each takes 50 ns.
    pub model: Option<Model>,
    /// For `host-loader` to test its own self-test. Not a stable interface.
    #[doc(hidden)]
    pub defect: Option<crate::Defect>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            seed: 0,
            harshness: Harshness::default(),
            burst: 32,
            lossy: false,
            chip: Chip::default(),
            side: Side::default(),
            scalable_functions: 1,
            windows: 2,
            max_frame: 9216,
            link_layer: LinkLayer::default(),
            rnr_retries: 7,
            devices: 1,
            device_prefix: None,
            watchdog: Duration::from_secs(12),
            allow: Vec::new(),
            linger: Duration::from_secs(2),
            moderation: None,
            execution_units: 190,
            unit_groups: BTreeMap::new(),
            library_version: flexio_sys::FLEXIO_CURRENT_VERSION,
            follows_version_set: false,
            model: None,
            defect: None,
        }
    }
}

/// How much of its freedom the hardware uses. Every check but `lost-update` is on at every level.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Harshness {
    /// Gentle with seed 0, and harsh with any other.
    #[default]
    BySeed,
    /// Each burst meets sleeping threads, and a send completes 5 µs after its doorbell.
    Gentle,
    /// Threads interleave finely and see each other's stores out of order, frames arrive at any
    /// moment, sends linger, the outbox is busy, identifiers and counters start near the ends of
    /// their ranges, and no two clocks agree.
    Harsh,
}

/// Where the host program runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Side {
    /// On the card's Arm cores. Only what an FDB rule sends to the wire gets there, and only a
    /// scalable function has GIDs.
    #[default]
    Arm,
    /// On the host, with the card in NIC mode. The FDB takes no rules.
    Host,
}

/// What a port speaks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum LinkLayer {
    /// Ethernet, with RoCE.
    #[default]
    Ethernet,
    /// InfiniBand.
    InfiniBand,
}

/// A setting that the simulator refuses.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    /// A field of the [`Config`], or of its [`Model`], is out of range.
    #[error("the simulator's `{setting}` must be {requirement}")]
    #[non_exhaustive]
    OutOfRange {
        /// The field's name.
        setting: &'static str,
        /// What it must be, such as `at least 1`.
        requirement: String,
    },
    /// The model's `write_fence` and `doorbell` add up to a sum outside its `fence_and_doorbell`.
    #[error(
        "the simulator's `write_fence` + `doorbell` must be from {least} to {most}, unless `fence_and_doorbell` is `null`"
    )]
    #[non_exhaustive]
    FenceAndDoorbell {
        /// The smallest sum allowed.
        least: u32,
        /// The largest sum allowed.
        most: u32,
    },
    /// No finding has this code.
    #[error("`{}` is no finding's code; these can be allowed: {}", escaped(.0), allowable_codes())]
    UnknownCode(String),
    /// The code is not one that [can be allowed](Code::can_be_allowed).
    #[error("`{}` cannot be forgiven; these can be allowed: {}", .0, allowable_codes())]
    NotAllowable(Code),
    /// This text is not a limit for the watchdog.
    #[error("{0:?} is not a positive number of seconds, or `off`")]
    BadWatchdog(String),
    /// An environment variable has a value that is refused.
    #[error("{name}: {cause}")]
    #[non_exhaustive]
    Variable {
        /// The variable's name.
        name: &'static str,
        /// Why its value is refused.
        cause: Box<Self>,
    },
}

impl ConfigError {
    pub(crate) fn must_be(setting: &'static str, requirement: impl Into<String>) -> Self {
        Self::OutOfRange {
            setting,
            requirement: requirement.into(),
        }
    }
}

fn allowable_codes() -> String {
    let codes = Code::ALL.iter().filter(|code| code.can_be_allowed());
    Vec::from_iter(codes.map(|code| code.name())).join(", ")
}

impl Config {
    /// The default, with `chip` and as many execution units as it is known to have.
    pub fn for_chip(chip: Chip) -> Self {
        let default = Self::default();
        let execution_units = chip.execution_units().unwrap_or(default.execution_units);
        Self {
            chip,
            execution_units,
            ..default
        }
    }

    /// Reads the name of a code for [`allow`](Self::allow), such as `misaligned`.
    pub fn parse_allow(name: &str) -> Result<Code, ConfigError> {
        match Code::ALL.iter().find(|code| code.name() == name) {
            Some(&code) if code.can_be_allowed() => Ok(code),
            Some(&code) => Err(ConfigError::NotAllowable(code)),
            None => Err(ConfigError::UnknownCode(name.to_owned())),
        }
    }

    /// Reads a limit for [`watchdog`](Self::watchdog): a number of seconds, or `off`.
    pub fn parse_watchdog(text: &str) -> Result<Duration, ConfigError> {
        let limit = match text {
            "off" => Some(Duration::MAX),
            _ => (text.parse().ok()).and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()),
        };
        limit
            .filter(|limit| !limit.is_zero())
            .ok_or_else(|| ConfigError::BadWatchdog(text.to_owned()))
    }

    /// Adds the codes in the variable `DPA_SIM_ALLOW`, which commas separate, and takes the limit in
    /// `DPA_SIM_WATCHDOG`. An empty variable counts as unset.
    pub fn read_variables(&mut self) -> Result<(), ConfigError> {
        fn read<T>(
            name: &'static str,
            parse: fn(&str) -> Result<T, ConfigError>,
        ) -> Result<Option<T>, ConfigError> {
            let value = std::env::var_os(name).filter(|value| !value.is_empty());
            let parsed = value
                .map(|value| parse(&value.to_string_lossy()))
                .transpose();
            parsed.map_err(|error| ConfigError::Variable {
                name,
                cause: Box::new(error),
            })
        }
        let codes: Option<Vec<_>> = read("DPA_SIM_ALLOW", |list| {
            list.split(',')
                .map(str::trim)
                .map(Self::parse_allow)
                .collect()
        })?;
        self.allow.extend(codes.into_iter().flatten());
        self.watchdog = read("DPA_SIM_WATCHDOG", Self::parse_watchdog)?.unwrap_or(self.watchdog);
        Ok(())
    }

    /// Whether the physical functions manage the switch, in Linux's switchdev mode.
    pub(crate) fn is_switchdev(&self) -> bool {
        self.side == Side::Arm
            && self.chip.has_arm_cores()
            && self.link_layer == LinkLayer::Ethernet
    }

    /// How many PCI functions there are. The physical ones come first, and then the scalable ones,
    /// one of each device in turn.
    pub(crate) fn functions(&self) -> usize {
        self.devices * (1 + self.scalable_functions * usize::from(self.is_switchdev()))
    }

    /// The physical function of a scalable one.
    pub(crate) fn parent_of(&self, function: usize) -> Option<usize> {
        (function >= self.devices).then(|| function % self.devices)
    }

    pub(crate) fn is_harsh(&self) -> bool {
        match self.harshness {
            Harshness::BySeed => self.seed != 0,
            Harshness::Gentle => false,
            Harshness::Harsh => true,
        }
    }

    pub(crate) fn check(&self) -> Result<(), ConfigError> {
        let require = |holds: bool, setting, rule: &str| {
            (holds.then_some(())).ok_or_else(|| ConfigError::must_be(setting, rule))
        };
        let count = |value: usize, setting, most: usize| {
            require(
                (1..=most).contains(&value),
                setting,
                &format!("from 1 to {most}"),
            )
        };
        self.model.iter().try_for_each(Model::check)?;
        for code in &self.allow {
            Self::parse_allow(code.name())?;
        }
        require(self.burst > 0, "burst", "at least 1")?;
        require(!self.watchdog.is_zero(), "watchdog", "above zero")?;
        require(self.rnr_retries <= 7, "rnr_retries", "at most 7")?;
        count(self.max_frame, "max_frame", MAX_FRAME)?;
        count(self.devices, "devices", MAX_DEVICES)?;
        count(self.windows, "windows", 2)?;
        require(
            self.scalable_functions <= 4,
            "scalable_functions",
            "at most 4",
        )?;
        count(
            self.execution_units as usize,
            "execution_units",
            MAX_UNITS as usize,
        )?;
        let exist = |units: &Vec<u32>| {
            !units.is_empty() && units.iter().all(|&unit| unit < self.execution_units)
        };
        let groups_exist = self.unit_groups.values().all(exist);
        require(
            groups_exist,
            "unit_groups",
            "lists of units that exist, none empty",
        )?;
        let has_nul = self
            .device_prefix
            .as_ref()
            .is_some_and(|name| name.contains('\0'));
        require(!has_nul, "device_prefix", "free of NUL bytes")
    }
}
