//! Registered memory that both the NIC and the handler reach.

use core::cell::Cell;
use core::fmt;
use core::marker::PhantomData;
use core::ops::Range;

use dpa_abi::Plain;
use dpa_abi::descriptor::KeyedSlice;
use dpa_abi::manifest::Need;
use dpa_abi::rdma::{MAX_MESSAGE_BYTES, descriptor};
use dpa_abi::wqe::Data;

use super::member::Member;
use super::send_ring::SegmentId;
use crate::entry::slot::{Shared, Slot};
use crate::raw::fence;
use crate::{HostSlice, Window};

/// A request that names the region has not completed. The thread will be woken when it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InFlight;

impl fmt::Display for InFlight {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the region is in use by a request")
    }
}

impl core::error::Error for InFlight {}

/// The requests in flight that read a region, or those that write it.
///
/// A send ring completes in order, so only the latest segment that uses the region matters, and
/// each request on one queue pair costs one store. When another queue pair uses the region, the
/// earlier one's latest segment is turned into a counted reference.
#[repr(C)]
pub(super) struct Users {
    /// The queue pair that last used the region, or null.
    member: Cell<*const Member>,
    segment: Cell<SegmentId>,
    /// How many references the segments of earlier queue pairs still have.
    refs: Cell<u32>,
}

impl Users {
    #[inline(always)]
    pub(super) fn add(&self, member: &Member, segment: SegmentId) {
        if !core::ptr::eq(self.member.get(), member) {
            self.switch_queue_pair(member);
        }
        self.segment.set(segment);
    }

    #[cold]
    fn switch_queue_pair(&self, member: &Member) {
        if let Some(earlier) = self.latest_in_flight() {
            // SAFETY: `self` is in a slot, which lasts as long as the thread.
            unsafe { earlier.send().add_ref(self.segment.get(), &self.refs) };
        }
        self.member.set(member);
    }

    #[inline]
    fn latest_in_flight(&self) -> Option<&Member> {
        // SAFETY: members last as long as the thread.
        let member = unsafe { self.member.get().as_ref() }?;
        (!member.send().has_completed(self.segment.get())).then_some(member)
    }

    #[inline]
    fn check_idle(&self) -> Result<(), InFlight> {
        if self.refs.get() == 0 && self.latest_in_flight().is_none() {
            Ok(())
        } else {
            Err(InFlight)
        }
    }
}

#[repr(C)]
pub(super) struct Usage {
    pub(super) readers: Users,
    pub(super) writers: Users,
}

impl Usage {
    #[inline]
    fn may_read(&self) -> Result<(), InFlight> {
        self.writers.check_idle()
    }

    #[inline]
    fn may_write(&self) -> Result<(), InFlight> {
        self.writers.check_idle().and(self.readers.check_idle())
    }
}

/// Part of any kind of [`Region`], to send or to [read into](super::Sender::read_into).
#[derive(Clone, Copy)]
pub struct Span<'a> {
    pub(super) data: Data,
    pub(super) usage: &'a Usage,
}

