//! The operations, and their completions.

use core::marker::PhantomData;

use dpa_abi::QueueNumber;
use dpa_abi::cqe::CompletionError;
use dpa_abi::rdma::descriptor::MAX_WQE_BLOCKS;
use dpa_abi::rdma::wqe::Atomic;
use dpa_abi::rdma::{Connected, Datagram, Destination, Reliable, RemoteAddress, Transport};
use dpa_abi::wqe::Opcode;

use super::member::Member;
use super::send_ring::SendRing;
use super::source::{IntoBuffer, IntoSpan};
use super::{PostError, Request, Source, Span, State};

/// The outgoing direction of a [`QueuePair`](super::QueuePair).
///
/// Each operation gives a [`Request`] to post. Requests complete in the order of posting.
///
/// ```
/// use device_rt::rdma::{Inline, PostError, RemoteRegion, Sender};
///
/// fn publish(tx: &mut Sender, peer: RemoteRegion, record: &[u8]) -> Result<(), PostError> {
///     tx.write(peer.at(64), record).post()?;
///     tx.write(peer.at(0), Inline(&[1])).immediate(7).tag(42).post()
/// }
/// ```
pub struct Sender<'q, T = Reliable>(Cursor<'q>, PhantomData<T>);

/// Cached copies of what every request needs. They stay right because a ring has only one sender.
pub(super) struct Cursor<'q> {
    pub(super) member: &'q Member,
    pub(super) ring: SendRing<'q>,
    pub(super) queue: QueueNumber,
    pub(super) produced: u64,
    /// What `produced` may reach before the ring is full.
    limit: u64,
}

impl Cursor<'_> {
    #[inline(always)]
    pub(super) fn check_room(&self, blocks: usize) -> Result<(), PostError> {
        if self.produced + blocks as u64 <= self.limit {
            Ok(())
        } else {
            Err(why_no_room(self.member))
        }
    }
}

#[cold]
fn why_no_room(member: &Member) -> PostError {
    match member.state() {
        State::Ready if member.send().exists() => {
            member.send().want_room();
            PostError::Full
        }
        State::Failed(error) => PostError::Failed(error),
        _ => PostError::NotReady,
    }
}

impl<'q, T: Transport> Sender<'q, T> {
    #[inline(always)]
    pub(super) fn new(member: &'q Member) -> Self {
        let ring = member.send();
        let (queue, produced, limit) = (member.number(), ring.produced(), ring.limit());
        Self(
            Cursor {
                member,
                ring,
                queue,
                produced,
                limit,
            },
            PhantomData,
        )
    }

    /// The most bytes that one request can copy, or [read](Sender::read).
    #[inline]
    pub fn capacity(&self) -> usize {
        self.0.ring.capacity()
    }

    /// Whether one more request of any shape can be posted. If not, the thread is woken when that
    /// may have changed.
    #[inline]
    pub fn has_room(&mut self) -> bool {
        self.0.check_room(MAX_WQE_BLOCKS).is_ok()
    }

    /// The completion of the oldest [reported](Request::tag) request, if that has ended. Until its
    /// completion is taken, a request keeps its room in the ring, and so do those after it.
    #[inline]
    pub fn completion(&mut self) -> Option<Completion<'_>> {
        let ring = self.0.ring;
        let report = ring.take_report()?;
        self.0.limit = ring.limit();
        let result = match report.error.get() {
            Some(error) => Err(error),
            // SAFETY: the NIC has filled these bytes, and their key has no remote rights. The
            // completion borrows `self`, so nothing is posted into the buffer while it lives.
            None => Ok(unsafe {
                core::slice::from_raw_parts(ring.buffer(report.start), report.len as usize)
            }),
        };
        Some(Completion {
            tag: report.tag,
            result,
        })
    }
}

impl<'q, T: Connected> Sender<'q, T> {
    /// Sends a message, which may be empty.
    #[inline(always)]
    pub fn send<S: Source>(&mut self, source: S) -> Request<'_, 'q, S, 0> {
        Request::new(&mut self.0, Opcode::SEND, [], source)
    }

