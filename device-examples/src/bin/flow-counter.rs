//! Counts the frames and bytes of each flow. Any number of threads share one table, whose size the
//! host chooses.
#![no_std]
#![no_main]
#![forbid(unsafe_code)]

use core::sync::atomic::{AtomicU64, Ordering};

use device_examples::flow::Volume;
use device_examples::flow::uncounted::{NO_FLOW, NO_ROOM};
use device_rt::packet::Flow;
use device_rt::{FlowTable, Next, ReceiveQueue, event_handler};

#[event_handler]
fn flow_counter(
    rx: &mut ReceiveQueue,
    table: &FlowTable<Flow, Volume>,
    uncounted: &[AtomicU64],
) -> Next {
    let table = table.without_expiry();
    while let Some(mut frame) = rx.receive() {
        let bytes = frame.len() as u64;
        let count = |flow| {
            table.find_or_insert(&flow, Volume::default, |entry| {
                entry.value.frames += 1;
                entry.value.bytes += bytes;
            })
        };
        let reason = match Flow::of(frame.bytes_mut()).map(count) {
            Ok(Ok(())) => continue,
            Ok(Err(_)) => NO_ROOM,
            Err(_) => NO_FLOW,
        };
        if let Some(counter) = uncounted.get(reason) {
            counter.fetch_add(1, Ordering::Relaxed);
        }
    }
    Next::Sleep
}
