//! State that takes most of the heap.

#![no_std]
#![no_main]
#![forbid(unsafe_code)]

use core::sync::atomic::{AtomicU64, Ordering};

use device_rt::{Next, Port, event_handler, info};

const MIB: usize = 1 << 20;

/// Counts frames in the mebibyte that their first two bytes choose, and answers with the count.
#[event_handler]
fn tally(
    port: &mut Port,
    #[state] counts: &mut [[u8; MIB]; 768],
    #[state(100)] base: &mut u8,
) -> Next {
    port.receive(|mut frame| {
        let index = frame.read(0).map_or(0, u16::from_be_bytes);
        let count = &mut counts[usize::from(index) % 768][MIB - 1];
        *count = count.wrapping_add(1);
        frame.bytes_mut()[2] = base.wrapping_add(*count);
        frame.send()
    });
    Next::Sleep
}

/// Gives the last word of a state that the thread itself has to fill.
#[event_handler]
fn filled(#[state([u64::MAX; MIB])] words: &mut [u64; MIB], last: &[AtomicU64]) -> Next {
    info!("filled");
    last[0].store(words[MIB - last.len()], Ordering::Relaxed);
    Next::Finish
}
