//! A strict simulator of the BlueField-3 DPA behind the C functions of libflexio.
//!
//! A host program loads and drives a device program through [`Simulator::api`], exactly as it would
//! on a card. The [`Simulator`] itself is the other end of the cable, and reports each rule of the
//! hardware that either program breaks as a [`Finding`].
//!
//! ```
//! use std::time::Duration;
//!
//! use dpa_sim::{Config, Progress, Simulator};
//!
//! let mut config = Config::default();
//! config.seed = 7;
//! let simulator = Simulator::new(config)?;
//! // Open `simulator.device_name()` through `simulator.api()` and start a handler here.
//!
//! simulator.offer(0, &[0xff; 64], Duration::ZERO)?;
//! let mut sent = Vec::new();
//! assert_eq!(simulator.settle(|frame| sent.push(frame.bytes.to_vec())), Progress::Idle);
//!
//! // With no handler, no rule wanted the frame.
//! assert_eq!((sent.len(), simulator.stats().drops.no_rule), (0, 1));
//! assert_eq!(simulator.findings(), []);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod agenda;
mod allowance;
mod board;
mod bus;
mod capi;
mod clock;
mod config;
mod cpu;
mod debugger;
mod defects;
mod event;
mod finding;
mod host_memory;
mod ids;
mod keys;
mod library;
mod machine;
mod memory;
mod model;
mod nic;
mod numbers;
mod profile;
mod refusal;
mod release;
mod report;
mod rng;
mod rtos;
#[doc(hidden)]
pub mod show;
mod simulator;
mod source;
mod stats;

pub use config::{Config, ConfigError, Harshness, LinkLayer, Side};
#[doc(hidden)]
pub use defects::Defect;
pub use dpa_abi::Chip;
pub use finding::{Code, Finding, Location, Note};
pub use model::{Bound, Breakdown, Estimate, FarMemory, Limit, Misses, Model, Traffic, Unmeasured};
pub use profile::{Cost, FunctionCost, LineCost, Profile, StackCost};
pub use simulator::{Progress, SentFrame, Simulator, WireFull};
pub use stats::{
    Drops, Latency, Live, QueuePairSettings, RdmaStats, Stats, ThreadStats, Timing, Work,
};

/// The `log` target of the messages that the real libflexio prints on standard output.
#[doc(hidden)]
pub const STANDARD_OUTPUT: &str = "dpa_sim::stdout";
