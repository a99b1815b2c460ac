//! A *series*: new frames of one length and layout, sent one after another.
//!
//! Each block has a buffer of its own. So once a series has been round the ring, each block still
//! holds the right WQE except for its index, and each buffer still holds the right zeros.

use core::ops::Range;

use dpa_abi::packet;
use dpa_abi::wqe::{Control, Data, Ethernet, Opcode};
use zerocopy::{Immutable, IntoBytes};

use super::batch::Cursor;
use super::{SIMPLE_SEGMENTS, SendRing};

/// The latest series. Its blocks are consecutive, and nothing else has written to them.
pub(super) struct Series {
    shape: Shape,
    counters: Range<u64>,
}

#[derive(Clone, Copy, PartialEq)]
struct Shape {
    len: u32,
    /// The bytes that are written anew for each frame. Zeros follow them.
    start_len: u32,
    checksums: u8,
}

impl SendRing {
    /// Sends `count` frames of `len` bytes, each of them what `start` gives and then zeros.
    ///
    /// # Safety
    ///
    /// There is room for them, and `len` is neither 0, nor under the size of `H`, nor over a
    /// buffer's capacity.
    #[inline(always)]
    pub(in crate::queue) unsafe fn push_series<H: IntoBytes + Immutable>(
        &mut self,
        count: usize,
        len: usize,
        checksums: u8,
        mut start: impl FnMut() -> H,
    ) {
        let shape = Shape {
            len: len as u32,
            start_len: size_of::<H>() as u32,
            checksums,
        };
        // SAFETY: passed on from the caller.
        unsafe { self.extend_series(shape, count) };
        let (end, stride) = (self.series.counters.end, self.buffers().stride as usize);
        while self.produced != end {
            let run = self.batch_limit().min((end - self.produced) as usize);
            let (mut cursor, (mut buffer, _)) = (Cursor::new(self), self.next_buffer());
            for _ in 0..run {
                // SAFETY: the block is free, and so is its buffer, which is 64-aligned and holds an `H`.
                let place = unsafe {
                    cursor.step();
                    core::hint::assert_unchecked(buffer.addr().is_multiple_of(64));
                    core::slice::from_raw_parts_mut(buffer, size_of::<H>())
                };
                packet::put(place, &start()).expect("the place has that size");
                buffer = buffer.wrapping_add(stride);
            }
            self.produced += run as u64;
            self.last = self.block(self.produced - 1);
        }
    }

    /// Writes the WQEs and the zeros of the next `count` frames, where they are not yet in place.
    ///
    /// # Safety
    ///
    /// As for [`push_series`](Self::push_series).
    #[inline(never)]
    unsafe fn extend_series(&mut self, shape: Shape, count: usize) {
        let end = self.produced + count as u64;
        // A `Port` restores its template in each completed block, so its series never carries over.
        let is_port = self.batch_key.is_some();
        if is_port || (self.series.shape, self.series.counters.end) != (shape, self.produced) {
            (self.series.shape, self.series.counters.start) = (shape, self.produced);
        }
        self.series.counters.end = end;
        if is_port {
            (self.restore_until, self.rewrite_until) = (end, end);
        }

        let Shape {
            len,
            start_len,
            checksums,
        } = shape;
        let control =
            Control::new(Opcode::SEND, self.descriptor.number, 0, SIMPLE_SEGMENTS).encode();
        let ethernet = Ethernet {
            checksums,
            ..Ethernet::default()
        }
        .encode();
        let zeros = start_len as usize / 8..len.div_ceil(8) as usize;
        for counter in self.produced..end.min(self.series.counters.start + self.depth) {
            let buffer = self.view.buffer(self.buffers(), self.slot_of(counter));
            let data = Data {
                len,
                key: self.buffers().key,
                address: self.view.nic_address(buffer),
            };
            // SAFETY: the block and its buffer are free, and a capacity is a multiple of 64.
            unsafe {
                self.block(counter)
                    .cast::<[_; 3]>()
                    .write([control, ethernet, data.encode()]);
                buffer
                    .cast::<u64>()
                    .add(zeros.start)
                    .write_bytes(0, zeros.len());
            }
        }
    }
}
