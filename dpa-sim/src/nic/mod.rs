//! The NIC: queues, steering and the wires.

mod checksum;
mod cq;
mod cqe;
mod dma;
mod doorbell;
mod frames;
mod headers;
mod matching;
pub(crate) mod rdma;
mod rq;
mod sq;
mod stalls;
mod steering;
mod wire;
mod wqe;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fmt;
use std::ops::Range;

use rustc_hash::FxHashMap;
use slotmap::SlotMap;

pub(crate) use cq::{Arming, Cq, CqId, CqSpec, Moderation};
pub(crate) use cqe::MiniFormat;
pub(crate) use frames::FrameQueue;
pub(crate) use matching::Fields;
pub(crate) use rq::{Rq, RqId, RqSpec};
pub(crate) use sq::{Sq, SqId, SqSpec};
pub(crate) use steering::{Destination, DomainKind, Matcher, Rule, Steering, TableId};

use crate::config::Config;
use crate::finding::Code;
use crate::machine::Machine;
use crate::memory;
use crate::numbers::Identifiers;
use crate::refusal::{Refusal, Result, require};
use crate::rtos::ProcessId;

const MAX_LOG_DEPTH: u8 = 22;
/// A work queue's counters have 16 bits, and must tell a full ring from an empty one.
const MAX_LOG_WQ_DEPTH: u8 = 15;
const RECORD_SIZE: u64 = 8;

/// A queue as programs name it. Numbers are unique only within a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum QueueName {
    Cq(u32),
    Sq(u32),
    Rq(u32),
    Qp(u32),
    Rmp(u32),
}

impl fmt::Display for QueueName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cq(number) => write!(f, "CQ {number:#x}"),
            Self::Sq(number) => write!(f, "SQ {number:#x}"),
            Self::Rq(number) => write!(f, "RQ {number:#x}"),
            Self::Qp(number) => write!(f, "QP {number:#x}"),
            Self::Rmp(number) => write!(f, "RMP {number:#x}"),
        }
    }
}

/// The queue that a doorbell record belongs to.
#[derive(Clone, Copy, Debug)]
enum Recorded {
    Cq(CqId),
    Rq(RqId),
    Rdma(QueueName),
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
}

pub(crate) struct Nic {
    pub(crate) devices: Vec<Device>,
    pub(crate) cqs: SlotMap<CqId, Cq>,
    pub(crate) sqs: SlotMap<SqId, Sq>,
    pub(crate) rqs: SlotMap<RqId, Rq>,
    pub(crate) rdma: rdma::Rdma,
    pub(crate) steering: Steering,
    /// What has been put on the wires, and not yet collected.
    pub(crate) sent: FrameQueue,
    records: FxHashMap<(ProcessId, u64), Recorded>,
    /// The send queues that have work in flight.
    sending: Vec<SqId>,
    /// The CQs that hold minis not yet written.
    compressing: Vec<CqId>,
    /// When moderated CQs are due. An entry that its CQ no longer agrees with is void.
    timers: BinaryHeap<Reverse<(u64, CqId)>>,
    pace: wire::Pace,
    /// Room for a frame that offloads change.
    scratch: Vec<u8>,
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
        };
        Self {
            devices: (0..devices).map(device).collect(),
            cqs: SlotMap::with_key(),
            sqs: SlotMap::with_key(),
            rqs: SlotMap::with_key(),
            rdma: rdma::Rdma::default(),
            steering: Steering::new(devices),
            sent: FrameQueue::default(),
            records: FxHashMap::default(),
            sending: Vec::new(),
            compressing: Vec::new(),
            timers: BinaryHeap::new(),
            pace: wire::Pace::default(),
            scratch: Vec::new(),
        }
    }

    pub(crate) fn next_timer(&self) -> Option<u64> {
        let moderation = self.timers.peek().map(|&Reverse((time, _))| time);
        moderation.into_iter().chain(self.rdma.next_timer()).min()
    }

    /// A queue whose ring or record is in `block`.
    pub(crate) fn queue_in(&self, process: ProcessId, block: Range<u64>) -> Option<QueueName> {
        let cqs = self.cqs.values().map(|cq| {
            (
                cq.name(),
                cq.spec.process,
                [cq.spec.ring.address, cq.spec.record],
            )
        });
        let rqs = self.rqs.values().map(|rq| {
            (
                rq.name(),
                rq.spec.process,
                [rq.spec.ring.address, rq.spec.record],
            )
        });
        let sqs = self
            .sqs
            .values()
            .map(|sq| (sq.name(), sq.spec.process, [sq.spec.ring.address; 2]));
        let mut queues = cqs.chain(rqs).chain(sqs);
        let found = queues.find(|(_, owner, addresses)| {
            *owner == process && addresses.iter().any(|address| block.contains(address))
        });
        found
            .map(|(name, ..)| name)
            .or_else(|| self.rdma.queue_in(process, &block))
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

impl Machine {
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
        )
    }

    fn check_record(&mut self, process: ProcessId, record: u64) -> Result {
        self.check_queue_memory(process, "doorbell record", record, RECORD_SIZE, 4)?;
        if self.nic.records.contains_key(&(process, record)) {
            return Err(self.refuse(
                Code::BadQueueMemory,
                format!("another queue has the doorbell record at {record:#x}"),
            ));
        }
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
        let memory = &self.processes[process].memory;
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
        Err(self.refuse(Code::BadQueueMemory, message))
    }

    fn watch_record(&mut self, process: ProcessId, record: u64, queue: Recorded) {
        self.processes[process].memory.watch_record(record);
        self.nic.records.insert((process, record), queue);
    }

    /// The counter in a doorbell record, as the NIC sees it.
    #[inline]
    fn read_record(&mut self, process: ProcessId, record: u64) -> u32 {
        u32::from_be_bytes(self.processes[process].memory.read_entry(record))
    }

    fn take_work_queue_number(&mut self, device: usize) -> u32 {
        let Device { sqs, rqs, .. } = &self.nic.devices[device];
        self.identifiers
            .work_queues
            .take(|number| sqs.contains_key(&number) || rqs.contains_key(&number))
    }
}
