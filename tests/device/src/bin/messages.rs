//! Handlers with rings, and tasks for a command queue.

#![no_std]
#![no_main]
#![forbid(unsafe_code)]

use core::sync::atomic::{AtomicU64, Ordering::SeqCst};

use device_rt::{FromHost, HostSlice, Next, ToHost, Window, event_handler, info, rpc, time};
use test_programs::messages::Odd;

/// Panics unless the numbers count up from 0.
#[event_handler]
fn consume(numbers: &mut FromHost<u64>, seen: &[AtomicU64], #[state] next: &mut u64) -> Next {
    while let Some(number) = numbers.receive() {
        assert_eq!(number, *next);
        *next += 1;
    }
    seen[0].store(*next, SeqCst);
    Next::Sleep
}

#[event_handler]
fn produce(numbers: &mut ToHost<u64>, total: u64, #[state] next: &mut u64) -> Next {
    while *next < total && numbers.send(*next).is_ok() {
        *next += 1;
    }
    Next::Sleep
}

/// Panics at a message of all 0xff.
#[event_handler]
fn reverse(requests: &mut FromHost<Odd>, replies: &mut ToHost<Odd>) -> Next {
    while replies.has_room()
        && let Some(Odd(mut bytes)) = requests.receive()
    {
        assert!(bytes != [0xff; 13], "poison");
        bytes.reverse();
        let _ = replies.send(Odd(bytes));
    }
    Next::Sleep
}

/// Uses both windows beside its rings, and takes one message an activation.
#[event_handler]
fn look_up(
    indices: &mut FromHost<u32>,
    first: &mut Window,
    second: &mut Window,
    table: &HostSlice<u64>,
    latest: &HostSlice<u64>,
    values: &mut ToHost<u64>,
) -> Next {
    let (table, mut latest) = (first.bind(table), second.bind(latest));
    if values.has_room()
        && let Some(index) = indices.receive()
    {
        let _ = values.send(table.get(index as usize));
        latest.set(0, table.get(index as usize));
    }
    Next::Sleep
}

device_rt::command_queue!();

#[rpc]
fn add_to(cells: &[AtomicU64], index: u32, amount: u64) {
    cells[index as usize].fetch_add(amount, SeqCst);
}

#[rpc]
fn square_in_place(window: &mut Window, values: &HostSlice<u64>) {
    let mut values = window.bind(values);
    for index in 0..values.len() {
        values.set(index, values.get(index).pow(2));
    }
}

/// Records in `cells[1]` the greatest number of these calls that have run at once.
#[rpc]
fn overlap(cells: &[AtomicU64], micros: u64) {
    cells[1].fetch_max(cells[0].fetch_add(1, SeqCst) + 1, SeqCst);
    let start = time::micros();
    while time::micros() - start < micros {}
    cells[0].fetch_sub(1, SeqCst);
}

/// Returns once `cells[0]` has reached `count`.
#[rpc]
fn outlast(cells: &[AtomicU64], count: u64) {
    while cells[0].load(SeqCst) < count {}
}

#[rpc]
fn refuse(code: u32) {
    info!("about to refuse {code}");
    panic!("task {code} refuses");
}

#[rpc]
fn large(_values: [u64; 16]) {}
