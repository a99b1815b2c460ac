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

impl Record {
    /// Notes the frame that `cqe` announces in `buffer`, whose record this is.
    ///
    /// # Safety
    ///
    /// No frame borrows this record.
    #[inline(always)]
    pub(super) unsafe fn fill(&self, buffer: u16, cqe: &Cqe) {
        // SAFETY: passed on from the caller.
        let copy = unsafe { &mut *self.cqe.get() };
        *copy = *cqe;
        copy.set_wqe_counter(buffer);
        self.edits.set(Edits::none(cqe));
    }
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
        self.append(shelf, buffer, buffer, 1);
    }

    /// Adds `len` buffers that are already linked.
    #[inline(always)]
    fn append(&self, shelf: Shelf<'_>, first: u16, last: u16, len: u32) {
        let before = self.last.replace(last);
        if self.len.replace(self.len() + len) == 0 {
            self.first.set(first);
        } else {
            shelf
                .record(before)
                .skip
                .set(first.wrapping_sub(before).wrapping_sub(1));
        }
    }

    /// Moves up to `most` buffers to the back of `to`, as long as `accept` does. Returns how many.
    ///
    /// They keep their links, so each costs no store.
    #[inline(always)]
    pub(super) fn move_to<'a>(
        &self,
        to: &Self,
        shelf: Shelf<'a>,
        most: usize,
        mut accept: impl FnMut(u16, &'a Record) -> bool,
    ) -> usize {
        let (first, most) = (self.first.get(), most.min(self.len() as usize));
        let (mut next, mut last, mut moved) = (first, first, 0);
        while moved < most {
            let record = shelf.record(next);
            if !accept(next, record) {
                break;
            }
            (last, next, moved) = (
                next,
                next.wrapping_add(record.skip.get()).wrapping_add(1),
                moved + 1,
            );
        }
        if moved != 0 {
            self.first.set(next);
            self.len.set(self.len() - moved as u32);
            to.append(shelf, first, last, moved as u32);
        }
        moved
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
