//! Sends a frame back unchanged if its first byte is odd, and discards it otherwise.

#![no_std]
#![no_main]
#![forbid(unsafe_code)]

use device_rt::{Next, Port, event_handler};

#[event_handler]
fn verdicts(port: &mut Port) -> Next {
    port.receive(|frame| match frame.read::<u8>(0) {
        Some(first) if first % 2 == 1 => frame.send(),
        _ => frame.discard(),
    });
    Next::Sleep
}
