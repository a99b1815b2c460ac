//! The far end of the simulator's wire: captures, generated traffic and TAP devices.
//!
//! This crate exists only to serve `host-loader`, `dpa-harness` and the simulator's shared libraries.
//! Nothing in it is a stable interface: any release may change it.

pub mod capture;
pub mod extension;
pub mod generator;
pub mod tap;

use std::time::Duration;

/// The length of an Ethernet header.
const ETHERNET_HEADER: usize = 14;

/// An Ethernet frame, lent until the next one is asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    /// Since the Unix epoch.
    pub time: Duration,
    /// Without the FCS.
    pub bytes: &'a [u8],
}

/// The unit in which a source keeps time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    /// Microseconds.
    Micro,
    /// Nanoseconds.
    Nano,
}
