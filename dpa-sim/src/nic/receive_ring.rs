//! A ring of receive WQEs. It belongs to an Ethernet RQ or to a QP, or is a receive memory pool
//! (RMP) that several QPs share.

use super::dma::{self, Delivery, Denial};
use super::{CqId, MAX_LOG_WQ_DEPTH, Pipeline, QueueName, RecordOwner, Ring};
use crate::finding::Code;
use crate::ids::ProcessId;
use crate::keys::{Buffer, KeyNumber, Pd};
use crate::memory::Arrival;
use crate::refusal::{Result, require};
use crate::report::Report;

const SEGMENT: u64 = 16;

slotmap::new_key_type! { pub(crate) struct ReceiveRingId; }

#[derive(Clone, Copy, Debug)]
pub(crate) struct ReceiveSpec {
    pub(crate) process: ProcessId,
    pub(crate) pd: Pd,
    pub(crate) ring: Ring,
    /// The address of the doorbell record, which counts the WQEs that have been posted.
    pub(crate) record: u64,
    /// Whether each WQE starts with a segment that names the next.
    pub(crate) is_linked: bool,
}

pub(crate) struct ReceiveRing {
    pub(crate) spec: ReceiveSpec,
    pub(crate) name: QueueName,
    /// How many WQEs the NIC has used.
    pub(super) used: u16,
    /// The index of the next WQE to use. It equals `used` unless the ring is a linked list.
    next: u16,
    /// Whether a finding has already said that a posted buffer's key will fail.
    pub(super) key_fault_reported: bool,
}

impl ReceiveRing {
    pub(super) fn rewind(&mut self) {
        (self.used, self.next) = (0, 0);
    }
}

/// A WQE that the NIC has taken, with the slot for its completion.
pub(super) struct Posted {
    pub(super) spec: ReceiveSpec,
    pub(super) counter: u16,
    pub(super) cq: CqId,
    pub(super) arrival: Arrival,
}

/// Why no WQE could be taken.
pub(super) enum TakeError {
    NonePosted,
    ProcessDead,
}

impl Pipeline<'_> {
    pub(crate) fn create_rmp(&mut self, spec: ReceiveSpec) -> Result<(ReceiveRingId, u32)> {
        let number = self.take_work_queue_number(spec.pd.device);
        Ok((
            self.create_receive_ring(spec, QueueName::Rmp(number))?,
            number,
        ))
    }

    pub(super) fn create_receive_ring(
        &mut self,
        spec: ReceiveSpec,
        name: QueueName,
    ) -> Result<ReceiveRingId> {
        let min_log_stride = 4 + u8::from(spec.is_linked);
        require!(
            (min_log_stride..=9).contains(&spec.ring.log_stride),
            "a receive WQE of this kind has from {} to 512 bytes",
            1 << min_log_stride
        );
        self.check_ring(spec.process, spec.ring, MAX_LOG_WQ_DEPTH)?;
        self.check_record(spec.process, spec.record)?;
        let id = self.nic.receive_rings.insert(ReceiveRing {
            spec,
            name,
            used: 0,
            next: 0,
            key_fault_reported: false,
        });
        self.watch_record(spec.process, spec.record, RecordOwner::Ring(id));
        if let Some(report) = self.receive_counter_error(id) {
            self.report(report.non_fatal());
        }
        Ok(id)
    }

    pub(crate) fn destroy_receive_ring(&mut self, id: ReceiveRingId) {
        if let Some(ReceiveRing { spec, .. }) = self.nic.receive_rings.remove(id) {
            self.nic.records.remove(&(spec.process, spec.record));
        }
    }

    /// How many WQEs are posted if the doorbell record holds `counter`, or a finding if that is
    /// more than the ring holds.
    #[inline]
    pub(super) fn posted_count(
        &self,
        id: ReceiveRingId,
        counter: u16,
    ) -> std::result::Result<u16, Box<Report>> {
        let &ReceiveRing {
            spec, name, used, ..
        } = &self.nic.receive_rings[id];
        let (posted, depth) = (counter.wrapping_sub(used), spec.ring.depth());
        if u32::from(posted) <= depth {
            return Ok(posted);
        }
        let message = format!(
            "the receive counter is {counter} and the NIC has used {used} WQEs, which posts {posted} in a ring of {depth}"
        );
        Err(Box::new(
            Report::new(Code::RqOverposted, message)
                .process(spec.process)
                .queue(name),
        ))
    }

    /// Takes the next WQE, and a slot of `cq` for its completion.
    #[inline]
    pub(super) fn take_posted(
        &mut self,
        id: ReceiveRingId,
        cq: CqId,
    ) -> std::result::Result<Posted, TakeError> {
        let &ReceiveRing {
            spec, used, next, ..
        } = &self.nic.receive_rings[id];
        if self.board.memories[spec.process].is_dead {
            return Err(TakeError::ProcessDead);
        }
        let counter = self.read_record(spec.process, spec.record) as u16;
        // Programs store this record just before the CQ's, and fence after both. If this store has
        // become visible early and without a fence, wait for the CQ's record instead of overrunning
        // the CQ.
        let is_early = self.board.memories[spec.process].has_drained(spec.record)
            && self.is_full_until_published(cq);
        let arrival = match self.posted_count(id, counter) {
            Ok(posted) if posted == 0 || is_early => return Err(TakeError::NonePosted),
            Ok(_) => self.claim_slot(cq).ok_or(TakeError::ProcessDead)?,
            Err(report) => {
                self.report(report.thread(self.nic.cqs[cq].spec.thread));
                return Err(TakeError::ProcessDead);
            }
        };
        let ring = &mut self.nic.receive_rings[id];
        ring.used = used.wrapping_add(1);
        ring.next = match spec.is_linked {
            true => u16::from_be_bytes(
                self.board.memories[spec.process].read_entry(spec.ring.entry(next.into()) + 2),
            ),
            false => ring.used,
        };
        Ok(Posted {
            spec,
            counter: next,
            cq,
            arrival,
        })
    }

    /// Entry `index` of a WQE's scatter list, or `None` past the end of the list.
    #[inline]
    pub(super) fn buffer(
        &mut self,
        spec: &ReceiveSpec,
        counter: u16,
        index: u64,
    ) -> Option<Buffer> {
        let offset = (index + u64::from(spec.is_linked)) * SEGMENT;
        if offset >> spec.ring.log_stride != 0 {
            return None;
        }
        let address = spec.ring.entry(counter.into()) + offset;
        let buffer = dma::data_segment(&self.board.memories[spec.process].read_entry(address));
        (buffer.len != 0 || buffer.key != KeyNumber::END_OF_LIST).then_some(buffer)
    }

    #[inline]
    pub(super) fn capacity(&mut self, posted: &Posted) -> u64 {
        (0..)
            .map_while(|index| self.buffer(&posted.spec, posted.counter, index))
            .map(|buffer| buffer.len)
            .sum()
    }

    /// Writes `parts`, one after the other, into a WQE's buffers.
    #[inline]
    pub(super) fn fill(
        &mut self,
        posted: &Posted,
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
                        .buffer(&posted.spec, posted.counter, next)
                        .ok_or("the frame overwrote its own WQE")?;
                    next += 1;
                    continue;
                }
                let (head, tail) = part.split_at(part.len().min(room.len as usize));
                self.scatter(room, posted.spec.pd, head, delivery)?;
                (room.address, room.len) = (
                    room.address + head.len() as u64,
                    room.len - head.len() as u64,
                );
                part = tail;
            }
        }
        Ok(())
    }
}
