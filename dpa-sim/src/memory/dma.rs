//! Accesses from outside the threads: by the NIC, the host and the loader.

use std::ops::Range;

use super::{Arrival, Line, LineId, Memory, Piece, Unpublished, pieces};
use crate::ids::Stamp;
use crate::report::Site;

/// The first address of an access that no allocation holds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Unmapped(pub(crate) u64);

/// What a read came across.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Observed {
    pub(crate) unpublished: Option<Unpublished>,
    /// The first byte that nothing has written.
    pub(crate) undefined: Option<u64>,
    /// The stamp of the received frame that the bytes are.
    pub(crate) received: Option<Stamp>,
    /// The stamp of the frame that a thread was working on when it stored them.
    pub(crate) derived: Option<Stamp>,
}

impl Memory {
    /// Reads what has been published.
    pub(crate) fn read(&mut self, address: u64, out: &mut [u8]) -> Result<Observed, Unmapped> {
        self.read_lines(address, out.len(), |piece, line| {
            copy(&mut out[piece.in_buffer()], &line[piece.in_line()]);
        })
    }

    /// As [`read`](Self::read), onto the end of `out`.
    #[inline]
    pub(crate) fn append(
        &mut self,
        address: u64,
        len: usize,
        out: &mut Vec<u8>,
    ) -> Result<Observed, Unmapped> {
        self.read_lines(address, len, |piece, line| match piece.in_line() {
            // A whole line needs no call, so it is cheaper to copy one and cut it.
            Range { start: 0, end } => {
                out.extend_from_slice(line);
                out.truncate(out.len() - (line.len() - end));
            }
            part => out.extend_from_slice(&line[part]),
        })
    }

    #[inline(always)]
    fn read_lines(
        &mut self,
        address: u64,
        len: usize,
        mut take: impl FnMut(&Piece, &[u8; super::LINE as usize]),
    ) -> Result<Observed, Unmapped> {
        let mut observed = Observed::default();
        for piece in pieces(address, len) {
            let id = self.touch(piece.address).ok_or(Unmapped(piece.address))?;
            let line = self.line(id);
            take(&piece, self.visibility.published(line));
            let (dirty, undefined) = (line.dirty & piece.mask(), !line.defined & piece.mask());
            if dirty != 0 {
                let store = Unpublished {
                    address: piece.first_of(dirty),
                    site: line.writer(),
                };
                observed.unpublished.get_or_insert(store);
            }
            if undefined != 0 {
                observed.undefined.get_or_insert(piece.first_of(undefined));
            }
            let stamp = if line.holds_frame {
                &mut observed.received
            } else {
                &mut observed.derived
            };
            *stamp = stamp.or(line.stamp());
        }
        Ok(observed)
    }

    /// The published bytes of a ring entry or a record, which lie in one line of a live block.
    #[inline]
    pub(crate) fn read_entry<const N: usize>(&mut self, address: u64) -> [u8; N] {
        let id = self
            .touch(address)
            .expect("a queue's memory is not freed before the queue");
        let offset = (address % super::LINE) as usize;
        let mut entry = [0; N];
        entry.copy_from_slice(&self.visibility.published(self.line(id))[offset..offset + N]);
        entry
    }

    /// Writes, and returns an unpublished store that was overwritten.
    pub(crate) fn write(
        &mut self,
        address: u64,
        bytes: &[u8],
    ) -> Result<Option<Unpublished>, Unmapped> {
        if self.repeat_line(address, bytes) {
            return Ok(None);
        }
        self.write_lines(address, bytes, |line| {
            line.arrival = None;
            line.set_stamp(None);
        })
    }

    pub(crate) fn write_cqe(
        &mut self,
        address: u64,
        cqe: &[u8],
        arrival: Arrival,
    ) -> Option<Unpublished> {
        let mark = |line: &mut Line| {
            (line.arrival, line.holds_cqe, line.holds_frame) = (Some(arrival), true, false);
        };
        self.write_lines(address, cqe, mark)
            .expect("a CQ's ring is not freed before the CQ")
    }

    pub(crate) fn write_frame(
        &mut self,
        address: u64,
        bytes: &[u8],
        arrival: Option<Arrival>,
        stamp: Stamp,
    ) -> Result<Option<Unpublished>, Unmapped> {
        self.write_lines(address, bytes, |line| {
            (line.arrival, line.holds_cqe, line.holds_frame) = (arrival, false, true);
            line.set_stamp(Some(stamp));
        })
    }

    #[inline]
    fn write_lines(
        &mut self,
        address: u64,
        bytes: &[u8],
        mark: impl Fn(&mut Line),
    ) -> Result<Option<Unpublished>, Unmapped> {
        let mut overwritten = None;
        for piece in pieces(address, bytes.len()) {
            let id = self.touch(piece.address).ok_or(Unmapped(piece.address))?;
            self.supersede(id);
            let line = &mut self.lines[id.index()];
            let bytes = &bytes[piece.in_buffer()];
            copy(&mut line.data[piece.in_line()], bytes);
            if let Some(published) = self.visibility.published_mut(line) {
                published[piece.in_line()].copy_from_slice(bytes);
            }
            let dirty = line.dirty & piece.mask();
            if dirty != 0 {
                overwritten.get_or_insert(Unpublished {
                    address: piece.first_of(dirty),
                    site: line.writer(),
                });
                line.dirty &= !dirty;
            }
            line.defined |= piece.mask();
            if line.dirty == 0 {
                line.writing_pc = 0;
            }
            line.arrived = (piece.in_line().start as u8, bytes.len() as u8);
            mark(line);
        }
        Ok(overwritten)
    }

    /// The first of these bytes that nothing has written.
    pub(crate) fn undefined_in(&self, address: u64, len: usize) -> Option<u64> {
        pieces(address, len).find_map(|piece| {
            let defined = match self.find(piece.address) {
                LineId::ABSENT => self
                    .fresh_line(piece.address)
                    .map_or(0, |line| line.defined),
                id => self.line(id).defined,
            };
            let undefined = !defined & piece.mask();
            (undefined != 0).then(|| piece.first_of(undefined))
        })
    }

    /// The first line in which threads no longer see `bytes`, and the last store to it.
    pub(crate) fn first_change(&self, address: u64, bytes: &[u8]) -> Option<(u64, Site)> {
        pieces(address, bytes.len()).find_map(|piece| {
            let line = self.line(self.find(piece.address));
            differ(&line.data[piece.in_line()], &bytes[piece.in_buffer()])
                .then(|| (piece.address, line.writer()))
        })
    }
}

/// Compares by segments, which is what most pieces consist of, and so needs no call.
#[inline(always)]
fn differ(a: &[u8], b: &[u8]) -> bool {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<16>(), b.as_chunks::<16>());
    a.iter().zip(b).any(|(a, b)| a != b) || !a_rest.is_empty() && a_rest != b_rest
}

/// Copies within a line. Most pieces are whole lines, and those need no call.
#[inline(always)]
fn copy(to: &mut [u8], from: &[u8]) {
    match (
        to.first_chunk_mut::<{ super::LINE as usize }>(),
        from.first_chunk(),
    ) {
        (Some(to), Some(from)) => *to = *from,
        _ => to.copy_from_slice(from),
    }
}
