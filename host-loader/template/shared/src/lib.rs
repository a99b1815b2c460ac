//! The types that pass between host and device.

#![no_std]

/// What the host tells the handler.
#[dpa_abi::plain]
pub struct Settings {
    /// Shorter frames are dropped.
    pub min_len: u32,
}
