//! When threads and the NIC see each other's writes.
//!
//! The NIC and the host see a thread's stores after `fence w,w`, or once they have drained by
//! themselves, and until then read the bytes that were there before. In the other direction, what the
//! NIC writes may be read once a thread has loaded the ownership byte of its CQE and then run `fence r,r`.

use std::num::NonZeroU32;

use super::{Arrival, Kind, LINE, Line, LineId, Memory, byte_mask, pieces};
use crate::ids::Stamp;
use crate::report::Site;

/// The completions of one CQ, which become readable in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stream(NonZeroU32);

/// A store that no fence has published.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Unpublished {
    pub(crate) address: u64,
    pub(crate) site: Site,
}

/// The stores of one thread that the NIC cannot see yet.
pub(crate) trait Stores {
    /// The lines of the heap that its next fence publishes.
    fn lines(&self) -> &[LineId];
    /// Whether any store through a window has not been written back.
    fn any_to_host(&self) -> bool;
    /// Such a store to these bytes of the host.
    fn to_host(&self, address: u64, len: usize) -> Option<Unpublished>;
}

#[derive(Default)]
pub(super) struct Visibility {
    published: Vec<[u8; LINE as usize]>,
    spare: Vec<NonZeroU32>,
    /// For each stream, the last completion that may be read.
    acquired: Vec<u64>,
    completions: u64,
}

impl Visibility {
    #[inline]
    pub(super) fn published<'a>(&'a self, line: &'a Line) -> &'a [u8; LINE as usize] {
        line.published.map_or(&line.data, |index| {
            &self.published[index.get() as usize - 1]
        })
    }

    pub(super) fn published_mut(&mut self, line: &Line) -> Option<&mut [u8; LINE as usize]> {
        line.published
            .map(|index| &mut self.published[index.get() as usize - 1])
    }
}

impl Stream {
    fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

impl Memory {
    /// Stores to the heap. Returns whether the thread must add the line to those it will publish.
    ///
    /// `stamp` is that of the frame that the thread is working on.
    #[inline(always)]
    pub(crate) fn store_unpublished<const N: usize>(
        &mut self,
        id: LineId,
        offset: usize,
        value: u64,
        site: Site,
        stamp: Option<Stamp>,
    ) -> bool {
        let line = &mut self.lines[id.index()];
        let is_new = line.published.is_none() || line.writing_thread != site.thread;
        if line.published.is_none() {
            let Visibility {
                published, spare, ..
            } = &mut self.visibility;
            let index = spare
                .pop()
                .unwrap_or(NonZeroU32::MIN.saturating_add(published.len() as u32));
            match published.get_mut(index.get() as usize - 1) {
                Some(copy) => *copy = line.data,
                None => published.push(line.data),
            }
            line.published = Some(index);
            if !line.holds_frame {
                line.set_stamp(stamp);
            }
        }
        line.set::<N>(offset, value);
        line.dirty |= byte_mask(offset, N);
        (line.writing_thread, line.writing_pc) = (site.thread, site.pc as u32);
        is_new
    }

    #[inline]
    pub(crate) fn publish(&mut self, id: LineId) {
        self.lines[id.index()].dirty = 0;
        self.drain(id);
    }

    /// Shows the stores to a line, and keeps the record that no fence has published them.
    #[inline]
    pub(crate) fn drain(&mut self, id: LineId) {
        if let Some(index) = self.lines[id.index()].published.take() {
            self.visibility.spare.push(index);
        }
    }

    /// Whether the line of `address` shows stores that no fence has published.
    #[inline]
    pub(crate) fn has_drained(&self, address: u64) -> bool {
        let line = self.line(self.find(address));
        line.dirty != 0 && line.published.is_none()
    }

    /// An unpublished store to these bytes.
    pub(crate) fn unpublished_in(&self, address: u64, len: usize) -> Option<Unpublished> {
        pieces(address, len).find_map(|piece| {
            let line = self.line(self.find(piece.address));
            let dirty = line.dirty & piece.mask();
            (dirty != 0).then(|| Unpublished {
                address: piece.first_of(dirty),
                site: line.writer(),
            })
        })
    }

    /// Makes stores to the line of `address` stop the hart, so that they can be checked.
    pub(crate) fn watch_record(&mut self, address: u64) {
        if let Some(id) = self.touch(address) {
            let line = self.line_mut(id);
            line.kind = Kind::Record;
            line.records |= 1 << (address % LINE / 4);
        }
    }

    pub(crate) fn open_stream(&mut self) -> Stream {
        let earlier = self.visibility.acquired.len() as u32;
        self.visibility.acquired.push(0);
        Stream(NonZeroU32::MIN.saturating_add(earlier))
    }

    pub(crate) fn next_arrival(&mut self, stream: Stream) -> Arrival {
        self.visibility.completions += 1;
        Arrival {
            stream,
            order: self.visibility.completions,
        }
    }

    /// Makes `arrival`, and all before it in its stream, readable.
    pub(crate) fn acquire(&mut self, arrival: Arrival) {
        let acquired = &mut self.visibility.acquired[arrival.stream.index()];
        *acquired = arrival.order.max(*acquired);
    }

    #[inline]
    pub(crate) fn is_acquired(&self, arrival: Arrival) -> bool {
        arrival.order <= self.visibility.acquired[arrival.stream.index()]
    }
}
