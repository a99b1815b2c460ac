//! The outbox: the page of registers through which a thread rings doorbells and arms CQs.
//!
//! These are device registers, not memory, so they are reached by raw pointer. `volatile_register`
//! works through references, and the compiler may add a load from anything that a reference names.
#![cfg_attr(not(target_os = "none"), allow(unused_mut, unused_unsafe))]

use dpa_abi::rtos::{outbox, syscall};
use dpa_abi::{CqNumber, QueueNumber, descriptor};

use super::{context, fence, required_call};

#[inline(always)]
fn base() -> *mut u64 {
    let mut base = core::ptr::null_mut();
    let _ = base;
    // SAFETY: the context is always readable. Going through `context` would tie up a register.
    unsafe {
        dpa_asm!("ld {}, {}(tp)", out(reg) base, const core::mem::offset_of!(dpa_abi::rtos::ThreadContext, outbox_base), options(pure, readonly, nostack));
    }
    base
}

#[inline(always)]
fn idle_outbox() -> *mut u64 {
    let base = base();
    // SAFETY: reading the control register has no effect.
    while unsafe { base.byte_add(outbox::CONTROL).read_volatile() } & 1 != 0 {}
    base
}

/// Reads the [register](outbox) at `offset`, once the outbox is idle.
///
/// # Safety
///
/// `offset` is that of a readable register.
#[inline(always)]
pub unsafe fn read_outbox(offset: usize) -> u64 {
    // SAFETY: the caller chose a register of this page.
    unsafe { idle_outbox().byte_add(offset).read_volatile() }
}

/// Writes the [register](outbox) at `offset`, once the outbox is idle. It issues no fence.
///
/// # Safety
///
/// `offset` is that of a writable register, and what the NIC then does breaks none of the
/// [rules](super).
#[inline(always)]
pub unsafe fn write_outbox(offset: usize, value: u64) {
    // SAFETY: the caller chose a register of this page, and answers for its effect.
    unsafe { idle_outbox().byte_add(offset).write_volatile(value) }
}

/// Rings a send queue's doorbell: the NIC runs the WQEs of `queue` before the block counter
/// `produced`.
///
/// # Safety
///
/// Those WQEs are whole and [published](fence::publish), and the memory that they name is left
/// alone until they complete.
#[inline(always)]
pub unsafe fn ring_send(queue: QueueNumber, produced: u16) {
    // SAFETY: passed on from the caller.
    unsafe { write_outbox(outbox::SEND, u64::from(queue.0) << 32 | u64::from(produced)) }
}

/// Asks for one event from `cq`, for a completion after the first `consumed`.
///
/// # Safety
///
/// `cq` belongs to this process and its record is [published](fence::publish).
#[inline(always)]
pub unsafe fn arm(cq: CqNumber, consumed: u32) {
    // SAFETY: passed on from the caller.
    unsafe {
        write_outbox(
            outbox::ARM_CQ,
            u64::from(consumed & 0xff_ffff) << 32 | u64::from(cq.0),
        )
    }
}

/// Which outbox and which device a queue's doorbell is reached through.
#[derive(Clone, Copy)]
pub(crate) struct Route(pub(crate) descriptor::Route);

impl Route {
    /// Runs `write` with the outbox pointed at the queue's device. The default is restored at once,
    /// so queues on the default route never have to check where the outbox points.
    #[inline(always)]
    pub(crate) fn through(&self, write: impl FnOnce()) {
        if self.0.flags == 0 {
            write();
        } else {
            self.leave_default();
            write();
            self.restore_default();
        }
    }

    #[cold]
    fn leave_default(&self) {
        self.set_outbox(self.0.outbox);
        self.set_device(self.0.device);
    }

    #[cold]
    fn restore_default(&self) {
        self.set_device(self.0.home_device);
        // SAFETY: the context is always readable.
        self.set_outbox(unsafe { (*context()).default_outbox });
    }

    fn set_outbox(&self, id: u16) {
        if self.0.flags & descriptor::Route::OWN_OUTBOX != 0 {
            redirect(syscall::SET_OUTBOX, id);
        }
    }

    fn set_device(&self, id: u16) {
        if self.0.flags & descriptor::Route::OTHER_DEVICE != 0 {
            redirect(syscall::SET_OUTBOX_DEVICE, id);
        }
    }
}

fn redirect(call: u64, id: u16) {
    // Wait for pending writes, which must not be delivered to the outbox's new target.
    let base = idle_outbox();
    fence::io();
    // SAFETY: the id comes from the host, and `through` undoes the change.
    unsafe { required_call(call, id.into(), base as u64) }
}
