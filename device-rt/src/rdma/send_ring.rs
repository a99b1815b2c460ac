//! A queue pair's send ring.
//!
//! The last WQE before each doorbell is signalled, and so is each one whose completion the handler
//! wants reported. A completion frees all earlier WQEs too, so everything in flight is freed in the
//! end.

use core::cell::Cell;

use dpa_abi::cqe::CompletionError;
use dpa_abi::rdma::descriptor;
use dpa_abi::wqe::{Control, SEGMENTS_PER_BLOCK, Segment};
use dpa_abi::{MemoryKey, QueueNumber};

use super::member::MaybeError;
use crate::raw::{self, DoorbellRecord, Route, fence};

const SEGMENTS: u64 = SEGMENTS_PER_BLOCK as u64;

/// The counters never wrap or decrease. The NIC's counters are their low 16 bits.
#[repr(C)]
pub(super) struct SendCounters {
    // Counters of 64-byte blocks.
    produced: Cell<u64>,
    /// `produced` at the last doorbell.
    rung: Cell<u64>,
    completed: Cell<u64>,
    /// Where the latest WQE starts.
    last: Cell<u64>,
    // Counters of reports: pushed with a request, completed by a CQE, and taken by the handler.
    reports_pushed: Cell<u64>,
    reports_ready: Cell<u64>,
    reports_taken: Cell<u64>,
    /// How many segments in flight have a counted reference.
    refs: Cell<u32>,
    /// Whether requests may be posted in this activation.
    is_open: Cell<bool>,
    /// The handler was refused for lack of room.
    wants_room: Cell<bool>,
    /// The handler has since made room by taking a report. No CQE will wake it to use that room.
    made_room: Cell<bool>,
}

/// A segment of a WQE: the counter of the WQE's first block, and the segment's index in the WQE.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct SegmentId {
    pub(super) start: u64,
    pub(super) position: usize,
}

/// A WQE whose completion the handler will be told of.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Report {
    pub(super) tag: u64,
    pub(super) start: u64,
    /// How many bytes the WQE brings into its own buffer.
    pub(super) len: u32,
    pub(super) error: MaybeError,
}

/// Bookkeeping in the scratch area, one for each block.
#[repr(C, align(64))]
struct BlockInfo {
    /// For each segment, null or a reference count to decrement when the segment has completed.
    refs: [Cell<*const Cell<u32>>; SEGMENTS_PER_BLOCK],
    /// One entry of the queue of reports. That queue is indexed by its own counters, not by block.
    report: Cell<Report>,
}

const _: () = assert!(size_of::<BlockInfo>() == descriptor::SEND_SCRATCH);

