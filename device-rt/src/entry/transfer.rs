//! Copies between host memory and the elements of shared slices, using the same atomics and locks
//! as the threads do.

use core::sync::atomic::{AtomicU32, AtomicU64, Ordering, fence};

use dpa_abi::SpinLock;
use dpa_abi::descriptor::{Control, Transfer};

use crate::raw::{self, Entity};

/// # Safety
///
/// The request is one transfer or a list of them. Each target holds as many elements as there are
/// values, of the kind that its operation names.
#[inline(never)]
pub(super) unsafe fn serve(request: &Control) {
    // SAFETY: passed on from the caller. The host leaves its memory alone during the call.
    unsafe {
        raw::bind_window(Entity::First, request.host.key);
        raw::fence::invalidate_clean();
        let host = raw::window_pointer(Entity::First, request.host.address);
        if request.operation == Control::TRANSFER {
            list(host, host.add(request.host.len as usize));
        } else {
            let transfer = Transfer {
                operation: request.operation,
                target: request.target,
                count: request.host.len as u32,
                stride: request.stride as u32,
                value_offset: request.value_offset as u32,
                value_size: request.value_size as u32,
            };
            copy(&transfer, host);
        }
    }
    raw::fence::window_write_back();
}

/// # Safety
///
/// From `next` to `end` lie transfers that are right for [`copy`], each followed by its values.
unsafe fn list(mut next: *mut u8, end: *mut u8) {
    // SAFETY: passed on from the caller.
    unsafe {
        let take = |next: &mut *mut u8| {
            let (transfer, values) = (
                next.cast::<Transfer>().read(),
                next.add(size_of::<Transfer>()),
            );
            *next = next.add(transfer.size());
            (transfer, values)
        };
        while next < end {
            let (first, values) = take(&mut next);
            if first.writes_one_locked() {
                lock(first.target.0 as *mut u8).with(|()| {
                    write(&first, first.target.0 as *mut u8, values);
                    while next < end && (*next.cast::<Transfer>()).continues(&first) {
                        let (transfer, values) = take(&mut next);
                        write(&transfer, first.target.0 as *mut u8, values);
                    }
                });
            } else {
                copy(&first, values);
            }
            // The host relies on the transfers of a list happening in order, even a store and a
            // later load.
            if next < end {
                fence(Ordering::SeqCst);
            }
        }
    }
}

/// # Safety
///
/// The target has `transfer.count` elements of the kind that the operation names, and `values` has
/// as many values.
#[inline(never)]
unsafe fn copy(transfer: &Transfer, values: *mut u8) {
    let size = transfer.value_size as usize;
    for index in 0..transfer.count as usize {
        // SAFETY: what threads change is reached only by its own atomics and locks.
        unsafe {
            let element = (transfer.target.0 as *mut u8).add(index * transfer.stride as usize);
            let field = element.add(transfer.value_offset as usize);
            let value = values.add(index * size);
            let (narrow, wide) = (
                || AtomicU32::from_ptr(field.cast()),
                || AtomicU64::from_ptr(field.cast()),
            );
            match (transfer.operation, size) {
                (Control::READ_PLAIN, _) => value.copy_from_nonoverlapping(field, size),
                (Control::READ_LOCKED, _) => {
                    lock(element).with(|()| value.copy_from_nonoverlapping(field, size))
                }
                (Control::WRITE_LOCKED, _) => {
                    lock(element).with(|()| write(transfer, element, value))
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
}

/// # Safety
///
/// This thread holds the lock of `element`, and the transfer's field lies within the element.
unsafe fn write(transfer: &Transfer, element: *mut u8, value: *const u8) {
    // SAFETY: passed on from the caller.
    unsafe {
        (element.add(transfer.value_offset as usize))
            .copy_from_nonoverlapping(value, transfer.value_size as usize);
    }
}

/// # Safety
///
/// `element` is a `SpinLock` of any type, which outlives the call.
unsafe fn lock<'a>(element: *mut u8) -> &'a SpinLock<()> {
    // SAFETY: the lock word comes first in every `SpinLock`, whatever its value's type.
    unsafe { &*element.cast() }
}
