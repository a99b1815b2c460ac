//! The receive ring of a queue pair, or one that several share (an RMP).

use super::QpId;
use super::completion::{Arrived, Fault};
use crate::finding::Code;
use crate::keys::{Buffer, KeyNumber, Pd};
use crate::machine::Machine;
use crate::memory::Arrival;
use crate::nic::{CqId, MAX_LOG_WQ_DEPTH, QueueName, Recorded, Ring, dma};
use crate::refusal::{Result, require};
use crate::report::Report;
use crate::rtos::ProcessId;

const SEGMENT: usize = 16;

slotmap::new_key_type! {
    pub(crate) struct ReceiveRingId;
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct ReceiveSpec {
    pub(crate) process: ProcessId,
    pub(crate) pd: Pd,
    pub(crate) ring: Ring,
    pub(crate) record: u64,
    /// Whether each WQE starts with a segment that names the next.
    pub(crate) is_linked: bool,
}

pub(crate) struct ReceiveRing {
    pub(crate) spec: ReceiveSpec,
    pub(crate) name: QueueName,
    /// How many WQEs the NIC has used.
    used: u16,
    /// The counter of the next.
    next: u16,
}

impl ReceiveRing {
    pub(super) fn rewind(&mut self) {
        (self.used, self.next) = (0, 0);
    }
}

/// A WQE that the NIC has taken, with the slot for its completion.
pub(super) struct Posted {
    pub(super) counter: u16,
    pub(super) pd: Pd,
    pub(super) buffers: Vec<Buffer>,
    pub(super) arrival: Arrival,
    cq: CqId,
}

impl Machine {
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
        let least = 4 + u8::from(spec.is_linked);
        require!(
            (least..=9).contains(&spec.ring.log_stride),
            "a receive WQE of this kind has from {} to 512 bytes",
            1 << least
        );
        self.check_ring(spec.process, spec.ring, MAX_LOG_WQ_DEPTH)?;
        self.check_record(spec.process, spec.record)?;
        self.watch_record(spec.process, spec.record, Recorded::Rdma(name));
        Ok(self.nic.rdma.receive_rings.insert(ReceiveRing {
            spec,
            name,
            used: 0,
            next: 0,
        }))
    }

    pub(crate) fn destroy_receive_ring(&mut self, id: ReceiveRingId) {
        if let Some(ReceiveRing { spec, .. }) = self.nic.rdma.receive_rings.remove(id) {
            self.nic.records.remove(&(spec.process, spec.record));
        }
    }

    /// Takes the next WQE for `qp`; `None` if none is posted, or the process is dead.
    pub(super) fn take_receive(&mut self, qp: QpId, id: ReceiveRingId) -> Option<Posted> {
        let &ReceiveRing {
            spec,
            name,
            used,
            next,
        } = self.nic.rdma.receive_rings.get(id)?;
        let counter = self.read_record(spec.process, spec.record) as u16;
        let (posted, depth) = (counter.wrapping_sub(used), spec.ring.depth());
        if posted == 0 || self.processes[spec.process].is_dead() {
            return None;
        } else if u32::from(posted) > depth {
            let message = format!(
                "the receive counter is {counter} and the NIC has used {used} WQEs, which posts {posted} in a ring of {depth}"
            );
            self.report(
                Report::new(Code::RqOverposted, message)
                    .process(spec.process)
                    .queue(name),
            );
            return None;
        }
        let cq = self.nic.rdma.qps[qp].spec.receive_cq?;
        let arrival = self.claim_slot(cq)?;

        let mut wqe = vec![0; 1 << spec.ring.log_stride];
        let observed = self.processes[spec.process]
            .memory
            .read(spec.ring.entry(next.into()), &mut wqe);
        if let Some(store) = observed
            .expect("a ring is not freed before its queue")
            .unpublished
        {
            let message = format!(
                "receive WQE {next} is posted while the store to {:#x} in it is not published",
                store.address
            );
            self.report(
                Report::new(Code::UnfencedRecord, message)
                    .queue(name)
                    .after(store.site),
            );
        }
        let ring = &mut self.nic.rdma.receive_rings[id];
        ring.used = used.wrapping_add(1);
        ring.next = if spec.is_linked {
            u16::from_be_bytes([wqe[2], wqe[3]])
        } else {
            ring.used
        };
        let segments = wqe
            .as_chunks::<SEGMENT>()
            .0
            .iter()
            .skip(spec.is_linked.into())
            .map(dma::data_segment);
        let buffers = segments
            .take_while(|buffer| buffer.len != 0 || buffer.key != KeyNumber::END_OF_LIST)
            .collect();
        Some(Posted {
            counter: next,
            pd: spec.pd,
            buffers,
            arrival,
            cq,
        })
    }

    pub(super) fn complete_posted(
        &mut self,
        qp: QpId,
        posted: &Posted,
        outcome: std::result::Result<Arrived, Fault>,
    ) {
        let cqe = self.nic.rdma.qps[qp]
            .owner()
            .receive_cqe(posted.counter, outcome, self.now);
        self.complete(posted.cq, cqe, posted.arrival);
    }
}
