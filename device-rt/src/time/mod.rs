//! Time: a [`Clock`] that all threads share, a [`Timer`] that wakes one, and counters.
//!
//! The counters cost one instruction. They belong to the execution unit, so two readings compare
//! only within one activation, or on a thread that is pinned to a unit.
#![cfg_attr(not(target_os = "none"), allow(unused_mut, unused_unsafe))]

mod clock;
mod timer;

pub use core::time::Duration;

pub use clock::Clock;
pub use dpa_abi::Instant;
pub use dpa_abi::rtos::CYCLES_PER_SECOND;
pub use timer::Timer;

use crate::raw::dpa_asm;

macro_rules! counters {
    ($($(#[$doc:meta])* $name:ident = $instruction:literal;)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub fn $name() -> u64 {
            let mut value = 0;
            let _ = value;
            // SAFETY: reads a counter, and nothing else.
            unsafe { dpa_asm!($instruction, out(reg) value, options(nomem, nostack)) };
            value
        }
    )*};
}

counters! {
    /// Clock cycles, at [`CYCLES_PER_SECOND`].
    cycles = "rdcycle {}";
    /// Microseconds.
    micros = "rdtime {}";
    /// Retired instructions.
    instructions = "rdinstret {}";
}
