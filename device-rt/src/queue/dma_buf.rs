//! Ports whose packet buffers are in a dma-buf, such as a GPU's memory. No window is known to reach
//! such memory, so these name frames by number and offset, and never touch their bytes.

use dpa_abi::descriptor::Buffers;
use dpa_abi::manifest::{Kind, Need};
use dpa_abi::wqe::Data;

use super::{Checksums, ReceiveRing, SendError, SendQueue, SendRing};
use crate::Metadata;
use crate::entry::slot::{Exclusive, Slot, delegate_steps};

/// A receive queue whose frames land in a dma-buf, for its owner to work on.
///
/// The NIC does not reuse a frame's buffer, over any number of activations, until the frame is
/// [released](Self::release_through) or [forwarded](Self::forward). Buffers are reposted in order.
///
/// ```
/// use device_rt::{DmaBufReceiveQueue, FromHost, Next, ToHost, event_handler};
///
/// /// Tells the host where each frame is, and learns which frames the GPU is done with.
/// #[event_handler]
/// fn feed(
///     rx: &mut DmaBufReceiveQueue,
///     arrived: &mut ToHost<[u64; 3]>,
///     done: &mut FromHost<u64>,
/// ) -> Next {
///     while let Some(number) = done.receive() {
///         rx.release_through(number);
///     }
///     while arrived.has_room() && let Some(frame) = rx.receive() {
///         arrived.send([frame.number, frame.offset, frame.len as u64]).unwrap();
///     }
///     rx.set_paused(!arrived.has_room());
///     Next::Sleep
/// }
/// ```
#[repr(C)]
pub struct DmaBufReceiveQueue {
    /// Must come first: the host writes the descriptor at the start of the slot.
    ring: ReceiveRing,
    /// The handler holds the frames with the numbers `released..received`.
    released: u64,
    received: u64,
}

/// A frame that has landed in a dma-buf.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct DmaBufFrame<'q> {
    /// Its place in the queue, counting from 0. A frame that was too long takes a number too.
    pub number: u64,
    /// Where it starts, in bytes from the start of the memory that the host gave the queue.
    pub offset: u64,
    /// Its length in bytes.
    pub len: usize,
    /// What the NIC found in it.
    pub metadata: Metadata<'q>,
}

/// The offset of frame `number` from the frame in the first buffer.
#[inline(always)]
fn frame_offset(buffers: &Buffers, depth: u64, number: u64) -> u64 {
    (number & (depth - 1)) * u64::from(buffers.stride)
}

/// A data segment for the first `len` bytes of frame `number`, if they fit its buffer.
#[inline(always)]
fn segment(buffers: &Buffers, depth: u64, number: u64, len: usize) -> Result<Data, SendError> {
    match len {
        0 => Err(SendError::Empty),
        _ if len > buffers.capacity as usize => Err(SendError::TooLong),
        _ => Ok(Data {
            len: len as u32,
            key: buffers.key,
            address: buffers.address + frame_offset(buffers, depth, number),
        }),
    }
}

impl DmaBufReceiveQueue {
    /// Holds the next frame, if there is one and the activation's budget is not spent.
    #[inline]
    pub fn receive(&mut self) -> Option<DmaBufFrame<'_>> {
        let (cqe, 1) = self.ring.take_run(1) else {
            return None;
        };
        // SAFETY: the entry has been scanned, and is freed only after the handler has returned.
        let cqe = unsafe { &*cqe };
        let (number, buffers) = (self.ring.taken() - 1, self.ring.buffers());
        self.received = number + 1;
        Some(DmaBufFrame {
            number,
            offset: u64::from(buffers.headroom) + frame_offset(buffers, self.ring.depth(), number),
            len: cqe.byte_count() as usize,
            metadata: Metadata::new(cqe, self.ring.completions.mini_of(cqe)),
        })
    }

    /// Gives the NIC back the buffers of frame `number` and of all earlier frames. Frames that were
    /// released already are skipped.
    ///
    /// # Panics
    ///
    /// If that frame has not been received.
    #[inline]
    #[track_caller]
    pub fn release_through(&mut self, number: u64) {
        assert!(number < self.received, "the frame has not been received");
        self.released = self.released.max(number + 1);
    }

    /// Sends the first `len` bytes that are now in the place of the frame `number`, without a copy,
    /// and [releases](Self::release_through) it and all before it.
    ///
    /// # Errors
    ///
    /// Any [`SendError`]. Nothing is queued or released then.
    ///
    /// # Panics
    ///
    /// If that frame is not held.
    #[inline]
    #[track_caller]
    pub fn forward(
        &mut self,
        number: u64,
        len: usize,
        checksums: Checksums,
        output: &mut SendQueue,
    ) -> Result<(), SendError> {
        assert!(
            (self.released..self.received).contains(&number),
            "the frame is not held"
        );
        let data = Data {
            key: self.ring.key_for(output.ring.buffers()),
            ..segment(self.ring.buffers(), self.ring.depth(), number, len)?
        };
        if !output.ring.has_room_or_wake(1) {
            return Err(SendError::Full);
        }
        self.released = number + 1;
        // SAFETY: there is room, and the segment is not empty. Its buffer is now on loan.
        unsafe {
            output
                .ring
                .push(&[], &[data], checksums as u8, self.ring.lend_at(number))
        };
        Ok(())
    }

    /// While paused, the queue yields no frames and does not wake the thread. Frames wait in the
    /// ring, and the NIC drops those that do not fit.
    pub fn set_paused(&mut self, paused: bool) {
        self.ring.set_paused(paused);
    }

    /// How many frames the NIC has reported as too long for a buffer.
    pub fn oversized(&self) -> u64 {
        self.ring.oversized()
    }
}

