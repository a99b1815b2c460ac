//! Ethernet receive queues (RQs).

use super::cqe::{Received, Syndrome};
use super::dma::Delivery;
use super::frames::Frame;
use super::headers::{CVLAN, Headers, MACS, VLAN_TAG};
use super::receive_ring::TakeError;
use super::{CqId, Pipeline, QueueName, ReceiveRingId, ReceiveSpec, RecordOwner, RingingThread};
use crate::finding::Code;
use crate::memory::{Line, Unpublished};
use crate::refusal::Result;
use crate::report::{OTHER, Report};

slotmap::new_key_type! {
    pub(crate) struct RqId;
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct RqSpec {
    pub(crate) receives: ReceiveSpec,
    pub(crate) cq: CqId,
    pub(crate) strips_vlan: bool,
}

pub(crate) struct Rq {
    pub(crate) spec: RqSpec,
    pub(crate) number: u32,
    pub(crate) has_failed: bool,
    /// Whether a steering rule has ever led to this queue.
    pub(super) was_steered: bool,
    pub(super) ring: ReceiveRingId,
}

impl Rq {
    pub(super) fn name(&self) -> QueueName {
        QueueName::Rq(self.number)
    }
}

/// The queue has no posted buffer.
pub(super) struct NoBuffer;

impl Pipeline<'_> {
    pub(crate) fn create_rq(&mut self, spec: RqSpec) -> Result<RqId> {
        let ReceiveSpec {
            process,
            pd,
            record,
            ..
        } = spec.receives;
        let number = self.take_work_queue_number(pd.device);
        let ring = self.create_receive_ring(spec.receives, QueueName::Rq(number))?;
        let id = self.nic.rqs.insert(Rq {
            spec,
            number,
            has_failed: false,
            was_steered: false,
            ring,
        });
        self.nic.devices[pd.device].rqs.insert(number, id);
        self.watch_record(process, record, RecordOwner::Rq(id));
        Ok(id)
    }

    pub(crate) fn destroy_rq(&mut self, id: RqId) {
        if let Some(Rq {
            spec, number, ring, ..
        }) = self.nic.rqs.remove(id)
        {
            self.nic.devices[spec.receives.pd.device]
                .rqs
                .remove(&number);
            self.destroy_receive_ring(ring);
        }
    }

    /// A finding on an RQ, and on the thread that its CQ names.
    pub(super) fn rq_report(&self, id: RqId, code: Code, message: String) -> Report {
        let rq = &self.nic.rqs[id];
        self.nic.cqs[rq.spec.cq]
            .report(code, message)
            .queue(rq.name())
    }

    /// Delivers a frame to a queue. Any failure other than a lack of buffers drops the frame, and
    /// is counted in the statistics.
    #[inline]
    pub(super) fn receive(
        &mut self,
        id: RqId,
        frame: Frame<'_>,
        headers: &Headers,
        flow_tag: u32,
        hash: u32,
    ) -> std::result::Result<(), NoBuffer> {
        let Rq {
            spec,
            number,
            has_failed,
            ring,
            ..
        } = self.nic.rqs[id];
        let posted = match (!has_failed).then(|| self.take_posted(ring, spec.cq)) {
            Some(Ok(posted)) => posted,
            Some(Err(TakeError::NonePosted)) => return Err(NoBuffer),
            Some(Err(TakeError::ProcessDead)) | None => {
                self.board.stats.drops.queue_error += 1;
                return Ok(());
            }
        };
        let (used, arrival) = (posted.counter, posted.arrival);
        let stamp = self
            .nic
            .tracker
            .note_received(frame.timestamp, self.board.now);
        self.nic.cqs[spec.cq].track_frame(stamp);
        if !std::mem::replace(&mut self.nic.cqs[spec.cq].may_have_backlog, true) {
            self.nic.backlog_cqs.push(spec.cq);
        }

        let stripped = headers
            .vlan
            .filter(|&(kind, _)| spec.strips_vlan && kind == CVLAN)
            .map(|(_, tci)| tci);
        let mut received = Received::describe(frame.bytes, headers, stripped);
        (received.rq_number, received.wqe_counter) = (number, used);
        (received.flow_tag, received.hash, received.timestamp) = (flow_tag, hash, frame.timestamp);
        let delivery = Delivery {
            process: spec.receives.process,
            queue: QueueName::Rq(number),
            arrival,
            stamp,
        };
        let parts = match stripped {
            Some(_) => [&frame.bytes[..MACS], &frame.bytes[MACS + VLAN_TAG..]],
            None => [frame.bytes, &[]],
        };

        if self.capacity(&posted) < received.len.into() {
            self.board.stats.drops.oversize += 1;
            self.complete(spec.cq, received.cqe(Some(Syndrome::LocalLength)), arrival);
        } else if let Err(denial) = self.fill(&posted, parts, delivery) {
            self.board.stats.drops.queue_error += 1;
            self.nic.rqs[id].has_failed = true;
            if !self.nic.receive_rings[ring].key_fault_reported {
                let message = format!("receive WQE {used} fails: {denial}");
                self.report(self.rq_report(id, Code::BadKey, message));
            }
            self.complete(spec.cq, received.cqe(Some(Syndrome::Protection)), arrival);
        } else {
            self.board
                .stats
                .work(self.nic.cqs[spec.cq].spec.account)
                .frames_delivered += 1;
            if let Some(meter) = &mut self.board.meter {
                meter.frame_received(frame.bytes.len() as u64);
            }
            received.len += if self.board.config.has(crate::Defect::CountsFcs) {
                4
            } else {
                0
            };
            self.complete_receive(spec.cq, received, arrival);
        }
        Ok(())
    }

    /// Checks a thread's store to the RQ's doorbell record, which posts buffers.
    pub(super) fn check_posting(&mut self, thread: &RingingThread<'_>, id: RqId) {
        let Rq {
            spec: RqSpec { receives: spec, .. },
            was_steered,
            ring,
            ..
        } = self.nic.rqs[id];
        let site = thread.site;
        let Some(counter) = self.stored_counter(spec.process, spec.record) else {
            return;
        };
        let counter = counter as u16;
        let posted = match self.posted_count(ring, counter) {
            Ok(posted) => posted,
            Err(report) => return self.report(report.at(site)),
        };
        // Check the keys only until the first frame arrives. After that, delivery finds a bad key.
        if was_steered && self.nic.receive_rings[ring].used == 0 {
            self.check_keys(id);
        }
        // Usually the thread has no unpublished store to a frame or to the ring, so the check of
        // each buffer can be skipped.
        let memory = &self.board.memories[spec.process];
        let mut dirty = thread.stores.lines().iter().map(|&line| memory.line(line));
        let matters = |line: &Line| line.holds_frame || spec.ring.overlaps_line(line.address());
        if !dirty.any(matters) && !thread.stores.any_to_host() {
            return;
        }
        let before = self.read_record(spec.process, spec.record) as u16;
        let new =
            (1..=counter.wrapping_sub(before).min(posted)).map(|back| counter.wrapping_sub(back));
        if let Some(store) = new
            .into_iter()
            .find_map(|wqe| self.unpublished_in_wqe(thread, &spec, wqe))
        {
            let message = format!(
                "a buffer is posted while the store to {:#x} in it or its WQE, from {OTHER}, is not published",
                store.address
            );
            self.report(
                self.rq_report(id, Code::UnfencedRecord, message)
                    .naming(store.site)
                    .at(site),
            );
        }
    }

    /// A thread's unpublished store to a WQE, or to its first buffer.
    fn unpublished_in_wqe(
        &mut self,
        thread: &RingingThread<'_>,
        spec: &ReceiveSpec,
        counter: u16,
    ) -> Option<Unpublished> {
        let buffer = self.buffer(spec, counter, 0)?;
        let memory = &self.board.memories[spec.process];
        let len = buffer.len.min(self.board.config.max_frame as u64) as usize;
        (memory.unpublished_in(spec.ring.entry(counter.into()), 1 << spec.ring.log_stride))
            .or_else(|| memory.unpublished_in(buffer.address, len))
            .or_else(|| thread.stores.to_host(buffer.address, len))
    }
}
