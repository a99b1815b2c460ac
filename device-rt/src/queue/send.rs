//! A send-only port.

use core::fmt;

use dpa_abi::descriptor::MAX_WQE_BLOCKS;
use dpa_abi::wqe::{Data, Ethernet};
use zerocopy::{Immutable, IntoBytes};

use super::SendRing;
use crate::Frame;
use crate::entry::slot::Exclusive;
use crate::frame::Lender;

/// Who fills in a frame's checksums.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[repr(u8)]
pub enum Checksums {
    /// The frame leaves as it is.
    #[default]
    Keep = 0,
    /// The NIC computes the IPv4 header's.
    L3 = Ethernet::L3_CHECKSUM,
    /// The NIC computes the IPv4 header's, and that of TCP or UDP.
    L3AndL4 = Ethernet::L3_CHECKSUM | Ethernet::L4_CHECKSUM,
}

/// Why a frame was not queued.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SendError {
    /// The queue is full. The thread will be woken when it has room.
    Full,
    /// The bytes to copy do not fit a buffer, or the inline header is over
    /// [`MAX_INLINE`](SendQueue::MAX_INLINE).
    TooLong,
    /// The frame has no bytes.
    Empty,
}

impl fmt::Display for SendError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Full => "the send queue is full",
            Self::TooLong => "the frame is too long for the send queue",
            Self::Empty => "the frame is empty",
        })
    }
}

impl core::error::Error for SendError {}

/// A piece of a frame for [`SendQueue::gather`].
pub struct Part<'a> {
    bytes: &'a [u8],
    /// Set if the NIC can fetch the bytes where they are.
    registered: Option<Registered<'a>>,
}

struct Registered<'a> {
    data: Data,
    /// Set for a received frame, whose buffer has a key in every protection domain.
    lender: Option<Lender<'a>>,
}

impl<'a> Part<'a> {
    /// Bytes that are copied into the queue's own buffer.
    #[inline]
    pub fn copy(bytes: &'a [u8]) -> Self {
        Self {
            bytes,
            registered: None,
        }
    }

    /// A received frame, with its pushes and pops, sent from where it is.
    ///
    /// Only the first such part of a frame is sent in place. Any others are copied.
    #[inline]
    pub fn frame<'f: 'a>(frame: Frame<'f>) -> Self {
        let (bytes, data, lender) = frame.into_outgoing();
        let registered = Registered {
            data,
            lender: Some(lender),
        };
        Self {
            bytes,
            registered: Some(registered),
        }
    }

    /// `bytes` never change, and `data` names them in the process's own protection domain.
    pub(super) fn constant(bytes: &'a [u8], data: Data) -> Self {
        Self {
            bytes,
            registered: Some(Registered { data, lender: None }),
        }
    }
}

/// A queue of frames to send.
///
/// What a handler queues leaves after it has returned, behind one doorbell. A full queue refuses,
/// and then wakes the thread when it has room.
///
/// ```
/// use device_rt::{Checksums, Next, SendQueue, event_handler};
///
/// #[event_handler]
/// fn beacon(tx: &mut SendQueue, #[state(1000)] left: &mut u32) -> Next {
///     while *left > 0 {
///         if tx.build(60, Checksums::Keep, |frame| frame[..6].fill(0xff)).is_err() {
///             return Next::Sleep;
///         }
///         *left -= 1;
///     }
///     Next::Finish
/// }
/// ```
#[repr(C)]
pub struct SendQueue {
    pub(crate) ring: SendRing,
    /// Makes the type unsized, so that safe code cannot swap a port's send queue for another.
    unswappable: [()],
}

impl SendQueue {
    /// The longest header that [`gather`](Self::gather) puts into the WQE itself.
    pub const MAX_INLINE: usize = 128;
    /// The most parts that [`gather`](Self::gather) takes.
    pub const MAX_PARTS: usize = 6;

