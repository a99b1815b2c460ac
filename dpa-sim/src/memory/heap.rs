//! The heap's allocator.

use std::ops::Range;

use super::{HEAP, Kind, LINE, Memory, Span};

/// The gap after each block, in which an overrun faults.
const RED_ZONE: u64 = 256;
/// The firmware gives heap in steps of this size.
const GROWTH: u64 = 8 << 20;
const REMEMBERED_FREES: usize = 256;

/// Who must free an allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Owner {
    /// The library or the RTOS.
    System,
    /// The host program.
    Caller,
}

#[derive(Default)]
pub(super) struct Heap {
    /// Where the next search starts. Going round the heap keeps a freed block unused for long.
    cursor: u64,
    used: u64,
    peak: u64,
}

impl Memory {
    pub(crate) fn allocate(&mut self, size: u64, owner: Owner) -> Option<u64> {
        let len = size
            .checked_next_multiple_of(LINE)
            .filter(|&len| len <= HEAP.end - HEAP.start)?;
        // A red zone is given up only where a card would have room without one.
        let start = [(self.heap.cursor, RED_ZONE), (0, RED_ZONE), (0, 0)]
            .into_iter()
            .find_map(|(from, red_zone)| self.find_gap(from, len, red_zone))?;
        self.spans.insert(
            start,
            Span {
                len,
                kind: Kind::Heap,
                fill: None,
                owner,
            },
        );
        self.heap.cursor = start + len + RED_ZONE;
        self.heap.used += len;
        self.heap.peak = self.heap.peak.max(self.heap.used);
        Some(start)
    }

    /// As libflexio does, it aligns a block to its size, rounded up to a power of two.
    fn find_gap(&self, from: u64, len: u64, red_zone: u64) -> Option<u64> {
        let aligned = |address: u64| address.next_multiple_of(len.next_power_of_two());
        let from = from.max(HEAP.start + red_zone);
        let around = self.spans.range(HEAP.start..from).next_back();
        let mut start = aligned(from);
        for (&next, span) in around
            .into_iter()
            .chain(self.spans.range(from.min(HEAP.end)..HEAP.end))
        {
            if start + len + red_zone <= next {
                break;
            }
            start = start.max(aligned(next + span.len + red_zone));
        }
        (start + len <= HEAP.end).then_some(start)
    }

    /// The block that the host program was given at `start`.
    pub(crate) fn block(&self, start: u64) -> Option<Range<u64>> {
        let span = self
            .spans
            .get(&start)
            .filter(|span| span.owner == Owner::Caller)?;
        Some(start..start + span.len)
    }

    pub(crate) fn free(&mut self, start: u64) {
        if let Some(span) = self.spans.get(&start) {
            self.heap.used -= span.len;
            self.recently_freed.truncate(REMEMBERED_FREES - 1);
            self.recently_freed.push_front(start..start + span.len);
            self.unmap(start);
        }
    }

    /// Sets a whole block that nothing has touched, at no cost. Returns whether these bytes are one.
    pub(crate) fn fill_untouched(&mut self, start: u64, len: u64, byte: u8) -> bool {
        let end = start + len;
        let mut lines = self.within_table(start..end).step_by(LINE as usize);
        let is_untouched = lines.all(|address| self.find(address) == super::LineId::ABSENT);
        let is_whole = |span: &Span| span.len == len.next_multiple_of(LINE);
        if !is_untouched || !self.spans.get(&start).is_some_and(is_whole) {
            return false;
        }
        // The bytes that the block was rounded up by stay as they are.
        let tail = (len % LINE) as usize;
        self.write(end - tail as u64, &[byte; LINE as usize][..tail])
            .expect("the block holds these bytes");
        self.spans
            .entry(start)
            .and_modify(|span| span.fill = Some(byte));
        true
    }

    /// The sizes of the blocks that the host program holds.
    pub(crate) fn caller_blocks(&self) -> impl Iterator<Item = u64> {
        self.spans
            .values()
            .filter(|span| span.owner == Owner::Caller)
            .map(|span| span.len)
    }

    /// How much heap the firmware has given.
    pub(crate) fn heap_granted(&self) -> u64 {
        self.heap.peak.max(1).next_multiple_of(GROWTH)
    }
}
