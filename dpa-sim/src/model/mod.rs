//! The timing model: each instruction costs the cycles that others have measured on cards, in place
//! of a flat 50 ns.
//!
//! A thread finishes one instruction before it starts the next, so its costs add up as it runs.
//! Contention for a core and the chip's bandwidth limits are then computed from the sums.

mod caches;
mod estimate;
mod limits;
mod meter;
mod parameters;
mod running;
mod tally;

pub(crate) use caches::Space;
pub use estimate::{Bound, Breakdown, Estimate, Misses, Traffic, Unmeasured};
pub use limits::Limit;
pub(crate) use meter::Meter;
pub use parameters::{FarMemory, Model};
pub(crate) use running::Running;
