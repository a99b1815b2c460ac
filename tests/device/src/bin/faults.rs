//! What only `unsafe` code, or a handler that never returns, can do wrong.

#![no_std]
#![no_main]

use core::sync::atomic::{AtomicU64, Ordering};

use device_rt::abi::QueueNumber;
use device_rt::abi::wqe::{Control, Opcode, Segment};
use device_rt::{CompletionQueue, Next, error_handler, event_handler, raw, rpc};

static LAST_WORDS: AtomicU64 = AtomicU64::new(0);
static CALLS: AtomicU64 = AtomicU64::new(0);

#[error_handler]
fn last_words() {
    device_rt::error!("this goes nowhere, and does no harm");
    LAST_WORDS.store(
        CALLS.load(Ordering::Relaxed) * 0x0123_4567_89ab_cdef,
        Ordering::Relaxed,
    );
}

#[rpc]
fn poke(words: &[AtomicU64], index: u64) -> u64 {
    CALLS.fetch_add(1, Ordering::Relaxed);
    // SAFETY: none, for an index past the end.
    unsafe {
        words
            .as_ptr()
            .add(index as usize)
            .cast::<u64>()
            .cast_mut()
            .write_volatile(1)
    };
    LAST_WORDS.load(Ordering::Relaxed)
}

#[event_handler]
fn spin(flag: &[AtomicU64]) -> Next {
    while flag[0].load(Ordering::Relaxed) == 0 {}
    Next::Finish
}

#[event_handler]
fn ring(
    cq: &mut CompletionQueue,
    block: u64,
    queue: QueueNumber,
    fenced: u8,
    #[state] rung: &mut u8,
) -> Next {
    if core::mem::replace(rung, 1) == 0 {
        let nop = Control {
            flags: Control::SIGNALLED,
            ..Control::new(Opcode::NOP, queue, 0, 1)
        };
        // SAFETY: the host gave the first block of an unused queue; none without the fence.
        unsafe {
            (block as *mut Segment).write_volatile(nop.encode());
            if fenced != 0 {
                raw::fence::publish();
            }
            raw::ring_send(queue, 1);
        }
    }
    if cq.poll().is_some() {
        Next::Finish
    } else {
        Next::Sleep
    }
}
