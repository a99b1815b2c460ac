//! Direct access to the hardware: fences, the outbox (the doorbell registers), windows onto host
//! memory, and system calls.
//!
//! With the formats in [`abi`](crate::abi), a handler can write any WQE to a queue that the host
//! made from low-level objects. It must then keep the rules that the safe layers keep:
//!
//! - [`fence::publish`] between writing a WQE or its data and [`ring_send`], and before [`arm`];
//! - [`fence::acquire`] between seeing that a CQE is ready and reading it or its packet;
//! - never post more than a ring holds, or touch memory that the NIC is using;
//! - leave the outbox as you found it, and do not rebind an entity that the runtime has lent.
//!
//! ```
//! use device_rt::abi::wqe::{Control, Opcode, Segment};
//! use device_rt::abi::QueueNumber;
//! use device_rt::raw;
//!
//! /// # Safety
//! /// `block` is the free block of `queue` at `index`.
//! unsafe fn post_nop(block: *mut Segment, queue: QueueNumber, index: u16) {
//!     let nop = Control { flags: Control::SIGNALLED, ..Control::new(Opcode::NOP, queue, index, 1) };
//!     // SAFETY: the block is free, and is published before the NIC is told of it.
//!     unsafe {
//!         block.write(nop.encode());
//!         raw::fence::publish();
//!         raw::ring_send(queue, index.wrapping_add(1));
//!     }
//! }
//! ```

/// `asm!` on the DPA. On a host, where the code is only checked, it panics.
macro_rules! dpa_asm {
    ($($asm:tt)*) => {{
        #[cfg(target_os = "none")]
        core::arch::asm!($($asm)*);
        #[cfg(not(target_os = "none"))]
        $crate::raw::not_on_a_dpa();
    }};
}
pub(crate) use dpa_asm;

pub mod fence;
mod outbox;
mod record;
pub(crate) mod rtos;
mod window;

pub(crate) use outbox::Route;
pub use outbox::{arm, read_outbox, ring_send, write_outbox};
pub(crate) use record::DoorbellRecord;
pub(crate) use rtos::{Ending, end_activation, end_hot_activation, end_process, required_call};
pub use rtos::{context, system_call};
pub use window::{Entity, bind_window, choose_window, window_pointer};

/// Returns `value`, but hides from the optimiser where it came from. It costs no instruction, and
/// keeps the compiler from adding a second induction variable to a tight loop.
#[inline(always)]
#[cfg_attr(not(target_os = "none"), allow(unused_mut, unused_unsafe))]
#[allow(
    clippy::pointers_in_nomem_asm_block,
    reason = "nothing is read or written"
)]
pub(crate) fn opaque<T>(mut value: *mut T) -> *mut T {
    // SAFETY: there is no instruction.
    unsafe {
        dpa_asm!("/* {} */", inout(reg) value, options(pure, nomem, nostack, preserves_flags))
    };
    value
}

/// Marks an otherwise empty branch as cold, so that the other branch falls through instead of
/// jumping.
#[inline(always)]
#[cfg_attr(not(target_os = "none"), allow(unused_unsafe))]
pub(crate) fn out_of_line() {
    core::hint::cold_path();
    // SAFETY: there is no instruction.
    unsafe { dpa_asm!("", options(nomem, nostack, preserves_flags)) };
}

#[cfg(not(target_os = "none"))]
pub(crate) fn not_on_a_dpa() {
    panic!("this code runs only on the DPA; build it with dpa-build")
}
