//! The header of a thread's block: its memory in the heap, in which the slots follow this header.

use core::cell::Cell;

use dpa_abi::descriptor;
use dpa_abi::mailbox::Mailbox;

use crate::log::Recorder;
use crate::raw::{self, Entity, fence};
use crate::wake::{WakeQueue, WakeState};

/// A thread starts with the host's descriptor, and zeros in every other field.
#[repr(C)]
pub(crate) struct Thread {
    /// The only part that other threads reach. It must come first, since it starts with the
    /// descriptor.
    pub(crate) wake_state: WakeState,
    pub(crate) wake_queue: WakeQueue,
    /// The handler is running for the last time.
    pub(crate) stopping: Cell<bool>,
    pub(crate) crashed: Cell<bool>,
    pub(crate) recorder: Recorder,
}

impl Thread {
    /// Makes this the thread that [`current`](Self::current) gives. Returns what it replaced.
    #[inline(always)]
    pub(crate) fn enter(&self) -> u64 {
        // SAFETY: the RTOS lets a program replace this field, and only this thread reaches it.
        unsafe { (&raw mut (*raw::context()).metadata).replace(core::ptr::from_ref(self) as u64) }
    }

    /// Undoes [`enter`](Self::enter), for a caller that may be NVIDIA's code.
    #[inline(always)]
    pub(crate) fn leave(replaced: u64) {
        // SAFETY: as in `enter`.
        unsafe { (*raw::context()).metadata = replaced }
    }

    #[inline(always)]
    pub(crate) fn current() -> &'static Self {
        // SAFETY: every entry point calls `enter` first, and the block outlives the thread.
        unsafe { &*((*raw::context()).metadata as *const Self) }
    }

    #[inline(always)]
    pub(crate) fn descriptor(&self) -> &descriptor::Thread {
        &self.wake_state.descriptor
    }

    /// Binds the first window entity to the thread's mailbox in host memory, and returns the
    /// mailbox.
    ///
    /// # Safety
    ///
    /// The handler has returned, or will never resume: it may have had that entity bound.
    pub(crate) unsafe fn open_mailbox(&self) -> *mut Mailbox {
        // SAFETY: passed on from the caller.
        unsafe { raw::bind_window(Entity::First, self.descriptor().mailbox_key) };
        raw::window_pointer(Entity::First, self.descriptor().mailbox).cast()
    }

    /// Flushes the logs and writes the thread's final state to its mailbox. The host sees the state
    /// after all earlier writes.
    ///
    /// # Safety
    ///
    /// As for [`open_mailbox`](Self::open_mailbox).
    pub(crate) unsafe fn report_final_state(&self, state: u64) {
        // SAFETY: passed on from the caller.
        unsafe { self.flush_last_records() };
        // SAFETY: binding writes earlier stores back, and the host only reads the mailbox.
        unsafe { (&raw mut (*self.open_mailbox()).state).write_volatile(state) };
        fence::window_write_back();
    }
}
