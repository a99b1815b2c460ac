//! The types of the `sharing` program.

use core::sync::atomic::{AtomicU32, AtomicU64};

/// The host changes its settings while threads count in it.
#[dpa_abi::plain]
#[derive(Debug, PartialEq)]
pub struct Account {
    /// Only the threads change it.
    pub visits: u64,
    /// The host keeps this equal to the last of `limits`.
    pub weight: u16,
    /// Not aligned to more than a byte.
    pub limits: [u8; 6],
}

/// A struct within a struct.
#[dpa_abi::shared]
#[derive(Debug, PartialEq)]
pub struct Totals {
    /// The sum of the weights that visitors saw.
    pub weight: AtomicU64,
    /// The visits of threads with even and with odd numbers.
    pub by_parity: [AtomicU32; 2],
}

/// Plain fields on both sides of an atomic.
#[dpa_abi::shared]
#[derive(Debug, PartialEq)]
pub struct Backend {
    /// Never changes.
    pub address: [u8; 4],
    /// Only the host changes it.
    pub weight: AtomicU32,
    /// Scales the weight.
    pub factor: u64,
    /// Only the threads change it.
    pub totals: Totals,
}
