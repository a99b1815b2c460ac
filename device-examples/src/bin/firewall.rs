//! A firewall on one port: what its rules pass goes back to the router that sent it, with the MAC
//! addresses swapped.
//!
//! The host may replace the rules at any time, and each frame is checked against one whole table.
//! Frames that the parser finds opaque, such as fragments, are dropped.

#![no_std]
#![no_main]
#![forbid(unsafe_code)]

use core::sync::atomic::{AtomicU64, Ordering};

use device_examples::firewall::{Table, UNMATCHED, UNREADABLE};
use device_rt::packet::{Flow, NoFlow};
use device_rt::{Next, Port, SpinLock, event_handler};

#[event_handler]
fn firewall(
    port: &mut Port,
    rules: &[SpinLock<Table>],
    counters: &[AtomicU64],
    #[state] table: &mut Table,
) -> Next {
    // With a copy of its own, a thread takes the lock once a burst and not once a frame.
    if let Some(rules) = rules.first() {
        rules.with(|latest| {
            if latest.generation != table.generation {
                *table = *latest;
            }
        });
    }
    port.receive(|mut frame| {
        let (drops, counter) = classify(table, frame.bytes_mut());
        if let Some(counter) = counters.get(counter) {
            counter.fetch_add(1, Ordering::Relaxed);
        }
        if drops || frame.swap_macs().is_none() {
            frame.discard()
        } else {
            frame.send()
        }
    });
    Next::Sleep
}

/// Whether to drop the frame, and the index of the counter that counts it.
fn classify(table: &Table, frame: &mut [u8]) -> (bool, usize) {
    let mut entries = table.entries.iter().take(table.len as usize);
    let matching = match Flow::of(frame) {
        Ok(flow) => entries.find(|entry| entry.matches(&flow)),
        Err(NoFlow::NotIp) => None,
        Err(NoFlow::Unreadable) => return (true, UNREADABLE),
    };
    match matching {
        Some(entry) => (entry.drops != 0, entry.counter.into()),
        None => (table.drops_unmatched != 0, UNMATCHED),
    }
}
