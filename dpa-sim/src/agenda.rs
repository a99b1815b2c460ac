//! The timer queue: everything that is due at a later virtual time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::ids::{CqId, SqId};

/// A timer. It is never cancelled: when it fires, it is ignored unless its owner still expects it
/// at that time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Alarm {
    /// The next frame on this device's wire arrives.
    Arrival(usize),
    /// The WQEs that a doorbell announced on this queue have been sent.
    Sends(SqId),
    /// The RDMA requests that doorbells announced are executed.
    Requests,
    /// An RDMA requester's retry timer expires.
    Retry,
    /// A moderated CQ raises its event.
    Moderation(CqId),
    /// The NIC does its periodic work, such as offering frames and completing sends.
    Round,
}

#[derive(Default)]
pub(crate) struct Agenda(BinaryHeap<Reverse<(u64, Alarm)>>);

impl Agenda {
    #[inline]
    pub(crate) fn set(&mut self, time: u64, alarm: Alarm) {
        self.0.push(Reverse((time, alarm)));
    }

    #[inline]
    pub(crate) fn first(&self) -> Option<(u64, Alarm)> {
        self.0.peek().map(|first| first.0)
    }

    #[inline]
    pub(crate) fn remove_first(&mut self) {
        self.0.pop();
    }
}
