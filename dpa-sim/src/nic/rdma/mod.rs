//! Queue pairs. For RDMA, the ports of all devices are on one switch.
//!
//! A request is read and checked at its doorbell. It later runs as one step, from the responder's
//! checks to both completions; packets exist only as a count, for the sequence numbers.

mod completion;
mod fabric;
mod qp;
mod receive_ring;
mod requester;
mod responder;
mod wqe;

use std::ops::Range;

use rustc_hash::FxHashMap;
use slotmap::SlotMap;

pub(crate) use fabric::{GID_TABLE_LEN, Route, gid_entry, lid};
pub(crate) use qp::{Change, Qp, QpId, QpSpec, QpState, Receives, Transport};
pub(crate) use receive_ring::{ReceiveRing, ReceiveRingId, ReceiveSpec};

use super::QueueName;
use crate::rtos::ProcessId;

#[derive(Default)]
pub(crate) struct Rdma {
    pub(crate) qps: SlotMap<QpId, Qp>,
    pub(crate) receive_rings: SlotMap<ReceiveRingId, ReceiveRing>,
    /// By device and number.
    numbers: FxHashMap<(usize, u32), QpId>,
    /// The queue pairs that have requests to run, or are in error and so flush what is posted.
    busy: Vec<QpId>,
}

impl Rdma {
    pub(super) fn qp_of(&self, process: ProcessId, device: usize, number: u32) -> Option<QpId> {
        self.qp_by_number(device, number)
            .filter(|&qp| self.qps[qp].spec.process == process)
    }

    fn qp_by_number(&self, device: usize, number: u32) -> Option<QpId> {
        self.numbers.get(&(device, number)).copied()
    }

    /// When a requester next gives up waiting.
    pub(super) fn next_timer(&self) -> Option<u64> {
        self.busy
            .iter()
            .filter_map(|&id| self.qps[id].wait.due())
            .min()
    }

    /// A queue whose ring or record is in `block`.
    pub(super) fn queue_in(&self, process: ProcessId, block: &Range<u64>) -> Option<QueueName> {
        let sends = self.qps.values().map(|qp| {
            (
                qp.name(),
                qp.spec.process,
                [qp.spec.send_ring.map(|ring| ring.address), qp.spec.record],
            )
        });
        let receives = self.receive_rings.values().map(|ring| {
            (
                ring.name,
                ring.spec.process,
                [ring.spec.ring.address, ring.spec.record].map(Some),
            )
        });
        let mut queues = sends
            .chain(receives)
            .filter(|&(_, owner, _)| owner == process);
        queues
            .find(|(.., addresses)| {
                addresses
                    .iter()
                    .flatten()
                    .any(|address| block.contains(address))
            })
            .map(|(name, ..)| name)
    }
}
