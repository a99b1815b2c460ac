//! A cyclic receive ring, of one queue pair or of several. Entry `i` always names buffer `i`, so
//! buffers go back to the NIC in order, by raising one counter.

use core::cell::Cell;

use dpa_abi::cqe::{Cqe, Opcode};
use dpa_abi::rdma::descriptor;
use dpa_abi::{MemoryKey, QueueNumber};

use crate::raw::DoorbellRecord;

#[repr(C)]
pub(super) struct ReceiveRing {
    descriptor: descriptor::Ring,
    /// Entries ever given to the NIC.
    posted: Cell<u32>,
}

const _: () = assert!(size_of::<ReceiveRing>() <= descriptor::RECEIVE_RING_BYTES);

/// What the ring knows about one buffer.
#[repr(C)]
pub(super) struct Note {
    /// The message that came after this one on the same queue pair.
    next: Cell<*const Note>,
    /// 1 while the NIC, an inbox or a send has the buffer.
    pub(super) holds: Cell<u32>,
    pub(super) len: Cell<u32>,
    pub(super) immediate: Cell<u32>,
    pub(super) user_index: Cell<u32>,
    pub(super) source: Cell<QueueNumber>,
    pub(super) opcode: Cell<Opcode>,
    is_posted: Cell<bool>,
}

const _: () = assert!(size_of::<Note>() == descriptor::RECEIVE_SCRATCH);

impl ReceiveRing {
    #[inline(always)]
    fn note(&self, counter: u32) -> &Note {
        let slot = (counter & (self.descriptor.depth - 1)) as usize;
        // SAFETY: the scratch area has a note for each slot, and only this thread reaches it.
        unsafe { &*(self.descriptor.scratch.0 as *const Note).add(slot) }
    }

    #[inline(always)]
    pub(super) fn key(&self) -> MemoryKey {
        self.descriptor.key
    }

    /// The buffer of one of this ring's notes.
    #[inline(always)]
    pub(super) fn buffer(&self, note: &Note) -> *mut [u8] {
        let descriptor::Ring {
            scratch,
            buffers,
            stride,
            capacity,
            ..
        } = self.descriptor;
        let slot = (core::ptr::from_ref(note).addr() - scratch.0 as usize) / size_of::<Note>();
        let first = buffers.offset(slot * stride as usize).0 as *mut u8;
        core::ptr::slice_from_raw_parts_mut(first, capacity as usize)
    }

    /// Notes a message. Its buffer stays held.
    #[inline(always)]
    pub(super) fn arrive(&self, cqe: &Cqe) -> &Note {
        let note = self.note(cqe.wqe_counter().into());
        note.is_posted.set(false);
        note.opcode.set(cqe.opcode());
        note.len.set(cqe.byte_count());
        note.immediate.set(cqe.immediate());
        note.user_index.set(cqe.user_index());
        note.source.set(cqe.source_queue());
        note
    }

    /// Frees the buffer of a receive that failed.
    pub(super) fn abandon(&self, cqe: &Cqe) {
        self.note(cqe.wqe_counter().into()).take_back();
    }

    /// Follows the NIC back to entry 0. Messages that are waiting or on loan keep their buffers.
    pub(super) fn reset(&self) {
        (0..self.descriptor.depth).for_each(|slot| self.note(slot).take_back());
        self.posted.set(0);
    }

    /// Gives the NIC the free buffers up to the first that is held.
    #[inline]
    pub(super) fn repost(&self) {
        let mut posted = self.posted.get();
        while self.note(posted).holds.get() == 0 {
            self.note(posted).holds.set(1);
            self.note(posted).is_posted.set(true);
            posted = posted.wrapping_add(1);
        }
        if self.posted.replace(posted) != posted {
            let record = DoorbellRecord::at(self.descriptor.record);
            // SAFETY: the host made this record for this ring, and the NIC only reads it.
            unsafe { record.write((posted & 0xffff).to_be()) };
        }
    }
}

impl Note {
    fn take_back(&self) {
        if self.is_posted.replace(false) {
            self.holds.set(0);
        }
    }
}

/// One queue pair's messages that the handler has not taken, oldest first.
#[repr(C)]
pub(super) struct Inbox {
    first: Cell<*const Note>,
    last: Cell<*const Note>,
    left: Cell<u32>,
    pub(super) paused: Cell<bool>,
    /// The handler cannot take messages now, so they are no reason to run it again.
    pub(super) deaf: Cell<bool>,
}

impl Inbox {
    #[inline(always)]
    pub(super) fn begin(&self, budget: u32) {
        self.left.set(budget);
        self.deaf.set(false);
    }

    #[inline(always)]
    pub(super) fn push(&self, note: &Note) {
        note.next.set(core::ptr::null());
        if self.first.get().is_null() {
            self.first.set(note);
        } else {
            // SAFETY: the list is not empty, and notes last as long as the thread.
            unsafe { (*self.last.get()).next.set(note) };
        }
        self.last.set(note);
    }

    /// Takes the oldest. Its buffer is reposted after the handler has returned, unless held anew.
    #[inline(always)]
    pub(super) fn pop(&self) -> Option<&Note> {
        // SAFETY: notes last as long as the thread.
        let note = unsafe { self.first.get().as_ref() }.filter(|_| !self.paused.get())?;
        self.left.set(self.left.get().checked_sub(1)?);
        self.first.set(note.next.get());
        note.holds.set(0);
        Some(note)
    }

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.first.get().is_null()
    }

    #[inline(always)]
    pub(super) fn has_work(&self) -> bool {
        !self.is_empty() && !self.deaf.get() && !self.paused.get()
    }
}
