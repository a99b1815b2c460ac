//! What a handler can learn about its thread, and what it returns.

use core::marker::PhantomData;

use dpa_abi::manifest::{Kind, Need};

use crate::entry::slot::{Shared, Slot};
use crate::thread::Thread;

/// What a thread does after its handler returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub enum Next {
    /// Sleep until there is work. If a queue that is not paused still has some, run again at once.
    Sleep,
    /// Run again without waiting: this is how to poll.
    Again,
    /// Let the sends complete, and never run again.
    Finish,
}

/// One run of a handler.
pub struct Activation(PhantomData<*const Thread>);

impl Activation {
    /// The number that the host gave this thread.
    #[inline]
    pub fn thread_index(&self) -> u32 {
        Thread::current().descriptor().index
    }

    /// How many items each queue yields in one activation. Threads share execution units and are
    /// never preempted, so a handler must return for others to run.
    #[inline]
    pub fn budget(&self) -> u32 {
        Thread::current().descriptor().budget
    }

    /// Whether the host has asked the thread to stop, which makes this the last activation.
    #[inline]
    pub fn is_last(&self) -> bool {
        Thread::current().stopping.get()
    }

    /// Calls `step` until it says that no work is left, which gives [`Next::Sleep`], or until the
    /// [budget](Self::budget) is spent, which gives [`Next::Again`].
    ///
    /// ```
    /// use device_rt::{Activation, Next, event_handler};
    ///
    /// #[event_handler]
    /// fn count_down(cx: &Activation, #[state(1_000_000)] left: &mut u32) -> Next {
    ///     cx.work(|| {
    ///         *left = left.saturating_sub(1);
    ///         *left > 0
    ///     })
    /// }
    /// ```
    #[inline]
    pub fn work(&self, mut step: impl FnMut() -> bool) -> Next {
        if (0..self.budget()).all(|_| step()) {
            Next::Again
        } else {
            Next::Sleep
        }
    }
}

impl Slot for Activation {
    const NEED: Need = Need::of(Kind::ACTIVATION);
}

impl Shared for Activation {
    type Slot = Self;

    #[inline(always)]
    fn lend(slot: &Self) -> &Self {
        slot
    }
}
