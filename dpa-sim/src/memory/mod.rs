//! The address space of one process, and what is known of each of its bytes.
//!
//! Memory is kept in 64-byte [`Line`]s that come into being when first touched, so untouched heap
//! costs nothing. One table lookup leads from an address to its line, and an address that no
//! allocation holds never gets one: the lookup is also the bounds check.

mod dma;
mod flow;
mod heap;
mod history;
mod line;
mod locks;
mod stack;
#[cfg(test)]
mod tests;
mod visibility;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

pub(crate) use dma::{Observed, Unmapped};
pub(crate) use flow::Flow;
pub(crate) use heap::Owner;
pub(crate) use history::{Cell, History, Moment, Reading, Serial, Store};
pub(crate) use line::{Arrival, Kind, LINE, Line, LineId, Piece, byte_mask, pieces};
pub(crate) use locks::Hold;
pub(crate) use visibility::{Stores, Stream, Unpublished};

/// Each gibibyte of the address space has its own table.
const REGION_BITS: u32 = 30;
const REGIONS: usize = 8;

pub(crate) const CODE: Range<u64> = 0x4000_0000..0x4800_0000;
pub(crate) const DATA: Range<u64> = 0x8000_0000..0x8800_0000;
/// Above 4 GiB, so that a pointer cut to 32 bits faults.
pub(crate) const HEAP: Range<u64> = 0x1_4000_0000..0x1_8000_0000;
/// Stacks and thread contexts.
pub(crate) const THREADS: Range<u64> = 0x1_c000_0000..0x2_0000_0000;

/// A run of whole lines that may be accessed.
#[derive(Clone, Copy, Debug)]
struct Span {
    len: u64,
    kind: Kind,
    /// What the untouched lines hold. `None` if nothing has written them.
    fill: Option<u8>,
    /// Overrides `fill` at the span's start.
    repeated: Repeated,
    owner: Owner,
}

/// The first `len` bytes of a span, which were written with copies of one line, as an empty CQ is.
#[derive(Clone, Copy, Debug)]
struct Repeated {
    line: [u8; LINE as usize],
    len: u64,
}

impl Repeated {
    const NONE: Self = Self {
        line: [0; LINE as usize],
        len: 0,
    };
}

pub(crate) struct Memory {
    /// Its process has died, so the NIC serves none of its queues.
    pub(crate) is_dead: bool,
    /// Each entry is a [`LineId`]. As plain numbers, they can be allocated as untouched pages of zeros.
    tables: [Vec<u32>; REGIONS],
    /// The first line stands for every one that does not exist, and allows no access.
    lines: Vec<Line>,
    spare_lines: Vec<LineId>,
    spans: BTreeMap<u64, Span>,
    /// What memory holds before anything writes it.
    garbage: u64,
    heap: heap::Heap,
    /// By [`Owner`].
    recently_freed: [VecDeque<Range<u64>>; 2],
    visibility: visibility::Visibility,
    /// Empty unless threads race on harsh hardware.
    pub(crate) history: History,
    locks: locks::Locks,
}

impl Memory {
    pub(crate) fn new(garbage: u64) -> Self {
        Self {
            is_dead: false,
            tables: Default::default(),
            lines: vec![Line::new(0, Kind::Absent)],
            spare_lines: Vec::new(),
            spans: BTreeMap::new(),
            garbage,
            heap: heap::Heap::default(),
            recently_freed: Default::default(),
            visibility: visibility::Visibility::default(),
            history: History::default(),
            locks: locks::Locks::default(),
        }
    }

    /// The line of `address`, or the absent one if it has not been touched.
    #[inline(always)]
    pub(crate) fn find(&self, address: u64) -> LineId {
        let (region, index) = position(address);
        let table = self.tables.get(region);
        table
            .and_then(|table| table.get(index))
            .map_or(LineId::ABSENT, |&id| LineId(id))
    }

    #[inline(always)]
    pub(crate) fn line(&self, id: LineId) -> &Line {
        &self.lines[id.index()]
    }

    #[inline(always)]
    pub(crate) fn line_mut(&mut self, id: LineId) -> &mut Line {
        &mut self.lines[id.index()]
    }

    /// The line of `address`, if an allocation holds it.
    #[inline]
    pub(crate) fn touch(&mut self, address: u64) -> Option<LineId> {
        match self.find(address) {
            LineId::ABSENT => self.create_line(address),
            id => Some(id),
        }
    }

    #[cold]
    fn create_line(&mut self, address: u64) -> Option<LineId> {
        let line = self.fresh_line(address)?;
        let id = self
            .spare_lines
            .pop()
            .unwrap_or(LineId::new(self.lines.len()));
        match self.lines.get_mut(id.index()) {
            Some(spare) => *spare = line,
            None => self.lines.push(line),
        }
        let (region, index) = position(address);
        let table = &mut self.tables[region];
        if table.len() <= index {
            let doubled = (2 * table.len()).min((1 << REGION_BITS) / LINE as usize);
            *table = grown(table, doubled.max(index + 1));
        }
        table[index] = id.0;
        Some(id)
    }

    fn fresh_line(&self, address: u64) -> Option<Line> {
        let (start, span) = self.span(address)?;
        let mut line = Line::new(address & !(LINE - 1), span.kind);
        match span.fill {
            _ if address - start < span.repeated.len => {
                (line.data, line.defined) = (span.repeated.line, u64::MAX)
            }
            Some(byte) => (line.data, line.defined) = ([byte; LINE as usize], u64::MAX),
            None => line.forget(self.garbage),
        }
        Some(line)
    }

