//! A handler's view of a queue pair.

use core::marker::PhantomData;

use dpa_abi::QueueNumber;
use dpa_abi::cqe::CompletionError;
use dpa_abi::rdma::{Reliable, Transport};

use super::member::Member;
use super::{Receiver, Sender};

/// One end of an RDMA link. A handler takes one as `&mut QueuePair`, or several that share a
/// completion queue as `&mut [QueuePair]`.
///
/// The thread wakes when a message arrives, when what it posted has completed, and when the
/// [state](Self::state) changes. Messages and completions that it leaves waiting wake it again.
#[repr(transparent)]
pub struct QueuePair<T = Reliable>(&'static Member, PhantomData<T>);

/// What a queue pair can do now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum State {
    /// It can do nothing: the host has not yet set it up, or is resetting it.
    Down,
    /// It has buffers posted, but may not send.
    Connecting,
    /// It can send and receive.
    Ready,
    /// It can do nothing until the host has reset it. This is the first error. A queue pair that
    /// was failed by its peer's request, or by the host, knows only that its work was flushed.
    Failed(CompletionError),
}

impl<T> QueuePair<T> {
    pub(super) fn new(member: &'static Member) -> Self {
        Self(member, PhantomData)
    }
}

impl<T: Transport> QueuePair<T> {
    /// The number by which peers know it.
    #[inline]
    pub fn number(&self) -> QueueNumber {
        self.0.number()
    }

    /// The state when this activation began.
    #[inline]
    pub fn state(&self) -> State {
        self.0.state()
    }

    /// The two directions.
    #[inline(always)]
    pub fn split(&mut self) -> (Receiver<'_, T>, Sender<'_, T>) {
        (Receiver::new(self.0), Sender::new(self.0))
    }

    /// The incoming direction.
    #[inline(always)]
    pub fn receiver(&mut self) -> Receiver<'_, T> {
        self.split().0
    }

    /// The outgoing direction. Reuse it for a run of requests: it caches the ring's counters.
    #[inline(always)]
    pub fn sender(&mut self) -> Sender<'_, T> {
        self.split().1
    }
}