impl Slot for DmaBufReceiveQueue {
    const NEED: Need = Need::of(Kind::DMA_BUF_RECEIVE_QUEUE);

    delegate_steps!(ring: start, count_frames, begin, release, arm, has_work);

    #[inline(always)]
    fn post(&mut self) -> bool {
        // The handler never sees an oversized frame, and so never releases it. Release such frames
        // here once it holds no others, or they could fill the ring.
        if self.released >= self.received {
            self.released = self.ring.taken();
        }
        self.ring.repost(self.released)
    }
}

/// A send queue whose frames the owner of a dma-buf builds there.
///
/// Frames leave from its buffers in turn. The frame with the number `n`, counting from 0, must be at
/// [`offset_of(n)`](Self::offset_of), and stay as it is until more than `n` have
/// [completed](Self::completed).
#[repr(transparent)]
pub struct DmaBufSendQueue(SendRing);

impl DmaBufSendQueue {
    /// Where the frame `number` starts, in bytes from the start of the memory that the host gave the queue.
    #[inline]
    pub fn offset_of(&self, number: u64) -> u64 {
        let buffers = self.0.buffers();
        u64::from(buffers.headroom) + frame_offset(buffers, self.0.depth(), number)
    }

    /// Sends the first `len` bytes of the next frame.
    ///
    /// # Errors
    ///
    /// Any [`SendError`]. Nothing is queued then.
    #[inline]
    pub fn send(&mut self, len: usize, checksums: Checksums) -> Result<(), SendError> {
        let data = segment(self.0.buffers(), self.0.depth(), self.sent(), len)?;
        if !self.0.has_room_or_wake(1) {
            return Err(SendError::Full);
        }
        // SAFETY: there is room, the segment is not empty, and device code cannot touch the
        // dma-buf.
        unsafe {
            self.0
                .push(&[], &[data], checksums as u8, core::ptr::null_mut())
        };
        Ok(())
    }

    /// How many frames have been queued, which is the number of the next.
    #[inline]
    pub fn sent(&self) -> u64 {
        self.0.produced()
    }

    /// How many of the queued frames the NIC has sent. While any are outstanding, the thread is
    /// woken when more complete.
    #[inline]
    pub fn completed(&mut self) -> u64 {
        let depth = self.0.depth();
        self.0.has_room_or_wake(depth as usize);
        self.sent() + self.0.room() as u64 - depth
    }
}

impl Slot for DmaBufSendQueue {
    const NEED: Need = Need::of(Kind::DMA_BUF_SEND_QUEUE);

    delegate_steps!(0: start, count_frames, begin, release, post, has_work, is_sending);

    #[inline(always)]
    fn arm(&mut self, _short_of_buffers: bool) {
        // It borrows no receive buffer, so its completions free none.
        self.0.arm(false);
    }
}

impl Exclusive for DmaBufReceiveQueue {
    type Slot = Self;

    #[inline(always)]
    fn lend(slot: &mut Self) -> &mut Self {
        slot
    }
}

impl Exclusive for DmaBufSendQueue {
    type Slot = Self;

    #[inline(always)]
    fn lend(slot: &mut Self) -> &mut Self {
        slot
    }
}
