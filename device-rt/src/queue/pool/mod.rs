//! A receive queue whose frames can outlast the activation.
//!
//! A pool has more buffers than its ring has entries. A held frame keeps its buffer, and the ring
//! entry gets a free one. Each buffer is in one of three lists (posted, free or queued), or is
//! named by exactly one [`Held`].

mod records;
mod slot;

use core::cell::Cell;
use core::num::NonZeroU64;
use core::ops::Deref;

use dpa_abi::descriptor;

use self::records::{List, Record, Records};
use super::{ReceiveRing, SendError, SendQueue};
use crate::Frame;

/// A frame in a [`Pool`]. It can be kept in `#[state]` for as long as the thread runs.
///
/// Give it back with [`take`](Pool::take), [`discard`](Pool::discard) or [`push`](Pool::push).
/// Dropping it leaks the frame's buffer, so the pool can hold one frame fewer from then on.
#[derive(Debug)]
#[must_use = "a handle that is dropped keeps its buffer for good; give it to `Pool::discard`"]
pub struct Held(
    /// The pool's id in the top 48 bits, and the buffer's number in the low 16.
    NonZeroU64,
);

/// A receive queue whose frames can be held across activations, without a copy.
///
/// The host chooses how many frames it can hold. Held frames take nothing from the receive ring.
/// While the pool is full, new frames wait in the ring and do not wake the thread.
///
/// Keep each [`Held`] in state, or in the pool's own first-in first-out queue, which has room for
/// all of them:
///
/// ```
/// use device_rt::{Next, Pool, SendQueue, event_handler};
///
/// /// Sends each frame once eight more have come.
/// #[event_handler]
/// fn lag(pool: &mut Pool, tx: &mut SendQueue) -> Next {
///     pool.queue_arrivals();
///     pool.forward_queued(tx, pool.len().saturating_sub(8));
///     Next::Sleep
/// }
/// ```
///
/// # Panics
///
/// A method that takes a [`Held`] panics unless this pool [owns](Self::owns) it.
#[repr(C)]
pub struct Pool {
    descriptor: descriptor::Pool,
    /// Must come second: the host writes the receive queue's descriptor right after the pool's.
    ring: ReceiveRing,
    /// Never 0, and unique among all the pools that the process has started.
    id: u64,
    room: Cell<usize>,
    /// The counter of the ring entry that has the first buffer of `posted`.
    posted_start: u64,
    /// The buffers in the ring, in the order of its entries.
    posted: List,
    /// The buffers that hold no frame now. Some may still be lent as a [`Frame`] or to a send, but
    /// none is reused before the handler has returned.
    free: List,
    /// The pool's first-in first-out queue of held frames.
    queued: List,
}

impl Pool {
    /// Holds the next frame, if there is one, the pool has [room](Self::room) and the activation's
    /// budget is not spent.
    #[inline]
    pub fn receive(&mut self) -> Option<Held> {
        let room = self.room().checked_sub(1)?;
        let (cqe, 1) = self.ring.take_run(1) else {
            return None;
        };
        self.free_failed_entries(self.ring.taken() - 1);
        let buffer = self.pop_posted();
        // SAFETY: the entry is ours until the handler returns, and every frame borrows `self`.
        unsafe { self.records().record(buffer).fill(buffer, &*cqe) };
        self.room.set(room);
        Some(self.handle(buffer))
    }

    /// [Receives](Self::receive) all the frames that it can, and [pushes](Self::push) them. That
    /// costs far less than one by one. Returns how many.
    #[inline]
    pub fn queue_arrivals(&mut self) -> usize {
        let before = self.room();
        while let (mut cqe, count @ 1..) = self.ring.take_run(self.room()) {
            self.free_failed_entries(self.ring.taken() - count as u64);
            self.posted
                .move_to(&self.queued, self.records(), count, |buffer, record| {
                    // SAFETY: as in `receive`, for each entry of the run.
                    unsafe { record.fill(buffer, &*cqe) };
                    cqe = cqe.wrapping_add(1);
                    true
                });
            self.posted_start += count as u64;
            self.room.set(self.room() - count);
        }
        before - self.room()
    }

    /// Forwards up to `most` frames from the front of the queue, and returns how many. If `output`
    /// has too little room, the thread is woken when it has more. A frame that has been cut to nothing
    /// is dropped, and counts.
    #[inline]
    pub fn forward_queued(&mut self, output: &mut SendQueue, most: usize) -> usize {
        let moved = self
            .queued
            .move_to(&self.free, self.records(), most, |buffer, _| {
                // SAFETY: a queued frame has no handle. Its buffer joins the free list unless the
                // send is refused, and `refill` posts no buffer that is lent to a send.
                output.forward(unsafe { self.frame(buffer) }) != Err(SendError::Full)
            });
        self.room.set(self.room() + moved);
        moved
    }

    /// The frame, to read, with its metadata.
    #[inline]
    pub fn get<'a>(&'a self, held: &'a Held) -> impl Deref<Target = Frame<'a>> {
        // SAFETY: the frame's only handle is borrowed, and the frame can only be read.
        ReadOnly(unsafe { self.frame(self.buffer_of(held)) })
    }

