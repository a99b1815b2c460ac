//! One cache line, and the arithmetic of cutting an access into lines.

use std::num::NonZeroU32;
use std::ops::Range;

use super::Stream;
use crate::ids::Stamp;
use crate::ids::ThreadId;
use crate::report::Site;

pub(crate) const LINE: u64 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct LineId(pub(super) u32);

impl LineId {
    pub(crate) const ABSENT: Self = Self(0);

    pub(super) fn new(index: usize) -> Self {
        Self(index as u32)
    }

    #[inline(always)]
    pub(super) fn index(self) -> usize {
        self.0 as usize
    }
}

/// What a store to a line involves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Absent,
    ReadOnly,
    /// Statics and stacks, which only threads can reach.
    Private,
    /// A part of a stack that holds no frame: its thread sleeps, or has not got so far down.
    IdleStack,
    /// The NIC and the host see a store only once it is published.
    Heap,
    /// Heap that holds a doorbell record.
    Record,
    /// A thread's context, of which only a part is writable.
    Context,
}

/// A write by the NIC that a thread may read only after seeing its completion, and a fence.
#[derive(Clone, Copy, Debug)]
#[repr(Rust, packed(4))]
pub(crate) struct Arrival {
    pub(crate) stream: Stream,
    /// The completion's place among all that the process has had. The first is 1.
    pub(crate) order: u64,
}

/// Sixty-four bytes and their state. Bit `n` of a mask stands for byte `n`.
///
/// With many threads, the simulator's speed is that of fetching these. So one fills exactly a pair
/// of the host's cache lines.
#[derive(Clone, Debug)]
#[repr(C, align(128))]
pub(crate) struct Line {
    /// What threads see.
    pub(crate) data: [u8; LINE as usize],
    /// The bytes that something has written.
    pub(crate) defined: u64,
    /// The bytes that threads have stored and not published.
    pub(crate) dirty: u64,
    stamp: Stamp,
    /// The write by the NIC that no thread has read yet.
    pub(crate) arrival: Option<Arrival>,
    /// The address, in lines.
    number: u32,
    pub(super) writing_thread: ThreadId,
    /// Code lies below 4 GiB.
    pub(super) writing_pc: u32,
    /// Where the published bytes are kept while they differ from `data`, counted from 1.
    pub(super) published: Option<NonZeroU32>,
    /// The offset and the length of `arrival`. Two buffers may share a line.
    pub(super) arrived: (u8, u8),
    pub(crate) kind: Kind,
    has_stamp: bool,
    /// What the NIC last wrote here.
    pub(crate) holds_cqe: bool,
    pub(crate) holds_frame: bool,
    /// Bit `n` says that a doorbell record has a counter at byte `4 * n`.
    pub(super) records: u16,
}

const _: () = assert!(size_of::<Line>() == 128);

impl Line {
    pub(super) fn new(address: u64, kind: Kind) -> Self {
        Self {
            data: [0; LINE as usize],
            defined: 0,
            dirty: 0,
            stamp: Stamp::default(),
            arrival: None,
            number: (address / LINE) as u32,
            writing_thread: ThreadId::default(),
            writing_pc: 0,
            published: None,
            arrived: (0, 1),
            kind,
            has_stamp: false,
            holds_cqe: false,
            holds_frame: false,
            records: 0,
        }
    }

    pub(crate) fn address(&self) -> u64 {
        u64::from(self.number) * LINE
    }

    /// The last store by a thread. Its `pc` is 0 once something else has written the line.
    pub(crate) fn writer(&self) -> Site {
        Site {
            thread: self.writing_thread,
            pc: self.writing_pc.into(),
        }
    }

    /// The stamp of the frame that these bytes came from.
    #[inline]
    pub(crate) fn stamp(&self) -> Option<Stamp> {
        self.has_stamp.then_some(self.stamp)
    }

    #[inline]
    pub(super) fn set_stamp(&mut self, stamp: Option<Stamp>) {
        (self.has_stamp, self.stamp) = (stamp.is_some(), stamp.unwrap_or_default());
    }

    /// Whether the byte at `offset` belongs to the counter of a doorbell record.
    pub(crate) fn has_record_at(&self, offset: usize) -> bool {
        self.records >> (offset / 4) & 1 != 0
    }

    /// The bytes of `arrival`.
    #[inline]
    pub(crate) fn arrived(&self) -> u64 {
        byte_mask(self.arrived.0.into(), self.arrived.1.into())
    }

    pub(super) fn forget(&mut self, garbage: u64) {
        self.defined = 0;
        self.data.as_chunks_mut().0.fill(garbage.to_le_bytes());
    }

    #[inline(always)]
    pub(crate) fn get<const N: usize>(&self, offset: usize) -> u64 {
        let mut bytes = [0; 8];
        bytes[..N].copy_from_slice(&self.data[offset..offset + N]);
        u64::from_le_bytes(bytes)
    }

    #[inline(always)]
    pub(crate) fn set<const N: usize>(&mut self, offset: usize, value: u64) {
        self.data[offset..offset + N].copy_from_slice(&value.to_le_bytes()[..N]);
        self.defined |= byte_mask(offset, N);
    }
}

/// The mask of `len` bytes from `offset`. `len` is from 1 to 64.
#[inline(always)]
pub(crate) fn byte_mask(offset: usize, len: usize) -> u64 {
    (u64::MAX >> (LINE as usize - len)) << offset
}

/// The part of an access that lies in one line.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Piece {
    pub(crate) address: u64,
    done: usize,
    len: usize,
}

impl Piece {
    pub(crate) fn in_buffer(&self) -> Range<usize> {
        self.done..self.done + self.len
    }

    pub(crate) fn in_line(&self) -> Range<usize> {
        let offset = (self.address % LINE) as usize;
        offset..offset + self.len
    }

    pub(crate) fn mask(&self) -> u64 {
        byte_mask(self.in_line().start, self.len)
    }

    pub(crate) fn line_address(&self) -> u64 {
        self.address & !(LINE - 1)
    }

    /// The address of the first byte of `mask` in this piece's line.
    pub(crate) fn first_of(&self, mask: u64) -> u64 {
        self.line_address() + u64::from(mask.trailing_zeros())
    }
}

#[inline]
pub(crate) fn pieces(start: u64, len: usize) -> impl Iterator<Item = Piece> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let address = start.wrapping_add(done as u64);
        let piece = Piece {
            address,
            done,
            len: (len - done).min((LINE - address % LINE) as usize),
        };
        done += piece.len;
        (piece.len > 0).then_some(piece)
    })
}
