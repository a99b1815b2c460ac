//! What a pool remembers about each of its buffers, and lists of them.

use core::cell::{Cell, UnsafeCell};

use dpa_abi::cqe::Cqe;

use crate::frame::Edits;

/// All zeros is a valid record.
#[repr(C)]
pub(super) struct Record {
    /// The frame's completion, with the buffer's number for a WQE counter. The original's slot goes
    /// back to the NIC.
    pub(super) cqe: UnsafeCell<Cqe>,
    pub(super) edits: Cell<Edits>,
    /// The next buffer of its list, as a distance less one. So zeros link the buffers in order, and
    /// a thread has nothing to set up.
    skip: Cell<u16>,
}

/// One record for each buffer.
#[derive(Clone, Copy)]
pub(super) struct Shelf<'a>(pub(super) &'a [Record]);

impl<'a> Shelf<'a> {
    #[inline(always)]
    pub(super) fn record(self, buffer: u16) -> &'a Record {
        &self.0[usize::from(buffer)]
    }
}

/// Buffers, first in and first out. A buffer is in one list at most.
pub(super) struct List {
    first: Cell<u16>,
    last: Cell<u16>,
    len: Cell<u32>,
}

impl List {
    /// The `len` buffers from `first` on, which no list has held. `len` is not 0.
    pub(super) fn untouched(first: u32, len: u32) -> Self {
        Self {
            first: Cell::new(first as u16),
            last: Cell::new((first + len - 1) as u16),
            len: Cell::new(len),
        }
    }

    #[inline(always)]
    pub(super) fn len(&self) -> u32 {
        self.len.get()
    }

    #[inline(always)]
    pub(super) fn first(&self) -> Option<u16> {
        (self.len() != 0).then(|| self.first.get())
    }

    #[inline]
    pub(super) fn push(&self, shelf: Shelf<'_>, buffer: u16) {
        let last = self.last.replace(buffer);
        if self.len.replace(self.len() + 1) == 0 {
            self.first.set(buffer);
        } else {
            let skip = buffer.wrapping_sub(last).wrapping_sub(1);
            shelf.record(last).skip.set(skip);
        }
    }

    #[inline]
    pub(super) fn pop(&self, shelf: Shelf<'_>) -> Option<u16> {
        let buffer = self.first()?;
        let skip = shelf.record(buffer).skip.get();
        self.first.set(buffer.wrapping_add(skip).wrapping_add(1));
        self.len.set(self.len() - 1);
        Some(buffer)
    }
}
