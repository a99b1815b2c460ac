//! When each frame came and went.

use std::collections::VecDeque;

use hdrhistogram::Histogram;

use crate::ids::Stamp;
use crate::stats::{Latency, Timing};

/// A frame that is sent after this many more have arrived counts as built.
const HISTORY_LEN: usize = 1 << 18;

/// So does a second copy after this many, which keeps the ledger in the processor's cache.
const HISTORY_LEN_IF_SENT: usize = 1 << 10;

struct TrackedFrame {
    timestamp: u64,
    arrived: u64,
    /// When a thread freed its completion.
    consumed: u64,
    is_sent: bool,
}

/// What a frame that is being sent was made of.
#[derive(Clone, Copy, Debug)]
pub(super) struct Provenance {
    pub(super) stamp: Stamp,
    /// It is sent from its own buffer, by the activation that took it.
    pub(super) is_forwarded: bool,
}

pub(crate) struct FrameTracker {
    /// The latest frames that queues were given. The last has the stamp `received`.
    history: VecDeque<TrackedFrame>,
    pub(crate) received: u64,
    /// The first frame's time, and its timestamp. Later times are told on that scale.
    epoch: Option<(u64, u64)>,
    /// The same of the first frame that was replayed.
    replay_epoch: Option<(u64, u64)>,
    /// The latest timestamp that was replayed, and the same if no frame has followed a settling.
    last_replayed: u64,
    settled_at: Option<u64>,
    pub(crate) last_departure: u64,
    latencies: Histogram<u64>,
    /// How many more frames threads were given than they have sent.
    pub(crate) unsent: u64,
    /// When a frame last came off a wire, and when the debt last fell.
    pub(crate) last_arrival: u64,
    pub(crate) last_unsent_decrease: u64,
}

impl FrameTracker {
    pub(super) fn new() -> Self {
        Self {
            history: VecDeque::new(),
            received: 0,
            epoch: None,
            replay_epoch: None,
            last_replayed: 0,
            settled_at: None,
            last_departure: 0,
            latencies: Histogram::new(2).expect("two digits are allowed"),
            unsent: 0,
            last_arrival: 0,
            last_unsent_decrease: 0,
        }
    }

    /// When a replayed frame is due. That is never 0, and within a century.
    pub(crate) fn replay_time(&mut self, timestamp: u64, now: u64) -> u64 {
        // A capture that starts before the end of the one that has settled is a new one.
        let settled_at = self.settled_at.take();
        self.replay_epoch
            .take_if(|_| settled_at.is_some_and(|end| timestamp < end));
        self.last_replayed = timestamp;
        let (start, first) = *self.replay_epoch.get_or_insert((now + 1, timestamp));
        start + timestamp.saturating_sub(first).min(1 << 62)
    }

    /// Notes that the caller has seen its frames through.
    pub(crate) fn note_settled(&mut self) {
        self.settled_at = Some(self.last_replayed);
    }

    /// Notes that frames came off a wire, the first of them with `timestamp`.
    pub(super) fn note_arrival(&mut self, timestamp: u64, now: u64) {
        self.epoch.get_or_insert((now, timestamp));
        self.last_arrival = now;
    }

    /// Notes that a queue is given a frame.
    #[inline]
    pub(super) fn note_received(&mut self, timestamp: u64, now: u64) -> Stamp {
        let len = self.history.len();
        self.history.pop_front_if(|oldest| {
            len >= if oldest.is_sent {
                HISTORY_LEN_IF_SENT
            } else {
                HISTORY_LEN
            }
        });
        self.history.push_back(TrackedFrame {
            timestamp,
            arrived: now,
            consumed: u64::MAX,
            is_sent: false,
        });
        self.received += 1;
        self.unsent += 1;
        Stamp(self.received)
    }

    #[inline]
    fn tracked(&mut self, stamp: Stamp) -> Option<&mut TrackedFrame> {
        let index = self
            .history
            .len()
            .checked_sub(1 + (self.received - stamp.0) as usize)?;
        self.history.get_mut(index)
    }

    #[inline]
    pub(super) fn note_consumed(&mut self, stamp: Stamp, now: u64) {
        if let Some(tracked) = self.tracked(stamp) {
            tracked.consumed = now;
        }
    }

    /// The lineage of a received buffer that an activation sends, which `began` then.
    #[inline]
    pub(super) fn provenance_in_place(&mut self, stamp: Stamp, began: u64) -> Provenance {
        let is_forwarded = self
            .tracked(stamp)
            .is_some_and(|tracked| tracked.consumed >= began);
        Provenance {
            stamp,
            is_forwarded,
        }
    }

    /// Notes that a frame leaves its send queue, and gives its timestamp.
    #[inline]
    pub(super) fn note_sent(&mut self, provenance: Provenance, now: u64) -> u64 {
        let (start, timestamp) = *self.epoch.get_or_insert((now, now));
        let sent_timestamp = timestamp.saturating_add(now.saturating_sub(start));
        self.last_departure = self.last_departure.max(now);
        if self.unsent > 0 {
            (self.unsent, self.last_unsent_decrease) = (self.unsent - 1, now);
        }
        let Some(tracked) = self.tracked(provenance.stamp) else {
            return sent_timestamp;
        };
        tracked.is_sent = true;
        let TrackedFrame {
            timestamp, arrived, ..
        } = *tracked;
        // It grows to hold any value, so this cannot fail.
        let _ = self.latencies.record(now.saturating_sub(arrived));
        if provenance.is_forwarded {
            timestamp
        } else {
            sent_timestamp
        }
    }

    pub(crate) fn timing(&self) -> Timing {
        let latencies = &self.latencies;
        Timing {
            elapsed_ns: self
                .epoch
                .map_or(0, |(start, _)| self.last_departure.saturating_sub(start)),
            virtual_latency_ns: (!latencies.is_empty()).then(|| Latency {
                frames: latencies.len(),
                p50: latencies.value_at_percentile(50.0),
                p90: latencies.value_at_percentile(90.0),
                p99: latencies.value_at_percentile(99.0),
                max: latencies.max(),
            }),
            linger_instructions: 0,
        }
    }
}
