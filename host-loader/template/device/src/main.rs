//! Sends each frame back with its MAC addresses swapped.

#![no_std]
#![cfg_attr(target_os = "none", no_main)]
#![forbid(unsafe_code)]

use device_rt::{Next, Port, event_handler};
use shared::Settings;

#[event_handler]
fn handler(port: &mut Port, settings: Settings) -> Next {
    port.receive(|mut frame| {
        if frame.len() < settings.min_len as usize {
            return frame.discard();
        }
        match frame.swap_macs() {
            Some(()) => frame.send(),
            None => frame.discard(),
        }
    });
    Next::Sleep
}

/// Only so that `cargo build --workspace` links. The real build is in `host/build.rs`.
#[cfg(not(target_os = "none"))]
fn main() {}
