//! The handler has moved, and the queues and the host's code have gone. `answer` is still C.

#![no_std]
#![no_main]

use device_rt::{Next, Port, event_handler};
use flexio_dev as _;

unsafe extern "C" {
    fn answer(frame: *mut u8, length: usize) -> bool;
}

#[event_handler]
fn echo(port: &mut Port) -> Next {
    port.receive(|mut frame| {
        // SAFETY: `answer` stays within the frame, and keeps no pointer to it.
        match unsafe { answer(frame.bytes_mut().as_mut_ptr(), frame.len()) } {
            true => frame.send(),
            false => frame.discard(),
        }
    });
    Next::Sleep
}

#[unsafe(no_mangle)]
extern "C" fn swap_macs(macs: &mut [[u8; 6]; 2]) {
    macs.reverse();
}
