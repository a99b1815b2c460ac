//! Reading a CQ's ring.
//!
//! An array of compressed completions stands for as many slots as it has entries. Those slots are
//! ours until the record frees them, so the array is spread out over them as soon as it is seen.
//! Every reader then meets one entry a slot, and no skipped slot keeps a stale validity count.

use core::ops::Range;

use dpa_abi::cqe::{Cqe, Mini, MiniFormat, Opcode};
use dpa_abi::{CqNumber, descriptor};
use zerocopy::{FromBytes, Immutable, KnownLayout};

use crate::crash;
use crate::raw::{self, Route, fence};

/// Bits of an entry's last two bytes, loaded as one little-endian number.
mod tail {
    pub(super) const VALIDITY: u16 = 0x00ff;
    pub(super) const OWNER: u16 = 0x0100;
    pub(super) const FORMAT: u16 = 0x0c00;
    pub(super) const ARRAY: u16 = FORMAT;
    /// Marks an entry that was spread from an array. The NIC uses this format only on CQs with
    /// 128-byte entries, which libflexio never makes.
    pub(super) const SPREAD: u16 = 0x0800;
    pub(super) const OPCODE_SHIFT: u32 = 12;
    pub(super) const OPCODE: u16 = 0xf << OPCODE_SHIFT;
    pub(super) const RECEIVED: u16 = (super::Opcode::RECEIVED.0 as u16) << OPCODE_SHIFT;

    /// What a successful receive has on `lap`, under either rule of ownership.
    pub(super) const fn received_on(lap: u64) -> u16 {
        RECEIVED | (lap as u16 & VALIDITY) | (lap as u16 & 1) << 8
    }
}

/// A slot that an array has been spread to. Its length, its WQE counter and its tail are where a
/// plain entry has them.
#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Spread {
    stale: [u64; 4],
    mini: u64,
    /// The mini again, with only the length in its second half.
    length: u64,
    more_stale: [u32; 3],
    counter_and_tail: u32,
}

#[repr(C)]
pub(crate) struct CompletionRing {
    consumed: u64,
    next: *mut Cqe,
    first: *mut Cqe,
    end: *mut Cqe,
    record: *mut u32,
    number: CqNumber,
    route: Route,
    /// The `received_bits` of a successful receive on this lap.
    expected: u16,
    /// The bits of the tail that say "ready".
    ready_bits: u16,
    /// The bits that say "ready, successful and not an array".
    received_bits: u16,
    /// The owner bit of this lap.
    owner: u8,
    log_depth: u16,
    mini_format: Option<MiniFormat>,
}

