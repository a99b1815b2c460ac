//! The heap's allocator.

use std::ops::Range;

use super::{HEAP, Kind, LINE, LineId, Memory, Repeated, Span};
use crate::rng::Rng;

/// The gap around a block, in which a stray access faults, once the heap is too crowded for more.
const RED_ZONE: u64 = 256;
const MEBIBYTE: u64 = 1 << 20;
/// The parts of the heap for the library's blocks, for the program's, and for its largest. Each is
/// gone round on its own, so that no number of calls brings a freed block's address back, and the
/// wide gaps between small blocks leave room for large ones.
const ZONES: [Range<u64>; 3] = [
    HEAP.start..HEAP.start + 4 * MEBIBYTE,
    HEAP.start + 4 * MEBIBYTE..HEAP.start + 128 * MEBIBYTE,
    HEAP.start + 128 * MEBIBYTE..HEAP.end,
];
const LARGE_BLOCK: u64 = 16 * MEBIBYTE;
/// The firmware gives heap in steps of this size.
const GROWTH: u64 = 8 << 20;
/// In a smaller block, repeated lines cost too little to be worth noting.
const LEAST_REPEATED_BLOCK: u64 = 64 << 10;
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
    /// Where the next search of each zone starts. Going round keeps a freed block unused for long.
    cursors: [u64; ZONES.len()],
    used: u64,
    peak: u64,
}

impl Memory {
    pub(crate) fn allocate(&mut self, size: u64, owner: Owner) -> Option<u64> {
        let len = size
            .checked_next_multiple_of(LINE)
            .filter(|&len| len <= HEAP.end - HEAP.start)?;
        let (zone, gap) = match owner {
            Owner::System => (0, 4096),
            Owner::Caller if len < LARGE_BLOCK => (1, len.max(32 << 10)),
            Owner::Caller => (2, LARGE_BLOCK),
        };
        // With even gaps, one wrong stride would lead from any block to the next.
        let gap = gap + Rng::new(self.garbage ^ self.heap.cursors[zone]).below(gap / 2);
        // A gap is given up only where a card would have room without one.
        let searches = [
            (zone, self.heap.cursors[zone].max(ZONES[zone].start), gap),
            (zone, ZONES[zone].start, gap),
            (2, self.heap.cursors[2].max(ZONES[2].start), RED_ZONE),
            (2, HEAP.start, RED_ZONE),
            (2, HEAP.start, 0),
        ];
        let (start, zone, gap) = searches.into_iter().find_map(|(zone, from, gap)| {
            Some((self.find_gap(from..ZONES[zone].end, len, gap)?, zone, gap))
        })?;
        self.spans.insert(
            start,
            Span {
                len,
                kind: Kind::Heap,
                fill: None,
                repeated: Repeated::NONE,
                owner,
            },
        );
        self.heap.cursors[zone] = start + len + gap;
        self.heap.used += len;
        self.heap.peak = self.heap.peak.max(self.heap.used);
        Some(start)
    }

    /// As libflexio does, it aligns a block to its size, rounded up to a power of two.
    fn find_gap(&self, within: Range<u64>, len: u64, red_zone: u64) -> Option<u64> {
        let aligned = |address: u64| address.next_multiple_of(len.next_power_of_two());
        let from = within.start.max(HEAP.start + red_zone);
        let around = self.spans.range(HEAP.start..from).next_back();
        let mut start = aligned(from);
        for (&next, span) in around
            .into_iter()
            .chain(self.spans.range(from.min(HEAP.end)..HEAP.end))
        {
            if start + len + red_zone <= next || start >= within.end {
                break;
            }
            start = start.max(aligned(next + span.len + red_zone));
        }
        (start + len <= within.end).then_some(start)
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
            let freed = &mut self.recently_freed[span.owner as usize];
            freed.truncate(REMEMBERED_FREES - 1);
            freed.push_front(start..start + span.len);
            self.unmap(start);
        }
    }

    /// Sets a whole block that nothing has touched, at no cost. Returns whether these bytes are one.
    pub(crate) fn fill_untouched(&mut self, start: u64, len: u64, byte: u8) -> bool {
        let end = start + len;
        let mut lines = self.within_table(start..end).step_by(LINE as usize);
        let is_untouched = lines.all(|address| self.find(address) == LineId::ABSENT);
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
            .and_modify(|span| (span.fill, span.repeated) = (Some(byte), Repeated::NONE));
        true
    }

    /// Writes `bytes` at no cost, if they are an untouched line that continues the [`Repeated`] start of
    /// a large block. Returns whether they are.
    #[inline]
    pub(super) fn repeat_line(&mut self, address: u64, bytes: &[u8]) -> bool {
        let Ok(&line) = <&[u8; LINE as usize]>::try_from(bytes) else {
            return false;
        };
        if self.find(address) != LineId::ABSENT {
            return false;
        }
        let Some((&start, span)) = self.spans.range_mut(..=address).next_back() else {
            return false;
        };
        let Repeated { line: first, len } = span.repeated;
        let continues = span.owner == Owner::Caller
            && span.len >= LEAST_REPEATED_BLOCK
            && address == start + len
            && len < span.len
            && (len == 0 || line == first);
        if continues {
            span.repeated = Repeated {
                line,
                len: len + LINE,
            };
        }
        continues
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
