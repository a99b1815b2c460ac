//! The RPC through which the host library starts, wakes and stops threads, and reaches shared
//! slices without tearing a value.

use core::sync::atomic::Ordering;

use dpa_abi::MemoryKey;
use dpa_abi::descriptor::Control;

use crate::raw::{self, Entity, fence};
use crate::wake::{WakeState, flag};

#[crate::rpc]
fn __dpa_control(request: Control) {
    // SAFETY: only the host library makes this call, about memory that it keeps alive.
    unsafe {
        match request.operation {
            Control::START | Control::WAKE | Control::STOP | Control::COUNT_FRAMES => {
                signal(&request)
            }
            Control::PROBE_WINDOWS => probe_windows(&request),
            Control::READ_CLOCK => read_clock(&request),
            _ => super::transfer::serve(&request),
        }
    }
}

/// # Safety
///
/// The target is a thread's block, and is started only once.
unsafe fn signal(request: &Control) {
    // SAFETY: a thread's block starts with its `WakeState`.
    let wake_state = unsafe { &*(request.target.0 as *const WakeState) };
    if request.operation == Control::START {
        // SAFETY: a thread is not wakeable until this first NOP has completed.
        return unsafe { wake_state.post_nop() };
    }
    match request.operation {
        Control::STOP => _ = wake_state.flags.fetch_or(flag::STOP, Ordering::SeqCst),
        Control::COUNT_FRAMES => {
            _ = wake_state
                .flags
                .fetch_or(flag::REPORT_COUNTS, Ordering::SeqCst)
        }
        _ => {}
    }
    wake_state.wake();
}

/// # Safety
///
/// The target describes a new clock, and the request names a word of host memory.
unsafe fn read_clock(request: &Control) {
    // SAFETY: passed on from the caller.
    unsafe {
        let now = crate::Clock::new(*(request.target.0 as *const _)).now();
        raw::bind_window(Entity::First, request.host.key);
        raw::window_pointer(Entity::First, request.host.address)
            .cast::<u64>()
            .write_volatile(now.as_nanos());
    }
    fence::window_write_back();
}

/// # Safety
///
/// The request names two words of host memory. The host can afford to lose this process, since a
/// card that has only one window entity may kill it.
unsafe fn probe_windows(request: &Control) {
    // SAFETY: passed on from the caller.
    unsafe {
        raw::bind_window(Entity::First, request.host.key);
        raw::bind_window(Entity::Second, MemoryKey(request.stride as u32));
        let from = raw::window_pointer(Entity::First, request.host.address).cast::<u64>();
        let to = raw::window_pointer(Entity::Second, request.target.0).cast::<u64>();
        to.write_volatile(to.read_volatile() ^ from.read_volatile());
    }
    fence::window_write_back();
}
