//! Pointing a window at host memory.

use dpa_abi::MemoryKey;
use dpa_abi::rtos::syscall;

use super::{context, fence, required_call};

/// One of a thread's two window slots, which FlexIO calls entities. Both start each activation
/// unbound.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u64)]
pub enum Entity {
    /// Entity 0. A handler that takes no [`Window`](crate::Window) reaches packet buffers in host
    /// memory through it.
    First = 0,
    /// Entity 1, which some cards may lack. A handler that takes a window reaches such buffers
    /// through this one.
    Second = 1,
}

/// Makes `entity` use `window` in place of the process's default window. [`bind_window`] must
/// follow.
///
/// # Safety
///
/// As for [`bind_window`].
pub unsafe fn choose_window(entity: Entity, window: u16) {
    let call = match entity {
        Entity::First => syscall::SET_WINDOW,
        Entity::Second => syscall::SET_SECOND_WINDOW,
    };
    fence::window_write_back();
    // SAFETY: passed on from the caller.
    unsafe { required_call(call, window.into(), 0) }
}

/// Points `entity` at the host memory under `key`, for the rest of the activation.
///
/// # Safety
///
/// Nothing still uses the entity's earlier binding: its pointers now lead to the new memory.
#[inline]
pub unsafe fn bind_window(entity: Entity, key: MemoryKey) {
    fence::io();
    // SAFETY: the context is always readable, and this is the entity's key register. Like the
    // outbox's registers it is not memory, so `volatile_register` may not hold a reference to it.
    unsafe {
        let context = context();
        let offset = (entity as u64) << (*context).window_config_log_size;
        (((*context).window_config_base | offset) as *mut u32).write_volatile(key.0);
    }
    fence::io();
}

/// The pointer at which `host_address` appears through `entity`. Nothing is checked.
#[inline]
pub fn window_pointer(entity: Entity, host_address: u64) -> *mut u8 {
    // SAFETY: the context is always readable.
    let (top, log_size) = unsafe { ((*context()).window_msbs, (*context()).window_log_size) };
    ((u64::from(top) | entity as u64) << log_size | host_address & ((1 << log_size) - 1)) as *mut u8
}
