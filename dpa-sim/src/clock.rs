//! Virtual time, in nanoseconds.

use std::time::Duration;

/// What one instruction takes, on whichever thread.
///
/// This is slower than a card. It keeps a card's limits (6 s for a call, 12 s for the watchdog)
/// and lets the simulator reach them in about a second.
pub(crate) const INSTRUCTION: u64 = 50;
pub(crate) const MICROSECOND: u64 = 1000;
pub(crate) const MILLISECOND: u64 = 1000 * MICROSECOND;
pub(crate) const SECOND: u64 = 1000 * MILLISECOND;

pub(crate) fn nanoseconds(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// The cycle counter runs at 1.8 GHz.
pub(crate) fn cycles(time: u64) -> u64 {
    (u128::from(time) * 9 / 5) as u64
}
