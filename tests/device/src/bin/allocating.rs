//! Collections over the SDK's allocator.

#![no_std]
#![no_main]
#![forbid(unsafe_code)]

extern crate alloc;

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use alloc::{format, vec};

use device_rt::{Activation, Allocator, Next, Port, SpinLock, event_handler, rpc};

#[global_allocator]
static ALLOCATOR: Allocator = Allocator::new();

static STORE: SpinLock<BTreeMap<u32, Vec<u8>>> = SpinLock::new(BTreeMap::new());

/// Keeps every frame, and sends it back.
#[event_handler]
fn hoard(port: &mut Port, #[state(Vec::new())] kept: &mut Vec<Vec<u8>>) -> Next {
    port.receive(|frame| {
        kept.push(frame.bytes().to_vec());
        frame.send()
    });
    Next::Sleep
}

/// Puts values of many sizes into the store, and checks and frees those that other threads put there.
#[event_handler]
fn shuffle(cx: &Activation, rounds: u32, #[state] done: &mut u32) -> Next {
    let number = (*done + 1000 * cx.thread_index()).wrapping_mul(0x9e37_79b9);
    let (key, len) = (number >> 26, (number >> 8) as usize % 200);
    let mut value = Vec::new();
    (0..len).for_each(|_| value.push(len as u8));
    value.shrink_to_fit();
    if let Some(old) = STORE.with(|store| store.insert(key, value)) {
        assert!(old.iter().all(|&byte| usize::from(byte) == old.len()));
    }
    *done += 1;
    if *done < rounds {
        Next::Again
    } else {
        Next::Finish
    }
}

/// Empties the store, and says how many keys it had.
#[rpc]
fn clear() -> u64 {
    STORE.with(core::mem::take).len() as u64
}

#[rpc]
fn fits(bytes: u64) -> u8 {
    let mut block = Vec::<u8>::new();
    let fits = block.try_reserve_exact(bytes as usize).is_ok();
    core::hint::black_box(block);
    fits.into()
}

#[rpc]
fn take(bytes: u64) -> u64 {
    let block = core::hint::black_box(vec![0u8; bytes as usize]);
    block.iter().filter(|&&byte| byte == 0).count() as u64
}

#[rpc]
fn aligned_digits(number: u64) -> u64 {
    #[repr(align(256))]
    struct Page(u64);
    let page = core::hint::black_box(Box::new(Page(number)));
    assert_eq!(core::hint::black_box(&raw const *page).addr() % 256, 0);
    format!("{}", page.0).len() as u64
}
