//! Messages to and from the host.

mod end;

use core::fmt;

use dpa_abi::Plain;
use dpa_abi::manifest::{Kind, Need};

use self::end::End;
use crate::entry::slot::{Exclusive, Slot};
use crate::raw::fence;
use crate::thread::Thread;

/// The receiving end of a ring that the host fills through a `ToDevice<T>`.
///
/// Each message arrives once, in order. The ring takes no [`Window`](crate::Window): the runtime
/// fetches a batch before the handler runs, up to the activation's budget.
///
/// A handler that has called [`receive`](Self::receive) runs again when there is a message. One
/// that has not is taken to be waiting for something else, such as room for its replies:
///
/// ```
/// use device_rt::{FromHost, Next, ToHost, event_handler};
///
/// #[event_handler]
/// fn square(numbers: &mut FromHost<u32>, squares: &mut ToHost<u64>) -> Next {
///     while squares.has_room()
///         && let Some(number) = numbers.receive()
///     {
///         let _ = squares.send(u64::from(number).pow(2));
///     }
///     Next::Sleep
/// }
/// ```
#[repr(C)]
pub struct FromHost<T> {
    end: End<T>,
    /// The messages before this one are in the mirror.
    fetched: u64,
    budget: u64,
}

impl<T: Plain> FromHost<T> {
    /// The oldest message; `None` if this activation has received all that were fetched for it.
    #[inline]
    pub fn receive(&mut self) -> Option<T> {
        self.end.wants_more = true;
        (self.end.count != self.fetched).then(|| {
            // SAFETY: the place is in the mirror, and any bytes are a valid `T`.
            let message = unsafe { self.end.mirrored(self.end.count).read() };
            self.end.count += 1;
            message
        })
    }
}

impl<T: Plain> Slot for FromHost<T> {
    const NEED: Need = Need::shaped(Kind::FROM_HOST, T::SHAPE);
    const BINDS_WINDOW: bool = true;

    fn start(&mut self, thread: &Thread) {
        self.budget = thread.descriptor().budget.into();
        self.end.start();
    }

    #[inline]
    fn begin(&mut self) {
        self.end.wants_more = false;
        // SAFETY: the handler has not started.
        let host = unsafe { self.end.bind() };
        self.end.refresh_limit(&host);
        let until = self.end.limit.min(self.end.count + self.budget);
        if until > self.fetched {
            // The messages must not be read before the limit that announces them, and nor must shared
            // data that the host changed before it sent them.
            // SAFETY: nothing has been stored since the window was bound.
            unsafe {
                fence::invalidate_clean();
                fence::window_acquire();
            }
            for (host, mirror, len) in self.end.runs(&host, self.fetched..until) {
                // SAFETY: `refresh_limit` kept the run within the depth of both rings.
                unsafe { mirror.copy_from_nonoverlapping(host, len) };
            }
            self.fetched = until;
        }
    }

    #[inline]
    fn post(&mut self) -> bool {
        if self.end.count != self.end.published {
            // SAFETY: the handler has returned.
            let host = unsafe { self.end.bind() };
            self.end.publish(&host);
        }
        false
    }

    #[inline]
    fn arm(&mut self, _short_of_buffers: bool) {
        // SAFETY: the handler has returned.
        unsafe { self.end.arm() }
    }

    #[inline]
    fn has_work(&self) -> bool {
        // SAFETY: the handler has returned.
        unsafe { self.end.has_work() }
    }
}

/// The sending end of a ring that the host empties through a `FromDevice<T>`.
///
/// The host gets an activation's messages when the handler returns, after all else that it stored.
/// Nothing is overwritten: a full ring refuses, and the handler then runs again when there is room.
///
/// ```
/// use device_rt::{Next, ToHost, event_handler};
///
/// #[event_handler]
/// fn count(numbers: &mut ToHost<u64>, #[state] next: &mut u64) -> Next {
///     while numbers.send(*next).is_ok() {
///         *next += 1;
///     }
///     Next::Sleep
/// }
/// ```
#[repr(transparent)]
pub struct ToHost<T>(End<T>);

/// The host has not made room for another message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RingFull;

impl fmt::Display for RingFull {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the ring to the host is full")
    }
}

impl core::error::Error for RingFull {}

impl<T: Plain> ToHost<T> {
    /// Whether the next [`send`](Self::send) will succeed. If not, the handler runs again when it
    /// would.
    #[inline]
    pub fn has_room(&mut self) -> bool {
        if self.0.count == self.0.limit {
            self.0.wants_more = true;
            return false;
        }
        true
    }

    /// Adds a message, unless the ring is full.
    #[inline]
    pub fn send(&mut self, message: T) -> Result<(), RingFull> {
        if !self.has_room() {
            return Err(RingFull);
        }
        // SAFETY: the place is in the mirror.
        unsafe { self.0.mirrored(self.0.count).write(message) };
        self.0.count += 1;
        Ok(())
    }
}

impl<T: Plain> Slot for ToHost<T> {
    const NEED: Need = Need::shaped(Kind::TO_HOST, T::SHAPE);
    const BINDS_WINDOW: bool = true;

    fn start(&mut self, _thread: &Thread) {
        self.0.start();
    }

    #[inline]
    fn begin(&mut self) {
        self.0.wants_more = false;
        // If the ring is known to be empty, the limit cannot rise, so the window need not be bound.
        if self.0.limit - self.0.count != self.0.depth() {
            // SAFETY: the handler has not started.
            let host = unsafe { self.0.bind() };
            self.0.refresh_limit(&host);
        }
    }

    #[inline]
    fn post(&mut self) -> bool {
        if self.0.count != self.0.published {
            // SAFETY: the handler has returned.
            let host = unsafe { self.0.bind() };
            for (host, mirror, len) in self.0.runs(&host, self.0.published..self.0.count) {
                // SAFETY: `refresh_limit` kept the run within the depth of both rings.
                unsafe { host.copy_from_nonoverlapping(mirror, len) };
            }
            // Cache lines are written back in no known order, so write the messages back before
            // their count.
            fence::window_write_back();
            self.0.publish(&host);
        }
        false
    }

    #[inline]
    fn arm(&mut self, _short_of_buffers: bool) {
        // SAFETY: the handler has returned.
        unsafe { self.0.arm() }
    }

    #[inline]
    fn has_work(&self) -> bool {
        // SAFETY: the handler has returned.
        unsafe { self.0.has_work() }
    }
}

impl<T: Plain> Exclusive for FromHost<T> {
    type Slot = Self;

    #[inline(always)]
    fn lend(slot: &mut Self) -> &mut Self {
        slot
    }
}

impl<T: Plain> Exclusive for ToHost<T> {
    type Slot = Self;

    #[inline(always)]
    fn lend(slot: &mut Self) -> &mut Self {
        slot
    }
}
