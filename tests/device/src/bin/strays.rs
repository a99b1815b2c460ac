//! Safe code that runs past the host's time-out, or mixes windows with frames in host memory.

#![no_std]
#![no_main]
#![forbid(unsafe_code)]

use core::hint::black_box;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use device_rt::{HostSlice, Next, Port, Window, event_handler, raw, rpc};

fn await_release(window: &mut Window, release: &HostSlice<u64>) {
    let release = window.bind(release);
    while release.get(0) == 0 {}
}

/// Waits for the host to set `release`, increments a counter in the heap, and then sets `release`
/// to 2.
#[rpc]
fn count_late(window: &mut Window, release: &HostSlice<u64>, counters: &[AtomicU64]) {
    await_release(window, release);
    counters[0].fetch_add(1, Relaxed);
    window.bind(release).set(0, 2);
}

/// Has too many arguments to copy to the stack, and uses `answer` only after the host sets
/// `release`.
#[rpc]
fn sign_late(
    window: &mut Window,
    release: &HostSlice<u64>,
    answer: &HostSlice<u64>,
    signature: [u64; 80],
) {
    let signature = black_box(signature[79]);
    await_release(window, release);
    window.bind(black_box(answer)).set(0, signature);
}

#[event_handler]
fn send_late(port: &mut Port, window: &mut Window, release: &HostSlice<u64>) -> Next {
    await_release(window, release);
    let _ = port.sender().send(&[7; 60]);
    Next::Sleep
}

#[event_handler]
fn edit_and_invalidate(port: &mut Port) -> Next {
    port.receive(|mut frame| {
        frame.bytes_mut().fill(0xee);
        raw::fence::window_invalidate();
        frame.send()
    });
    Next::Sleep
}
