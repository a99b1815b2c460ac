//! What the NIC does when one of its alarms is due.

use super::{Nic, Pipeline};
use crate::agenda::Alarm;
use crate::clock;

/// From a doorbell to the completion, on gentle hardware.
pub(super) const SEND_TIME: u64 = 5 * clock::MICROSECOND;

impl Nic {
    /// Whether it still waits for this alarm.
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
