//! A cyclic receive queue with its own CQ. Entry `i` always names buffer `i`, so buffers go back
//! to the NIC in order, by raising one counter. Only a [`Pool`](super::Pool) rewrites entries.

use core::cell::Cell;

use dpa_abi::cqe::{Cqe, Opcode, Syndrome};
use dpa_abi::descriptor;
use dpa_abi::manifest::{Kind, Need};

use super::buffers::View;
use super::{CompletionRing, RUN_MASK};
use crate::entry::slot::{FrameCounts, Slot};
use crate::raw::{DoorbellRecord, Entity, fence};
use crate::thread::Thread;
use crate::{Frame, crash};

/// What the handler may still take in this activation. One word, so that one copy renews it.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
struct Allowance {
    frames: u32,
    /// Not 0 if it cannot take frames now, so that their arrival is no reason to wake it.
    deaf: u32,
}

/// Frames at the head of a ring that lie side by side, so that a loop over them only steps pointers.
#[derive(Clone, Copy)]
pub(crate) struct Run {
    /// The entry after the last.
    pub(crate) end: *mut Cqe,
    /// Where it would have ended at its limit.
    stop: *mut Cqe,
}

/// The slot of a [`ReceiveQueue`](super::ReceiveQueue), and half of a port's.
#[repr(C)]
pub struct ReceiveRing {
    descriptor: descriptor::ReceiveQueue,
    /// Its counter is also that of the buffers taken.
    pub(crate) completions: CompletionRing,
    pub(crate) view: View,
    /// Buffers before this one are back with the NIC.
    reposted: u64,
    mask: u64,
    /// From a WQE counter to its mark in the scratch area.
    mark_mask: u64,
    oversized: u64,
    /// Frames at the head that have been scanned and fenced, but not yet taken.
    scanned: usize,
    budget: u32,
    /// What each activation starts with.
    quota: Allowance,
    allowance: Allowance,
    /// Some buffer may be marked in the scratch area as lent to a send queue.
    lending: Cell<bool>,
}

impl ReceiveRing {
    #[inline(always)]
    pub(crate) fn buffers(&self) -> &descriptor::Buffers {
        &self.descriptor.buffers
    }

    #[inline(always)]
    pub(crate) fn taken(&self) -> u64 {
        self.completions.consumed()
    }

    #[inline(always)]
    pub(crate) fn depth(&self) -> u64 {
        self.descriptor.depth
    }

    #[inline(always)]
    fn is_compressed(&self) -> bool {
        self.descriptor.cq.compressed != 0
    }

    #[inline(always)]
    fn slot_of(&self, counter: u64) -> usize {
        (counter & self.mask) as usize
    }

    pub(crate) fn set_paused(&mut self, paused: bool) {
        if paused != self.is_paused() {
            self.quota = Allowance {
                frames: if paused { 0 } else { self.budget },
                deaf: paused.into(),
            };
            (self.allowance, self.scanned) = (self.quota, 0);
        }
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.quota.deaf != 0
    }

    pub(crate) fn oversized(&self) -> u64 {
        self.oversized
    }

    /// Something other than a new frame will wake the thread.
    #[inline(always)]
    pub(crate) fn ignore_arrivals(&mut self) {
        self.allowance.deaf = 1;
    }

    /// The most frames that one run can have. It stops at the budget, at the ring's end and at a
    /// [multiple of 256](RUN_MASK).
    #[inline(always)]
    pub(crate) fn run_limit(&self) -> usize {
        let to_edge = (!self.taken() & self.mask & RUN_MASK) as u32 + 1;
        self.allowance.frames.min(to_edge) as usize
    }

    /// Finds the frames at the head, if any, without making them readable. `limit` is from 1 to the
    /// [`run_limit`](Self::run_limit).
    #[inline(always)]
    pub(crate) fn scan(&mut self, limit: usize) -> Option<Run> {
        let stop = self.completions.head().wrapping_add(limit);
        let mut end = if self.is_compressed() {
            self.completions.scan_compressed(stop)
        } else {
            self.completions.scan_received(stop)
        };
        if end == self.completions.head() {
            if !(self.completions.is_ready() && self.judge_head()) {
                return None;
            }
            end = self.completions.head().wrapping_add(1);
        }
        Some(Run { end, stop })
    }

