//! Checks of doorbell records and posted buffers, made as soon as a queue's memory changes.
//! Otherwise a mistake would show only when the next frame arrives.

use std::ops::Range;

use super::rdma::QpState;
use super::{CqId, Destination, Nic, Pipeline, QueueName, ReceiveRingId, RqId};
use crate::finding::Code;
use crate::ids::ProcessId;
use crate::keys::{Access, Buffer};
use crate::report::Report;

/// The size of the counter at the start of every doorbell record.
const COUNTER: u64 = 4;

fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start < b.end && b.start < a.end
}

impl Nic {
    /// A queue whose ring or record has a byte in `range`.
    pub(crate) fn queue_in(&self, process: ProcessId, range: &Range<u64>) -> Option<QueueName> {
        let cqs = (self.cqs.values()).map(|it| {
            (
                it.name(),
                it.spec.process,
                it.spec.ring,
                Some(it.spec.record),
            )
        });
        let receives = (self.receive_rings.values())
            .map(|it| (it.name, it.spec.process, it.spec.ring, Some(it.spec.record)));
        let sqs = (self.sqs.values()).map(|it| (it.name(), it.spec.process, it.spec.ring, None));
        let qps = (self.rdma.qps.values())
            .filter_map(|it| Some((it.name(), it.spec.process, it.spec.send_ring?, None)));
        let mut queues = cqs.chain(receives).chain(sqs).chain(qps);
        queues.find_map(|(name, owner, ring, record)| {
            let has_record = record.is_some_and(|at| overlap(&(at..at + COUNTER), range));
            (owner == process && (has_record || overlap(&ring.range(), range))).then_some(name)
        })
    }

    /// The rings that a frame or a message could arrive on.
    fn active_rings(&self) -> Vec<ReceiveRingId> {
        let rqs = self.steering.queues().into_iter().map(|id| &self.rqs[id]);
        let qps = self.rdma.qps.values();
        let qps =
            qps.filter(|qp| matches!(qp.state, QpState::ReadyToReceive | QpState::ReadyToSend));
        (rqs.filter(|rq| !rq.has_failed).map(|rq| rq.ring))
            .chain(qps.filter_map(|qp| qp.receive_ring))
            .collect()
    }
}

