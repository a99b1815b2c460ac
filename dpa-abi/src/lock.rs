//! A spin lock that needs only an atomic swap and a store, which the DPA is known to do well.

use core::cell::UnsafeCell;
use core::sync::atomic::{AtomicU32, Ordering};

/// A value that one DPA thread at a time may change.
///
/// It can be a `static`, or the element of a slice that the host shares among threads. The value
/// is lent to a closure, so a lock is never held while its thread sleeps. Taking a lock inside its
/// own closure spins until the watchdog ends the process.
///
/// ```
/// static LARGEST: dpa_abi::SpinLock<u32> = dpa_abi::SpinLock::new(0);
///
/// LARGEST.with(|largest| *largest = (*largest).max(1500));
/// assert_eq!(LARGEST.with(|largest| *largest), 1500);
/// ```
#[derive(Debug, Default)]
#[repr(C)]
pub struct SpinLock<T> {
    held: AtomicU32,
    value: UnsafeCell<T>,
}

// SAFETY: `with` lends the value to one thread at a time, which is the same as sending it there.
unsafe impl<T: Send> Sync for SpinLock<T> {}

impl<T> SpinLock<T> {
    pub(crate) const VALUE_OFFSET: usize = core::mem::offset_of!(Self, value);

    /// A free lock around `value`.
    pub const fn new(value: T) -> Self {
        Self {
            held: AtomicU32::new(0),
            value: UnsafeCell::new(value),
        }
    }

    /// Waits for the lock and lends the value to `use_value`.
    #[inline]
    pub fn with<R>(&self, use_value: impl FnOnce(&mut T) -> R) -> R {
        // Not compare-and-swap: that compiles to lr/sc, which NVIDIA's own code no longer uses.
        while self.held.swap(1, Ordering::AcqRel) != 0 {}
        // SAFETY: this thread changed `held` from 0 to 1.
        unsafe { self.lend_and_release(use_value) }
    }

    /// As [`with`](Self::with), but gives `None` at once if the lock is held, even by this thread.
    ///
    /// ```
    /// let lock = dpa_abi::SpinLock::new(7);
    /// assert_eq!(lock.try_with(|value| *value), Some(7));
    /// assert_eq!(lock.with(|_| lock.try_with(|value| *value)), None);
    /// ```
    #[inline]
    pub fn try_with<R>(&self, use_value: impl FnOnce(&mut T) -> R) -> Option<R> {
        let is_ours = self.held.swap(1, Ordering::AcqRel) == 0;
        // SAFETY: this thread changed `held` from 0 to 1.
        is_ours.then(|| unsafe { self.lend_and_release(use_value) })
    }

    /// # Safety
    ///
    /// This thread has just taken the lock.
    #[inline(always)]
    unsafe fn lend_and_release<R>(&self, use_value: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: no other thread is between here and the store.
        let result = use_value(unsafe { &mut *self.value.get() });
        self.held.store(0, Ordering::Release);
        result
    }
}