    /// How many frames `run` has, while none of them has been consumed.
    #[inline(always)]
    pub(crate) fn len_of(&self, run: Run) -> usize {
        (run.end.addr() - self.completions.head().addr()) / size_of::<Cqe>()
    }

    /// Makes the frames that were [scanned](Self::scan) readable. It is a step of its own because
    /// the compiler forgets at a fence all that it has loaded.
    #[inline(always)]
    pub(crate) fn acquire_scanned(&self) {
        fence::acquire();
        if self.buffers().in_host_memory != 0 {
            core::hint::cold_path();
            fence::window_invalidate();
        }
    }

    /// The head is ready, but the scan did not count it. Returns whether it is a frame after all.
    /// Whatever else comes of it, or lies behind it, is found by the look that follows the arm.
    #[cold]
    #[inline(never)]
    fn judge_head(&mut self) -> bool {
        fence::acquire();
        // SAFETY: the entry is ready.
        let cqe = unsafe { &*self.completions.head() };
        if cqe.mini_array().is_some() && self.is_compressed() {
            return false;
        }
        if cqe.opcode() == Opcode::RECEIVED && cqe.format() % 2 == 0 {
            return true;
        }
        if cqe
            .error()
            .is_none_or(|error| error.syndrome != Syndrome::LOCAL_LENGTH)
        {
            crash::queue_failed(cqe);
        }
        // A frame larger than the buffer uses up its WQE, and leaves the queue working.
        self.oversized += 1;
        self.consume(1);
        false
    }

    /// The entry and the buffer at the head.
    #[inline(always)]
    pub(crate) fn head(&self) -> (*mut Cqe, *mut u8) {
        (
            self.completions.head(),
            self.view.buffer(self.buffers(), self.slot_of(self.taken())),
        )
    }

    #[inline(always)]
    fn consume(&mut self, count: usize) {
        self.allowance.frames -= count as u32;
        self.completions.consume(count);
    }

    /// Takes the frames of `run`. Returns whether its limit kept it from more.
    #[inline(always)]
    pub(crate) fn consume_run(&mut self, run: Run) -> bool {
        let count = self.len_of(run);
        self.allowance.frames -= count as u32;
        self.completions.advance(run.end, count);
        if run.end != run.stop {
            return false;
        }
        core::hint::cold_path();
        self.completions.is_ready()
    }

    /// Takes up to `most` frames that lie side by side. Gives the first one's entry, and how many.
    #[inline(always)]
    pub(super) fn take_run(&mut self, most: usize) -> (*const Cqe, usize) {
        if self.scanned == 0
            && self.allowance.frames != 0
            && let Some(run) = self.scan(self.run_limit())
        {
            self.scanned = self.len_of(run);
            self.acquire_scanned();
        }
        let (first, count) = (self.completions.head(), self.scanned.min(most));
        if count != 0 {
            self.scanned -= count;
            self.consume(count);
        }
        (first, count)
    }