impl Pipeline<'_> {
    /// The counter in a record, published or not. `None` if nothing has written it.
    pub(super) fn stored_counter(&self, process: ProcessId, record: u64) -> Option<u32> {
        let memory = &self.board.memories[process];
        let line = memory.line(memory.find(record));
        let offset = (record % crate::memory::LINE) as usize;
        (line.defined >> offset & 0xf == 0xf).then(|| (line.get::<4>(offset) as u32).swap_bytes())
    }

    /// A finding, if a CQ's doorbell record holds an impossible consumer index.
    pub(super) fn cq_record_error(&self, id: CqId) -> Option<Report> {
        let cq = &self.nic.cqs[id];
        let index = self.stored_counter(cq.spec.process, cq.spec.record)?;
        (cq.ahead_of(index) > cq.spec.ring.depth() && !cq.may_overrun())
            .then(|| cq.bad_index("the doorbell record", index))
    }

    /// A finding, if a receive ring's doorbell record posts more WQEs than the ring holds.
    pub(super) fn receive_counter_error(&self, id: ReceiveRingId) -> Option<Report> {
        let spec = self.nic.receive_rings[id].spec;
        let counter = self.stored_counter(spec.process, spec.record)?;
        let report = *self.posted_count(id, counter as u16).err()?;
        // Resetting a QP sets the NIC's counter to 0, and the program may not yet have reset the
        // record. So a QP's record is checked only while the QP can receive.
        let is_ethernet = matches!(self.nic.receive_rings[id].name, QueueName::Rq(_));
        (is_ethernet || self.nic.active_rings().contains(&id)).then_some(report)
    }

    /// Checks the doorbell records and receive rings that overlap `range`, which the host has just
    /// written. No finding here is fatal, since the host may still correct the bytes.
    pub(crate) fn audit(&mut self, process: ProcessId, range: Range<u64>) {
        if self.nic.queue_in(process, &range).is_none() {
            return;
        }
        let is_hit =
            |owner, record| owner == process && overlap(&(record..record + COUNTER), &range);
        let (cqs, rings) = (self.nic.cqs.iter(), self.nic.receive_rings.iter());
        let cqs = cqs.filter(|(_, cq)| is_hit(cq.spec.process, cq.spec.record));
        let rings = rings.filter(|(_, it)| is_hit(it.spec.process, it.spec.record));
        let reports: Vec<_> = (cqs.filter_map(|(id, _)| self.cq_record_error(id)))
            .chain(rings.filter_map(|(id, _)| self.receive_counter_error(id)))
            .collect();
        for report in reports {
            self.report(report.non_fatal());
        }
        for id in self.nic.steering.queues() {
            let spec = self.nic.rqs[id].spec.receives;
            if is_hit(spec.process, spec.record)
                || spec.process == process && overlap(&spec.ring.range(), &range)
            {
                self.check_keys(id);
            }
        }
    }

    /// Checks the posted buffers of the RQs that a new rule leads to, unless an earlier rule led
    /// there.
    pub(crate) fn check_destination(&mut self, destination: Destination) {
        for id in self.nic.steering.queues_of(&destination).to_vec() {
            if !std::mem::replace(&mut self.nic.rqs[id].was_steered, true) {
                self.check_keys(id);
            }
        }
    }

    /// Reports the first posted buffer that its key does not allow.
    pub(super) fn check_keys(&mut self, id: RqId) {
        let rq = &self.nic.rqs[id];
        let (ring, pd) = (rq.ring, rq.spec.receives.pd);
        if rq.has_failed || self.nic.receive_rings[ring].key_fault_reported {
            return;
        }
        for (counter, buffer) in self.posted(ring) {
            if buffer.len != 0
                && let Err(denial) = self.board.keys.check(buffer, pd, Access::Write)
            {
                self.nic.receive_rings[ring].key_fault_reported = true;
                let message = format!("receive WQE {counter} is posted, and will fail: {denial}");
                return self.report(self.rq_report(id, Code::BadKey, message));
            }
        }
    }

    /// An active queue with a posted buffer that `matches`. The caller reports it as
    /// `still-in-use`.
    pub(crate) fn find_posted(&mut self, matches: impl Fn(Buffer) -> bool) -> Option<QueueName> {
        let mut rings = self.nic.active_rings().into_iter();
        let id = rings.find(|&id| self.posted(id).into_iter().any(|it| matches(it.1)))?;
        let ring = &mut self.nic.receive_rings[id];
        // If `still-in-use` is allowed, the later key fault must still get a finding of its own.
        ring.key_fault_reported |= !self.board.allowances.has(Code::StillInUse);
        Some(ring.name)
    }

    /// The buffers of a cyclic ring that are posted and published, each with its WQE's counter.
    fn posted(&mut self, id: ReceiveRingId) -> Vec<(u16, Buffer)> {
        let (spec, first) = (
            self.nic.receive_rings[id].spec,
            self.nic.receive_rings[id].used,
        );
        let memory = &self.board.memories[spec.process];
        let is_unreadable = memory.is_dead
            || memory
                .unpublished_in(spec.ring.address, spec.ring.size() as usize)
                .is_some();
        let counter = self.stored_counter(spec.process, spec.record);
        let count = counter
            .filter(|_| !spec.is_linked && !is_unreadable)
            .and_then(|counter| self.posted_count(id, counter as u16).ok());
        let mut buffers = Vec::new();
        for wqe in (0..count.unwrap_or(0)).map(|step| first.wrapping_add(step)) {
            let segments = (0..).map_while(|index| self.buffer(&spec, wqe, index));
            buffers.extend(segments.map(|buffer| (wqe, buffer)));
        }
        buffers
    }
}
