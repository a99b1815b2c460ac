//! RDMA queue pairs (QPs). For RDMA, the ports of all devices are connected to one switch.
//!
//! A request is read and checked at its doorbell. It later runs as one step, from the responder's
//! checks to both completions. Packets are not simulated, only counted to advance the packet
//! sequence numbers (PSNs).

mod completion;
mod fabric;
mod host_peer;
mod qp;
mod requester;
mod responder;
mod wqe;

use rustc_hash::FxHashMap;
use slotmap::SlotMap;

pub(crate) use fabric::{GID_TABLE_LEN, Route, lid};
pub(crate) use host_peer::HostPeer;
pub(crate) use qp::{Qp, QpId, QpSpec, QpState, Receives, Transition, Transport};

use super::{ReceiveRingId, ReceiveSpec};
use crate::ids::ProcessId;

#[derive(Default)]
pub(crate) struct Rdma {
    pub(crate) qps: SlotMap<QpId, Qp>,
    /// By device and number.
    numbers: FxHashMap<(usize, u32), QpId>,
    /// The queue pairs that have requests to run, or are in error and so flush what is posted.
    pub(super) busy: Vec<QpId>,
}

impl Rdma {
    pub(super) fn qp_of(&self, process: ProcessId, device: usize, number: u32) -> Option<QpId> {
        self.qp_by_number(device, number)
            .filter(|&qp| self.qps[qp].spec.process == process)
    }

    pub(crate) fn qp_by_number(&self, device: usize, number: u32) -> Option<QpId> {
        self.numbers.get(&(device, number)).copied()
    }

    /// For each QP that is waiting to retry, the time at which its wait ends.
    pub(crate) fn retries(&self) -> impl Iterator<Item = u64> {
        self.busy.iter().filter_map(|&id| self.qps[id].wait.due())
    }

    /// Whether any QP has a request to run and is not waiting to retry.
    pub(super) fn has_fresh_requests(&self) -> bool {
        let mut busy = self.busy.iter().map(|&id| &self.qps[id]);
        busy.any(|qp| !qp.requests.is_empty() && qp.wait == requester::Wait::None)
    }
}
