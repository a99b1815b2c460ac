//! The smallest program: a function that the host calls, and a line of log.
//!
//! ```text
//! host-loader call hello add 40 2
//! ```

#![no_std]
#![no_main]
#![forbid(unsafe_code)]

use device_rt::{info, rpc};

#[rpc]
fn add(a: u64, b: u64) -> u64 {
    info!("hello from the DPA: adding {a} and {b}");
    a.wrapping_add(b)
}
