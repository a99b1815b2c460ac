//! A table that the host replaces whole while threads read it.

use core::marker::PhantomData;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::fence;

use dpa_abi::Plain;
use dpa_abi::manifest::{Kind, Need};
use dpa_abi::published::{Head, STRIPES, side_of};

use crate::entry::slot::{Shared, Slot};
use crate::thread::Thread;

/// A table that the host can replace at any time, with any number of rows.
///
/// Threads read them in place and all at once: none waits for another, or for the host. A read
/// costs two atomic additions and three fences, so put a whole burst inside one.
///
/// ```
/// use device_rt::{Next, Port, Published, event_handler};
///
/// #[event_handler]
/// fn by_length(port: &mut Port, lengths: &Published<u16>) -> Next {
///     lengths.read(|lengths| {
///         port.receive(|frame| match lengths.contains(&(frame.len() as u16)) {
///             true => frame.send(),
///             false => frame.discard(),
///         })
///     });
///     Next::Sleep
/// }
/// ```
#[repr(transparent)]
pub struct Published<T>(*const Head, PhantomData<T>);

impl<T: Plain> Published<T> {
    /// Lends the latest version to `use_rows`. The rows do not change until it returns, and the
    /// host's next replacement waits for that.
    #[inline]
    pub fn read<R>(&self, use_rows: impl FnOnce(&[T]) -> R) -> R {
        let head = self.head();
        let stripe = &head.readers[Thread::current().descriptor().index as usize % STRIPES].0;
        let mut version = head.version.load(Relaxed);
        let side = loop {
            let side = side_of(version);
            stripe[side].fetch_add(1, Relaxed);
            fence(SeqCst);
            let latest = head.version.load(Acquire);
            if latest == version {
                break side;
            }
            stripe[side].fetch_sub(1, Relaxed);
            version = latest;
        };
        let [address, len] = head.rows[side].each_ref().map(|word| word.load(Relaxed));
        // SAFETY: the host filled these rows before it stored the version. That version was still
        // current after this thread counted itself as a reader, so the host leaves the rows alone
        // until the count is decremented.
        let result =
            use_rows(unsafe { core::slice::from_raw_parts(address as *const T, len as usize) });
        stripe[side].fetch_sub(1, Release);
        result
    }

    /// How often the host has replaced the rows. A read that follows sees this version or a later
    /// one.
    #[inline]
    pub fn version(&self) -> u64 {
        self.head().version.load(Acquire)
    }

    #[inline(always)]
    fn head(&self) -> &Head {
        // SAFETY: only the host makes a slot, and it keeps the head for as long as that exists.
        unsafe { &*self.0 }
    }
}

impl<T: Plain> Slot for Published<T> {
    const NEED: Need = Need::shaped(Kind::PUBLISHED, T::SHAPE);
    const IN_RPC: bool = true;
}

impl<T: Plain> Shared for Published<T> {
    type Slot = Self;

    #[inline(always)]
    fn lend(slot: &Self) -> &Self {
        slot
    }
}
