//! The device's half of `flexio_process_call`.

use core::mem::ManuallyDrop;

use dpa_abi::rtos::RpcRequest;
use dpa_abi::{Plain, descriptor};

use super::slot::Slot;
use crate::raw::{self, Ending, Entity, fence};
use crate::thread::Thread;
use crate::{HostSlice, Window};

/// An RPC's arguments, as the host packed them.
#[repr(C)]
pub struct RpcBlock<S> {
    call: descriptor::Call,
    /// One for each parameter.
    pub slots: S,
}

/// Runs `function`. Returns its result, or 0 if that is too large and went to host memory.
///
/// # Safety
///
/// `block` is this call's own, laid out by the host as the manifest says. If the arguments are
/// large, it holds only their address.
#[inline(always)]
pub unsafe fn serve<S: Slot, R: Plain>(
    block: *mut RpcBlock<S>,
    function: impl FnOnce(&mut S) -> R,
) -> u64 {
    // If the call times out, libflexio may reuse its request memory for the next call. So the
    // arguments are copied to the stack or, if they are too large for that, lie in heap memory that
    // the host keeps.
    let mut copy;
    // SAFETY: the block is whole, and its slots have no destructors.
    let RpcBlock { call, slots } = unsafe {
        if size_of::<RpcBlock<S>>() <= descriptor::LARGEST_INLINE_CALL {
            copy = ManuallyDrop::new(block.read());
            &mut *copy
        } else {
            &mut *block.cast::<*mut RpcBlock<S>>().read()
        }
    };
    // SAFETY: the host lends a thread block to one call at a time.
    let thread = unsafe { &*(call.thread.0 as *const Thread) };
    let replaced = thread.enter();
    let result = function(slots);

    let mut reply = [0; 8];
    match reply.get_mut(..size_of::<R>()) {
        Some(reply) => reply.copy_from_slice(result.as_bytes()),
        // SAFETY: the function has returned, so its windows are free.
        None => unsafe { Window::new(Entity::First) }
            .bind(&HostSlice::new(call.result))
            .set(0, result),
    }
    // SAFETY: the function has returned.
    unsafe { thread.flush_records() };
    // The host, and handlers that it wakes next, must see what the function stored.
    fence::publish();
    Thread::leave(replaced);
    u64::from_le_bytes(reply)
}

/// The entry point of every RPC's thread. libflexio finds it by this name.
#[cfg_attr(
    target_os = "none",
    unsafe(no_mangle),
    unsafe(link_section = ".text.dpa_entry.rpc")
)]
unsafe extern "C" fn flexio_hw_rpc(request: *mut RpcRequest) -> ! {
    type Unpack = unsafe extern "C" fn(*mut RpcRequest, u64) -> u64;
    // SAFETY: libflexio wrote the request, with the address of a function that the host registered
    // and a reply area of two words that it only reads.
    unsafe {
        let RpcRequest {
            reply_key,
            window,
            reply_address,
            unpack,
            function,
            ..
        } = request.read();
        let unpack = core::mem::transmute::<usize, Unpack>(unpack as usize);
        let result = unpack(request.add(1), function);

        raw::choose_window(Entity::First, window as u16);
        raw::bind_window(Entity::First, reply_key);
        let done = raw::window_pointer(Entity::First, reply_address).cast::<u64>();
        done.add(1).write_volatile(result);
        fence::window_write_back();
        done.write_volatile(1);
        fence::window_write_back();
    }
    raw::end_activation(Ending::Reschedule)
}

// Marks the function as used in a host build. Only libflexio refers to it, by name.
#[cfg(not(target_os = "none"))]
const _: unsafe extern "C" fn(*mut RpcRequest) -> ! = flexio_hw_rpc;
