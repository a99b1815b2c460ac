//! Nothing is left of the C, or of `unsafe`.

#![no_std]
#![no_main]
#![forbid(unsafe_code)]

use device_rt::{Frame, Next, Port, event_handler, info};

#[event_handler]
fn echo(port: &mut Port) -> Next {
    port.receive(|mut frame| match answer(&mut frame) {
        Some(()) => frame.send(),
        None => frame.discard(),
    });
    Next::Sleep
}

fn answer(frame: &mut Frame<'_>) -> Option<()> {
    let &[first, .., high, low] = frame.bytes().first_chunk::<14>()?;
    // An answer would come from a group address.
    if first & 1 != 0 {
        let ether_type = u16::from_be_bytes([high, low]);
        info!(
            "dropped a multicast of {} bytes, type {ether_type:#06x}",
            frame.len()
        );
        return None;
    }
    frame.swap_macs()
}
