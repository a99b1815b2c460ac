//! A pool's [`Slot`] steps, which keep its receive ring full.

use core::sync::atomic::{AtomicU64, Ordering};

use dpa_abi::descriptor::Buffers;
use dpa_abi::manifest::{Kind, Need};
use dpa_abi::wqe::Segment;

use super::Pool;
use super::records::{List, Record};
use crate::entry::slot::{Exclusive, Slot, delegate_steps};
use crate::thread::Thread;

/// How many pools have started, which gives each its id. A pool's address would not do: a handle in
/// a static can outlive its thread, and a later thread may get the same memory.
static POOLS: AtomicU64 = AtomicU64::new(0);

impl Pool {
    /// Frees the buffers of the ring entries before `counter` that completed with an error, not a
    /// frame.
    #[inline]
    pub(super) fn free_failed_entries(&mut self, counter: u64) {
        while self.posted_start != counter {
            let buffer = self.pop_posted();
            self.free.push(self.records(), buffer);
        }
    }

    /// Takes the buffer of the oldest posted entry, which the NIC has completed.
    #[inline]
    pub(super) fn pop_posted(&mut self) -> u16 {
        self.posted_start += 1;
        let buffer = self.posted.pop(self.records());
        buffer.expect("the NIC uses only posted entries")
    }

    /// The counter after the last entry that has a buffer.
    #[inline(always)]
    fn posted_end(&self) -> u64 {
        self.posted_start + u64::from(self.posted.len())
    }

    /// Gives each completed ring entry a free buffer, stopping at the first that is still being
    /// sent.
    #[inline]
    fn refill(&self) {
        let (depth, mut counter) = (self.ring.depth(), self.posted_end());
        let (
            entries,
            &Buffers {
                address, stride, ..
            },
        ) = (self.descriptor.ring.0 as *mut Segment, self.ring.buffers());
        let used = depth as usize - self.posted.len() as usize;
        self.free
            .move_to(&self.posted, self.records(), used, |buffer, _| {
                if self.ring.is_lent(buffer.into()) {
                    return false;
                }
                let address = address + u64::from(buffer) * u64::from(stride);
                // SAFETY: the entry is in the ring, and the NIC has completed it. Only its address
                // changes: its length and key are the same for every buffer.
                unsafe { (*entries.add((counter & (depth - 1)) as usize)).0[1] = address.to_be() };
                counter += 1;
                true
            });
    }
}

impl Slot for Pool {
    const NEED: Need = Need {
        stride: size_of::<Record>(),
        ..Need::of(Kind::POOL)
    };

    delegate_steps!(ring: map_buffers, count_frames, begin, arm, has_work);

    fn start(&mut self, thread: &Thread) {
        self.ring.start(thread);
        self.ring.index_flags_by_buffer();
        self.id = POOLS.fetch_add(1, Ordering::Relaxed) + 1;
        let depth = self.ring.depth() as u32;
        self.posted = List::consecutive(0, depth);
        self.free = List::consecutive(depth, self.capacity() as u32);
        self.room.set(self.capacity());
    }

    #[inline(always)]
    fn release(&mut self) {
        self.ring.release();
        self.free_failed_entries(self.ring.taken());
        self.refill();
        // A full pool gets room only when the handler runs, so waking for a new frame would be
        // useless.
        if self.room() == 0 {
            self.ring.ignore_arrivals();
        }
    }

    #[inline(always)]
    fn post(&mut self) -> bool {
        self.ring.post_before(self.posted_end() - self.ring.depth())
    }
}

impl Exclusive for Pool {
    type Slot = Self;

    #[inline(always)]
    fn lend(slot: &mut Self) -> &mut Self {
        slot
    }
}
