//! Receive queues.

use super::cqe::{Received, Syndrome};
use super::dma::{self, Delivery, Denial};
use super::frames::Frame;
use super::headers::{CVLAN, Headers, MACS, VLAN_TAG};
use super::{CqId, MAX_LOG_WQ_DEPTH, QueueName, Recorded, Ring};
use crate::finding::Code;
use crate::keys::{Buffer, KeyNumber, Pd};
use crate::machine::Machine;
use crate::memory::{Line, Unpublished};
use crate::refusal::{Result, require};
use crate::report::{Report, Site};
use crate::rtos::ProcessId;

const SEGMENT: u64 = 16;

slotmap::new_key_type! {
    pub(crate) struct RqId;
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct RqSpec {
    pub(crate) process: ProcessId,
    pub(crate) pd: Pd,
    pub(crate) cq: CqId,
    pub(crate) ring: Ring,
    pub(crate) record: u64,
    pub(crate) strips_vlan: bool,
}

pub(crate) struct Rq {
    pub(crate) spec: RqSpec,
    pub(crate) number: u32,
    pub(crate) has_failed: bool,
    /// How many WQEs the NIC has used.
    used: u16,
}

impl Rq {
    pub(super) fn name(&self) -> QueueName {
        QueueName::Rq(self.number)
    }
}

/// The queue has no posted buffer.
pub(super) struct NoBuffer;

impl Machine {
    pub(crate) fn create_rq(&mut self, spec: RqSpec) -> Result<RqId> {
        require!(
            (4..=9).contains(&spec.ring.log_stride),
            "a receive WQE has from 16 to 512 bytes"
        );
        self.check_ring(spec.process, spec.ring, MAX_LOG_WQ_DEPTH)?;
        self.check_record(spec.process, spec.record)?;
        let number = self.take_work_queue_number(spec.pd.device);
        let id = self.nic.rqs.insert(Rq {
            spec,
            number,
            has_failed: false,
            used: 0,
        });
        self.nic.devices[spec.pd.device].rqs.insert(number, id);
        self.watch_record(spec.process, spec.record, Recorded::Rq(id));
        Ok(id)
    }

    pub(crate) fn destroy_rq(&mut self, id: RqId) {
        if let Some(Rq { spec, number, .. }) = self.nic.rqs.remove(id) {
            self.nic.devices[spec.pd.device].rqs.remove(&number);
            self.nic.records.remove(&(spec.process, spec.record));
        }
    }

    /// A finding on an RQ, and on the thread that its CQ names.
    pub(super) fn rq_report(&self, id: RqId, code: Code, message: String) -> Report {
        let rq = &self.nic.rqs[id];
        self.nic.cqs[rq.spec.cq]
            .report(code, message)
            .queue(rq.name())
    }

    /// How many buffers a receive counter offers, or the finding if that is too many.
    #[inline]
    fn posted(&self, id: RqId, counter: u16) -> std::result::Result<u16, Box<Report>> {
        let rq = &self.nic.rqs[id];
        let (posted, depth) = (counter.wrapping_sub(rq.used), rq.spec.ring.depth());
        if u32::from(posted) <= depth {
            return Ok(posted);
        }
        let message = format!(
            "the receive counter is {counter} and the NIC has used {} WQEs, which posts {posted} in a ring of {depth}",
            rq.used
        );
        Err(Box::new(self.rq_report(id, Code::RqOverposted, message)))
    }

    /// Gives a frame to a queue. Whatever else befalls it is counted.
    #[inline]
    pub(super) fn receive(
        &mut self,
        id: RqId,
        frame: Frame<'_>,
        headers: &Headers,
        flow_tag: u32,
    ) -> std::result::Result<(), NoBuffer> {
        let Rq {
            spec,
            number,
            has_failed,
            used,
        } = self.nic.rqs[id];
        let mut arrival = None;
        if !has_failed && !self.processes[spec.process].is_dead() {
            let counter = self.read_record(spec.process, spec.record) as u16;
            match self.posted(id, counter) {
                Ok(0) => return Err(NoBuffer),
                Ok(_) => arrival = self.claim_slot(spec.cq),
                Err(report) => self.report(*report),
            }
        }
        let Some(arrival) = arrival else {
            self.stats.drops.queue_error += 1;
            return Ok(());
        };
        self.nic.rqs[id].used = used.wrapping_add(1);
        self.await_consumer(spec.cq);

        let stripped = headers
            .vlan
            .filter(|&(kind, _)| spec.strips_vlan && kind == CVLAN)
            .map(|(_, tci)| tci);
        let mut received = Received::describe(frame.bytes, headers, stripped);
        (received.rq_number, received.wqe_counter) = (number, used);
        (received.flow_tag, received.stamp) = (flow_tag, frame.stamp);
        let delivery = Delivery {
            process: spec.process,
            queue: QueueName::Rq(number),
            arrival,
            stamp: frame.stamp,
        };
        let parts = match stripped {
            Some(_) => [&frame.bytes[..MACS], &frame.bytes[MACS + VLAN_TAG..]],
            None => [frame.bytes, &[]],
        };

        if self.capacity(&spec, used) < received.len.into() {
            self.stats.drops.oversize += 1;
            self.complete(spec.cq, received.cqe(Some(Syndrome::LocalLength)), arrival);
        } else if let Err(denial) = self.fill_buffers(&spec, used, parts, delivery) {
            self.stats.drops.queue_error += 1;
            self.nic.rqs[id].has_failed = true;
            self.report(self.rq_report(
                id,
                Code::BadKey,
                format!("receive WQE {used} fails: {denial}"),
            ));
            self.complete(spec.cq, received.cqe(Some(Syndrome::Protection)), arrival);
        } else {
            let thread = self.nic.cqs[spec.cq]
                .spec
                .thread
                .map(|thread| &mut self.threads[thread]);
            self.stats
                .work(
                    thread
                        .as_ref()
                        .map(|thread| thread.account)
                        .unwrap_or_default(),
                )
                .frames_delivered += 1;
            if let Some(thread) = thread.filter(|thread| !thread.is_running()) {
                thread.view.stamp = Some(frame.stamp);
            }
            received.len += if self.config.has(crate::Defect::CountsFcs) {
                4
            } else {
                0
            };
            self.complete_receive(spec.cq, received, arrival);
        }
        Ok(())
    }

    /// One buffer of a WQE, unless its list ends before that.
    #[inline]
    fn buffer(&mut self, spec: &RqSpec, counter: u16, index: u64) -> Option<Buffer> {
        if (index * SEGMENT) >> spec.ring.log_stride != 0 {
            return None;
        }
        let address = spec.ring.entry(counter.into()) + index * SEGMENT;
        let buffer = dma::data_segment(&self.processes[spec.process].memory.read_entry(address));
        (buffer.len != 0 || buffer.key != KeyNumber::END_OF_LIST).then_some(buffer)
    }

    #[inline]
    fn capacity(&mut self, spec: &RqSpec, counter: u16) -> u64 {
        (0..)
            .map_while(|index| self.buffer(spec, counter, index))
            .map(|buffer| buffer.len)
            .sum()
    }

    #[inline]
    fn fill_buffers(
        &mut self,
        spec: &RqSpec,
        counter: u16,
        parts: [&[u8]; 2],
        delivery: Delivery,
    ) -> std::result::Result<(), Denial> {
        let mut room = Buffer {
            key: KeyNumber::END_OF_LIST,
            address: 0,
            len: 0,
        };
        let mut next = 0;
        for mut part in parts {
            while !part.is_empty() {
                if room.len == 0 {
                    room = self
                        .buffer(spec, counter, next)
                        .ok_or("the frame overwrote its own WQE")?;
                    next += 1;
                    continue;
                }
                let (now, later) = part.split_at(part.len().min(room.len as usize));
                self.scatter(room, spec.pd, now, delivery)?;
                (room.address, room.len) =
                    (room.address + now.len() as u64, room.len - now.len() as u64);
                part = later;
            }
        }
        Ok(())
    }

    /// Checks a thread's store of a receive counter.
    pub(super) fn check_posting(&mut self, site: Site, id: RqId) {
        let spec = self.nic.rqs[id].spec;
        let mut stored = [0; 4];
        self.processes[spec.process]
            .memory
            .peek(spec.record, &mut stored)
            .expect("the record was just stored");
        let counter = u32::from_be_bytes(stored) as u16;
        let posted = match self.posted(id, counter) {
            Ok(posted) => posted,
            Err(report) => return self.report(report.at(site)),
        };
        let view = &self.threads[site.thread].view;
        // Most postings follow no store to a frame or a ring, and need no look at each buffer.
        let memory = &self.processes[spec.process].memory;
        let mut dirty = view.dirty.iter().map(|&line| memory.line(line));
        let matters = |line: &Line| line.holds_frame || spec.ring.overlaps_line(line.address());
        if !dirty.any(matters) && view.windows.first_dirty().is_none() {
            return;
        }
        let before = self.read_record(spec.process, spec.record) as u16;
        let new =
            (1..=counter.wrapping_sub(before).min(posted)).map(|back| counter.wrapping_sub(back));
        if let Some(store) = new
            .into_iter()
            .find_map(|wqe| self.unpublished_in_wqe(site, &spec, wqe))
        {
            let stored_at = self.describe_pc(spec.process, store.site.pc);
            let message = format!(
                "a buffer is posted while the store to {:#x} in it or its WQE, from {stored_at}, is not published",
                store.address
            );
            self.report(self.rq_report(id, Code::UnfencedRecord, message).at(site));
        }
    }

    /// A thread's unpublished store to a WQE, or to its first buffer.
    fn unpublished_in_wqe(
        &mut self,
        site: Site,
        spec: &RqSpec,
        counter: u16,
    ) -> Option<Unpublished> {
        let buffer = self.buffer(spec, counter, 0)?;
        let (view, memory) = (
            &self.threads[site.thread].view,
            &self.processes[spec.process].memory,
        );
        let len = buffer.len.min(self.config.max_frame as u64) as usize;
        (memory.unpublished_in(spec.ring.entry(counter.into()), 1 << spec.ring.log_stride))
            .or_else(|| memory.unpublished_in(buffer.address, len))
            .or_else(|| view.windows.dirty_in(buffer.address, len))
    }
}
