//! A received frame, lent in the buffer that the NIC put it in.

use core::marker::PhantomData;
use core::ops::Range;

use dpa_abi::Plain;
use dpa_abi::cqe::Cqe;
use dpa_abi::wqe::Data;
use zerocopy::{Immutable, IntoBytes};

use crate::queue::ReceiveRing;
use crate::{Checksums, Metadata, packet};

/// An invariant lifetime, which ties a [`Verdict`] to the frame that it came from.
type Brand<'f> = PhantomData<fn(&'f ()) -> &'f ()>;

/// A received frame, without its FCS, to read and edit in place.
///
/// Offsets count from the first byte received, whatever has been [pushed](Self::push) or
/// [popped](Self::pop): those move only the point from which the frame is sent.
pub struct Frame<'f> {
    /// Aligned to 64.
    data: *mut u8,
    len: usize,
    /// Where a send starts, as an offset from `data`. It lies between minus the headroom and `len`.
    start: isize,
    checksums: Checksums,
    lender: Lender<'f>,
    brand: Brand<'f>,
}

impl<'f> Frame<'f> {
    /// # Safety
    ///
    /// `cqe` is a scanned CQE of `ring`, and `data` is its buffer. The buffer has not been lent
    /// before, and is not reposted during `'f`. A pool passes its copy of the CQE, and may lend a
    /// buffer again if no other `Frame` can conflict with this one.
    #[inline(always)]
    pub(crate) unsafe fn new(ring: &'f ReceiveRing, cqe: *const Cqe, data: *mut u8) -> Self {
        // SAFETY: the entry is freed no earlier than its buffer.
        let cqe = unsafe { &*cqe };
        Self {
            data,
            // The NIC reports a frame that is longer than the buffer as an error.
            len: cqe.byte_count() as usize,
            start: 0,
            checksums: Checksums::Keep,
            lender: Lender { ring, cqe },
            brand: PhantomData,
        }
    }

    #[inline(always)]
    pub(crate) fn edits(&self) -> Edits {
        Edits {
            len: self.len as u32,
            start: self.start as i32,
            checksums: self.checksums,
        }
    }

    /// # Safety
    ///
    /// `edits` are the latest edits of the frame that is in this buffer.
    #[inline(always)]
    pub(crate) unsafe fn with(self, edits: Edits) -> Self {
        Self {
            len: edits.len as usize,
            start: edits.start as isize,
            checksums: edits.checksums,
            ..self
        }
    }

    /// Knowing the alignment turns accesses at constant offsets from bytes into words.
    #[inline(always)]
    fn aligned(&self) -> *mut u8 {
        // SAFETY: the host aligns buffers, their stride and their headroom to 64.
        unsafe { core::hint::assert_unchecked(self.data.addr().is_multiple_of(64)) };
        self.data
    }

