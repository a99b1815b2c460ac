//! One queue pair of a group: its rings, and the connection phase that the host has set.

use core::cell::Cell;
use core::sync::atomic::{AtomicU32, Ordering};

use dpa_abi::QueueNumber;
use dpa_abi::cqe::{CompletionError, Cqe, Opcode, Syndrome};
use dpa_abi::rdma::descriptor::{self, phase};

use super::State;
use super::receive_ring::{Inbox, ReceiveRing};
use super::send_ring::{SendCounters, SendRing};
use crate::crash;
use crate::raw::{Route, fence};

/// A queue pair's state. Regions and other queue pairs point into it, so it is never borrowed
/// mutably, and its fields are `Cell`s.
#[repr(C, align(64))]
pub(super) struct Member {
    descriptor: descriptor::QueuePair,
    counters: SendCounters,
    pub(super) inbox: Inbox,
    /// The phase that the host had asked for when this activation began.
    requested_phase: Cell<u32>,
    /// The phase that the thread has entered.
    phase: Cell<u32>,
    error: Cell<MaybeError>,
}

const _: () = assert!(size_of::<Member>() == descriptor::QUEUE_PAIR_BYTES);

/// An `Option<CompletionError>` for which all zeros is `None`, since a slot starts as zeros.
#[derive(Clone, Copy)]
#[repr(u8)]
pub(super) enum MaybeError {
    None = 0,
    Some(CompletionError),
}

impl MaybeError {
    #[inline(always)]
    pub(super) fn of(error: Option<CompletionError>) -> Self {
        error.map_or(Self::None, Self::Some)
    }

    #[inline(always)]
    pub(super) fn get(self) -> Option<CompletionError> {
        match self {
            Self::None => None,
            Self::Some(error) => Some(error),
        }
    }
}

impl Member {
    #[inline(always)]
    pub(super) fn number(&self) -> QueueNumber {
        self.descriptor.number
    }

    #[inline(always)]
    pub(super) fn send(&self) -> SendRing<'_> {
        SendRing::new(&self.descriptor.send, &self.counters)
    }

    #[inline(always)]
    pub(super) fn receive(&self) -> Option<&ReceiveRing> {
        // SAFETY: the host made it for this group, and keeps it as long as the thread.
        unsafe { (self.descriptor.receive.0 as *const ReceiveRing).as_ref() }
    }

    /// The phase that the host asks for, and the last one that this thread has acknowledged.
    #[inline(always)]
    fn phases(&self) -> &[AtomicU32; 2] {
        // SAFETY: the host keeps them as long as the thread, and changes them only atomically.
        unsafe { &*(self.descriptor.phase.0 as *const _) }
    }

    #[inline]
    pub(super) fn state(&self) -> State {
        match (self.error.get().get(), self.phase.get()) {
            (Some(error), _) => State::Failed(error),
            (None, phase::SENDING) => State::Ready,
            (None, phase::RECEIVING) => State::Connecting,
            (None, _) => State::Down,
        }
    }

    /// Reads the phase that the host asks for. Returns whether it differs from the current one.
    #[inline(always)]
    pub(super) fn read_phase(&self) -> bool {
        self.requested_phase
            .set(self.phases()[0].load(Ordering::Relaxed));
        self.requested_phase != self.phase
    }

    #[inline]
    pub(super) fn complete(&self, cqe: &Cqe) {
        let error = cqe.error();
        if let Some(error) = error {
            self.fail(error);
        }
        match (cqe.opcode(), self.receive()) {
            (Opcode::SENT | Opcode::SEND_ERROR, _) if self.send().is_sending() => {
                self.send().complete(cqe.wqe_counter(), error);
            }
            (Opcode::RECEIVE_ERROR, Some(ring)) => ring.complete_with_error(cqe),
            (
                Opcode::RECEIVED
                | Opcode::RECEIVED_WITH_IMMEDIATE
                | Opcode::RECEIVED_WITH_INVALIDATE
                | Opcode::WRITE_WITH_IMMEDIATE_RECEIVED,
                Some(ring),
            ) => self.inbox.push(ring.complete(cqe)),
            _ => crash::queue_failed(cqe),
        }
    }

    /// Records the queue pair's first error. One ring's flush may complete before the other ring's
    /// error that caused it, so a later error replaces a flush.
    #[cold]
    fn fail(&self, error: CompletionError) {
        if self
            .error
            .get()
            .get()
            .is_none_or(|first| first.syndrome == Syndrome::FLUSHED)
        {
            self.error.set(MaybeError::Some(error));
        }
    }

    #[inline]
    pub(super) fn begin(&self, budget: u32) {
        if self.requested_phase != self.phase {
            self.change_phase();
        }
        self.send().begin(self.state() == State::Ready);
        self.inbox.begin(budget);
    }

    #[cold]
    fn change_phase(&self) {
        self.phase.set(self.requested_phase.get());
        if self.phase.get() == phase::RESET {
            self.error.set(MaybeError::None);
            self.send().reset();
            if let (Some(ring), 0) = (self.receive(), self.descriptor.shares_receive) {
                ring.reset();
            }
        }
    }

    #[inline]
    pub(super) fn post(&self, route: &Route) {
        self.send().ring_doorbell(self.number(), route);
        // A queue pair in error would flush each reposted buffer straight back.
        let is_usable = matches!(self.state(), State::Connecting | State::Ready);
        if let Some(ring) = self.receive()
            && (is_usable || self.descriptor.shares_receive != 0)
        {
            ring.repost();
        }
        let acknowledged = &self.phases()[1];
        if acknowledged.load(Ordering::Relaxed) != self.phase.get() {
            core::hint::cold_path();
            // The host takes the acknowledgement to mean that the buffers are posted or, before a
            // reset, that no more doorbells will be rung.
            fence::system();
            acknowledged.store(self.phase.get(), Ordering::Relaxed);
        }
    }

    #[inline]
    pub(super) fn has_work(&self) -> bool {
        self.inbox.has_work() || self.send().has_work()
    }
}