/// A view of the ring that is made for each use, so that a run of requests keeps `entries` and
/// `mask` in registers.
#[derive(Clone, Copy)]
pub(super) struct SendRing<'q> {
    entries: *mut Segment,
    /// Masks a block counter to its slot. It is wrong for a depth of 0, but such a ring is never
    /// open.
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

    /// Segment `position` of the WQE that starts at block `start`, wrapping round the ring's end.
    #[inline(always)]
    pub(super) fn segment(self, start: u64, position: usize) -> *mut Segment {
        let slot = (start + position as u64 / SEGMENTS) & self.mask;
        self.entries
            .wrapping_add(slot as usize * SEGMENTS_PER_BLOCK)
            .wrapping_add(position % SEGMENTS_PER_BLOCK)
    }

    #[inline(always)]
    fn info(self, counter: u64) -> &'q BlockInfo {
        // SAFETY: the scratch area has a `BlockInfo` for each slot, and only this thread reaches
        // it.
        unsafe {
            &*(self.descriptor.scratch.0 as *const BlockInfo).add((counter & self.mask) as usize)
        }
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

    /// The counter of the first block that is not free. A WQE keeps its blocks and its buffer until
    /// its report has been taken.
    #[inline(always)]
    pub(super) fn limit(self) -> u64 {
        let SendCounters {
            completed,
            reports_ready,
            reports_taken,
            is_open,
            ..
        } = self.counters;
        if !is_open.get() {
            return 0;
        }
        let oldest = if reports_taken == reports_ready {
            completed.get()
        } else {
            self.info(reports_taken.get()).report.get().start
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

    /// Queues a report for the handler. Its WQE must be signalled.
    #[inline(always)]
    pub(super) fn push_report(self, report: Report) {
        let reports_pushed = self.counters.reports_pushed.get();
        self.info(reports_pushed).report.set(report);
        self.counters.reports_pushed.set(reports_pushed + 1);
    }

    #[inline(always)]
    pub(super) fn take_report(self) -> Option<Report> {
        let SendCounters {
            reports_ready,
            reports_taken,
            wants_room,
            made_room,
            ..
        } = self.counters;
        if reports_taken == reports_ready {
            return None;
        }
        made_room.set(wants_room.get());
        Some(
            self.info(reports_taken.replace(reports_taken.get() + 1))
                .report
                .get(),
        )
    }

    #[inline(always)]
    pub(super) fn has_completed(self, segment: SegmentId) -> bool {
        segment.start < self.counters.completed.get()
    }

    /// Increments `count`, and has it decremented when `segment` has completed.
    ///
    /// # Safety
    ///
    /// `count` lasts as long as the thread.
    #[inline]
    pub(super) unsafe fn add_ref(self, segment: SegmentId, count: &Cell<u32>) {
        let block = segment.start + segment.position as u64 / SEGMENTS;
        self.info(block).refs[segment.position % SEGMENTS_PER_BLOCK].set(count);
        count.update(|count| count + 1);
        self.counters.refs.update(|refs| refs + 1);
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
            reports_pushed,
            reports_ready,
            ..
        } = self.counters;
        let start = completed.get() + u64::from(index.wrapping_sub(completed.get() as u16));
        if reports_ready != reports_pushed
            && self.info(reports_ready.get()).report.get().start == start
        {
            self.complete_report(error);
        }
        // SAFETY: the WQE is in the ring, and the NIC never changes one.
        let control = Control::decode(unsafe { self.segment(start, 0).read() });
        self.retire(start + control.blocks() as u64);
    }

    #[inline(always)]
    fn complete_report(self, error: Option<CompletionError>) {
        let reports_ready = &self.counters.reports_ready;
        let report = &self
            .info(reports_ready.replace(reports_ready.get() + 1))
            .report;
        report.update(|report| Report {
            error: MaybeError::of(error),
            ..report
        });
    }

    #[inline(always)]
    fn retire(self, end: u64) {
        let start = self.counters.completed.replace(end);
        if self.counters.refs.get() != 0 {
            self.release_refs(start, end);
        }
    }

    #[inline(never)]
    fn release_refs(self, start: u64, end: u64) {
        for reference in (start..end).flat_map(|block| &self.info(block).refs) {
            // SAFETY: the caller of `add_ref` promised that the count lasts as long as the thread.
            if let Some(count) = unsafe { reference.replace(core::ptr::null()).as_ref() } {
                count.update(|count| count - 1);
                self.counters.refs.update(|refs| refs - 1);
            }
        }
    }

    /// After a reset, fails the reports of the WQEs that the NIC has dropped. The counters then
    /// skip to the next multiple of 2^16, since the NIC's counter restarts at 0.
    pub(super) fn reset(self) {
        let SendCounters {
            produced,
            rung,
            completed,
            reports_pushed,
            reports_ready,
            ..
        } = self.counters;
        for _ in reports_ready.get()..reports_pushed.get() {
            self.complete_report(Some(CompletionError::FLUSHED));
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
            // The NIC reads the doorbell record when it recovers a lost doorbell, which may be at
            // any time. So the record is written after the WQEs, and the doorbell is rung after the
            // record.
            let record = DoorbellRecord::at(self.descriptor.record);
            // SAFETY: the host made this record for this ring, and the WQEs are whole and published.
            unsafe { record.write(u32::from(produced as u16).to_be()) };
            fence::publish();
            // SAFETY: the WQEs are published, and their writers vouched for their memory.
            route.through(|| unsafe { raw::ring_send(queue, produced as u16) });
        }
    }

    #[inline(always)]
    pub(super) fn has_work(self) -> bool {
        self.counters.reports_taken != self.counters.reports_ready || self.counters.made_room.get()
    }

    #[inline(always)]
    pub(super) fn is_sending(self) -> bool {
        self.counters.produced != self.counters.completed
    }
}
