//! A cyclic receive queue with its own CQ. Entry `i` always names buffer `i`, so buffers go back to
//! the NIC in order, by raising the counter in the doorbell record. Only a [`Pool`](super::Pool)
//! rewrites entries.
//!
//! Each buffer has a *lent flag* in the scratch area. It is set while a frame is being forwarded
//! from the buffer, and keeps the buffer from being reposted. Later buffers wait behind it, so a
//! batch flags only one. A `Port`'s own batches need no flags.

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

/// What the handler may still take in this activation. It is one word, so one store resets it.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
struct Quota {
    frames: u32,
    /// Not 0 if the handler cannot take frames now, so a new frame must not wake the thread.
    ignore_arrivals: u32,
}

/// Adjacent frames at the head of the ring, so that a loop over them only increments pointers.
#[derive(Clone, Copy)]
pub(crate) struct Run {
    /// The CQE after the run's last.
    pub(crate) end: *mut Cqe,
    /// What `end` would be if the run had reached its limit.
    stop: *mut Cqe,
}

/// The slot of a [`ReceiveQueue`](super::ReceiveQueue), and the receiving half of a port.
#[repr(C)]
pub struct ReceiveRing {
    descriptor: descriptor::ReceiveQueue,
    /// Its consumer index also counts the buffers taken, since each buffer gets one CQE.
    pub(crate) completions: CompletionRing,
    pub(crate) view: View,
    /// The buffers before this counter have been given back to the NIC.
    reposted: u64,
    mask: u64,
    /// Masks a WQE counter to the index of its lent flag.
    flag_mask: u64,
    oversized: u64,
    /// Frames at the head that have been scanned and fenced, but not yet taken.
    scanned: usize,
    budget: u32,
    /// What each activation starts with.
    initial_quota: Quota,
    quota: Quota,
    /// Whether any lent flag may be set.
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
            self.initial_quota = Quota {
                frames: if paused { 0 } else { self.budget },
                ignore_arrivals: paused.into(),
            };
            (self.quota, self.scanned) = (self.initial_quota, 0);
        }
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.initial_quota.ignore_arrivals != 0
    }

    pub(crate) fn oversized(&self) -> u64 {
        self.oversized
    }

    /// Leaves the CQ unarmed after this activation. Something else must wake the thread.
    #[inline(always)]
    pub(crate) fn ignore_arrivals(&mut self) {
        self.quota.ignore_arrivals = 1;
    }

    /// The most frames that one run can have. It stops at the budget, at the ring's end and at a
    /// [multiple of 256](RUN_MASK).
    #[inline(always)]
    pub(crate) fn run_limit(&self) -> usize {
        let to_boundary = (!self.taken() & self.mask & RUN_MASK) as u32 + 1;
        self.quota.frames.min(to_boundary) as usize
    }

    /// Finds the frames at the head, if any. They may be read only after
    /// [`acquire_scanned`](Self::acquire_scanned). `limit` is from 1 to the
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
            if !(self.completions.is_ready() && self.handle_unusual_head()) {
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

    /// Fences so that the [scanned](Self::scan) frames can be read. It is separate from the scan
    /// because a fence makes the compiler reload whatever it had loaded.
    #[inline(always)]
    pub(crate) fn acquire_scanned(&self) {
        fence::acquire();
        if self.buffers().in_host_memory != 0 {
            core::hint::cold_path();
            fence::window_invalidate();
        }
    }

    /// Handles a CQE at the head that is ready, but that the scan did not count. Returns true if it
    /// is a frame after all: a solicited one, or one that has just arrived. An oversized frame is
    /// skipped, and any other error ends the process. A compressed array that has just arrived, and
    /// the CQEs behind a skipped frame, are found by the poll after the CQ is armed.
    #[cold]
    #[inline(never)]
    fn handle_unusual_head(&mut self) -> bool {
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
        self.quota.frames -= count as u32;
        self.completions.consume(count);
    }

    /// Consumes the frames of `run`. Returns whether the run hit its limit with another CQE ready.
    #[inline(always)]
    pub(crate) fn consume_run(&mut self, run: Run) -> bool {
        let count = self.len_of(run);
        self.quota.frames -= count as u32;
        self.completions.advance(run.end, count);
        if run.end != run.stop {
            return false;
        }
        core::hint::cold_path();
        self.completions.is_ready()
    }

    /// Takes up to `most` adjacent frames. Returns the first one's CQE, and how many it took.
    #[inline(always)]
    pub(super) fn take_run(&mut self, most: usize) -> (*const Cqe, usize) {
        if self.scanned == 0
            && self.quota.frames != 0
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

    /// Takes one frame.
    #[inline(always)]
    pub(super) fn take(&mut self) -> Option<Frame<'_>> {
        let (cqe, 1) = self.take_run(1) else {
            return None;
        };
        let buffer = self
            .view
            .buffer(self.buffers(), self.slot_of(self.taken() - 1));
        // SAFETY: the CQE has been scanned, and is taken only this once. The frame borrows `self`,
        // so it ends before `post` reposts its buffer.
        Some(unsafe { Frame::new(self, cqe, buffer) })
    }

    /// Sets the lent flag of `cqe`'s buffer, and returns the flag for the send queue to clear.
    #[inline(always)]
    pub(crate) fn lend(&self, cqe: &Cqe) -> *mut bool {
        self.lend_at(cqe.wqe_counter().into())
    }

    /// As [`lend`](Self::lend), for those of the next `count` buffers that are not yet lent; there
    /// must be at least one. Buffers are reposted in order, so flagging the first keeps them all.
    #[inline(always)]
    pub(crate) fn lend_run(&self, count: usize) -> *mut bool {
        let last = self.taken() + count as u64 - 1;
        let first = (self.taken()..last).find(|&counter| !self.is_lent(counter));
        self.lend_at(first.unwrap_or(last))
    }

    #[inline(always)]
    pub(super) fn lend_at(&self, counter: u64) -> *mut bool {
        let flag = self.lent_flag(counter);
        self.lending.set(true);
        // SAFETY: the scratch area has a byte for each buffer, and only this thread reaches it.
        unsafe { flag.write(true) };
        flag
    }

    /// The memory key for this ring's buffers in the protection domain of a send queue of this
    /// thread. `sender` describes that queue's own buffers.
    #[inline(always)]
    pub(crate) fn key_for(&self, sender: &descriptor::Buffers) -> dpa_abi::MemoryKey {
        let keys = self.descriptor.scratch.0 as *const dpa_abi::MemoryKey;
        // SAFETY: the host put a key there for the domain of each of the thread's queues.
        unsafe { keys.sub(1 + sender.domain as usize).read() }
    }

    #[inline(always)]
    fn lent_flag(&self, counter: u64) -> *mut bool {
        let index = (counter & self.flag_mask) as usize;
        self.descriptor.scratch.offset(index).0 as *mut bool
    }

    #[inline(always)]
    pub(super) fn is_lent(&self, counter: u64) -> bool {
        // SAFETY: as in `lend_at`.
        unsafe { self.lent_flag(counter).read() }
    }

    /// For a pool, whose CQE copies hold a buffer's number in place of a WQE counter.
    pub(super) fn index_flags_by_buffer(&mut self) {
        self.flag_mask = u16::MAX.into();
    }

    /// Gives the NIC the buffers before `until`, stopping at the first that is lent. Returns
    /// whether half the ring or more is still not posted.
    #[inline(always)]
    pub(crate) fn repost(&mut self, mut until: u64) -> bool {
        if self.lending.get() {
            until = self.first_lent(until);
        }
        self.post_before(until)
    }

    /// As [`repost`](Self::repost), ignoring the lent flags.
    #[inline(always)]
    pub(super) fn post_before(&mut self, until: u64) -> bool {
        let (taken, depth) = (self.taken(), self.depth());
        if until != self.reposted {
            self.reposted = until;
            // The low 16 bits, as a big-endian `u32`.
            let word = ((until + depth) << 48).swap_bytes() << 16;
            // SAFETY: the host made this record for this queue, and no buffer before `until` is lent or held.
            unsafe { DoorbellRecord::at(self.descriptor.record).write(word as u32) };
        }
        (taken - until) * 2 >= depth
    }

    /// The counter of the first lent buffer that has not been reposted, or `until` if there is none
    /// before it.
    #[cold]
    #[inline(never)]
    fn first_lent(&self, until: u64) -> u64 {
        let mut first = self.reposted;
        while first < until {
            let word = self.lent_flag(first).cast::<u64>();
            // SAFETY: as in `lend_at`. With eight buffers outstanding the ring has at least eight
            // flags, so this aligned word lies within them.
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
        self.initial_quota.frames = self.budget;
        self.mask = self.descriptor.depth - 1;
        self.flag_mask = self.mask;
    }

    fn map_buffers(&mut self, entity: Entity) {
        self.view = View::of(self.buffers(), entity);
    }

    fn count_frames(&self, counts: &mut FrameCounts) {
        counts.received += self.taken();
    }

    #[inline(always)]
    fn begin(&mut self) {
        self.quota = self.initial_quota;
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
        if self.quota.ignore_arrivals != 0 {
            return core::hint::cold_path();
        }
        self.completions.arm();
    }

    #[inline(always)]
    fn has_work(&self) -> bool {
        self.completions.is_ready() && self.quota.ignore_arrivals == 0
    }
}
