//! The device's end of a ring, in either direction.
//!
//! The handler works on a mirror in the heap. Host memory is reached only before and after it runs,
//! when the first window entity is free, so a ring needs no window and a batch shares its fences.
//!
//! The counters in host memory are read and written by raw pointer, not through `volatile_register`:
//! an address in a window names other memory after each rebinding, so no reference may point there.

use core::marker::PhantomData;
use core::ops::Range;

use dpa_abi::Plain;
use dpa_abi::ring::{Header, Ring};

use crate::raw::{self, Entity, fence};
use crate::time;

#[repr(C)]
pub(super) struct End<T> {
    ring: Ring,
    /// How many messages the handler has received, or sent.
    pub(super) count: u64,
    /// The count that the host has been told.
    pub(super) published: u64,
    /// How far the count may go. It is never more than the depth beyond `published`.
    pub(super) limit: u64,
    /// The handler would have liked a higher limit in this activation.
    pub(super) wants_more: bool,
    is_polling: bool,
    wake_at: u64,
    /// When the count last moved, in microseconds.
    moved_at: u64,
    messages: PhantomData<*mut T>,
}

impl<T: Plain> End<T> {
    #[inline(always)]
    pub(super) fn depth(&self) -> u64 {
        self.ring.depth
    }

    #[inline(always)]
    fn index(&self, number: u64) -> usize {
        (number & (self.ring.depth - 1)) as usize
    }

    /// The place of a message in the heap, which only this end reaches.
    #[inline(always)]
    pub(super) fn mirrored(&self, number: u64) -> *mut T {
        (self.ring.mirror.0 as *mut T).wrapping_add(self.index(number))
    }

    pub(super) fn start(&mut self) {
        self.moved_at = time::micros();
    }

    /// # Safety
    ///
    /// The handler is not running, and the result is not used once the entity has been rebound.
    #[inline]
    pub(super) unsafe fn open(&self) -> Opened {
        // SAFETY: passed on from the caller.
        unsafe { raw::bind_window(Entity::First, self.ring.key) };
        Opened(raw::window_pointer(Entity::First, self.ring.host).cast())
    }

    /// Takes the host's latest limit.
    #[inline]
    pub(super) fn look(&mut self, host: &Opened) {
        let limit = host.limit();
        assert!(
            (self.limit..=self.published + self.ring.depth).contains(&limit),
            "the host's counter of a ring is out of range"
        );
        self.limit = limit;
    }

    /// The places of the messages `numbers` as (host, mirror, how many), cut at the ring's end.
    #[inline]
    pub(super) fn runs(&self, host: &Opened, numbers: Range<u64>) -> [(*mut T, *mut T, usize); 2] {
        let (start, len) = (
            self.index(numbers.start),
            (numbers.end - numbers.start) as usize,
        );
        let before_end = len.min(self.ring.depth as usize - start);
        let (host, mirror) = (host.0.wrapping_add(1).cast::<T>(), self.mirrored(0));
        [
            (
                host.wrapping_add(start),
                mirror.wrapping_add(start),
                before_end,
            ),
            (host, mirror, len - before_end),
        ]
    }

    /// Tells the host of the count.
    #[inline]
    pub(super) fn publish(&mut self, host: &Opened) {
        // SAFETY: the header is bound, and the host only reads this line.
        unsafe { (&raw mut (*host.0).count).write_volatile(self.count) };
        fence::window_write_back();
        (self.published, self.moved_at) = (self.count, time::micros());
    }

    /// Decides between polling and asking the host for a wake-up.
    ///
    /// # Safety
    ///
    /// The handler has returned.
    #[inline]
    pub(super) unsafe fn arm(&mut self) {
        if !self.wants_more {
            return;
        }
        // On another execution unit the clock may jump, which only ends the polling early or late.
        let quiet_for = time::micros().wrapping_sub(self.moved_at);
        self.is_polling = self.count != self.limit || quiet_for < self.ring.linger.into();
        if !self.is_polling && self.wake_at != self.limit + 1 {
            self.wake_at = self.limit + 1;
            // SAFETY: passed on from the caller; the host only reads this line.
            unsafe { (&raw mut (*self.open().0).wake_at).write_volatile(self.wake_at) };
            fence::window_write_back();
        }
    }

    /// The host raises the limit and then reads `wake_at`; this side wrote `wake_at` and now reads
    /// the limit. Each has a full fence between, so at least one sees the other's word.
    ///
    /// # Safety
    ///
    /// The handler has returned.
    #[inline]
    pub(super) unsafe fn has_work(&self) -> bool {
        // SAFETY: passed on from the caller.
        self.wants_more && (self.is_polling || unsafe { self.open() }.limit() != self.limit)
    }
}

/// A ring's host memory, through the first entity.
pub(super) struct Opened(*mut Header);

impl Opened {
    #[inline]
    fn limit(&self) -> u64 {
        // SAFETY: the header has just been bound, and nothing has been stored since.
        unsafe {
            fence::invalidate_clean();
            (&raw const (*self.0).limit).read_volatile()
        }
    }
}
