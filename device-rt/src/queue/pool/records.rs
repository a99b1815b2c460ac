//! A pool's record of each buffer, and linked lists of buffers.

use core::cell::{Cell, UnsafeCell};

use dpa_abi::cqe::Cqe;

use crate::frame::Edits;

/// All zeros is a valid record.
#[repr(C)]
pub(super) struct Record {
    /// A copy of the frame's CQE, whose ring slot goes back to the NIC. Its WQE counter is replaced
    /// by the buffer's number.
    pub(super) cqe: UnsafeCell<Cqe>,
    pub(super) edits: Cell<Edits>,
    /// The next buffer of the list, stored as `next - this - 1`. Zeroed records therefore link the
    /// buffers in order, and a thread has nothing to set up.
    link: Cell<u16>,
}

impl Record {
    /// Records the frame that `cqe` reports. `buffer` is this record's buffer.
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
pub(super) struct Records<'a>(pub(super) &'a [Record]);

impl<'a> Records<'a> {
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
    /// A list of the `len` buffers from `first` on, whose records are still zeros. `len` is not 0.
    pub(super) fn consecutive(first: u32, len: u32) -> Self {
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
    pub(super) fn push(&self, records: Records<'_>, buffer: u16) {
        self.append(records, buffer, buffer, 1);
    }

    /// Adds `len` buffers that are already linked.
    #[inline(always)]
    fn append(&self, records: Records<'_>, first: u16, last: u16, len: u32) {
        let before = self.last.replace(last);
        if self.len.replace(self.len() + len) == 0 {
            self.first.set(first);
        } else {
            records
                .record(before)
                .link
                .set(first.wrapping_sub(before).wrapping_sub(1));
        }
    }

    /// Moves up to `most` buffers to the back of `to`, stopping at the first that `accept` refuses.
    /// Returns how many it moved.
    ///
    /// The buffers stay linked to one another, so moving each costs no store.
    #[inline(always)]
    pub(super) fn move_to<'a>(
        &self,
        to: &Self,
        records: Records<'a>,
        most: usize,
        mut accept: impl FnMut(u16, &'a Record) -> bool,
    ) -> usize {
        let (first, most) = (self.first.get(), most.min(self.len() as usize));
        let (mut next, mut last, mut moved) = (first, first, 0);
        while moved < most {
            let record = records.record(next);
            if !accept(next, record) {
                break;
            }
            (last, next, moved) = (
                next,
                next.wrapping_add(record.link.get()).wrapping_add(1),
                moved + 1,
            );
        }
        if moved != 0 {
            self.first.set(next);
            self.len.set(self.len() - moved as u32);
            to.append(records, first, last, moved as u32);
        }
        moved
    }

    #[inline]
    pub(super) fn pop(&self, records: Records<'_>) -> Option<u16> {
        let buffer = self.first()?;
        let link = records.record(buffer).link.get();
        self.first.set(buffer.wrapping_add(link).wrapping_add(1));
        self.len.set(self.len() - 1);
        Some(buffer)
    }
}
