//! A queue pair's send ring.
//!
//! The last WQE of each doorbell is signalled, and so is each that the handler wants reported. A
//! completion retires all before it, so whatever is in flight, one is always on its way.

use core::cell::Cell;

use dpa_abi::cqe::CompletionError;
use dpa_abi::rdma::descriptor;
use dpa_abi::wqe::{Control, SEGMENTS_PER_BLOCK, Segment};
use dpa_abi::{MemoryKey, QueueNumber};

use super::member::Failure;
use crate::raw::{self, DoorbellRecord, Route, fence};

const SEGMENTS: u64 = SEGMENTS_PER_BLOCK as u64;

/// The counters never wrap or go back. The NIC's are their low 16 bits.
#[repr(C)]
pub(super) struct SendCounters {
    // Of blocks.
    produced: Cell<u64>,
    rung: Cell<u64>,
    completed: Cell<u64>,
    /// Where the latest WQE starts.
    last: Cell<u64>,
    // Of reports.
    promised: Cell<u64>,
    ready: Cell<u64>,
    taken: Cell<u64>,
    /// How many segments have a hold noted.
    holds: Cell<u32>,
    is_open: Cell<bool>,
    /// The handler was refused for lack of room.
    wants_room: Cell<bool>,
    /// It has since made room by taking a report, and no CQE will come to say so.
    made_room: Cell<bool>,
}

/// A segment: the block at which its WQE starts, and its position in that.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Place {
    pub(super) start: u64,
    pub(super) position: usize,
}

/// A WQE whose end the handler will be told of.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Report {
    pub(super) tag: u64,
    pub(super) start: u64,
    /// How many bytes the WQE brings into its own buffer.
    pub(super) len: u32,
    pub(super) error: Failure,
}

/// The scratch area has one for each block.
#[repr(C, align(64))]
struct Note {
    /// For each segment, null or a count to lower when it has completed.
    holds: [Cell<*const Cell<u32>>; SEGMENTS_PER_BLOCK],
    /// An entry of the queue of reports, which has its own counters.
    report: Cell<Report>,
}

const _: () = assert!(size_of::<Note>() == descriptor::SEND_SCRATCH);

/// Made afresh for each use, so that a run of requests finds the first fields in registers.
#[derive(Clone, Copy)]
pub(super) struct SendRing<'q> {
    entries: *mut Segment,
    /// Gives a block's slot. A ring of depth 0 never opens, so nothing then uses it.
    mask: u64,
    descriptor: &'q descriptor::Ring,
    counters: &'q SendCounters,
}

impl<'q> SendRing<'q> {
    #[inline(always)]
    pub(super) fn new(descriptor: &'q descriptor::Ring, counters: &'q SendCounters) -> Self {
        let mask = u64::from(descriptor.depth).wrapping_sub(1);
        Self {
            entries: descriptor.entries.0 as _,
            mask,
            descriptor,
            counters,
        }
    }

    #[inline(always)]
    pub(super) fn exists(self) -> bool {
        self.descriptor.depth != 0
    }

    /// The segment `position` of the WQE that starts at block `start`, wherever the ring ends.
    #[inline(always)]
    pub(super) fn segment(self, start: u64, position: usize) -> *mut Segment {
        let slot = (start + position as u64 / SEGMENTS) & self.mask;
        self.entries
            .wrapping_add(slot as usize * SEGMENTS_PER_BLOCK)
            .wrapping_add(position % SEGMENTS_PER_BLOCK)
    }