    fn span(&self, address: u64) -> Option<(u64, &Span)> {
        let (&start, span) = self.spans.range(..=address).next_back()?;
        (address - start < span.len).then_some((start, span))
    }

    /// Whether one allocation holds all of these bytes.
    pub(crate) fn holds(&self, address: u64, len: u64) -> bool {
        self.span(address)
            .is_some_and(|(start, span)| len <= start + span.len - address)
    }

    /// Makes the lines that `range` touches accessible.
    pub(crate) fn map(&mut self, range: Range<u64>, kind: Kind, fill: Option<u8>) {
        let start = range.start & !(LINE - 1);
        let len = range.end.next_multiple_of(LINE) - start;
        self.spans.insert(
            start,
            Span {
                len,
                kind,
                fill,
                repeated: Repeated::NONE,
                owner: Owner::System,
            },
        );
    }

    pub(crate) fn unmap(&mut self, start: u64) {
        if let Some(span) = self.spans.remove(&start) {
            self.discard_lines(start..start + span.len);
        }
    }

    /// `range` without its tail beyond the end of its table, where no line has been touched.
    fn within_table(&self, range: Range<u64>) -> Range<u64> {
        let (region, index) = position(range.start);
        let lines = self.tables[region].len().saturating_sub(index) as u64;
        range.start..range.end.min(range.start + lines * LINE)
    }

    fn discard_lines(&mut self, range: Range<u64>) {
        for address in self.within_table(range).step_by(LINE as usize) {
            let id = self.find(address);
            if id != LineId::ABSENT {
                self.publish(id);
                self.supersede(id);
                let (region, index) = position(address);
                self.tables[region][index] = LineId::ABSENT.0;
                self.spare_lines.push(id);
            }
        }
    }

    /// Lets no load of a line miss what is about to be done to it from outside the threads.
    #[inline(always)]
    fn supersede(&mut self, id: LineId) {
        if !self.history.is_empty() {
            std::hint::cold_path();
            self.history.overwrite(id);
        }
    }

    /// Reads as a debugger does: what threads see, with no check and no effect.
    pub(crate) fn peek(&self, address: u64, out: &mut [u8]) -> Result<(), Unmapped> {
        for piece in pieces(address, out.len()) {
            let data = match self.find(piece.address) {
                LineId::ABSENT => {
                    self.fresh_line(piece.address)
                        .ok_or(Unmapped(piece.address))?
                        .data
                }
                id => self.line(id).data,
            };
            out[piece.in_buffer()].copy_from_slice(&data[piece.in_line()]);
        }
        Ok(())
    }

    pub(crate) fn peek_u64(&self, address: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        self.peek(address, &mut bytes).ok()?;
        Some(u64::from_le_bytes(bytes))
    }

    /// Every allocation, in order.
    pub(crate) fn allocations(&self) -> impl Iterator<Item = (Range<u64>, Kind)> {
        self.spans
            .iter()
            .map(|(&start, span)| (start..start + span.len, span.kind))
    }

    /// An allocation without the tail that nothing has touched, unless that was set to other than zero.
    pub(crate) fn touched_part(&self, all: Range<u64>) -> Range<u64> {
        let span = &self.spans[&all.start];
        if span.fill.is_some_and(|byte| byte != 0) {
            return all;
        }
        let last = (all.start / LINE..all.end / LINE)
            .rfind(|line| self.find(line * LINE) != LineId::ABSENT);
        let end = last.map_or(all.start, |line| (line + 1) * LINE);
        all.start..end.max(all.start + span.repeated.len)
    }

    /// Says where an address lies, in words that follow "which is".
    pub(crate) fn describe(&self, address: u64) -> String {
        const NEAR: u64 = 16 << 10;
        let name = |start: u64, span: &Span| match span.kind {
            Kind::Heap | Kind::Record => {
                format!("the heap block of {} bytes at {start:#x}", span.len)
            }
            Kind::ReadOnly => "the image's code and constants".to_owned(),
            Kind::Context => "a thread's context".to_owned(),
            _ if THREADS.contains(&start) => "a thread's stack".to_owned(),
            _ => "the image's data".to_owned(),
        };
        if let Some((start, span)) = self.span(address) {
            return format!("at offset {} of {}", address - start, name(start, span));
        }
        if let Some(block) = self
            .recently_freed
            .iter()
            .flatten()
            .find(|block| block.contains(&address))
        {
            let (start, len) = (block.start, block.end - block.start);
            return format!("in the freed heap block of {len} bytes at {start:#x}");
        }
        let below = self.spans.range(..=address).next_back();
        let below = below
            .map(|(&start, span)| (address - start - span.len, "past the end of", start, span));
        let above = self.spans.range(address..).next();
        let above = above.map(|(&start, span)| (start - address, "before", start, span));
        match below.into_iter().chain(above).min_by_key(|near| near.0) {
            Some((distance, side, start, span)) if distance < NEAR.max(span.len) => {
                format!("{distance} bytes {side} {}", name(start, span))
            }
            _ => "in no allocation".to_owned(),
        }
    }
}

/// A longer copy of `table`. Resizing would write every entry, and so make the pages for untouched
/// buffers resident.
fn grown(table: &[u32], len: usize) -> Vec<u32> {
    let mut grown = vec![0; len];
    for (new, &old) in grown.iter_mut().zip(table).filter(|(_, old)| **old != 0) {
        *new = old;
    }
    grown
}

/// The table of an address, and its place in it.
#[inline(always)]
fn position(address: u64) -> (usize, usize) {
    let offset = address & ((1 << REGION_BITS) - 1);
    ((address >> REGION_BITS) as usize, (offset / LINE) as usize)
}
