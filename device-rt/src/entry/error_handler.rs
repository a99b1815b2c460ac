//! The thread that the RTOS starts when the process dies.

use core::mem::MaybeUninit;

use crate::raw::{self, Ending, fence};
use crate::thread::Thread;

/// Runs `handler`, and ends the thread.
///
/// # Safety
///
/// The RTOS has just started this thread, as the process's error handler.
#[inline(always)]
pub unsafe fn after_error(handler: fn()) -> ! {
    // The host gives this thread no block. One of zeros has logging off and no mailbox.
    let thread = MaybeUninit::<Thread>::zeroed();
    // SAFETY: every block starts as zeros, and this one lasts until the thread ends.
    unsafe { thread.assume_init_ref() }.enter();
    handler();
    fence::publish();
    raw::end_activation(Ending::Finish)
}
