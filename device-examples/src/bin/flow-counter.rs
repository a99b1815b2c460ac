//! Counts the frames and bytes of each flow. Any number of threads share one hash table, which has
//! a lock for each entry and whose size the host chooses.

#![no_std]
#![no_main]
#![forbid(unsafe_code)]

use core::sync::atomic::{AtomicU64, Ordering};

use device_examples::flow::uncounted::{NO_FLOW, NO_ROOM};
use device_examples::flow::{Flow, FlowCount};
use device_rt::{Next, ReceiveQueue, SpinLock, event_handler};

/// How many entries a flow tries, which bounds the work for a frame when the table is full.
const PROBES: usize = 16;

#[event_handler]
fn flow_counter(
    rx: &mut ReceiveQueue,
    table: &[SpinLock<FlowCount>],
    uncounted: &[AtomicU64],
) -> Next {
    while let Some(mut frame) = rx.receive() {
        let reason = match Flow::of(frame.bytes_mut()) {
            Ok(flow) if count(table, &flow, frame.len() as u64) => continue,
            Ok(_) => NO_ROOM,
            Err(_) => NO_FLOW,
        };
        if let Some(counter) = uncounted.get(reason) {
            counter.fetch_add(1, Ordering::Relaxed);
        }
    }
    Next::Sleep
}

/// Returns whether the flow has an entry. Entries are never freed, so every thread finds the same.
fn count(table: &[SpinLock<FlowCount>], flow: &Flow, bytes: u64) -> bool {
    let home = ((u64::from(hash(flow)) * table.len() as u64) >> 32) as usize;
    let (before, from_home) = table.split_at(home);
    from_home.iter().chain(before).take(PROBES).any(|entry| {
        entry.with(|entry| {
            if entry.frames == 0 {
                entry.flow = *flow;
            } else if entry.flow != *flow {
                return false;
            }
            entry.frames += 1;
            entry.bytes += bytes;
            true
        })
    })
}

fn hash(flow: &Flow) -> u32 {
    let words: [u64; 5] = zerocopy::transmute!(*flow);
    let mix =
        |hash: u64, word: u64| (hash.rotate_left(32) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mix(words.into_iter().fold(0, mix), 0) >> 32) as u32
}
