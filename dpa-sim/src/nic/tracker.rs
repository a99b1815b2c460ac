//! Tracks when each frame arrived and was sent, for latencies, for the timestamps of sent frames,
//! and to tell whether threads may still hold frames.

use std::collections::VecDeque;

use hdrhistogram::Histogram;

use crate::ids::Stamp;
use crate::stats::{Latency, Timing};

/// How many received frames are remembered. One that is sent after it has been forgotten counts as
/// newly built.
const HISTORY_LEN: usize = 1 << 18;

/// The same limit for a frame that has been sent once already. It is small so that the history
/// stays in the host processor's cache.
const HISTORY_LEN_IF_SENT: usize = 1 << 10;

struct TrackedFrame {
    timestamp: u64,
    arrived: u64,
    /// When a thread consumed the frame's completion, or `u64::MAX` if none has.
    consumed: u64,
    is_sent: bool,
}

/// Which received frame, if any, a sent frame was made from.
#[derive(Clone, Copy, Debug)]
pub(super) struct Provenance {
    pub(super) stamp: Stamp,
    /// Whether the frame is sent from its receive buffer, by the activation that consumed its
    /// completion. Such a frame keeps its timestamp.
    pub(super) is_forwarded: bool,
}

pub(crate) struct FrameTracker {
    /// The latest frames that were delivered to queues. The last one's stamp is `received`.
    history: VecDeque<TrackedFrame>,
    pub(crate) received: u64,
    /// The first frame's virtual time and its timestamp. Later virtual times are converted to
    /// timestamps by the offset between the two.
    epoch: Option<(u64, u64)>,
    /// The same pair for the first frame of the capture that is being replayed.
    replay_epoch: Option<(u64, u64)>,
    /// The timestamp of the latest replayed frame.
    last_replayed: u64,
    /// `last_replayed` as it was at the end of `Simulator::settle`, until the next frame is
    /// replayed.
    settled_at: Option<u64>,
    pub(crate) last_departure: u64,
    latencies: Histogram<u64>,
    /// How many more frames have been delivered than sent. Threads either hold these or dropped
    /// them.
    pub(crate) unsent: u64,
    /// When a frame last came off a wire.
    pub(crate) last_arrival: u64,
    /// When a send last lowered `unsent`.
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

    /// The virtual time at which a replayed frame arrives. It is never 0, which means "no set
    /// time", and at most 2^62 ns after the first frame's.
    pub(crate) fn replay_time(&mut self, timestamp: u64, now: u64) -> u64 {
        // After `Simulator::settle`, a timestamp that goes back starts a new capture.
        let settled_at = self.settled_at.take();
        self.replay_epoch
            .take_if(|_| settled_at.is_some_and(|end| timestamp < end));
        self.last_replayed = timestamp;
        let (start, first) = *self.replay_epoch.get_or_insert((now + 1, timestamp));
        start + timestamp.saturating_sub(first).min(1 << 62)
    }

    /// Notes that `Simulator::settle` has finished with the frames offered so far.
    pub(crate) fn note_settled(&mut self) {
        self.settled_at = Some(self.last_replayed);
    }

    /// Notes that frames came off a wire, the first of them with `timestamp`.
    pub(super) fn note_arrival(&mut self, timestamp: u64, now: u64) {
        self.epoch.get_or_insert((now, timestamp));
        self.last_arrival = now;
    }

    /// Notes that a frame is delivered to a queue, and returns the stamp that identifies it.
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

    /// The provenance of a frame that is sent from its receive buffer, by an activation that
    /// started at `began`.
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
        // The histogram resizes itself to hold any value, so this cannot fail.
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
