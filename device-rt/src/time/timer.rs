//! Timers, built from CQ event moderation.
//!
//! A *hop* is one NOP on a queue whose CQ delays its event by a fixed time, and a wait is a chain
//! of hops. Hops only choose when the thread next checks the time. The clock alone decides that a
//! deadline has passed, so the timer is right whether an event comes early, late or at once.

use core::time::Duration;

use dpa_abi::Instant;
use dpa_abi::descriptor::{HOPS, NopQueue, SHORTEST_HOP};
use dpa_abi::manifest::{Kind, Need};

use super::{Clock, micros};
use crate::entry::slot::{Exclusive, Slot};
use crate::queue::CompletionRing;
use crate::thread::Thread;

const SHORTEST_HOP_NANOS: u64 = SHORTEST_HOP * 1000;
/// A wait may end late by one part in `SLACK_DIVISOR` of its length, up to `MAX_SLACK_NANOS`. That
/// saves its last few hops.
const SLACK_DIVISOR: u64 = 64;
const MAX_SLACK_NANOS: u64 = 64_000;

/// Wakes its thread at an instant, after a time, or periodically.
///
/// It is never early, and the thread holds no execution unit while it waits. The handler also runs
/// with nothing due, about every 4 ms of a long wait, so it must check the
/// [expirations](Self::take_expirations). The host library supplies a timer automatically.
///
/// ```
/// use device_rt::time::Duration;
/// use device_rt::{Next, SendQueue, Timer, event_handler};
///
/// #[event_handler]
/// fn heartbeat(tx: &mut SendQueue, timer: &mut Timer) -> Next {
///     if timer.deadline().is_none() {
///         timer.wake_every(Duration::from_secs(1));
///     }
///     if timer.take_expirations() > 0 {
///         let _ = tx.send(&[0xff; 60]);
///     }
///     Next::Sleep
/// }
/// ```
#[repr(C)]
pub struct Timer {
    /// These and the descriptor at the start of `clock` are the host's `descriptor::Timer`.
    queues: [NopQueue; HOPS],
    clock: Clock,
    completions: [CompletionRing; HOPS],
    deadline: Option<Instant>,
    /// In nanoseconds; 0 if the timer does not repeat.
    period: u64,
    expirations: u64,
    /// How many nanoseconds late this wait may end. It is chosen at the first hop.
    slack: Option<u64>,
    /// The index of the queue whose NOP is outstanding.
    hop: Option<u8>,
    /// A time near the start of this activation, and `micros()` at that moment. The time is when
    /// the last hop was due to end, or else a reading of the clock.
    time_base: Option<(Instant, u64)>,
    is_due: bool,
}

impl Timer {
    /// [Reads the clock](Clock::now).
    #[inline]
    pub fn now(&mut self) -> Instant {
        self.clock.now()
    }

    /// The clock's [latest reading](Clock::recent) in this activation.
    #[inline]
    pub fn recent(&mut self) -> Instant {
        self.clock.recent()
    }

    /// Expires once, at `deadline`. Every way to set the timer replaces the previous setting, and
    /// discards expirations that were not taken.
    #[inline]
    pub fn wake_at(&mut self, deadline: Instant) {
        self.set(deadline, 0);
    }

    /// Expires once, `delay` from now.
    #[inline]
    pub fn wake_after(&mut self, delay: Duration) {
        let deadline = self.now() + delay;
        self.wake_at(deadline);
    }

    /// Expires at each multiple of `period` from now. A late wake-up does not move the later ones.
    #[inline]
    pub fn wake_every(&mut self, period: Duration) {
        let first = self.now() + period;
        self.wake_from(first, period);
    }

    /// Expires at `first`, and at each multiple of `period` after it.
    #[inline]
    pub fn wake_from(&mut self, first: Instant, period: Duration) {
        self.set(first, (Instant::ZERO + period).as_nanos().max(1));
    }

    /// Stops the timer.
    #[inline]
    pub fn cancel(&mut self) {
        self.set(Instant::NEVER, 0);
    }