macro_rules! regions {
    ($($(#[$doc:meta])* $name:ident = $kind:expr;)*) => {$(
        $(#[$doc])*
        #[repr(C)]
        pub struct $name<T> {
            slice: KeyedSlice,
            usage: Usage,
            element: PhantomData<T>,
        }

        impl<T: Plain> $name<T> {
            /// The number of elements.
            #[inline]
            pub fn len(&self) -> usize {
                self.slice.len as usize
            }

            /// Whether there are none.
            #[inline]
            pub fn is_empty(&self) -> bool {
                self.len() == 0
            }

            /// The elements in `range`; `None` if it goes past the end or is over 1 GiB.
            #[inline(always)]
            pub fn span(&self, range: Range<usize>) -> Option<Span<'_>> {
                let count = range.end.checked_sub(range.start).filter(|_| range.end <= self.len())?;
                let len = Some(count * size_of::<T>()).filter(|&len| len <= MAX_MESSAGE_BYTES)?;
                let address = self.slice.address + (range.start * size_of::<T>()) as u64;
                let data = Data { len: len as u32, key: self.slice.rdma_key, address };
                Some(Span { data, usage: &self.usage })
            }
        }

        impl<T: Plain> Slot for $name<T> {
            const NEED: Need = Need::shaped($kind, T::SHAPE);
        }

        impl<T: Plain> Shared for $name<T> {
            type Slot = Self;

            #[inline(always)]
            fn lend(slot: &Self) -> &Self {
                slot
            }
        }
    )*};
}

regions! {
    /// Elements in the heap that requests can name, and that peers may have rights to.
    ///
    /// A peer may change them at any time, so they are copied in and out. While one of this
    /// thread's requests sends from any part of the region, none of it can be written; while one
    /// reads into it, none can be read either. To fill one buffer as another is sent, take two.
    Region = descriptor::REGION;
    /// A [`Region`] in the host's memory. The NIC reaches it directly, and the handler through a
    /// [`Window`].
    HostRegion = descriptor::HOST_REGION;
    /// A [`Region`] in a dma-buf, such as a GPU's memory. Requests can send from it and read into it.
    /// The handler cannot touch its elements, since no window is known to reach them.
    DmaBufRegion = descriptor::DMA_BUF_REGION;
}

impl<T: Plain> Region<T> {
    #[inline]
    #[track_caller]
    fn range(&self, start: usize, count: usize) -> *mut T {
        assert!(
            start <= self.len() && count <= self.len() - start,
            "beyond the end of the region"
        );
        (self.slice.address as *mut T).wrapping_add(start)
    }

    /// Fills `values` from the elements at `start` and after.
    ///
    /// # Errors
    ///
    /// If a request is reading into the region.
    ///
    /// # Panics
    ///
    /// If they run past the end.
    #[inline]
    #[track_caller]
    pub fn read(&self, start: usize, values: &mut [T]) -> Result<(), InFlight> {
        let source = self.range(start, values.len());
        self.usage.may_read()?;
        fence::acquire();
        for (index, value) in values.iter_mut().enumerate() {
            // SAFETY: in range; any bytes that a peer leaves are a valid `T`.
            *value = unsafe { source.add(index).read_volatile() };
        }
        Ok(())
    }

    /// Replaces the elements at `start` and after with `values`. Peers see them at once.
    ///
    /// # Errors
    ///
    /// If a request names the region.
    ///
    /// # Panics
    ///
    /// If they run past the end.
    #[inline]
    #[track_caller]
    pub fn write(&self, start: usize, values: &[T]) -> Result<(), InFlight> {
        let target = self.range(start, values.len());
        self.usage.may_write()?;
        for (index, value) in values.iter().enumerate() {
            // SAFETY: in range, and no reference to the region is ever made.
            unsafe { target.add(index).write_volatile(*value) };
        }
        fence::publish();
        Ok(())
    }
}

impl<T: Plain> HostRegion<T> {
    /// As [`Region::read`], with the same errors and panics.
    #[inline]
    #[track_caller]
    pub fn read(
        &self,
        window: &mut Window,
        start: usize,
        values: &mut [T],
    ) -> Result<(), InFlight> {
        self.usage.may_read()?;
        window.bind(&HostSlice::new(self.slice)).read(start, values);
        Ok(())
    }

    /// As [`Region::write`], with the same errors and panics.
    #[inline]
    #[track_caller]
    pub fn write(&self, window: &mut Window, start: usize, values: &[T]) -> Result<(), InFlight> {
        self.usage.may_write()?;
        let mut region = window.bind(&HostSlice::new(self.slice));
        // A cache line from before an RDMA read completed would be written back over that read's
        // data.
        // SAFETY: binding has written every store back.
        unsafe { crate::raw::fence::invalidate_clean() };
        region.write(start, values);
        Ok(())
    }
}
