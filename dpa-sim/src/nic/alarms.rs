//! What the NIC does when one of its alarms is due.

use super::{Nic, Pipeline};
use crate::agenda::Alarm;
use crate::clock;

/// The time from a send doorbell to its completion, on gentle hardware (as with seed 0).
pub(super) const SEND_TIME: u64 = 5 * clock::MICROSECOND;

impl Nic {
    /// Whether this alarm is still needed. The agenda keeps stale alarms until they come up.
    #[inline]
    pub(crate) fn expects(&self, time: u64, alarm: Alarm) -> bool {
        match alarm {
            Alarm::Arrival(device) => self.devices[device].next_arrival == Some(time),
            Alarm::Sends(sq) => self.sqs.get(sq).is_some_and(|sq| sq.due_by(time) > 0),
            Alarm::Requests => self.rdma.has_fresh_requests(),
            Alarm::Retry => self.rdma.retries().any(|due| due == time),
            Alarm::Moderation(cq) => self.cqs.get(cq).is_some_and(|cq| cq.due == Some(time)),
            Alarm::Round => false,
        }
    }
}

impl Pipeline<'_> {
    pub(crate) fn handle_alarm(&mut self, alarm: Alarm) {
        match alarm {
            Alarm::Arrival(device) => {
                self.nic.devices[device].next_arrival = None;
                self.offer(device, 0);
            }
            Alarm::Sends(_) => self.complete_due_sends(),
            Alarm::Requests | Alarm::Retry => self.run_requests(false),
            Alarm::Moderation(cq) => self.update_event(cq),
            Alarm::Round => {}
        }
    }
}
