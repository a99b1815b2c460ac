//! Polling a completion queue (CQ).
//!
//! The NIC writes 64-byte entries (CQEs) round a ring, and one pass round it is a *lap*. A CQE is
//! ready when its last two bytes, its *tail*, name the current lap: by the owner bit, or on a CQ
//! with compression by the validity count. The doorbell record tells the NIC which CQEs it may
//! reuse.

mod decompress;

use dpa_abi::cqe::{Cqe, MiniFormat, Opcode};
use dpa_abi::{CqNumber, descriptor};
use volatile_register::RO;

use crate::crash;
use crate::raw::{self, DoorbellRecord, Route, fence};

/// Bits of `op_own`, a CQE's last byte.
mod op_own {
    pub(super) const OWNER: u8 = 0x01;
    pub(super) const FORMAT: u8 = 0x0c;
    /// The format of a CQE that holds an array of compressed completions.
    pub(super) const ARRAY: u8 = FORMAT;
    /// Marks a CQE that the runtime has decompressed from an array. The NIC uses this format only
    /// on CQs with 128-byte entries, which libflexio never makes.
    pub(super) const DECOMPRESSED: u8 = 0x08;
    pub(super) const OPCODE_SHIFT: u32 = 4;
    pub(super) const OPCODE: u8 = 0xf << OPCODE_SHIFT;
    pub(super) const RECEIVED: u8 = super::Opcode::RECEIVED.0 << OPCODE_SHIFT;

    /// Whether a ready CQE is one successful receive, plain or decompressed.
    #[inline(always)]
    pub(super) fn is_received(byte: u8) -> bool {
        byte & (OPCODE | FORMAT & !DECOMPRESSED) == RECEIVED
    }
}

/// A CQE's validity count and `op_own`, as one 16-bit load reads them.
const fn tail(validity: u8, op_own: u8) -> u16 {
    u16::from_le_bytes([validity, op_own])
}

#[repr(C)]
pub(crate) struct CompletionRing {
    /// How many CQEs have ever been taken: the consumer index.
    consumed: u64,
    /// The head: the next CQE to poll.
    next: *mut Cqe,
    first: *mut Cqe,
    end: *mut Cqe,
    record: DoorbellRecord,
    number: CqNumber,
    route: Route,
    /// The bits of the tail that say "ready": the validity count or the owner bit.
    ready_bits: u32,
    /// The value of those bits in a CQE that was written on this lap.
    ready: u32,
    /// The owner bit of this lap.
    owner: u8,
    /// The `op_own` of a plain, successful receive on this lap.
    received: u8,
    mini_format: Option<MiniFormat>,
    log_depth: u8,
}

impl CompletionRing {
    pub(crate) fn new(descriptor: &descriptor::CompletionQueue) -> Self {
        let first = descriptor.ring.0 as *mut Cqe;
        let ready_bits = if descriptor.compressed != 0 {
            tail(u8::MAX, 0)
        } else {
            tail(0, op_own::OWNER)
        };
        Self {
            next: first,
            first,
            end: first.wrapping_add(1 << descriptor.log_depth),
            record: DoorbellRecord::at(descriptor.record),
            consumed: 0,
            number: descriptor.number,
            route: Route(descriptor.route),
            ready_bits: ready_bits.into(),
            ready: 0,
            owner: 0,
            received: op_own::RECEIVED,
            log_depth: descriptor.log_depth as u8,
            mini_format: MiniFormat::from_code(descriptor.mini_format),
        }
    }

    #[inline(always)]
    pub(crate) fn consumed(&self) -> u64 {
        self.consumed
    }

    pub(crate) fn number(&self) -> CqNumber {
        self.number
    }

    #[inline(always)]
    pub(crate) fn route(&self) -> &Route {
        &self.route
    }

    /// The entry at the head, which may not be ready.
    #[inline(always)]
    pub(crate) fn head(&self) -> *mut Cqe {
        self.next
    }

    #[inline(always)]
    fn read_op_own(entry: *const Cqe) -> u8 {
        // SAFETY: every caller passes an entry of the ring. `RO` is an `UnsafeCell`, so the NIC may
        // write under the reference, which ends with this load.
        unsafe { (*entry.byte_add(Cqe::TAIL_OFFSET + 1).cast::<RO<u8>>()).read() }
    }

    /// Reads the [`tail`] in one load. Two loads could be reordered, and pair this lap's validity
    /// count with the previous lap's `op_own`.
    #[inline(always)]
    fn read_tail(entry: *const Cqe) -> u16 {
        // SAFETY: as in `read_op_own`, and the tail's offset is even.
        unsafe { (*entry.byte_add(Cqe::TAIL_OFFSET).cast::<RO<u16>>()).read() }
    }