    /// Lends the frame to `edit`. Its length, pushes, pops and checksums are kept too.
    #[inline]
    pub fn edit<R>(&self, held: &mut Held, edit: impl for<'f> FnOnce(&mut Frame<'f>) -> R) -> R {
        let buffer = self.buffer_of(held);
        // SAFETY: the frame's only handle is borrowed exclusively. Its invariant lifetime keeps
        // `edit` from swapping it for another frame, so it cannot be moved out and sent.
        let mut frame = unsafe { self.frame(buffer) };
        let result = edit(&mut frame);
        self.records().record(buffer).edits.set(frame.edits());
        result
    }

    /// Stops holding the frame, so that any of the thread's queues can
    /// [forward](SendQueue::forward) or [gather](SendQueue::gather) it. Otherwise it is dropped.
    ///
    /// A send that is refused drops it too, so first ask whether the queue
    /// [has room](SendQueue::has_room).
    #[inline]
    pub fn take(&self, held: Held) -> Frame<'_> {
        let buffer = self.buffer_of(&held);
        self.free.push(self.records(), buffer);
        self.room.set(self.room() + 1);
        // SAFETY: the frame's only handle is consumed. The frame borrows `self`, so it ends before
        // `refill` runs, and `refill` posts no buffer that is lent to a send.
        unsafe { self.frame(buffer) }
    }

    /// Drops the frame.
    #[inline]
    pub fn discard(&self, held: Held) {
        self.take(held);
    }

    /// Whether `held` came from this pool.
    #[inline]
    pub fn owns(&self, held: &Held) -> bool {
        held.0.get() >> u16::BITS == self.id
    }

    /// Puts a frame at the back of the pool's queue.
    #[inline]
    pub fn push(&mut self, held: Held) {
        self.queued.push(self.records(), self.buffer_of(&held));
    }

    /// Removes the frame at the front of the queue. It is still held.
    #[inline]
    pub fn pop(&mut self) -> Option<Held> {
        let buffer = self.queued.pop(self.records())?;
        Some(self.handle(buffer))
    }

    /// [Takes](Self::take) the frame at the front of the queue, but only if `output`
    /// [has room](SendQueue::has_room). If it has none, the thread is woken when it does.
    #[inline]
    pub fn pop_for(&mut self, output: &mut SendQueue) -> Option<Frame<'_>> {
        if self.is_empty() || !output.has_room() {
            return None;
        }
        self.pop().map(|held| self.take(held))
    }

    /// The frame at the front of the queue, to read.
    #[inline]
    pub fn front(&self) -> Option<impl Deref<Target = Frame<'_>>> {
        let buffer = self.queued.first()?;
        // SAFETY: a queued frame has no handle and gets none while `self` is borrowed, and the
        // frame can only be read.
        Some(ReadOnly(unsafe { self.frame(buffer) }))
    }

    /// How many frames are in the queue.
    #[inline]
    pub fn len(&self) -> usize {
        self.queued.len() as usize
    }

    /// Whether the queue is empty.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many frames can be held, in the queue and outside it.
    #[inline]
    pub fn capacity(&self) -> usize {
        (self.descriptor.records.len - self.ring.depth()) as usize
    }

    /// How many more can be held now.
    #[inline]
    pub fn room(&self) -> usize {
        self.room.get()
    }

    /// While paused, the pool receives no frames and they do not wake the thread. They wait in the
    /// ring, and the NIC drops those that do not fit.
    pub fn set_paused(&mut self, paused: bool) {
        self.ring.set_paused(paused);
    }

    /// Whether the pool is [paused](Self::set_paused).
    pub fn is_paused(&self) -> bool {
        self.ring.is_paused()
    }

    /// How many frames the NIC has reported as too long for a buffer.
    pub fn oversized(&self) -> u64 {
        self.ring.oversized()
    }

    #[inline(always)]
    fn handle(&self, buffer: u16) -> Held {
        let bits = NonZeroU64::new(self.id << u16::BITS | u64::from(buffer));
        Held(bits.expect("a started pool has an id"))
    }

    #[inline(always)]
    fn buffer_of(&self, held: &Held) -> u16 {
        assert!(self.owns(held), "the frame is held by another pool");
        held.0.get() as u16
    }

    #[inline(always)]
    fn records(&self) -> Records<'_> {
        let descriptor::Slice { address, len } = self.descriptor.records;
        // SAFETY: the host zeroed that many records, at the manifest's stride, for this pool alone.
        Records(unsafe { core::slice::from_raw_parts(address.0 as *const Record, len as usize) })
    }

    #[inline(always)]
    fn data(&self, buffer: u16) -> *mut u8 {
        self.ring.view.buffer(self.ring.buffers(), buffer.into())
    }

    /// # Safety
    ///
    /// `buffer` holds a frame. While the result lives, either no other `Frame` refers to that
    /// buffer, or none of them writes to it.
    #[inline(always)]
    unsafe fn frame(&self, buffer: u16) -> Frame<'_> {
        let record = self.records().record(buffer);
        // SAFETY: passed on from the caller. The edits are those that this frame was left with.
        unsafe {
            Frame::new(&self.ring, record.cqe.get(), self.data(buffer)).with(record.edits.get())
        }
    }
}

struct ReadOnly<'f>(Frame<'f>);

impl<'f> Deref for ReadOnly<'f> {
    type Target = Frame<'f>;

    #[inline(always)]
    fn deref(&self) -> &Frame<'f> {
        &self.0
    }
}
