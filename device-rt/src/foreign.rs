//! What the C device library, `flexio-dev`, needs of the runtime. C code may be called from Rust,
//! or run on a thread of its own.

pub use crate::raw::rtos::Ending;
use crate::{crash, raw};

/// The index of the Rust handler or RPC that is running, or `None` if libflexio started C code.
#[inline]
pub fn runtime_thread_index() -> Option<u32> {
    // A thread that libflexio started has libflexio's block in place of ours. That block is long
    // enough to read as ours, and has zeros where ours has the mailbox's address.
    // SAFETY: the context and the block that it names are always readable.
    unsafe {
        let block = (*raw::context()).metadata as *const dpa_abi::descriptor::Thread;
        ((*block).mailbox != 0).then(|| (*block).index)
    }
}

/// Ends the activation.
///
/// # Safety
///
/// No Rust handler or RPC is running.
#[inline]
pub unsafe fn end_activation(ending: Ending) -> ! {
    raw::end_activation(ending)
}

/// Ends the process, after giving the host what was logged.
pub fn end_process(status: u8) -> ! {
    crash::die(status, |_| ())
}
