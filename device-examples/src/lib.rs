//! Example programs for the BlueField-3 DPA, one a file in `src/bin`. This library holds the types
//! that they share with their hosts.
//!
//! The crate is published so that `host-loader` can embed the programs. Its items are not a stable
//! interface, and any release may change them: copy what you need.

#![no_std]
#![forbid(unsafe_code)]

pub mod firewall;
pub mod flow;
pub mod kv;
pub mod nat;

pub use dpa_abi::packet;

/// `value`, or `default` if the host left the parameter as zeros.
#[inline(always)]
pub fn or_default<T: Default + PartialEq>(value: T, default: T) -> T {
    if value == T::default() {
        default
    } else {
        value
    }
}
