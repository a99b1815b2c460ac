//! Looking at a queue's memory when it changes, rather than when the next frame needs it.

use std::ops::Range;

use super::rdma::QpState;
use super::{CqId, Destination, Nic, Pipeline, QueueName, ReceiveRingId, RqId};
use crate::finding::Code;
use crate::ids::ProcessId;
use crate::keys::{Access, Buffer};
use crate::report::Report;

/// The part of a doorbell record that every kind of queue uses.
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
    fn open_rings(&self) -> Vec<ReceiveRingId> {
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

    /// The finding if a CQ's record holds what cannot be its consumer index.
    pub(super) fn bad_record(&self, id: CqId) -> Option<Report> {
        let cq = &self.nic.cqs[id];
        let index = self.stored_counter(cq.spec.process, cq.spec.record)?;
        (cq.ahead_of(index) > cq.spec.ring.depth() && !cq.may_overrun())
            .then(|| cq.bad_index("the doorbell record", index))
    }

    /// The finding if the record of a receive ring posts too much.
    pub(super) fn bad_counter(&self, id: ReceiveRingId) -> Option<Report> {
        let spec = self.nic.receive_rings[id].spec;
        let counter = self.stored_counter(spec.process, spec.record)?;
        let report = *self.offered(id, counter as u16).err()?;
        // A queue pair that is reset starts again at 0, and its record may not know yet.
        let is_ethernet = matches!(self.nic.receive_rings[id].name, QueueName::Rq(_));
        (is_ethernet || self.nic.open_rings().contains(&id)).then_some(report)
    }

    /// Checks the records and the receive rings among the bytes that the host has written or given
    /// to a new queue. The process lives on, since the host may yet mend them.
    pub(crate) fn audit(&mut self, process: ProcessId, range: Range<u64>) {
        if self.nic.queue_in(process, &range).is_none() {
            return;
        }
        let is_hit =
            |owner, record| owner == process && overlap(&(record..record + COUNTER), &range);
        let (cqs, rings) = (self.nic.cqs.iter(), self.nic.receive_rings.iter());
        let cqs = cqs.filter(|(_, cq)| is_hit(cq.spec.process, cq.spec.record));
        let rings = rings.filter(|(_, it)| is_hit(it.spec.process, it.spec.record));
        let reports: Vec<_> = (cqs.filter_map(|(id, _)| self.bad_record(id)))
            .chain(rings.filter_map(|(id, _)| self.bad_counter(id)))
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

    /// Checks the queues that a new rule leads to.
    pub(crate) fn open(&mut self, destination: Destination) {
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
        if rq.has_failed || self.nic.receive_rings[ring].is_blamed {
            return;
        }
        for (counter, buffer) in self.posted(ring) {
            if buffer.len != 0
                && let Err(denial) = self.board.keys.check(buffer, pd, Access::Write)
            {
                self.nic.receive_rings[ring].is_blamed = true;
                let message = format!("receive WQE {counter} is posted, and will fail: {denial}");
                return self.report(self.rq_report(id, Code::BadKey, message));
            }
        }
    }

    /// A queue that has such a buffer posted, and may use it. The caller reports that.
    pub(crate) fn find_posted(&mut self, matches: impl Fn(Buffer) -> bool) -> Option<QueueName> {
        let mut rings = self.nic.open_rings().into_iter();
        let id = rings.find(|&id| self.posted(id).into_iter().any(|it| matches(it.1)))?;
        let ring = &mut self.nic.receive_rings[id];
        // If that report is forgiven, the key's failure still needs its own.
        ring.is_blamed |= !self.board.allowances.has(Code::StillInUse);
        Some(ring.name)
    }

    /// The buffers of a cyclic ring that are posted and published, each with its WQE's counter.
    fn posted(&mut self, id: ReceiveRingId) -> Vec<(u16, Buffer)> {
        let (spec, first) = (
            self.nic.receive_rings[id].spec,
            self.nic.receive_rings[id].used,
        );
        let memory = &self.board.memories[spec.process];
        let is_unsettled = memory.is_dead
            || memory
                .unpublished_in(spec.ring.address, spec.ring.size() as usize)
                .is_some();
        let counter = self.stored_counter(spec.process, spec.record);
        let count = counter
            .filter(|_| !spec.is_linked && !is_unsettled)
            .and_then(|counter| self.offered(id, counter as u16).ok());
        let mut buffers = Vec::new();
        for wqe in (0..count.unwrap_or(0)).map(|step| first.wrapping_add(step)) {
            let segments = (0..).map_while(|index| self.buffer(&spec, wqe, index));
            buffers.extend(segments.map(|buffer| (wqe, buffer)));
        }
        buffers
    }
}
