//! Slices in the heap whose length the host chose.

use core::marker::PhantomData;

use dpa_abi::manifest::Need;
use dpa_abi::{Element, descriptor};

use crate::entry::slot::{Shared, Slot};

/// The slot of a slice parameter. Only the host can make one: it exists only inside a thread's
/// block or an RPC's arguments.
#[repr(transparent)]
pub struct SliceSlot<T>(descriptor::Slice, PhantomData<*mut T>);

impl<T> SliceSlot<T> {
    #[inline(always)]
    pub(crate) fn as_ptr(&self) -> *mut [T] {
        core::ptr::slice_from_raw_parts_mut(self.0.address.0 as *mut T, self.0.len as usize)
    }

    #[inline(always)]
    pub(crate) fn elements(&self) -> &[T] {
        // SAFETY: the host checked the element type against the manifest, filled the slice, keeps
        // it while this slot exists, and changes it only by the elements' own atomics or locks.
        unsafe { &*self.as_ptr() }
    }
}

impl<T: Element> Slot for SliceSlot<T> {
    const NEED: Need = Need::shaped(T::KIND, T::ELEMENT_SHAPE);
    const IN_RPC: bool = true;
}

impl<T: Element> Shared for [T] {
    type Slot = SliceSlot<T>;

    #[inline(always)]
    fn lend(slot: &Self::Slot) -> &Self {
        slot.elements()
    }
}
