//! Handlers that a test harness must fail, each in a way of its own.

#![no_std]
#![no_main]

use device_rt::{Next, Port, event_handler, info, time};

/// Sends frames back, unless their first byte asks for a mistake.
#[event_handler]
fn obey(port: &mut Port) -> Next {
    port.receive(|mut frame| {
        info!("a frame of {} bytes", frame.len());
        let bytes = frame.bytes_mut();
        match bytes[0] {
            b'P' => panic!("asked to"),
            b'S' => while time::micros() != u64::MAX {},
            // SAFETY: none: the load is misaligned.
            b'M' => _ = unsafe { bytes.as_ptr().add(1).cast::<u16>().read_volatile() },
            b'T' => bytes[..8].copy_from_slice(&time::cycles().to_le_bytes()),
            _ => {}
        }
        frame.send()
    });
    Next::Sleep
}
