//! An allocator of the program's own.

#![no_std]
#![no_main]

extern crate alloc;

use alloc::vec::Vec;
use core::alloc::{GlobalAlloc, Layout};
use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

const WORDS: usize = 512;

/// Never frees.
struct Bump([AtomicU64; WORDS], AtomicUsize);

// SAFETY: each word is given out once.
unsafe impl GlobalAlloc for Bump {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let words = layout.size().div_ceil(8);
        let first = self.1.fetch_add(words, Relaxed);
        match self.0.get(first..first + words) {
            Some(block) if layout.align() <= 8 => block.as_ptr().cast_mut().cast(),
            _ => core::ptr::null_mut(),
        }
    }

    unsafe fn dealloc(&self, _: *mut u8, _: Layout) {}
}

#[global_allocator]
static BUMP: Bump = Bump([const { AtomicU64::new(0) }; WORDS], AtomicUsize::new(0));

#[device_rt::rpc]
fn sum_to(last: u64) -> u64 {
    core::hint::black_box(Vec::from_iter(1..=last)).iter().sum()
}
