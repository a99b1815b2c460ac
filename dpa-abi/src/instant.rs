//! A point in time, as device code and its host both see it.

use core::ops::{Add, AddAssign, Sub};
use core::time::Duration;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{Plain, Shape};

/// A reading of the card's clock, which every thread shares. Only differences mean anything.
///
/// All zeros, as in fresh state, is [`Instant::ZERO`]. Arithmetic saturates.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, FromBytes, IntoBytes, Immutable,
)]
#[repr(transparent)]
pub struct Instant(u64);

impl Instant {
    /// No reading is earlier.
    pub const ZERO: Self = Self(0);
    /// No reading is as late.
    pub const NEVER: Self = Self(u64::MAX);

    /// The instant this many nanoseconds after [`ZERO`](Self::ZERO).
    #[inline]
    pub const fn from_nanos(nanos: u64) -> Self {
        Self(nanos)
    }

    /// The nanoseconds since [`ZERO`](Self::ZERO).
    #[inline]
    pub const fn as_nanos(self) -> u64 {
        self.0
    }
}

#[inline]
fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

impl Add<Duration> for Instant {
    type Output = Self;

    #[inline]
    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(nanos(duration)))
    }
}

impl AddAssign<Duration> for Instant {
    #[inline]
    fn add_assign(&mut self, duration: Duration) {
        *self = *self + duration;
    }
}

impl Sub<Duration> for Instant {
    type Output = Self;

    #[inline]
    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(nanos(duration)))
    }
}

impl Sub for Instant {
    type Output = Duration;

    #[inline]
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

// SAFETY: it is a `u64`.
unsafe impl Plain for Instant {
    const SHAPE: Shape = <u64 as Plain>::SHAPE;
}
