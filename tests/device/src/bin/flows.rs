//! Calls that work a flow table one step at a time.

#![no_std]
#![no_main]
#![forbid(unsafe_code)]

use device_rt::time::{Duration, Instant};
use device_rt::{FlowTable, rpc};

/// Neither the key nor the value is a whole number of words.
type Table = FlowTable<[u8; 11], u32>;

/// Increments the key's count, and returns it; 0 if there is no room.
#[rpc]
fn count(table: &Table, key: [u8; 11], now: Instant, idle: u64) -> u32 {
    let counted = table.at(now, Duration::from_nanos(idle)).find_or_insert(
        &key,
        || 0,
        |entry| {
            assert_eq!(*entry.key, key);
            *entry.value += 1;
            *entry.value
        },
    );
    counted.unwrap_or(0)
}

/// Removes the key, and returns its count; 0 if it had no entry.
#[rpc]
fn remove(table: &Table, key: [u8; 11], now: Instant) -> u32 {
    let count = table.at(now, Duration::MAX).find(&key, |entry| {
        *entry.expires = Instant::ZERO;
        *entry.value
    });
    count.unwrap_or(0)
}

/// Adds the first `count` multiples of `step`, and gives how many found no room.
#[rpc]
fn fill(table: &FlowTable<u64, ()>, count: u64, step: u64) -> u64 {
    let table = table.without_expiry();
    let is_refused = |&nth: &u64| {
        table
            .find_or_insert(&nth.wrapping_mul(step), || (), |_| ())
            .is_err()
    };
    (0..count).filter(is_refused).count() as u64
}