    /// Takes the next frame by itself.
    #[inline(always)]
    pub(super) fn take(&mut self) -> Option<Frame<'_>> {
        let (cqe, 1) = self.take_run(1) else {
            return None;
        };
        let buffer = self
            .view
            .buffer(self.buffers(), self.slot_of(self.taken() - 1));
        // SAFETY: scanned, and taken only now. The frame borrows `self`, so it ends before `post`.
        Some(unsafe { Frame::new(self, cqe, buffer) })
    }

    /// Keeps the buffer that `cqe` announced from the NIC, until the returned mark is cleared.
    #[inline(always)]
    pub(crate) fn lend(&self, cqe: &Cqe) -> *mut bool {
        self.lend_at(cqe.wqe_counter().into())
    }

    /// As [`lend`](Self::lend), for all of the next `count` buffers that are not yet lent, of which there
    /// is one at least. Buffers go back in order, so it is enough to mark the first.
    #[inline(always)]
    pub(crate) fn lend_run(&self, count: usize) -> *mut bool {
        let last = self.taken() + count as u64 - 1;
        let first = (self.taken()..last).find(|&counter| !self.is_lent(counter));
        self.lend_at(first.unwrap_or(last))
    }

    #[inline(always)]
    pub(super) fn lend_at(&self, counter: u64) -> *mut bool {
        let mark = self.mark(counter);
        self.lending.set(true);
        // SAFETY: the scratch area has a byte for each buffer, and only this thread reaches it.
        unsafe { mark.write(true) };
        mark
    }

    /// The key with which a send queue of this thread, whose buffers are `sender`, reaches these.
    #[inline(always)]
    pub(crate) fn key_for(&self, sender: &descriptor::Buffers) -> dpa_abi::MemoryKey {
        let keys = self.descriptor.scratch.0 as *const dpa_abi::MemoryKey;
        // SAFETY: the host put a key there for the domain of each of the thread's queues.
        unsafe { keys.sub(1 + sender.domain as usize).read() }
    }

    #[inline(always)]
    fn mark(&self, counter: u64) -> *mut bool {
        let index = (counter & self.mark_mask) as usize;
        self.descriptor.scratch.offset(index).0 as *mut bool
    }

    #[inline(always)]
    pub(super) fn is_lent(&self, counter: u64) -> bool {
        // SAFETY: as in `lend_at`.
        unsafe { self.mark(counter).read() }
    }

    /// For a pool, whose frames have the number of their buffer in place of a WQE counter.
    pub(super) fn mark_by_buffer(&mut self) {
        self.mark_mask = u16::MAX.into();
    }

    /// Gives the NIC the buffers before `until`, stopping at the first that is marked as lent.
    /// Returns whether half of the ring or more is still away.
    #[inline(always)]
    pub(crate) fn repost(&mut self, mut until: u64) -> bool {
        if self.lending.get() {
            until = self.first_lent(until);
        }
        self.post_before(until)
    }

    /// As [`repost`](Self::repost), whatever the marks say.
    #[inline(always)]
    pub(super) fn post_before(&mut self, until: u64) -> bool {
        let (taken, depth) = (self.taken(), self.depth());
        if until != self.reposted {
            self.reposted = until;
            let word = ((until + depth) << 48).swap_bytes() << 16;
            // SAFETY: the host made this record for this queue, and the NIC only reads it.
            unsafe { DoorbellRecord::at(self.descriptor.record).write(word as u32) };
        }
        (taken - until) * 2 >= depth
    }

    #[cold]
    #[inline(never)]
    fn first_lent(&self, until: u64) -> u64 {
        let mut first = self.reposted;
        while first < until {
            let word = self.mark(first).cast::<u64>();
            // SAFETY: as in `lend_at`. A ring that has eight buffers away has whole words of marks.
            if first.is_multiple_of(8) && until - first >= 8 && unsafe { word.read() } == 0 {
                first += 8;
            } else if self.is_lent(first) {
                break;
            } else {
                first += 1;
            }
        }
        self.lending.set(first != self.taken());
        first
    }
}

impl Slot for ReceiveRing {
    const NEED: Need = Need::of(Kind::RECEIVE_QUEUE);

    fn start(&mut self, thread: &Thread) {
        self.completions = CompletionRing::new(&self.descriptor.cq);
        self.budget = thread.descriptor().budget;
        self.quota.frames = self.budget;
        self.mask = self.descriptor.depth - 1;
        self.mark_mask = self.mask;
    }

    fn map_buffers(&mut self, entity: Entity) {
        self.view = View::of(self.buffers(), entity);
    }

    fn count_frames(&self, counts: &mut FrameCounts) {
        counts.received += self.taken();
    }

    #[inline(always)]
    fn begin(&mut self) {
        self.allowance = self.quota;
    }

    #[inline(always)]
    fn release(&mut self) {
        self.completions.release();
    }

    #[inline(always)]
    fn post(&mut self) -> bool {
        self.repost(self.taken())
    }

    #[inline(always)]
    fn arm(&mut self, _short_of_buffers: bool) {
        if self.allowance.deaf != 0 {
            return core::hint::cold_path();
        }
        self.completions.arm();
    }

    #[inline(always)]
    fn has_work(&self) -> bool {
        self.completions.is_ready() && self.allowance.deaf == 0
    }
}
