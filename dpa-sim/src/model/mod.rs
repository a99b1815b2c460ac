//! The second cost policy: cycles as others have measured them on cards, in place of a flat time.
//!
//! A thread finishes one instruction before it starts the next, so its costs add up as it runs.
//! Sharing a core and the chip's ceilings are formulas over the sums.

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