    /// When it next expires; `None` if it is not set, or has expired for the last time.
    #[inline]
    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// How often it has expired since this was last asked. The runtime counts before each activation,
    /// up to the time for which the thread was due to wake.
    #[inline]
    pub fn take_expirations(&mut self) -> u64 {
        core::mem::take(&mut self.expirations)
    }

    #[inline]
    fn set(&mut self, deadline: Instant, period: u64) {
        let deadline = Some(deadline).filter(|&deadline| deadline != Instant::NEVER);
        (self.deadline, self.period, self.expirations, self.slack) = (deadline, period, 0, None);
    }

    /// Reads the clock and, if `deadline` has passed, counts the expirations and sets the next
    /// deadline.
    fn expire(&mut self, deadline: Instant) {
        let now = self.clock.now();
        let overdue = now.as_nanos().checked_sub(deadline.as_nanos());
        self.time_base = Some((now, micros()));
        let Some(overdue) = overdue else { return };
        let missed = overdue.checked_div(self.period);
        let count = missed.unwrap_or(0) + 1;
        self.expirations = self.expirations.saturating_add(count);
        self.slack = None;
        let next = deadline
            .as_nanos()
            .saturating_add(count.saturating_mul(self.period));
        self.deadline = missed
            .and(Some(Instant::from_nanos(next)))
            .filter(|&next| next != Instant::NEVER);
    }

    /// Estimates the time in nanoseconds, usually without asking the NIC. The estimate lags by as
    /// long as the thread took to wake. It is ahead only if the thread woke before its hop ended.
    #[inline]
    fn estimate(&mut self) -> u64 {
        match self.time_base {
            Some((then, counter)) => {
                let read = self.clock.reading.unwrap_or(Instant::ZERO).as_nanos();
                read.max(then.as_nanos() + micros().wrapping_sub(counter) * 1000)
            }
            None => self.clock.now().as_nanos(),
        }
    }
}

impl Slot for Timer {
    const NEED: Need = Need::of(Kind::TIMER);

    fn start(&mut self, thread: &Thread) {
        self.clock.start(thread);
        for (completions, queue) in self.completions.iter_mut().zip(&self.queues) {
            *completions = CompletionRing::new(&queue.cq);
        }
        (self.deadline, self.hop) = (None, None);
    }

    #[inline(always)]
    fn begin(&mut self) {
        self.clock.begin();
        // The last hop's timestamp and length give the time closely enough that most activations
        // need not read the clock.
        self.time_base = self.hop.take().map(|hop| {
            let timestamp = self.completions[usize::from(hop)].await_nop();
            let end = self.clock.instant_of(timestamp).as_nanos() + (SHORTEST_HOP_NANOS << hop);
            (Instant::from_nanos(end), micros())
        });
        if let Some(deadline) = self.deadline
            && self.time_base.is_none_or(|(time, _)| time >= deadline)
        {
            self.expire(deadline);
        }
    }

    #[inline(always)]
    fn arm(&mut self, _short_of_buffers: bool) {
        self.is_due = false;
        let Some(deadline) = self.deadline else {
            return;
        };
        let left = deadline.as_nanos().saturating_sub(self.estimate());
        if left == 0 {
            self.is_due = true;
            return;
        }
        let slack = *self
            .slack
            .get_or_insert((left / SLACK_DIVISOR).min(MAX_SLACK_NANOS));
        let hop = ((left.saturating_add(slack) / SHORTEST_HOP_NANOS) | 1)
            .ilog2()
            .min(HOPS as u32 - 1);
        let completions = &self.completions[hop as usize];
        // The CQ is empty and is armed first, so the NOP's completion is sure to raise an event.
        completions.arm();
        // SAFETY: `completions` is that queue's CQ, and `begin` has awaited the last NOP.
        unsafe { completions.post_nop(&self.queues[hop as usize]) };
        self.hop = Some(hop as u8);
    }

    #[inline(always)]
    fn has_work(&self) -> bool {
        self.is_due
    }
}

impl Exclusive for Timer {
    type Slot = Self;

    #[inline(always)]
    fn lend(slot: &mut Self) -> &mut Self {
        slot
    }
}