    /// The length in bytes.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no bytes.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The bytes.
    #[inline(always)]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the NIC or `resize` wrote them, and only this frame reaches them.
        unsafe { core::slice::from_raw_parts(self.aligned(), self.len) }
    }

    /// The bytes, to edit.
    #[inline(always)]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `bytes`.
        unsafe { core::slice::from_raw_parts_mut(self.aligned(), self.len) }
    }

    /// The value at `offset`, at any alignment; `None` if the frame is too short.
    ///
    /// The DPA is little-endian, so read a protocol's numbers as bytes:
    ///
    /// ```
    /// fn ether_type(frame: &device_rt::Frame) -> Option<u16> {
    ///     frame.read(12).map(u16::from_be_bytes)
    /// }
    /// ```
    #[inline(always)]
    pub fn read<T: Plain>(&self, offset: usize) -> Option<T> {
        T::read_from_prefix(self.bytes().get(offset..)?)
            .ok()
            .map(|(value, _)| value)
    }

    /// Puts `value` at `offset`, at any alignment; `None` if the frame is too short.
    #[inline(always)]
    #[must_use = "nothing is written if the frame is too short"]
    pub fn write<T: Plain>(&mut self, offset: usize, value: T) -> Option<()> {
        value
            .write_to_prefix(self.bytes_mut().get_mut(offset..)?)
            .ok()
    }

    /// Exchanges the source and destination MAC addresses; `None` if the frame is too short.
    #[inline(always)]
    #[must_use = "nothing is swapped if the frame is too short"]
    pub fn swap_macs(&mut self) -> Option<()> {
        // Two loads, not twelve: `first` holds the destination and the source's first two bytes,
        // and `second` the rest of the source.
        let (second, first) = (self.read::<u32>(8)?, self.read::<u64>(0)?);
        self.write(0, first >> 48 | u64::from(second) << 16 | first << 48)?;
        self.write(8, (first >> 16) as u32)
    }

    /// Cuts the frame, or extends it with zeros; `None` if `len` does not fit the buffer.
    #[inline]
    #[must_use = "the length stays as it was if the buffer is too small"]
    pub fn resize(&mut self, len: usize) -> Option<()> {
        if let Some(added) = len.checked_sub(self.len) {
            if len > self.lender.ring.buffers().capacity as usize {
                return None;
            }
            // SAFETY: within the buffer, as just checked.
            unsafe { self.data.add(self.len).write_bytes(0, added) };
        }
        self.len = len;
        self.start = self.start.min(len as isize);
        Some(())
    }

    /// Puts `header` before what will be sent; `None` if the port's headroom is too small.
    #[inline]
    #[must_use = "nothing is pushed if the headroom is too small"]
    pub fn push(&mut self, header: &[u8]) -> Option<()> {
        let place = self.make_room(header.len())?;
        // SAFETY: there is that much room.
        unsafe { place.copy_from_nonoverlapping(header.as_ptr(), header.len()) };
        Some(())
    }

    /// As [`push`](Self::push), [in whole words](crate::packet::put).
    #[inline(always)]
    #[must_use = "nothing is pushed if the headroom is too small"]
    pub fn push_header<H: IntoBytes + Immutable>(&mut self, header: &H) -> Option<()> {
        let place = self.make_room(size_of::<H>())?;
        // SAFETY: there is that much room, and it is initialised, since the host zeroed the
        // buffers.
        packet::put(
            unsafe { core::slice::from_raw_parts_mut(place, size_of::<H>()) },
            header,
        )
    }

    /// Moves the start of the send back by `len` bytes, into the headroom if need be, and returns
    /// it.
    #[inline(always)]
    fn make_room(&mut self, len: usize) -> Option<*mut u8> {
        let start = self.start - len as isize;
        if start < -(self.lender.ring.buffers().headroom as isize) {
            return None;
        }
        self.start = start;
        // SAFETY: between the headroom's start and the frame's end.
        Some(unsafe { self.aligned().offset(start) })
    }

    /// Leaves the first `count` bytes out of what will be sent; `None` if there are fewer.
    #[inline]
    #[must_use = "nothing is popped if the frame is too short"]
    pub fn pop(&mut self, count: usize) -> Option<()> {
        (count <= self.outgoing_len()).then(|| self.start += count as isize)
    }

    /// Limits what will be sent to `bytes`, whatever was pushed or popped, and cuts the frame after it;
    /// `None` if the range goes past the end.
    #[inline(always)]
    #[must_use = "nothing changes if the frame is too short"]
    pub fn keep(&mut self, bytes: Range<usize>) -> Option<()> {
        self.bytes().get(bytes.clone())?;
        (self.start, self.len) = (bytes.start as isize, bytes.end);
        Some(())
    }

    /// The length that will be sent, after pushes and pops.
    #[inline(always)]
    pub fn outgoing_len(&self) -> usize {
        (self.len as isize - self.start) as usize
    }

    /// Has the NIC fill in checksums when the frame is sent or forwarded.
    #[inline(always)]
    pub fn set_checksums(&mut self, checksums: Checksums) {
        self.checksums = checksums;
    }

    /// What the NIC found in the frame as it arrived.
    #[inline]
    pub fn metadata(&self) -> Metadata<'_> {
        let Lender { ring, cqe } = self.lender;
        Metadata::new(cqe, ring.completions.mini_of(cqe))
    }

    /// The verdict that sends the frame out of the port that it came from, or by the output of
    /// [`forward_to`](crate::Port::forward_to). An empty frame cannot be sent, and is discarded.
    #[inline(always)]
    pub fn send(self) -> Verdict<'f> {
        Verdict {
            start: self.data.wrapping_offset(self.start),
            len: self.outgoing_len(),
            checksums: self.checksums,
            brand: PhantomData,
        }
    }

    /// The verdict that sends nothing.
    #[inline(always)]
    pub fn discard(self) -> Verdict<'f> {
        Verdict::DONE
    }

    #[inline(always)]
    pub(crate) fn checksums(&self) -> Checksums {
        self.checksums
    }

    /// Gives the frame up, for another queue to send.
    #[inline(always)]
    pub(crate) fn into_outgoing(self) -> (&'f [u8], Data, Lender<'f>) {
        let (start, len, ring) = (
            self.data.wrapping_offset(self.start),
            self.outgoing_len(),
            self.lender.ring,
        );
        let data = Data {
            len: len as u32,
            key: ring.buffers().key,
            address: ring.view.nic_address(start),
        };
        // SAFETY: received or pushed bytes, which nothing can edit now that the frame is gone.
        (
            unsafe { core::slice::from_raw_parts(start, len) },
            data,
            self.lender,
        )
    }
}

/// What a handler can change about a frame, besides its bytes.
#[derive(Clone, Copy)]
pub(crate) struct Edits {
    len: u32,
    start: i32,
    checksums: Checksums,
}

impl Edits {
    #[inline(always)]
    pub(crate) fn none(cqe: &Cqe) -> Self {
        Self {
            len: cqe.byte_count(),
            start: 0,
            checksums: Checksums::Keep,
        }
    }
}

/// The receive ring that a frame belongs to, and the frame's CQE.
#[derive(Clone, Copy)]
pub(crate) struct Lender<'f> {
    ring: &'f ReceiveRing,
    cqe: &'f Cqe,
}

impl Lender<'_> {
    #[inline(always)]
    pub(crate) fn key_for(self, sender: &dpa_abi::descriptor::Buffers) -> dpa_abi::MemoryKey {
        self.ring.key_for(sender)
    }

    /// Keeps the buffer from being reposted until the returned lent flag is cleared.
    #[inline(always)]
    pub(crate) fn lend(self) -> *mut bool {
        self.ring.lend(self.cqe)
    }
}

/// What a [`Port`](crate::Port) does with a frame: [`Frame::send`] or [`Frame::discard`].
#[must_use = "a verdict does nothing until it is returned to the port"]
pub struct Verdict<'f> {
    pub(crate) start: *const u8,
    /// 0 means that nothing is sent.
    pub(crate) len: usize,
    pub(crate) checksums: Checksums,
    brand: Brand<'f>,
}

impl Verdict<'_> {
    /// The port has nothing to send, as after the frame was [forwarded](crate::SendQueue::forward).
    pub const DONE: Self = Self {
        start: core::ptr::null(),
        len: 0,
        checksums: Checksums::Keep,
        brand: PhantomData,
    };
}
