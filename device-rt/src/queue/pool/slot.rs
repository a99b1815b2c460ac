//! The stub's steps for a pool, which keep its receive ring full.

use core::sync::atomic::{AtomicU64, Ordering};

use dpa_abi::descriptor::Buffers;
use dpa_abi::manifest::{Kind, Need};
use dpa_abi::wqe::Segment;

use super::Pool;
use super::shelf::{List, Record};
use crate::entry::slot::{Exclusive, Slot, delegate_steps};
use crate::thread::Thread;

/// How many pools have started. An address would not do to tell them apart: a handle in a static
/// can outlive its thread, whose memory another may get.
static POOLS: AtomicU64 = AtomicU64::new(0);

impl Pool {
    /// Frees the buffers of the entries before `counter` that brought no frame, only an error.
    #[inline]
    pub(super) fn pass_errors(&mut self, counter: u64) {
        while self.followed != counter {
            let buffer = self.follow();
            self.spare.push(self.shelf(), buffer);
        }
    }

    /// The buffer of the next entry, which the NIC has used.
    #[inline]
    pub(super) fn follow(&mut self) -> u16 {
        self.followed += 1;
        let buffer = self.posted.pop(self.shelf());
        buffer.expect("the NIC uses only posted entries")
    }

    /// The counter after the last entry that has a buffer.
    #[inline(always)]
    fn filled(&self) -> u64 {
        self.followed + u64::from(self.posted.len())
    }

    /// Gives each used entry a spare buffer, stopping at the first that is still being sent.
    #[inline]
    fn refill(&self) {
        let (depth, mut counter) = (self.ring.depth(), self.filled());
        let (
            entries,
            &Buffers {
                address, stride, ..
            },
        ) = (self.descriptor.ring.0 as *mut Segment, self.ring.buffers());
        let used = depth as usize - self.posted.len() as usize;
        self.spare
            .move_to(&self.posted, self.shelf(), used, |buffer, _| {
                if self.ring.is_lent(buffer.into()) {
                    return false;
                }
                let address = address + u64::from(buffer) * u64::from(stride);
                // SAFETY: the entry is in the ring, and is not posted: the NIC has completed it. Its
                // length and its key, which come before the address, suit every buffer.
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
        self.ring.mark_by_buffer();
        self.id = POOLS.fetch_add(1, Ordering::Relaxed) + 1;
        let depth = self.ring.depth() as u32;
        self.posted = List::untouched(0, depth);
        self.spare = List::untouched(depth, self.capacity() as u32);
        self.room.set(self.capacity());
    }

    #[inline(always)]
    fn release(&mut self) {
        self.ring.release();
        self.pass_errors(self.ring.taken());
        self.refill();
        // Only the handler can make room, so no event is lost by this.
        if self.room() == 0 {
            self.ring.ignore_arrivals();
        }
    }

    #[inline(always)]
    fn post(&mut self) -> bool {
        self.ring.post_before(self.filled() - self.ring.depth())
    }
}

impl Exclusive for Pool {
    type Slot = Self;

    #[inline(always)]
    fn lend(slot: &mut Self) -> &mut Self {
        slot
    }
}
