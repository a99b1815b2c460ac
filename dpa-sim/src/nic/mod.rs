//! The simulated NIC: its queues, its flow steering, and the wire to each port.
//!
//! Threads post work queue entries (WQEs) to send and receive queues (SQs and RQs) and to RDMA
//! queue pairs (QPs). The NIC answers with completion queue entries (CQEs). A *doorbell record* is
//! a counter in the heap that tells the NIC how far a program has come in a ring. A thread's store
//! is *published*, and so visible to the NIC, once the thread has run `fence w,w`.

mod alarms;
mod audit;
mod checksum;
mod cq;
mod cqe;
mod dma;
mod doorbell;
mod frames;
mod headers;
mod matching;
pub(crate) mod rdma;
mod receive_ring;
mod rq;
pub(crate) mod rss;
mod sq;
mod stalls;
mod steering;
#[cfg(test)]
mod tests;
mod tracker;
mod wire;
mod wqe;

use std::ops::Range;

use rustc_hash::FxHashMap;
use slotmap::SlotMap;

pub(crate) use cq::{Arming, Cq, CqSpec, Moderation};
pub(crate) use cqe::MiniFormat;
pub(crate) use doorbell::RingingThread;
pub(crate) use frames::{Frame, FrameQueue};
pub(crate) use matching::Fields;
pub(crate) use receive_ring::{ReceiveRing, ReceiveRingId, ReceiveSpec};
pub(crate) use rq::{Rq, RqId, RqSpec};
pub(crate) use sq::{Sq, SqSpec};
pub(crate) use steering::{CounterId, Destination, DomainKind, Matcher, Rule, Steering, TableId};

use crate::board::Board;
use crate::config::Config;
use crate::finding::Code;
use crate::ids::QueueName;
pub(crate) use crate::ids::{CqId, SqId};
use crate::report::Report;
use crate::stats::Stats;

use crate::ids::ProcessId;
use crate::memory;
use crate::numbers::Identifiers;
use crate::refusal::{Refusal, Result, require};

const MAX_LOG_DEPTH: u8 = 22;
/// A work queue's counters have 16 bits, and must tell a full ring from an empty one.
const MAX_LOG_WQ_DEPTH: u8 = 15;
const RECORD_SIZE: u64 = 8;

/// The queue that a doorbell record belongs to.
#[derive(Clone, Copy, Debug)]
enum RecordOwner {
    Cq(CqId),
    Rq(RqId),
    /// The receive ring of a QP, or one that QPs share.
    Ring(ReceiveRingId),
    /// A QP's send counter, which is checked at the doorbell and not when it is stored.
    Other(QueueName),
}

/// A ring of entries in a process's heap.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ring {
    pub(crate) address: u64,
    pub(crate) log_depth: u8,
    pub(crate) log_stride: u8,
}

impl Ring {
    fn depth(self) -> u32 {
        1 << self.log_depth
    }

    fn size(self) -> u64 {
        1 << (self.log_depth + self.log_stride)
    }

    fn range(self) -> Range<u64> {
        self.address..self.address + self.size()
    }

    fn overlaps_line(self, line: u64) -> bool {
        self.address < line + memory::LINE && line < self.address + self.size()
    }

    /// The address of the entry for a free-running counter.
    fn entry(self, counter: u32) -> u64 {
        self.address + (u64::from(counter & (self.depth() - 1)) << self.log_stride)
    }
}

/// One PCI function of the card, physical or scalable, with its port.
pub(crate) struct Device {
    /// The id that `flexio_uar_get_extended_id` returns for this device.
    pub(crate) id: u16,
    pub(crate) mac: [u8; 6],
    /// How many contexts are open on the device. Two or more turn local loopback on.
    pub(crate) contexts: usize,
    /// The frames that are on their way in.
    pub(crate) wire: FrameQueue,
    cqs: FxHashMap<u32, CqId>,
    sqs: FxHashMap<u32, SqId>,
    rqs: FxHashMap<u32, RqId>,
    /// The RQ that has no buffer for the first frame on the wire.
    blocked_on: Option<RqId>,
    /// The time of the alarm that is set for the first frame on the wire.
    next_arrival: Option<u64>,
}

pub(crate) struct Nic {
    pub(crate) devices: Vec<Device>,
    pub(crate) cqs: SlotMap<CqId, Cq>,
    pub(crate) sqs: SlotMap<SqId, Sq>,
    pub(crate) rqs: SlotMap<RqId, Rq>,
    receive_rings: SlotMap<ReceiveRingId, ReceiveRing>,
    pub(crate) rdma: rdma::Rdma,
    pub(crate) steering: Steering,
    /// The frames that have been sent, and that the simulator's caller has not yet collected.
    pub(crate) sent: FrameQueue,
    /// The owner of each doorbell record, by process and address.
    records: FxHashMap<(ProcessId, u64), RecordOwner>,
    /// The send queues that have work in flight.
    sending: Vec<SqId>,
    /// The CQs that hold mini CQEs which are not yet written to their rings.
    compressing: Vec<CqId>,
    /// The CQs that may hold receive completions which no thread has consumed.
    pub(crate) backlog_cqs: Vec<CqId>,
    pub(crate) tracker: tracker::FrameTracker,
    /// A reused buffer for a frame that send offloads modify.
    scratch: Vec<u8>,
}

/// The NIC's state together with the [`Board`], whose memory, keys and clock it uses. The NIC's
/// operations are methods of this type. They never call the RTOS, but queue an event to wake a
/// thread.
pub(crate) struct Pipeline<'a> {
    nic: &'a mut Nic,
    board: &'a mut Board,
}

