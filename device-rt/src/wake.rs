//! Waking a thread that has no traffic: a signalled NOP on a send queue whose completions name it.

use core::cell::UnsafeCell;
use core::sync::atomic::{AtomicU32, Ordering};

use dpa_abi::descriptor;
use dpa_abi::manifest::{Kind, Need};

use crate::entry::slot::{Shared, Slot};
use crate::queue::{CompletionRing, post_nop};
use crate::raw::fence;
use crate::shared::SliceSlot;

/// Bits of [`Bell::attention`].
pub(crate) mod attention {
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
    /// A lossless trace has a backlog, which must reach the host before the handler runs.
    pub(crate) const HELD: u32 = 32;
    /// The host waits for the counts of frames.
    pub(crate) const COUNT: u32 = 64;
    /// The one value with which an activation goes straight to the handler.
    pub(crate) const CALM: u32 = WAKEABLE | STARTED;
}

/// The part of a thread's block that other threads use.
#[repr(C)]
pub(crate) struct Bell {
    pub(crate) descriptor: descriptor::Thread,
    pub(crate) attention: AtomicU32,
    posted: AtomicU32,
}

impl Bell {
    pub(crate) fn wake(&self) {
        // The woken thread sets the bit again before it runs its handler. So either it sees what
        // the caller has written, or this finds the bit set and causes another activation.
        fence::publish();
        if self
            .attention
            .fetch_and(!attention::WAKEABLE, Ordering::SeqCst)
            & attention::WAKEABLE
            != 0
        {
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

/// The woken thread's end of the queue.
pub(crate) struct WakeQueue(UnsafeCell<CompletionRing>);

impl WakeQueue {
    pub(crate) fn start(&self, bell: &Bell) {
        // SAFETY: only the owning thread comes here, and nothing else borrows the ring.
        unsafe {
            self.0
                .get()
                .write(CompletionRing::new(&bell.descriptor.wake_cq))
        }
    }

    /// Takes the outstanding NOP's completion if it has come, and lets the next waker in.
    pub(crate) fn acknowledge(&self, bell: &Bell) {
        // SAFETY: as in `start`.
        let completions = unsafe { &mut *self.0.get() };
        if completions.take_send().is_some() {
            fence::publish();
            // No completion can slip in before this arm: no NOP is posted until the bit is set.
            completions.arm();
            fence::system();
            bell.attention
                .fetch_or(attention::WAKEABLE, Ordering::SeqCst);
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
pub struct Waker(*const Bell);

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