    /// Writes into the peer's memory. The peer is told only if there is an
    /// [immediate](Request::immediate).
    #[inline(always)]
    pub fn write<S: Source>(&mut self, to: RemoteAddress, source: S) -> Request<'_, 'q, S, 1> {
        Request::new(&mut self.0, Opcode::WRITE, [to.encode()], source)
    }
}

impl<'q> Sender<'q, Datagram> {
    /// Sends a message of at most the link's MTU.
    #[inline(always)]
    pub fn send_to<S: Source>(&mut self, to: &Destination, source: S) -> Request<'_, 'q, S, 3> {
        Request::new(&mut self.0, Opcode::SEND, to.encode(), source)
    }
}

impl<'q> Sender<'q, Reliable> {
    /// Reads `len` bytes of the peer's memory, which come [with the completion](Completion::result).
    #[inline(always)]
    pub fn read(&mut self, from: RemoteAddress, len: usize) -> Request<'_, 'q, IntoBuffer, 1> {
        Request::new(&mut self.0, Opcode::READ, [from.encode()], IntoBuffer(len)).tag(0)
    }

    /// Fills `span` from the peer's memory.
    #[inline(always)]
    pub fn read_into<'a>(
        &mut self,
        from: RemoteAddress,
        span: Span<'a>,
    ) -> Request<'_, 'q, IntoSpan<'a>, 1> {
        Request::new(&mut self.0, Opcode::READ, [from.encode()], IntoSpan(span))
    }

    /// Adds to the aligned `u64` at `at`. The completion has its [earlier value](Completion::previous).
    #[inline(always)]
    pub fn fetch_add(&mut self, at: RemoteAddress, value: u64) -> Request<'_, 'q, IntoBuffer, 2> {
        self.atomic(
            Opcode::FETCH_AND_ADD,
            at,
            Atomic {
                operand: value,
                compare: 0,
            },
        )
    }

    /// Replaces the aligned `u64` at `at` with `new` if it is `current`. The completion has its
    /// [earlier value](Completion::previous).
    #[inline(always)]
    pub fn compare_swap(
        &mut self,
        at: RemoteAddress,
        current: u64,
        new: u64,
    ) -> Request<'_, 'q, IntoBuffer, 2> {
        self.atomic(
            Opcode::COMPARE_AND_SWAP,
            at,
            Atomic {
                operand: new,
                compare: current,
            },
        )
    }

    #[inline(always)]
    fn atomic(
        &mut self,
        opcode: Opcode,
        at: RemoteAddress,
        atomic: Atomic,
    ) -> Request<'_, 'q, IntoBuffer, 2> {
        let head = [at.encode(), atomic.encode()];
        Request::new(&mut self.0, opcode, head, IntoBuffer(size_of::<u64>())).tag(0)
    }
}

/// The outcome of a reported request.
///
/// Its bytes are in a buffer that the next request may reuse, so copy them out before posting
/// again:
///
/// ```compile_fail,E0499
/// # use device_rt::rdma::Sender;
/// fn relay(tx: &mut Sender) {
///     let bytes = tx.completion().unwrap().result().unwrap();
///     tx.send(bytes).post().unwrap();
/// }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Completion<'s> {
    tag: u64,
    result: Result<&'s [u8], CompletionError>,
}

impl<'s> Completion<'s> {
    /// The request's [tag](Request::tag).
    #[inline]
    pub fn tag(&self) -> u64 {
        self.tag
    }

    /// What a [`read`](Sender::read) or an atomic brought; no bytes for any other request.
    ///
    /// # Errors
    ///
    /// Why the request failed. The queue pair has then failed too.
    #[inline]
    pub fn result(&self) -> Result<&'s [u8], CompletionError> {
        self.result
    }

    /// The value that an atomic found, read as little-endian; `None` unless the result is eight
    /// bytes.
    #[inline]
    pub fn previous(&self) -> Option<u64> {
        Some(u64::from_le_bytes(self.result.ok()?.try_into().ok()?))
    }
}
