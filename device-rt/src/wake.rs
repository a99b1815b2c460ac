//! Waking a thread without traffic. Each thread has a send queue whose CQ wakes it, and a waker
//! posts a signalled NOP there.

use core::cell::UnsafeCell;
use core::sync::atomic::{AtomicU32, Ordering};

use dpa_abi::descriptor;
use dpa_abi::manifest::{Kind, Need};

use crate::entry::slot::{Shared, Slot};
use crate::queue::{CompletionRing, post_nop};
use crate::raw::fence;
use crate::shared::SliceSlot;

/// Bits of [`WakeState::flags`].
pub(crate) mod flag {
    /// No NOP is outstanding. Whoever clears this bit owns the wake queue and posts one.
    pub(crate) const WAKEABLE: u32 = 1;
    /// The slots have been set up.
    pub(crate) const STARTED: u32 = 2;
    /// The host has asked the thread to end.
    pub(crate) const STOP: u32 = 4;
    /// The handler has run for the last time, and sends are completing.
    pub(crate) const DRAINING: u32 = 8;
    /// Each activation must bind a window to the packet buffers.
    pub(crate) const HOST_BUFFERS: u32 = 16;
    /// A lossless log or trace has records waiting, which must reach the host before the handler
    /// runs.
    pub(crate) const LOG_BACKLOG: u32 = 32;
    /// The host has asked for the thread's frame counts.
    pub(crate) const REPORT_COUNTS: u32 = 64;
    /// The only value of the flags with which an activation goes straight to the handler.
    pub(crate) const FAST_PATH: u32 = WAKEABLE | STARTED;
}

/// The part of a thread's block that other threads use.
#[repr(C)]
pub(crate) struct WakeState {
    pub(crate) descriptor: descriptor::Thread,
    pub(crate) flags: AtomicU32,
    /// How many NOPs have been posted, which is the index of the next.
    posted: AtomicU32,
}

impl WakeState {
    pub(crate) fn wake(&self) {
        // The woken thread sets `WAKEABLE` again before it runs its handler. So either the handler
        // sees what the caller has written, or this call finds the bit set and causes another
        // activation.
        fence::publish();
        if self.flags.fetch_and(!flag::WAKEABLE, Ordering::SeqCst) & flag::WAKEABLE != 0 {
            // SAFETY: clearing the bit made this the queue's only user, with no NOP outstanding.
            unsafe { self.post_nop() }
        }
    }

    /// # Safety
    ///
    /// The caller has cleared `WAKEABLE`, or is the one that starts the thread.
    pub(crate) unsafe fn post_nop(&self) {
        let index = self.posted.fetch_add(1, Ordering::Relaxed) as u16;
        // SAFETY: the caller owns the queue, and the last NOP has completed.
        unsafe { post_nop(self.descriptor.wake_ring, self.descriptor.wake_queue, index) }
    }
}

/// The CQ of the wake queue, which only the woken thread uses.
pub(crate) struct WakeQueue(UnsafeCell<CompletionRing>);

impl WakeQueue {
    pub(crate) fn start(&self, wake_state: &WakeState) {
        // SAFETY: only the owning thread comes here, and nothing else borrows the ring.
        unsafe {
            self.0
                .get()
                .write(CompletionRing::new(&wake_state.descriptor.wake_cq))
        }
    }

    /// Takes the outstanding NOP's completion, if it is ready, and makes the thread wakeable again.
    pub(crate) fn acknowledge(&self, wake_state: &WakeState) {
        // SAFETY: as in `start`.
        let completions = unsafe { &mut *self.0.get() };
        if completions.take_send().is_some() {
            fence::publish();
            // No completion can arrive before the CQ is armed: no NOP is posted until `WAKEABLE` is
            // set.
            completions.arm();
            fence::system();
            wake_state.flags.fetch_or(flag::WAKEABLE, Ordering::SeqCst);
        }
    }
}

/// A thread that this one may wake.
///
/// ```
/// use core::sync::atomic::{AtomicU64, Ordering};
/// use device_rt::{Next, ReceiveQueue, Waker, event_handler};
///
/// #[event_handler]
/// fn watch(rx: &mut ReceiveQueue, seen: &[AtomicU64], reporter: &Waker) -> Next {
///     while rx.receive().is_some() {
///         seen[0].fetch_add(1, Ordering::Relaxed);
///     }
///     reporter.wake();
///     Next::Sleep
/// }
/// ```
#[repr(transparent)]
pub struct Waker(*const WakeState);

impl Waker {
    /// Has the thread's handler run at least once more, seeing all that was written before this.
    /// Wakes that come close together may share an activation. A finished thread ignores them.
    pub fn wake(&self) {
        // SAFETY: the host keeps a thread's block for as long as any waker points at it.
        unsafe { &*self.0 }.wake();
    }
}

impl Slot for Waker {
    const NEED: Need = Need::of(Kind::WAKER);
    const IN_RPC: bool = true;
}

impl Shared for Waker {
    type Slot = Self;

    #[inline(always)]
    fn lend(slot: &Self) -> &Self {
        slot
    }
}

impl Slot for SliceSlot<Waker> {
    const NEED: Need = Need::of(Kind::WAKERS);
    const IN_RPC: bool = true;
}

impl Shared for [Waker] {
    type Slot = SliceSlot<Waker>;

    #[inline(always)]
    fn lend(slot: &Self::Slot) -> &Self {
        slot.elements()
    }
}
