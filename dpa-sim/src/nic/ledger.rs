//! When each frame came and went.

use std::collections::VecDeque;

use hdrhistogram::Histogram;

use crate::ids::Stamp;
use crate::stats::{Latency, Timing};

/// A frame that is sent after this many more have arrived counts as built.
const REMEMBERED: usize = 1 << 18;

/// So does a second copy after this many, which keeps the ledger in the processor's cache.
const REMEMBERED_IF_SENT: usize = 1 << 10;

struct Receipt {
    timestamp: u64,
    arrived: u64,
    /// When a thread freed its completion.
    consumed: u64,
    is_sent: bool,
}

/// What a frame that is being sent was made of.
#[derive(Clone, Copy, Debug)]
pub(super) struct Lineage {
    pub(super) stamp: Stamp,
    /// It is sent from its own buffer, by the activation that took it.
    pub(super) is_passed_on: bool,
}

pub(crate) struct Ledger {
    /// The latest frames that queues were given. The last has the stamp `received`.
    receipts: VecDeque<Receipt>,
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
    pub(crate) debt: u64,
    /// When a frame last came off a wire, and when the debt last fell.
    pub(crate) last_arrival: u64,
    pub(crate) last_repayment: u64,
}

impl Ledger {
    pub(super) fn new() -> Self {
        Self {
            receipts: VecDeque::new(),
            received: 0,
            epoch: None,
            replay_epoch: None,
            last_replayed: 0,
            settled_at: None,
            last_departure: 0,
            latencies: Histogram::new(2).expect("two digits are allowed"),
            debt: 0,
            last_arrival: 0,
            last_repayment: 0,
        }
    }

    /// When a replayed frame is due. That is never 0, and within a century.
    pub(crate) fn due(&mut self, timestamp: u64, now: u64) -> u64 {
        // A capture that starts before the end of the one that has settled is a new one.
        let settled_at = self.settled_at.take();
        self.replay_epoch
            .take_if(|_| settled_at.is_some_and(|end| timestamp < end));
        self.last_replayed = timestamp;
        let (start, first) = *self.replay_epoch.get_or_insert((now + 1, timestamp));
        start + timestamp.saturating_sub(first).min(1 << 62)
    }

    /// Notes that the caller has seen its frames through.
    pub(crate) fn settle(&mut self) {
        self.settled_at = Some(self.last_replayed);
    }

    /// Notes that frames came off a wire, the first of them with `timestamp`.
    pub(super) fn arrive(&mut self, timestamp: u64, now: u64) {
        self.epoch.get_or_insert((now, timestamp));
        self.last_arrival = now;
    }

    /// Notes that a queue is given a frame.
    #[inline]
    pub(super) fn receive(&mut self, timestamp: u64, now: u64) -> Stamp {
        let len = self.receipts.len();
        self.receipts.pop_front_if(|oldest| {
            len >= if oldest.is_sent {
                REMEMBERED_IF_SENT
            } else {
                REMEMBERED
            }
        });
        self.receipts.push_back(Receipt {
            timestamp,
            arrived: now,
            consumed: u64::MAX,
            is_sent: false,
        });
        self.received += 1;
        self.debt += 1;
        Stamp(self.received)
    }

    #[inline]
    fn receipt(&mut self, stamp: Stamp) -> Option<&mut Receipt> {
        let index = self
            .receipts
            .len()
            .checked_sub(1 + (self.received - stamp.0) as usize)?;
        self.receipts.get_mut(index)
    }

    #[inline]
    pub(super) fn consume(&mut self, stamp: Stamp, now: u64) {
        if let Some(receipt) = self.receipt(stamp) {
            receipt.consumed = now;
        }
    }

    /// The lineage of a received buffer that an activation sends, which `began` then.
    #[inline]
    pub(super) fn in_place(&mut self, stamp: Stamp, began: u64) -> Lineage {
        let is_passed_on = self
            .receipt(stamp)
            .is_some_and(|receipt| receipt.consumed >= began);
        Lineage {
            stamp,
            is_passed_on,
        }
    }

    /// Notes that a frame leaves its send queue, and gives its timestamp.
    #[inline]
    pub(super) fn depart(&mut self, lineage: Lineage, now: u64) -> u64 {
        let (start, timestamp) = *self.epoch.get_or_insert((now, now));
        let left = timestamp.saturating_add(now.saturating_sub(start));
        self.last_departure = self.last_departure.max(now);
        if self.debt > 0 {
            (self.debt, self.last_repayment) = (self.debt - 1, now);
        }
        let Some(receipt) = self.receipt(lineage.stamp) else {
            return left;
        };
        receipt.is_sent = true;
        let Receipt {
            timestamp, arrived, ..
        } = *receipt;
        // It grows to hold any value, so this cannot fail.
        let _ = self.latencies.record(now.saturating_sub(arrived));
        if lineage.is_passed_on {
            timestamp
        } else {
            left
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
