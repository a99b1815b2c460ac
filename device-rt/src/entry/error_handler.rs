//! The thread that the RTOS starts when the process dies.

use dpa_abi::DeviceAddress;
use dpa_abi::log::Record;
use zerocopy::FromZeros;

use crate::raw::{self, Ending, fence};
use crate::thread::Thread;

/// Runs `handler`, and ends the thread.
///
/// # Safety
///
/// The RTOS has just started this thread, as the process's error handler.
#[inline(always)]
pub unsafe fn after_error(handler: fn()) -> ! {
    // The host gives this thread no block, so make one on the stack. It has no mailbox, and its log
    // records all go to `sink`.
    // SAFETY: every block starts as zeros.
    let mut thread: Thread = unsafe { core::mem::zeroed() };
    let mut sink = Record::new_zeroed();
    for rings in &mut thread.wake_state.descriptor.rings {
        rings.heap = DeviceAddress((&raw mut sink) as u64);
    }
    thread.enter();
    handler();
    fence::publish();
    raw::end_activation(Ending::Finish)
}
