//! Virtual time, in nanoseconds.

use std::time::Duration;

/// What one instruction takes, on whichever execution unit.
///
/// This is slower than a card. It keeps a card's limits (6 s for a call, 12 s for the watchdog)
/// and lets the simulator reach them in about a second.
pub(crate) const INSTRUCTION: u64 = 50;
/// About what one instruction takes under the model. It only sets the lengths of threads' turns and
/// of the NIC's rounds.
pub(crate) const MODELLED_INSTRUCTION: u64 = 5;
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

/// The clock that stamps send completions. It has nothing to do with the cores' counters.
#[derive(Clone, Copy, Debug)]
pub(crate) struct NicClock {
    pub(crate) khz: u32,
    /// Whether a timestamp is seconds and nanoseconds, rather than ticks.
    pub(crate) is_real_time: bool,
    /// What it read at time zero, in nanoseconds.
    pub(crate) origin: u64,
}

impl NicClock {
    pub(crate) const NANOSECONDS: Self = Self {
        khz: 1_000_000,
        is_real_time: false,
        origin: 0,
    };

    #[inline]
    pub(crate) fn timestamp(self, time: u64) -> u64 {
        let time = self.origin + time;
        if self.is_real_time {
            ((time / SECOND) << 32) | (time % SECOND)
        } else {
            let khz = u64::from(self.khz);
            time / MILLISECOND * khz + time % MILLISECOND * khz / MILLISECOND
        }
    }
}