impl Nic {
    pub(crate) fn new(config: &Config, identifiers: &mut Identifiers) -> Self {
        let (devices, ports) = (config.functions(), config.devices);
        // A port's first scalable function has the same MAC address as the port.
        let mac_index = |index: usize| if index < ports { index } else { index - ports };
        let device = |index| Device {
            id: identifiers.devices.take(|_| false) as u16,
            mac: [0x02, 0xd9, 0xa0, 0, 0, mac_index(index) as u8],
            contexts: 0,
            wire: FrameQueue::default(),
            cqs: FxHashMap::default(),
            sqs: FxHashMap::default(),
            rqs: FxHashMap::default(),
            blocked_on: None,
            next_arrival: None,
        };
        Self {
            devices: (0..devices).map(device).collect(),
            cqs: SlotMap::with_key(),
            sqs: SlotMap::with_key(),
            rqs: SlotMap::with_key(),
            receive_rings: SlotMap::with_key(),
            rdma: rdma::Rdma::default(),
            steering: Steering::new(devices),
            sent: FrameQueue::default(),
            records: FxHashMap::default(),
            sending: Vec::new(),
            compressing: Vec::new(),
            backlog_cqs: Vec::new(),
            tracker: tracker::FrameTracker::new(),
            scratch: Vec::new(),
        }
    }

    /// A snapshot of counters, which differs from an earlier one if the NIC has done any work
    /// since.
    pub(crate) fn progress(&self, stats: &Stats) -> impl PartialEq + use<> {
        (
            [stats.frames_in, stats.completions, stats.rdma.requests],
            [self.sent.len(), self.sending.len(), self.rdma.busy.len()],
        )
    }

    pub(crate) fn rq_by_number(&self, device: usize, number: u32) -> Option<RqId> {
        self.devices[device].rqs.get(&number).copied()
    }

    pub(crate) fn cq_by_number(
        &self,
        process: ProcessId,
        device: usize,
        number: u32,
    ) -> Result<CqId> {
        let cq = self.devices[device]
            .cqs
            .get(&number)
            .filter(|&&cq| self.cqs[cq].spec.process == process);
        cq.copied().ok_or_else(|| {
            Refusal::new(format!(
                "the process has no {} on that device",
                QueueName::Cq(number)
            ))
        })
    }
}

impl<'a> Pipeline<'a> {
    #[inline]
    pub(crate) fn new(nic: &'a mut Nic, board: &'a mut Board) -> Self {
        Self { nic, board }
    }

    /// Queues a finding. A fatal one marks the process dead at once, so that the NIC stops serving
    /// it for the rest of this step.
    #[cold]
    fn report(&mut self, report: Report) {
        let is_allowed = !report.is_never_allowed && self.board.allowances.has(report.code);
        if let Some(process) = report.process.filter(|_| report.is_fatal && !is_allowed) {
            self.board.memories[process].is_dead = true;
        }
        self.board.report(report);
    }

    fn check_ring(&mut self, process: ProcessId, ring: Ring, max_log_depth: u8) -> Result {
        require!(
            ring.log_depth <= max_log_depth,
            "a depth of 2^{} is over the device's limit of 2^{max_log_depth}",
            ring.log_depth
        );
        self.check_queue_memory(
            process,
            "ring",
            ring.address,
            ring.size(),
            memory::LINE.min(1 << ring.log_stride),
        )?;
        self.check_unshared(process, "ring", ring.range());
        Ok(())
    }

    /// Reports memory that another queue already uses. The firmware does not check this, so the new
    /// queue is still created.
    fn check_unshared(&mut self, process: ProcessId, what: &str, range: Range<u64>) {
        if let Some(queue) = self.nic.queue_in(process, &range) {
            let message = format!(
                "a queue's {what} at {:#x} overlaps the ring or the record of {queue}",
                range.start
            );
            self.report(Report::new(Code::BadQueueMemory, message));
        }
    }

    fn check_record(&mut self, process: ProcessId, record: u64) -> Result {
        self.check_queue_memory(process, "doorbell record", record, RECORD_SIZE, 4)?;
        if self.nic.records.contains_key(&(process, record)) {
            return Err(self.board.refuse(
                Code::BadQueueMemory,
                format!("another queue has the doorbell record at {record:#x}"),
            ));
        }
        self.check_unshared(process, "doorbell record", record..record + 1);
        Ok(())
    }

    fn check_queue_memory(
        &mut self,
        process: ProcessId,
        what: &str,
        address: u64,
        size: u64,
        alignment: u64,
    ) -> Result {
        let memory = &self.board.memories[process];
        if memory::HEAP.contains(&address)
            && memory.holds(address, size)
            && address.is_multiple_of(alignment)
        {
            return Ok(());
        }
        let place = memory.describe(address);
        let message = format!(
            "a queue's {what} needs {size} bytes of heap, aligned to {alignment}, and is at {address:#x}, which is {place}"
        );
        Err(self.board.refuse(Code::BadQueueMemory, message))
    }

    fn watch_record(&mut self, process: ProcessId, record: u64, queue: RecordOwner) {
        self.board.memories[process].watch_record(record);
        self.nic.records.insert((process, record), queue);
    }

    /// The counter in a doorbell record, as the NIC sees it.
    #[inline]
    fn read_record(&mut self, process: ProcessId, record: u64) -> u32 {
        u32::from_be_bytes(self.board.memories[process].read_entry(record))
    }

    fn take_work_queue_number(&mut self, device: usize) -> u32 {
        let Device { sqs, rqs, .. } = &self.nic.devices[device];
        self.board
            .identifiers
            .work_queues
            .take(|number| sqs.contains_key(&number) || rqs.contains_key(&number))
    }
}
