//! What `firewall` and `flow-counter` share with their hosts about flows.

pub use dpa_abi::packet::{Flow, NoFlow};

/// An IPv4 or IPv6 address as a number, with its high half first.
pub type Address = [u64; 2];

/// The halves of `number`.
#[inline(always)]
pub const fn address(number: u128) -> Address {
    [(number >> 64) as u64, number as u64]
}

/// The value of a flow in `flow-counter`'s table.
#[dpa_abi::plain]
#[derive(Default)]
pub struct Volume {
    /// How many frames it has had.
    pub frames: u64,
    /// Their length together, with Ethernet headers.
    pub bytes: u64,
}

/// A flow with its [`Volume`].
#[dpa_abi::plain]
#[derive(Debug, PartialEq, Eq)]
pub struct FlowCount {
    /// Whose counts these are.
    pub flow: Flow,
    /// How many frames it has had.
    pub frames: u64,
    /// Their length together, with Ethernet headers.
    pub bytes: u64,
}

/// Where `flow-counter` counts the frames that are in no entry.
pub mod uncounted {
    /// Frames of [no flow](super::NoFlow).
    pub const NO_FLOW: usize = 0;
    /// Frames of flows that found no free entry.
    pub const NO_ROOM: usize = 1;
    /// How many counters that makes.
    pub const LEN: usize = 2;
}
