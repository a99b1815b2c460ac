//! Sends what it receives, unchanged and in order, at a steady rate.
//!
//! | Parameter | What it is | If left as zeros |
//! |---|---|---|
//! | `frames_per_second` | the rate of each thread | 1000 |
//!
//! The mean rate is exact. Where the gaps are shorter than a wake-up, frames leave in small bursts.
//!
//! Frames wait in the pool. When that is full they wait in the receive ring, and a card drops those
//! that find the ring full too.

#![no_std]
#![no_main]
#![forbid(unsafe_code)]

use device_examples::or_default;
use device_rt::time::Duration;
use device_rt::{Next, Pool, SendQueue, Timer, event_handler};

#[event_handler]
fn pacer(
    pool: &mut Pool,
    tx: &mut SendQueue,
    timer: &mut Timer,
    frames_per_second: u32,
    #[state] credit: &mut u64,
) -> Next {
    // Each expiry earns credit for one frame, so the rate catches up after a late wake-up.
    *credit += timer.take_expirations();
    loop {
        *credit -= pool.forward_queued(tx, *credit as usize) as u64;
        // Sending makes room for more arrivals, without which a small pool could not spend its
        // credit.
        if pool.queue_arrivals() == 0 || *credit == 0 {
            break;
        }
    }

    if pool.is_empty() && *credit > 0 {
        // Credit is not saved while the pool is empty, or a burst would follow.
        timer.cancel();
        *credit = 0;
    } else if !pool.is_empty() && timer.deadline().is_none() {
        let now = timer.now();
        timer.wake_from(
            now,
            Duration::from_secs(1) / or_default(frames_per_second, 1000),
        );
    }
    Next::Sleep
}
