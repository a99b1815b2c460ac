//! What the host and the device sides of `host-loader selftest` agree on.
//!
//! The crate is published so that `host-loader` can embed the program. Its items are not a stable
//! interface, and any release may change them.

#![no_std]

pub mod timing;

use dpa_abi::{Instant, plain};

/// The words of stack that one call fills.
pub const STACK_WORDS: usize = 768;
/// The first value of a static.
pub const STATIC_SEED: u64 = 0x5eed;
/// How many lines one call logs.
pub const LOG_LINES: u64 = 32;
/// How many times a thread asks to run again.
pub const ROUNDS: u64 = 100;
/// How many times each thread adds to the shared counts.
pub const ADDITIONS: u64 = 10_000;
/// How many frames are looped back: several laps of every ring.
pub const FRAMES: u64 = 512;
/// How many of them are under way at once.
pub const BURST: u64 = 16;
/// The bytes that go through each RDMA operation.
pub const RDMA_BYTES: [u8; 16] = *b"to and fro again";

/// Arithmetic that compiles to the M, Zbb and Zbs extensions. The host and the device both run it.
pub fn mix(seed: u64, rounds: u32) -> u64 {
    (0..rounds).fold(seed, |x, round| {
        let (bit, other) = (x >> 58, x.rotate_left(round).swap_bytes());
        let counts =
            x.count_ones() + x.leading_zeros() + x.trailing_zeros() + (x as u32).leading_zeros();
        let bits = ((x | 1 << bit) & !other)
            ^ (other & !(1 << bit))
            ^ (other >> bit & 1)
            ^ 1 << (round & 63);
        let extremes = x.min(other) ^ (x as i64).max(other as i64) as u64 ^ x as i8 as u64;
        let high = ((u128::from(x) * u128::from(other)) >> 64) as u64;
        let quotient = x / (other >> 40 | 1) + other % u64::from(round + 3);
        (bits ^ extremes ^ high ^ quotient)
            .wrapping_mul(0x9e37_79b9_7f4a_7c15)
            .wrapping_add(counts.into())
    })
}

/// How far the three counters moved over the same time.
#[plain]
pub struct Elapsed {
    /// `rdcycle`.
    pub cycles: u64,
    /// `rdtime`.
    pub micros: u64,
    /// `rdinstret`.
    pub instructions: u64,
}

/// The results of threads that take turns, under one lock, to read the clock and `rdtime`.
#[plain]
pub struct Readings {
    /// The latest reading of the clock.
    pub clock: Instant,
    /// The latest reading of `rdtime`.
    pub counter: u64,
    /// How often the clock was behind the previous reading.
    pub clock_reversals: u64,
    /// The most that `rdtime` was behind the previous reading.
    pub counter_skew: u64,
    /// How far the clock moved within the threads' activations.
    pub nanos: u64,
    /// How far `rdtime` moved over the same time.
    pub micros: u64,
}

/// The delays that a timer is set to, one after the other.
pub const WAITS_MICROS: [u64; 3] = [50, 1000, 20_000];

/// How a thread's timer waits went.
#[plain]
pub struct Waits {
    /// How many waits have ended.
    pub done: u64,
    /// The most that a wait ended late.
    pub late_nanos: u64,
    /// How often the handler has run.
    pub activations: u64,
    /// The deadline of the current wait.
    pub deadline: Instant,
}

/// What came back of the frames that a thread sent.
#[plain]
pub struct Tally {
    /// Those that were as they had been sent, and in order.
    pub intact: u64,
    /// The others.
    pub damaged: u64,
    /// Those whose completions were compressed.
    pub compressed: u64,
}

/// How far a thread has come with its RDMA requests.
#[plain]
pub struct Transfers {
    /// The requests that have completed, and the messages that have arrived, with the right bytes.
    pub right: u32,
    /// Those with other bytes.
    pub wrong: u32,
    /// The syndrome of the first error completion, or 0.
    pub syndrome: u32,
}

impl Transfers {
    /// A write, a read and a send complete, and the message arrives.
    pub const ALL: u32 = 4;
}