    #[inline(always)]
    pub(crate) fn is_ready(&self) -> bool {
        u32::from(Self::read_tail(self.next)) & self.ready_bits == self.ready
    }

    #[inline(always)]
    fn lap(&self) -> u8 {
        (self.consumed >> self.log_depth) as u8
    }

    /// Moves past `count` entries that do not cross the ring's end.
    #[inline(always)]
    pub(crate) fn consume(&mut self, count: usize) {
        self.advance(self.next.wrapping_add(count), count);
    }

    /// As [`consume`](Self::consume), for a caller that has already computed the new head, `next`.
    #[inline(always)]
    pub(crate) fn advance(&mut self, next: *mut Cqe, count: usize) {
        self.consumed += count as u64;
        self.next = next;
        if self.next == self.end {
            core::hint::cold_path();
            self.next = self.first;
            self.owner ^= op_own::OWNER;
            self.received ^= op_own::OWNER;
            self.ready = u32::from(tail(self.lap(), self.owner)) & self.ready_bits;
        }
    }

    /// Takes the next entry. If it is compressed, its WQE counter is `wqe_counter`.
    ///
    /// The entry stays readable until [`release`](Self::release).
    #[inline(always)]
    pub(crate) fn take(&mut self, wqe_counter: u16) -> Option<*const Cqe> {
        let entry = self.next;
        if !self.is_ready() {
            return None;
        }
        fence::acquire();
        if Self::read_op_own(entry) & op_own::FORMAT == op_own::ARRAY {
            self.decompress(entry, wqe_counter);
            fence::publish();
        }
        self.consume(1);
        Some(entry)
    }

    /// Takes and frees the next CQE of a send queue's own CQ. Returns the index of the WQE that
    /// completed.
    #[inline(always)]
    pub(crate) fn take_send(&mut self) -> Option<u16> {
        let op_own = Self::read_op_own(self.next);
        if op_own & op_own::OWNER != self.owner {
            return None;
        }
        fence::acquire();
        // SAFETY: the entry is ready, and the NIC leaves it alone until the record frees it.
        let cqe = unsafe { &*self.next };
        // A successful send has opcode 0.
        if op_own & op_own::OPCODE != 0 {
            crash::queue_failed(cqe);
        }
        let index = cqe.wqe_counter();
        self.consume(1);
        self.release();
        Some(index)
    }

    /// Returns the end of the run of successful receives at the head of a CQ without compression,
    /// going no further than `stop`. It reads only `op_own` bytes, so the caller must issue one
    /// acquire fence before it reads the rest of those CQEs.
    ///
    /// Each CQE costs one comparison, so the scan also stops at a receive that is marked as
    /// solicited.
    #[inline(always)]
    pub(crate) fn scan_received(&self, stop: *mut Cqe) -> *mut Cqe {
        /// The loop is unrolled this many times, since a taken branch is slow.
        const GROUP: usize = 8;
        let received = self.received;
        let differs = |entry: *mut Cqe| Self::read_op_own(entry) != received;
        let mut entry = self.next;
        let last_group = raw::opaque(stop.wrapping_sub(GROUP));
        while entry <= last_group {
            for index in 0..GROUP {
                if differs(entry.wrapping_add(index)) {
                    return raw::opaque(entry.wrapping_add(index));
                }
            }
            entry = raw::opaque(entry.wrapping_add(GROUP));
        }
        while entry != stop && !differs(entry) {
            raw::out_of_line();
            entry = raw::opaque(entry.wrapping_add(1));
        }
        entry
    }

    /// Stores the consumer index in the doorbell record, which frees the consumed CQEs. The NIC
    /// sees it after the next publishing fence.
    #[inline(always)]
    pub(crate) fn release(&self) {
        // The low 24 bits, big-endian. This takes one instruction less than masking and then
        // swapping.
        let word = ((self.consumed << 40).swap_bytes() << 8) as u32;
        // SAFETY: the host made this record for this CQ, and consumed CQEs are no longer borrowed.
        unsafe { self.record.write(word) }
    }

    /// Asks for an event at the next completion. It must follow [`release`](Self::release) and a
    /// publishing fence.
    #[inline(always)]
    pub(crate) fn arm(&self) {
        // SAFETY: the CQ is this thread's, and its record has been published.
        self.route
            .through(|| unsafe { raw::arm(self.number, self.consumed as u32) });
    }
}