    #[inline(always)]
    fn note(self, counter: u64) -> &'q Note {
        // SAFETY: the scratch area has a note for each slot, and only this thread reaches it.
        unsafe { &*(self.descriptor.scratch.0 as *const Note).add((counter & self.mask) as usize) }
    }

    /// The buffer that belongs to the WQE at `start`. It is free whenever that block is.
    #[inline(always)]
    pub(super) fn buffer(self, start: u64) -> *mut u8 {
        let offset = (start & self.mask) as usize * self.descriptor.stride as usize;
        self.descriptor.buffers.offset(offset).0 as _
    }

    #[inline(always)]
    pub(super) fn capacity(self) -> usize {
        self.descriptor.capacity as usize
    }

    #[inline(always)]
    pub(super) fn key(self) -> MemoryKey {
        self.descriptor.key
    }

    #[inline(always)]
    pub(super) fn produced(self) -> u64 {
        self.counters.produced.get()
    }

    /// The first block that is not free. A WQE keeps its buffer until its report has been taken.
    #[inline(always)]
    pub(super) fn limit(self) -> u64 {
        let SendCounters {
            completed,
            ready,
            taken,
            is_open,
            ..
        } = self.counters;
        if !is_open.get() {
            return 0;
        }
        let oldest = if taken == ready {
            completed.get()
        } else {
            self.note(taken.get()).report.get().start
        };
        oldest + u64::from(self.descriptor.depth)
    }

    #[inline(always)]
    pub(super) fn want_room(self) {
        self.counters.wants_room.set(true);
    }

    /// Adds the WQE in the blocks from `start` to `end` to the next doorbell.
    #[inline(always)]
    pub(super) fn commit(self, start: u64, end: u64) {
        self.counters.last.set(start);
        self.counters.produced.set(end);
    }

    /// Its WQE must be signalled.
    #[inline(always)]
    pub(super) fn promise(self, report: Report) {
        let promised = self.counters.promised.get();
        self.note(promised).report.set(report);
        self.counters.promised.set(promised + 1);
    }

    #[inline(always)]
    pub(super) fn take_report(self) -> Option<Report> {
        let SendCounters {
            ready,
            taken,
            wants_room,
            made_room,
            ..
        } = self.counters;
        if taken == ready {
            return None;
        }
        made_room.set(wants_room.get());
        Some(self.note(taken.replace(taken.get() + 1)).report.get())
    }

    #[inline(always)]
    pub(super) fn has_completed(self, segment: Place) -> bool {
        segment.start < self.counters.completed.get()
    }

    /// Raises `count` until `segment` has completed.
    ///
    /// # Safety
    ///
    /// `count` lasts as long as the thread.
    #[inline]
    pub(super) unsafe fn hold(self, segment: Place, count: &Cell<u32>) {
        let block = segment.start + segment.position as u64 / SEGMENTS;
        self.note(block).holds[segment.position % SEGMENTS_PER_BLOCK].set(count);
        count.update(|count| count + 1);
        self.counters.holds.update(|holds| holds + 1);
    }

    #[inline(always)]
    pub(super) fn begin(self, is_ready: bool) {
        self.counters.is_open.set(is_ready && self.exists());
        self.counters.wants_room.set(false);
        self.counters.made_room.set(false);
    }

    /// Takes the CQE of the WQE whose first block has the NIC's counter `index`.
    #[inline]
    pub(super) fn complete(self, index: u16, error: Option<CompletionError>) {
        let SendCounters {
            completed,
            promised,
            ready,
            ..
        } = self.counters;
        let start = completed.get() + u64::from(index.wrapping_sub(completed.get() as u16));
        if ready != promised && self.note(ready.get()).report.get().start == start {
            self.settle_report(error);
        }
        // SAFETY: the WQE is in the ring, and the NIC never changes one.
        let control = Control::decode(unsafe { self.segment(start, 0).read() });
        self.retire(start + control.blocks() as u64);
    }

    #[inline(always)]
    fn settle_report(self, error: Option<CompletionError>) {
        let ready = &self.counters.ready;
        let report = &self.note(ready.replace(ready.get() + 1)).report;
        report.update(|report| Report {
            error: Failure::of(error),
            ..report
        });
    }

    #[inline(always)]
    fn retire(self, end: u64) {
        let start = self.counters.completed.replace(end);
        if self.counters.holds.get() != 0 {
            self.let_go(start, end);
        }
    }

    #[inline(never)]
    fn let_go(self, start: u64, end: u64) {
        for hold in (start..end).flat_map(|block| &self.note(block).holds) {
            // SAFETY: `hold` was promised that the count lasts.
            if let Some(count) = unsafe { hold.replace(core::ptr::null()).as_ref() } {
                count.update(|count| count - 1);
                self.counters.holds.update(|holds| holds - 1);
            }
        }
    }

    /// Fails what the NIC has forgotten, and skips to where its counter is 0.
    pub(super) fn reset(self) {
        let SendCounters {
            produced,
            rung,
            completed,
            promised,
            ready,
            ..
        } = self.counters;
        for _ in ready.get()..promised.get() {
            self.settle_report(Some(CompletionError::FLUSHED));
        }
        self.retire(produced.get());
        let zero = produced.get().next_multiple_of(1 << u16::BITS);
        [produced, rung, completed]
            .into_iter()
            .for_each(|counter| counter.set(zero));
    }

    #[inline(always)]
    pub(super) fn signal_last(self) {
        if self.counters.produced != self.counters.rung {
            let control = self.segment(self.counters.last.get(), 0).cast::<u8>();
            // SAFETY: the NIC has not been told of this WQE.
            unsafe { *control.add(Control::FLAGS_OFFSET) |= Control::SIGNALLED };
        }
    }

    /// Must follow a publishing fence.
    #[inline(always)]
    pub(super) fn ring_doorbell(self, queue: QueueNumber, route: &Route) {
        let produced = self.produced();
        if self.counters.rung.replace(produced) != produced {
            // The NIC reads the record when it recovers a lost doorbell, which may be at any time.
            // So the record follows the WQEs, and the doorbell follows the record.
            let record = DoorbellRecord::at(self.descriptor.record);
            // SAFETY: the host made this record for this ring, and the NIC only reads it.
            unsafe { record.write(u32::from(produced as u16).to_be()) };
            fence::publish();
            // SAFETY: the WQEs are published, and their writers vouched for their memory.
            route.through(|| unsafe { raw::ring_send(queue, produced as u16) });
        }
    }

    #[inline(always)]
    pub(super) fn has_work(self) -> bool {
        self.counters.taken != self.counters.ready || self.counters.made_room.get()
    }

    #[inline(always)]
    pub(super) fn is_sending(self) -> bool {
        self.counters.produced != self.counters.completed
    }
}
