//! The one queue of what is due at a later time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::ids::{CqId, SqId};

/// Nothing is taken out early. An alarm that its owner no longer agrees with is void.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Alarm {
    /// The next frame on this device's wire arrives.
    Arrival(usize),
    /// What was rung on this queue has been sent.
    Sends(SqId),
    /// The RDMA requests that were rung run.
    Requests,
    /// A requester has waited long enough for an answer.
    Retry,
    /// A moderated CQ raises its event.
    Moderation(CqId),
    /// The NIC does whatever has no time of its own.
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
