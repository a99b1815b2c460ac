//! The device's end of a ring, in either direction.
//!
//! The handler works on a *mirror*: a copy of the ring in the heap. Host memory is reached only
//! before and after the handler runs, when the first window entity is free. So a ring needs no
//! `Window` of its own, and a batch of messages shares its fences.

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
    /// In this activation the handler asked for a message, or was refused room to send one.
    pub(super) wants_more: bool,
    is_polling: bool,
    /// The last value written to the header's `wake_at`.
    wake_at: u64,
    /// When the count was last published, in microseconds.
    published_at: u64,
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

    /// Where message `number` lies in the mirror, which only this end reaches.
    #[inline(always)]
    pub(super) fn mirrored(&self, number: u64) -> *mut T {
        (self.ring.mirror.0 as *mut T).wrapping_add(self.index(number))
    }

    pub(super) fn start(&mut self) {
        self.published_at = time::micros();
    }

    /// Binds the first window entity to the ring's host memory.
    ///
    /// # Safety
    ///
    /// The handler is not running, and the result is not used once the entity has been rebound.
    #[inline]
    pub(super) unsafe fn bind(&self) -> BoundHeader {
        // SAFETY: passed on from the caller.
        unsafe { raw::bind_window(Entity::First, self.ring.key) };
        BoundHeader(raw::window_pointer(Entity::First, self.ring.host).cast())
    }

    /// Takes the host's latest limit.
    #[inline]
    pub(super) fn refresh_limit(&mut self, host: &BoundHeader) {
        let limit = host.limit();
        assert!(
            (self.limit..=self.published + self.ring.depth).contains(&limit),
            "the host's counter of a ring is out of range"
        );
        self.limit = limit;
    }

    /// Where the messages `numbers` lie, as (host, mirror, how many): before the ring's end, and
    /// after it.
    #[inline]
    pub(super) fn runs(
        &self,
        host: &BoundHeader,
        numbers: Range<u64>,
    ) -> [(*mut T, *mut T, usize); 2] {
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
    pub(super) fn publish(&mut self, host: &BoundHeader) {
        // SAFETY: the header is bound, and the host only reads this line.
        unsafe { (&raw mut (*host.0).count).write_volatile(self.count) };
        fence::window_write_back();
        (self.published, self.published_at) = (self.count, time::micros());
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
        let idle_for = time::micros().wrapping_sub(self.published_at);
        self.is_polling = self.count != self.limit || idle_for < self.ring.linger.into();
        if !self.is_polling && self.wake_at != self.limit + 1 {
            self.wake_at = self.limit + 1;
            // SAFETY: passed on from the caller; the host only reads this line.
            unsafe { (&raw mut (*self.bind().0).wake_at).write_volatile(self.wake_at) };
            fence::window_write_back();
        }
    }

    /// Whether to run again instead of sleeping. The host raises the limit and then reads
    /// `wake_at`. This side has written `wake_at`, and now reads the limit. Each has a full fence
    /// in between, so at least one sees the other's write, and no wake-up is lost.
    ///
    /// # Safety
    ///
    /// The handler has returned.
    #[inline]
    pub(super) unsafe fn has_work(&self) -> bool {
        // SAFETY: passed on from the caller.
        self.wants_more && (self.is_polling || unsafe { self.bind() }.limit() != self.limit)
    }
}

/// A pointer to a ring's header in host memory, while the first entity is bound to it.
///
/// It is a raw pointer, not a reference to `volatile_register` cells, because the same address names
/// other memory as soon as the entity is rebound.
pub(super) struct BoundHeader(*mut Header);

impl BoundHeader {
    #[inline]
    fn limit(&self) -> u64 {
        // SAFETY: the header has just been bound, and nothing has been stored since.
        unsafe {
            fence::invalidate_clean();
            (&raw const (*self.0).limit).read_volatile()
        }
    }
}
