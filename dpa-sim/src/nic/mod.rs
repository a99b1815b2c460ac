//! The NIC: queues, steering and the wires.

mod alarms;
mod audit;
mod checksum;
mod cq;
mod cqe;
mod dma;
mod doorbell;
mod frames;
mod headers;
mod ledger;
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
mod wire;
mod wqe;

use std::ops::Range;

use rustc_hash::FxHashMap;
use slotmap::SlotMap;

pub(crate) use cq::{Arming, Cq, CqSpec, Moderation};
pub(crate) use cqe::MiniFormat;
pub(crate) use doorbell::Ringer;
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
enum Recorded {
    Cq(CqId),
    Rq(RqId),
    /// A receive ring of queue pairs.
    Ring(ReceiveRingId),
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

    fn entry(self, counter: u32) -> u64 {
        self.address + (u64::from(counter & (self.depth() - 1)) << self.log_stride)
    }
}

/// One function of the card, with its port.
pub(crate) struct Device {
    /// What an extended UAR calls it.
    pub(crate) id: u16,
    pub(crate) mac: [u8; 6],
    /// How many times it is open. Local loopback is on from the second.
    pub(crate) contexts: usize,
    /// The frames that are on their way in.
    pub(crate) wire: FrameQueue,
    cqs: FxHashMap<u32, CqId>,
    sqs: FxHashMap<u32, SqId>,
    rqs: FxHashMap<u32, RqId>,
    /// The queue for whose buffers the wire waits.
    blocked_on: Option<RqId>,
    /// The alarm that is set for the first frame on the wire.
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
    /// What has been put on the wires, and not yet collected.
    pub(crate) sent: FrameQueue,
    records: FxHashMap<(ProcessId, u64), Recorded>,
    /// The send queues that have work in flight.
    sending: Vec<SqId>,
    /// The CQs that hold minis not yet written.
    compressing: Vec<CqId>,
    /// The CQs with receives that may not have been consumed.
    pub(crate) awaited: Vec<CqId>,
    pub(crate) ledger: ledger::Ledger,
    /// Room for a frame that offloads change.
    scratch: Vec<u8>,
}

/// The NIC at work, with all that it can reach. It wakes threads by events.
pub(crate) struct Pipeline<'a> {
    nic: &'a mut Nic,
    board: &'a mut Board,
}

impl Nic {
    pub(crate) fn new(config: &Config, identifiers: &mut Identifiers) -> Self {
        let (devices, ports) = (config.functions(), config.devices);
        // A port's first scalable function answers to the port's own addresses.
        let station = |index: usize| if index < ports { index } else { index - ports };
        let device = |index| Device {
            id: identifiers.devices.take(|_| false) as u16,
            mac: [0x02, 0xd9, 0xa0, 0, 0, station(index) as u8],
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
            awaited: Vec::new(),
            ledger: ledger::Ledger::new(),
            scratch: Vec::new(),
        }
    }

    /// Something that changes whenever the NIC does any work.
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

    /// After a fatal finding the NIC serves the process no more, even in this step.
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

    /// The firmware does not look for this, so the queue is made.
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

    fn watch_record(&mut self, process: ProcessId, record: u64, queue: Recorded) {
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
