//! Sends each frame back with its MAC addresses swapped.

#![no_std]
#![no_main]
#![forbid(unsafe_code)]

use device_rt::{Next, Port, event_handler};

#[event_handler]
fn reflector(port: &mut Port) -> Next {
    port.receive(|mut frame| match frame.swap_macs() {
        Some(()) => frame.send(),
        None => frame.discard(),
    });
    Next::Sleep
}
