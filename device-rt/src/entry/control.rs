//! The RPC through which the host library starts, wakes and stops threads, and reaches shared
//! slices without tearing a value.

use core::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use dpa_abi::descriptor::Control;
use dpa_abi::{MemoryKey, SpinLock};

use crate::raw::{self, Entity, fence};
use crate::wake::{Bell, attention};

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
            _ => copy(&request),
        }
    }
}

/// # Safety
///
/// The target is a thread's block, and is started only once.
unsafe fn signal(request: &Control) {
    // SAFETY: a block starts with its bell.
    let bell = unsafe { &*(request.target.0 as *const Bell) };
    if request.operation == Control::START {
        // SAFETY: a thread is not wakeable until this first NOP has completed.
        return unsafe { bell.post_nop() };
    }
    match request.operation {
        Control::STOP => _ = bell.attention.fetch_or(attention::STOP, Ordering::SeqCst),
        Control::COUNT_FRAMES => _ = bell.attention.fetch_or(attention::COUNT, Ordering::SeqCst),
        _ => {}
    }
    bell.wake();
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
/// The request names two words of host memory. The process is one that the host can do without,
/// since a card that has one window may end it.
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

/// # Safety
///
/// The target holds as many elements as the host memory does values, of the kind that the
/// operation names.
unsafe fn copy(request: &Control) {
    let size = request.value_size as usize;
    // SAFETY: the elements are only reached by their own atomics and locks, and the host leaves
    // its memory alone during the call.
    unsafe {
        raw::bind_window(Entity::First, request.host.key);
        fence::invalidate_clean();
        let values = raw::window_pointer(Entity::First, request.host.address);
        for index in 0..request.host.len {
            let element = (request.target.0 + index * request.stride) as *mut u8;
            let (guarded, value) = (
                element.add(request.value_offset as usize),
                values.add(index as usize * size),
            );
            let lock = || &*element.cast::<SpinLock<()>>();
            let (narrow, wide) = (
                || AtomicU32::from_ptr(element.cast()),
                || AtomicU64::from_ptr(element.cast()),
            );
            match (request.operation, size) {
                (Control::READ_LOCKED, _) => {
                    lock().with(|()| value.copy_from_nonoverlapping(guarded, size))
                }
                (Control::WRITE_LOCKED, _) => {
                    lock().with(|()| guarded.copy_from_nonoverlapping(value, size))
                }
                (Control::READ_ATOMICS, 4) => {
                    value.cast::<u32>().write(narrow().load(Ordering::Acquire))
                }
                (Control::READ_ATOMICS, _) => {
                    value.cast::<u64>().write(wide().load(Ordering::Acquire))
                }
                (_, 4) => narrow().store(value.cast::<u32>().read(), Ordering::Release),
                (_, _) => wide().store(value.cast::<u64>().read(), Ordering::Release),
            }
        }
    }
    fence::window_write_back();
}
