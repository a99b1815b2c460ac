//! From an operation to its WQE.

use core::cell::Cell;
use core::fmt;

use dpa_abi::cqe::CompletionError;
use dpa_abi::wqe::{Control, Data, Opcode, SEGMENTS_PER_BLOCK, Segment};

use super::Source;
use super::member::{MaybeError, Member};
use super::region::Users;
use super::send::Cursor;
use super::send_ring::{Report, SegmentId, SendRing};
use super::source::Body;

/// Why a request was not posted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
// With a whole word for the discriminant, the compiler can optimise away a caller's test for
// success.
#[repr(u64)]
pub enum PostError {
    /// The ring is full. The thread will be woken when it has room.
    Full,
    /// The bytes to copy or to read are more than the [capacity](super::Sender::capacity), or those
    /// inline more than [`MAX_INLINE`](super::MAX_INLINE).
    TooLong,
    /// The queue pair is not connected yet or, if its [state](super::QueuePair::state) is
    /// [`Ready`](super::State::Ready), was made only to receive.
    NotReady,
    /// An earlier error has stopped the queue pair.
    Failed(CompletionError),
}

impl fmt::Display for PostError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Full => f.write_str("the send ring is full"),
            Self::TooLong => f.write_str("the request is too long for the send ring"),
            Self::NotReady => f.write_str("the queue pair is not ready to send"),
            Self::Failed(error) => write!(f, "the queue pair has failed: {error}"),
        }
    }
}

impl core::error::Error for PostError {}

/// An operation of a [`Sender`](super::Sender), with the options that it has been given so far.
///
/// `B` is its [`Body`]. `HEAD` is the number of WQE segments between the control segment and the data.
#[must_use = "nothing happens until the request is posted"]
pub struct Request<'s, 'q, B, const HEAD: usize> {
    cursor: &'s mut Cursor<'q>,
    opcode: Opcode,
    flags: u8,
    immediate: u32,
    tag: u64,
    /// The segments between the control segment and the data.
    head: [Segment; HEAD],
    body: B,
}

impl<S: Source, const HEAD: usize> Request<'_, '_, S, HEAD> {
    /// Gives the peer `value` with the message. A write then uses up one of the peer's receive
    /// buffers, and arrives as a [message](super::Message::written) after its data.
    #[inline(always)]
    pub fn immediate(mut self, value: u32) -> Self {
        self.opcode = match self.opcode {
            Opcode::WRITE => Opcode::WRITE_WITH_IMMEDIATE,
            Opcode::SEND => Opcode::SEND_WITH_IMMEDIATE,
            already => already,
        };
        self.immediate = value;
        self
    }

    /// Wakes a verbs peer that waits for solicited events only.
    #[inline(always)]
    pub fn solicited(mut self) -> Self {
        self.flags |= Control::SOLICITED;
        self
    }
}

impl<'s, 'q, B: Body, const HEAD: usize> Request<'s, 'q, B, HEAD> {
    #[inline(always)]
    pub(super) fn new(
        cursor: &'s mut Cursor<'q>,
        opcode: Opcode,
        head: [Segment; HEAD],
        body: B,
    ) -> Self {
        Self {
            cursor,
            opcode,
            flags: 0,
            immediate: 0,
            tag: 0,
            head,
            body,
        }
    }

    /// Has the request reported as a [`Completion`](super::Completion) with this tag when it ends.
    /// A [`read`](super::Sender::read) or an atomic is always reported, by default with tag 0. Any
    /// other request completes silently, unless it [fails the queue pair](super::State::Failed).
    #[inline(always)]
    pub fn tag(mut self, tag: u64) -> Self {
        self.flags |= Control::SIGNALLED;
        self.tag = tag;
        self
    }

    /// Holds the request until earlier reads and atomics have finished.
    #[inline(always)]
    pub fn fenced(mut self) -> Self {
        self.flags |= Control::FENCED;
        self
    }

    /// Puts the request into the ring. The NIC starts on it after the handler has returned.
    ///
    /// # Errors
    ///
    /// Any [`PostError`]. Nothing is posted then.
    #[inline(always)]
    pub fn post(self) -> Result<(), PostError> {
        let Self {
            cursor,
            opcode,
            flags,
            immediate,
            tag,
            head,
            body,
        } = self;
        let (ring, start) = (cursor.ring, cursor.produced);
        let size = body.size().ok_or(PostError::TooLong)?;
        cursor.check_room((1 + HEAD + size.segments).div_ceil(SEGMENTS_PER_BLOCK))?;
        if size.buffered > ring.capacity() {
            return Err(PostError::TooLong);
        }

        let mut wqe = Wqe {
            member: cursor.member,
            ring,
            start,
            segments: 1,
            buffered: 0,
        };
        head.into_iter().for_each(|segment| wqe.put(segment));
        body.write(&mut wqe);
        let control = Control {
            flags,
            immediate,
            ..Control::new(opcode, cursor.queue, start as u16, wqe.segments as u8)
        };
        // SAFETY: the block is reserved.
        unsafe { ring.segment(start, 0).write(control.encode()) };

        if flags & Control::SIGNALLED != 0 {
            let len = if B::IS_INCOMING {
                size.buffered as u32
            } else {
                0
            };
            ring.push_report(Report {
                tag,
                start,
                len,
                error: MaybeError::None,
            });
        }
        cursor.produced = start + control.blocks() as u64;
        ring.commit(start, cursor.produced);
        Ok(())
    }
}

/// A WQE that is being written. It has room for the [size](super::source::Encode::size) of its body.
pub(super) struct Wqe<'q> {
    member: &'q Member,
    ring: SendRing<'q>,
    start: u64,
    segments: usize,
    buffered: usize,
}

impl Wqe<'_> {
    #[inline(always)]
    pub(super) fn put(&mut self, segment: Segment) {
        // SAFETY: the blocks are reserved.
        unsafe { self.ring.segment(self.start, self.segments).write(segment) };
        self.segments += 1;
    }

    /// Adds a data segment for the next `len` bytes of the WQE's own buffer, and returns those
    /// bytes.
    #[inline(always)]
    pub(super) fn put_buffer(&mut self, len: usize) -> *mut u8 {
        let bytes = self.ring.buffer(self.start).wrapping_add(self.buffered);
        self.buffered += len;
        self.put(
            Data {
                len: len as u32,
                key: self.ring.key(),
                address: bytes as u64,
            }
            .encode(),
        );
        bytes
    }

    /// Adds a data segment for a receive buffer, whose reference count is `refs`.
    #[inline(always)]
    pub(super) fn put_message(&mut self, data: Data, refs: &Cell<u32>) {
        // SAFETY: the count is in a receive ring's `BufferInfo`, which lasts as long as the thread.
        unsafe { self.ring.add_ref(self.next_segment(), refs) };
        self.put(data.encode());
    }

    /// Adds a data segment for part of a region.
    #[inline(always)]
    pub(super) fn put_span(&mut self, data: Data, users: &Users) {
        users.add(self.member, self.next_segment());
        self.put(data.encode());
    }

    #[inline(always)]
    fn next_segment(&self) -> SegmentId {
        SegmentId {
            start: self.start,
            position: self.segments,
        }
    }
}
