//! What the host and the device sides of `selftest --measure` agree on.

use dpa_abi::{QueueNumber, plain};

/// The turns of a timed loop.
pub const TURNS: u64 = 1000;
/// How many single loads are timed in one lap.
pub const SAMPLES: usize = 31;
/// The depth of a [`Queue`].
pub const NOPS: u64 = 64;

/// Whole lines of memory.
#[plain]
pub struct Area {
    /// Where they start.
    pub address: u64,
    /// Their size.
    pub bytes: u64,
    /// The key of host memory, or 0 in the heap.
    pub key: u64,
}

/// A send queue for NOPs, and its CQ.
#[plain]
pub struct Queue {
    /// Its blocks.
    pub ring: u64,
    /// Its number.
    pub number: u64,
    /// The CQ's entries.
    pub cq_ring: u64,
    /// The CQ's doorbell record.
    pub cq_record: u64,
    /// The CQ's number.
    pub cq_number: u64,
}

impl Queue {
    /// Its number, as a WQE takes it.
    pub fn number(&self) -> QueueNumber {
        QueueNumber(self.number as u32)
    }
}

/// The cycles of [`TURNS`] turns of a loop, by what is in it.
#[plain]
pub struct Instructions {
    /// Nothing but its own addition and branch.
    pub empty: u64,
    /// An addition.
    pub add: u64,
    /// A multiplication.
    pub multiply: u64,
    /// A division.
    pub divide: u64,
    /// A store.
    pub store: u64,
    /// A load, and an addition that uses it.
    pub load: u64,
    /// `fence r,r`.
    pub read_fence: u64,
    /// A store and `fence w,w`.
    pub write_fence: u64,
    /// An atomic, and an addition that uses it.
    pub atomic: u64,
}

/// The fewest cycles that each way of getting a thread to run took.
#[plain]
pub struct Waking {
    /// From the end of an activation to the next.
    pub retrigger: u64,
    /// From a NOP's doorbell until the thread, which slept, runs.
    pub slept: u64,
    /// From a NOP's doorbell until the thread, which polls, sees its completion.
    pub polled: u64,
}