impl CompletionRing {
    pub(crate) fn new(descriptor: &descriptor::CompletionQueue) -> Self {
        let first = descriptor.ring.0 as *mut Cqe;
        let ready_bits = if descriptor.compressed != 0 {
            tail::VALIDITY
        } else {
            tail::OWNER
        };
        Self {
            next: first,
            first,
            end: first.wrapping_add(1 << descriptor.log_depth),
            record: descriptor.record.0 as *mut u32,
            consumed: 0,
            number: descriptor.number,
            route: Route(descriptor.route),
            expected: tail::RECEIVED,
            ready_bits,
            received_bits: ready_bits | tail::OPCODE | (tail::FORMAT & !tail::SPREAD),
            owner: 0,
            log_depth: descriptor.log_depth,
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

    /// The compressed completion that `cqe` was spread from, if it was.
    #[inline(always)]
    pub(crate) fn mini_of(&self, cqe: &Cqe) -> Option<Mini> {
        let format = self
            .mini_format
            .filter(|_| u16::from(cqe.format()) << 10 == tail::SPREAD)?;
        let spread: &Spread = zerocopy::transmute_ref!(cqe);
        Some(Mini::new(format, spread.mini.to_ne_bytes()))
    }

    #[inline(always)]
    fn tail_of(entry: *const Cqe) -> u16 {
        // SAFETY: every caller passes an entry of the ring. The NIC may be writing it, hence volatile.
        unsafe {
            entry
                .byte_add(Cqe::TAIL_OFFSET)
                .cast::<u16>()
                .read_volatile()
        }
    }

    #[inline(always)]
    fn matches(&self, tail: u16, bits: u16) -> bool {
        (tail ^ self.expected) & bits == 0
    }

    #[inline(always)]
    pub(crate) fn is_ready(&self) -> bool {
        self.matches(Self::tail_of(self.next), self.ready_bits)
    }

    /// Moves past `count` entries that do not cross the ring's end.
    #[inline(always)]
    pub(crate) fn consume(&mut self, count: usize) {
        self.consumed += count as u64;
        self.next = self.next.wrapping_add(count);
        if self.next == self.end {
            core::hint::cold_path();
            self.next = self.first;
            self.owner ^= 1;
            self.expected = tail::received_on(self.consumed >> self.log_depth) & self.received_bits;
        }
    }

    /// Takes the next entry. If it is compressed, its WQE counter is `wqe_counter`.
    ///
    /// The entry stays readable until [`release`](Self::release).
    #[inline(always)]
    pub(crate) fn take(&mut self, wqe_counter: u16) -> Option<*const Cqe> {
        let entry = self.next;
        let tail = Self::tail_of(entry);
        if !self.matches(tail, self.ready_bits) {
            return None;
        }
        fence::acquire();
        if tail & tail::FORMAT == tail::ARRAY {
            self.spread(entry, wqe_counter);
            fence::publish();
        }
        self.consume(1);
        Some(entry)
    }

    /// Takes the next entry of an Ethernet send queue's own CQ, frees it, and gives its WQE's index.
    #[inline(always)]
    pub(crate) fn take_send(&mut self) -> Option<u16> {
        // SAFETY: the head is in the ring. The NIC may be writing it, hence volatile.
        let last_byte = unsafe {
            self.next
                .cast::<u8>()
                .add(Cqe::TAIL_OFFSET + 1)
                .read_volatile()
        };
        // A successful send has opcode 0, so one comparison says "ready" and "successful".
        let sent = last_byte & ((tail::OPCODE | tail::OWNER) >> 8) as u8 == self.owner;
        if !sent && last_byte & 1 != self.owner {
            return None;
        }
        fence::acquire();
        // SAFETY: the entry is ready, and the NIC leaves it alone until the record frees it.
        let cqe = unsafe { &*self.next };
        if !sent {
            crash::queue_failed(cqe);
        }
        let index = cqe.wqe_counter();
        self.consume(1);
        self.release();
        Some(index)
    }

    /// Counts the successful receives at the head, up to `limit`, which is not 0 and does not cross
    /// the ring's end. It reads only tails: the caller fences once for them all.
    #[inline(always)]
    pub(crate) fn scan_received(&self, limit: usize) -> usize {
        let stop = raw::opaque(self.next.wrapping_add(limit));
        let mut entry = self.next;
        while Self::tail_of(entry) & self.received_bits == self.expected {
            entry = raw::opaque(entry.wrapping_add(1));
            if entry == stop {
                break;
            }
        }
        (entry.addr() - self.next.addr()) / size_of::<Cqe>()
    }

    /// Spreads the arrays among the entries that a [scan](Self::scan_received) would reach.
    #[inline]
    pub(crate) fn spread_arrays(&mut self, limit: usize) {
        let (from, stop) = (self.next, self.next.wrapping_add(limit));
        // An array's length is in its tail, so one fence serves for all that are ready.
        let width = |tail: u16| match tail & tail::FORMAT {
            tail::ARRAY => usize::from(tail >> tail::OPCODE_SHIFT) + 1,
            _ => usize::from(tail & tail::OPCODE == tail::RECEIVED),
        };
        let (mut end, mut first_array) = (from, None);
        while end < stop {
            let tail = Self::tail_of(end);
            if !self.matches(tail, self.ready_bits) || width(tail) == 0 {
                break;
            }
            first_array = first_array.or((tail & tail::FORMAT == tail::ARRAY).then_some(end));
            end = end.wrapping_add(width(tail));
        }
        let Some(mut entry) = first_array else { return };
        fence::acquire();
        while entry < end {
            let tail = Self::tail_of(entry);
            if tail & tail::FORMAT == tail::ARRAY {
                // A receive queue with a CQ of its own completes one WQE an entry.
                self.spread(entry, self.counter_of(entry) as u16);
            }
            entry = entry.wrapping_add(width(tail));
        }
        // These stores must reach memory before the record lets the NIC write the same slots.
        fence::publish();
    }

    fn counter_of(&self, entry: *const Cqe) -> u64 {
        self.consumed + ((entry as usize - self.next as usize) / size_of::<Cqe>()) as u64
    }

    /// Rewrites the ready, fenced array at `array` as one entry a slot.
    #[inline(always)]
    fn spread(&mut self, array: *mut Cqe, wqe_counter: u16) {
        // SAFETY: the NIC leaves a ready entry alone until the record frees it.
        let whole = unsafe { &*array };
        let count = whole
            .mini_array()
            .and_then(|array| array.minis())
            .map(<[_]>::len);
        let count = count.filter(|&count| count <= 1 << self.log_depth);
        let (Some(count), Some(format)) = (count, self.mini_format) else {
            crash::queue_failed(whole)
        };
        let length_bits = u64::from(Mini::new(format, [0xff; 8]).byte_count()).to_be();
        let fill = |slots: *mut Cqe, minis: Range<usize>, lap: u64| {
            let tail = tail::received_on(lap) | tail::SPREAD;
            // In the top half of a number, where the counter wraps by itself.
            let mut last_word = u64::from(wqe_counter.wrapping_add(minis.end as u16)) << 48
                | u64::from(tail.swap_bytes()) << 32;
            let (first, mut mini) = (
                array.cast::<u64>().wrapping_add(minis.start),
                array.cast::<u64>().wrapping_add(minis.end),
            );
            let mut slot = slots.cast::<Spread>().wrapping_add(minis.len());
            // Backwards, so that the array's own slot is the last to be overwritten.
            loop {
                (mini, slot) = (raw::opaque(mini.wrapping_sub(1)), slot.wrapping_sub(1));
                last_word = last_word.wrapping_sub(1 << 48);
                // SAFETY: the array holds these minis, and its slots are ours until they are freed.
                unsafe {
                    let bytes = mini.read();
                    ((*slot).mini, (*slot).length) = (bytes, bytes & length_bits);
                    (*slot).counter_and_tail = last_word.swap_bytes() as u32;
                }
                if mini == first {
                    break;
                }
            }
        };
        // No reader starts at an array that lies beyond the ring's end.
        let lap = self.consumed >> self.log_depth;
        let before_end = count.min((self.end.addr() - array.addr()) / size_of::<Cqe>());
        if before_end < count {
            core::hint::cold_path();
            fill(self.first, before_end..count, lap + 1);
        }
        fill(array, 0..before_end, lap);
    }

    /// Gives the consumed slots back. The NIC sees it after the next publishing fence.
    #[inline(always)]
    pub(crate) fn release(&self) {
        // The same as masking and then swapping, in one instruction less.
        let word = ((self.consumed << 40).swap_bytes() << 8) as u32;
        // SAFETY: the host made this record for this CQ, and the NIC only reads it.
        unsafe { self.record.write_volatile(word) }
    }

    /// Must follow [`release`](Self::release) and a publishing fence.
    #[inline(always)]
    pub(crate) fn arm(&self) {
        // SAFETY: the CQ is this thread's, and its record has been published.
        self.route
            .through(|| unsafe { raw::arm(self.number, self.consumed as u32) });
    }
}