    /// The size of a send buffer: the most bytes that can be built or copied for one frame.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.ring.buffers().capacity as usize
    }

    /// Whether one more frame of any shape fits. If not, the thread is woken when it does.
    #[inline]
    pub fn has_room(&mut self) -> bool {
        self.ring.has_room_or_wake(MAX_WQE_BLOCKS)
    }

    /// Sends a copy of `bytes`.
    ///
    /// # Errors
    ///
    /// Any [`SendError`], as for the other ways to send. Nothing is queued then.
    #[inline]
    pub fn send(&mut self, bytes: &[u8]) -> Result<(), SendError> {
        self.gather(&[], [Part::copy(bytes)], Checksums::Keep)
    }

    /// Sends a frame that any of this thread's queues received, without a copy.
    #[inline(always)]
    pub fn forward(&mut self, frame: Frame<'_>) -> Result<(), SendError> {
        let checksums = frame.checksums();
        let (_, data, lender) = frame.into_outgoing();
        self.check_frame(data.len as usize, 0, 1)?;
        let data = Data {
            key: lender.key_for(self.ring.buffers()),
            ..data
        };
        // SAFETY: there is room, and the frame is not empty. It has been given up and is now on loan.
        unsafe { self.ring.push(&[], &[data], checksums as u8, lender.lend()) };
        Ok(())
    }

    /// Sends a new frame of `len` bytes, which `fill` gets as zeros.
    #[inline]
    pub fn build(
        &mut self,
        len: usize,
        checksums: Checksums,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), SendError> {
        self.check_frame(len, len, 1)?;
        let (buffer, address) = self.ring.next_buffer();
        // SAFETY: there is room, so the buffer is free. It is 64-aligned, and its capacity is a
        // multiple of 64 that is at least `len`. Nothing else reaches it until the WQE completes.
        unsafe {
            core::hint::assert_unchecked(buffer.addr().is_multiple_of(64));
            buffer.cast::<u64>().write_bytes(0, len.div_ceil(8));
            fill(core::slice::from_raw_parts_mut(buffer, len));
            let data = Data {
                len: len as u32,
                key: self.ring.buffers().key,
                address,
            };
            self.ring
                .push(&[], &[data], checksums as u8, core::ptr::null_mut());
        }
        Ok(())
    }

    /// Sends up to `count` new frames of `len` bytes. Each is what `start` gives, and then zeros.
    /// Returns how many had room. If that is fewer, the thread is woken when there is more.
    ///
    /// This is the cheapest way to make frames. As long as a send-only port sends only frames of
    /// this shape, the zeros and the WQEs stay in place from one pass round its ring to the next,
    /// so a frame's length costs nothing.
    ///
    /// ```
    /// # use device_rt::packet::UdpHeaders;
    /// # use device_rt::{Checksums, SendError, SendQueue};
    /// fn flood(tx: &mut SendQueue, headers: UdpHeaders) -> Result<usize, SendError> {
    ///     tx.build_many(32, 1500, Checksums::L3AndL4, || headers)
    /// }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Empty`](SendError::Empty) if `len` is 0. [`TooLong`](SendError::TooLong) if it is over the
    /// [capacity](Self::capacity), or if an `H` is longer than it.
    #[inline(always)]
    pub fn build_many<H: IntoBytes + Immutable>(
        &mut self,
        count: usize,
        len: usize,
        checksums: Checksums,
        start: impl FnMut() -> H,
    ) -> Result<usize, SendError> {
        self.check_frame(len, len, 0)?;
        if size_of::<H>() > len {
            return Err(SendError::TooLong);
        }
        let count = if self.ring.has_room_or_wake(count) {
            count
        } else {
            self.ring.room()
        };
        // SAFETY: there is room, and the length has been checked.
        unsafe { self.ring.push_series(count, len, checksums as u8, start) };
        Ok(count)
    }

    /// Sends one frame made of `inline`, which travels in the WQE, and then each of `parts`.
    ///
    /// ```
    /// # use device_rt::{Checksums, Frame, Part, SendError, SendQueue};
    /// fn tunnel(tx: &mut SendQueue, header: &[u8; 50], inner: Frame) -> Result<(), SendError> {
    ///     tx.gather(header, [Part::frame(inner)], Checksums::L3)
    /// }
    /// ```
    #[inline]
    pub fn gather<const N: usize>(
        &mut self,
        inline: &[u8],
        mut parts: [Part<'_>; N],
        checksums: Checksums,
    ) -> Result<(), SendError> {
        const { assert!(N <= Self::MAX_PARTS, "a frame has at most six parts") };
        if inline.len() > Self::MAX_INLINE {
            return Err(SendError::TooLong);
        }
        let (mut total, mut to_copy, mut has_lent_buffer) = (inline.len(), 0, false);
        for part in &mut parts {
            // Copy what cannot be sent in place: a payload's key works only in the process's own
            // protection domain, and a WQE can record only one lent buffer.
            let usable = |r: &Registered| match r.lender {
                Some(_) => !has_lent_buffer,
                None => self.ring.buffers().domain == 0,
            };
            part.registered = part.registered.take().filter(usable);
            match &part.registered {
                Some(registered) => has_lent_buffer |= registered.lender.is_some(),
                None => to_copy += part.bytes.len(),
            }
            total += part.bytes.len();
        }
        self.check_frame(total, to_copy, SendRing::blocks_for(inline.len(), N))?;

        let (mut buffer, mut address) = self.ring.next_buffer();
        let key = self.ring.buffers().key;
        let (mut segments, mut count) = (
            [Data {
                len: 0,
                key,
                address,
            }; N],
            0,
        );
        let mut lent_flag = core::ptr::null_mut();
        for Part { bytes, registered } in parts.into_iter().filter(|part| !part.bytes.is_empty()) {
            segments[count] = match registered {
                Some(Registered { data, lender: None }) => data,
                Some(Registered {
                    data,
                    lender: Some(lender),
                }) => {
                    lent_flag = lender.lend();
                    Data {
                        key: lender.key_for(self.ring.buffers()),
                        ..data
                    }
                }
                None => {
                    let data = Data {
                        len: bytes.len() as u32,
                        key,
                        address,
                    };
                    // SAFETY: the buffer is free, and `check_frame` found it large enough for
                    // every copy.
                    unsafe { buffer.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
                    (buffer, address) = (
                        buffer.wrapping_add(bytes.len()),
                        address + bytes.len() as u64,
                    );
                    data
                }
            };
            count += 1;
        }
        // SAFETY: there is room and no segment is empty. Each names this WQE's own buffer, a
        // constant, or a frame that has been given up and is now on loan.
        unsafe {
            self.ring
                .push(inline, &segments[..count], checksums as u8, lent_flag)
        };
        Ok(())
    }

    /// Checks a frame of `total` bytes, `in_buffer` of them in the send buffer, whose WQE takes
    /// `blocks`.
    #[inline(always)]
    fn check_frame(
        &mut self,
        total: usize,
        in_buffer: usize,
        blocks: usize,
    ) -> Result<(), SendError> {
        if total == 0 {
            Err(SendError::Empty)
        } else if in_buffer > self.capacity() {
            Err(SendError::TooLong)
        } else if self.ring.has_room_or_wake(blocks) {
            Ok(())
        } else {
            Err(SendError::Full)
        }
    }
}

impl Exclusive for SendQueue {
    type Slot = SendRing;

    #[inline(always)]
    fn lend(slot: &mut SendRing) -> &mut Self {
        let wide = core::ptr::slice_from_raw_parts_mut(core::ptr::from_mut(slot).cast::<()>(), 0);
        // SAFETY: `Self` is the ring followed by no bytes.
        unsafe { &mut *(wide as *mut Self) }
    }
}
