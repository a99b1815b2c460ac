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

/// The state of one receive buffer, and of the message in it.
#[repr(C)]
pub(super) struct BufferInfo {
    /// The message that came after this one on the same queue pair.
    next: Cell<*const BufferInfo>,
    /// A reference count: 1 while the NIC, an inbox or a send has the buffer. At 0 it may be
    /// reposted.
    pub(super) refs: Cell<u32>,
    pub(super) len: Cell<u32>,
    pub(super) immediate: Cell<u32>,
    pub(super) user_index: Cell<u32>,
    pub(super) source: Cell<QueueNumber>,
    pub(super) opcode: Cell<Opcode>,
    is_posted: Cell<bool>,
}

const _: () = assert!(size_of::<BufferInfo>() == descriptor::RECEIVE_SCRATCH);

impl ReceiveRing {
    #[inline(always)]
    fn info(&self, counter: u32) -> &BufferInfo {
        let slot = (counter & (self.descriptor.depth - 1)) as usize;
        // SAFETY: the scratch area has a `BufferInfo` for each slot, and only this thread reaches
        // it.
        unsafe { &*(self.descriptor.scratch.0 as *const BufferInfo).add(slot) }
    }

    #[inline(always)]
    pub(super) fn key(&self) -> MemoryKey {
        self.descriptor.key
    }

    /// The buffer that `info` describes. `info` must belong to this ring.
    #[inline(always)]
    pub(super) fn buffer(&self, info: &BufferInfo) -> *mut [u8] {
        let descriptor::Ring {
            scratch,
            buffers,
            stride,
            capacity,
            ..
        } = self.descriptor;
        let slot =
            (core::ptr::from_ref(info).addr() - scratch.0 as usize) / size_of::<BufferInfo>();
        let first = buffers.offset(slot * stride as usize).0 as *mut u8;
        core::ptr::slice_from_raw_parts_mut(first, capacity as usize)
    }

    /// Records the message that `cqe` reports. The NIC's reference to the buffer passes to the
    /// inbox.
    #[inline(always)]
    pub(super) fn complete(&self, cqe: &Cqe) -> &BufferInfo {
        let info = self.info(cqe.wqe_counter().into());
        info.is_posted.set(false);
        info.opcode.set(cqe.opcode());
        info.len.set(cqe.byte_count());
        info.immediate.set(cqe.immediate());
        info.user_index.set(cqe.user_index());
        info.source.set(cqe.source_queue());
        info
    }

    /// Frees the buffer of a receive that failed.
    pub(super) fn complete_with_error(&self, cqe: &Cqe) {
        self.info(cqe.wqe_counter().into()).unpost();
    }

    /// Restarts at entry 0, as the NIC does after a reset. Messages that are waiting or being sent
    /// keep their buffers.
    pub(super) fn reset(&self) {
        (0..self.descriptor.depth).for_each(|slot| self.info(slot).unpost());
        self.posted.set(0);
    }

    /// Gives the NIC the free buffers, up to the first that is still referenced.
    #[inline]
    pub(super) fn repost(&self) {
        let mut posted = self.posted.get();
        while self.info(posted).refs.get() == 0 {
            self.info(posted).refs.set(1);
            self.info(posted).is_posted.set(true);
            posted = posted.wrapping_add(1);
        }
        if self.posted.replace(posted) != posted {
            let record = DoorbellRecord::at(self.descriptor.record);
            // SAFETY: the host made this record for this ring, and nothing refers to the posted buffers.
            unsafe { record.write((posted & 0xffff).to_be()) };
        }
    }
}

impl BufferInfo {
    fn unpost(&self) {
        if self.is_posted.replace(false) {
            self.refs.set(0);
        }
    }
}

/// One queue pair's messages that the handler has not taken, oldest first.
#[repr(C)]
pub(super) struct Inbox {
    first: Cell<*const BufferInfo>,
    last: Cell<*const BufferInfo>,
    /// What remains of the activation's budget.
    left: Cell<u32>,
    pub(super) paused: Cell<bool>,
    /// The handler cannot take messages now, so they are no reason to run it again.
    pub(super) ignore_arrivals: Cell<bool>,
}

impl Inbox {
    #[inline(always)]
    pub(super) fn begin(&self, budget: u32) {
        self.left.set(budget);
        self.ignore_arrivals.set(false);
    }

    #[inline(always)]
    pub(super) fn push(&self, info: &BufferInfo) {
        info.next.set(core::ptr::null());
        if self.first.get().is_null() {
            self.first.set(info);
        } else {
            // SAFETY: the list is not empty, and a `BufferInfo` lasts as long as the thread.
            unsafe { (*self.last.get()).next.set(info) };
        }
        self.last.set(info);
    }

    /// Takes the oldest message. Its buffer is reposted after the handler has returned, unless a
    /// send takes a new reference to it.
    #[inline(always)]
    pub(super) fn pop(&self) -> Option<&BufferInfo> {
        // SAFETY: a `BufferInfo` lasts as long as the thread.
        let info = unsafe { self.first.get().as_ref() }.filter(|_| !self.paused.get())?;
        self.left.set(self.left.get().checked_sub(1)?);
        self.first.set(info.next.get());
        info.refs.set(0);
        Some(info)
    }

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.first.get().is_null()
    }

    #[inline(always)]
    pub(super) fn has_work(&self) -> bool {
        !self.is_empty() && !self.ignore_arrivals.get() && !self.paused.get()
    }
}
