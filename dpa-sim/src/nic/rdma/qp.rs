//! Creating QPs, changing their state, and flushing them after an error.

use std::collections::VecDeque;

use super::completion::{Fault, QpIdentity};
use super::requester::Wait;
use super::wqe::WorkRequest;
use super::{HostPeer, ReceiveRingId, ReceiveSpec, Route};
use crate::finding::Code;
use crate::ids::ProcessId;
use crate::keys::Pd;
use crate::nic::Pipeline;
use crate::nic::{CqId, MAX_LOG_WQ_DEPTH, QueueName, RecordOwner, Ring};
use crate::refusal::{Result, require};
use crate::report::Report;
use crate::stats::QueuePairSettings;

/// The offset of the send counter in a QP's doorbell record.
pub(super) const SEND_COUNTER: u64 = 4;
pub(super) const PSN_MASK: u32 = 0xff_ffff;
const FIRST_SOURCE_PORT: u16 = 0xc000;

slotmap::new_key_type! {
    pub(crate) struct QpId;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Transport {
    Reliable,
    Unreliable,
    Datagram,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum QpState {
    Reset,
    Init,
    ReadyToReceive,
    ReadyToSend,
    Error,
}

/// Where a new queue pair's receive WQEs are.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Receives {
    Nowhere,
    Own(Ring),
    Shared(ReceiveRingId),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct QpSpec {
    pub(crate) process: ProcessId,
    pub(crate) pd: Pd,
    pub(crate) transport: Transport,
    pub(crate) user_index: u32,
    pub(crate) isolate_vl_tc: bool,
    pub(crate) send_ring: Option<Ring>,
    pub(crate) send_cq: Option<CqId>,
    pub(crate) receives: Receives,
    pub(crate) receive_cq: Option<CqId>,
    /// The doorbell record's address. Only a QP with a receive ring of its own has one.
    pub(crate) record: Option<u64>,
}

/// A state transition, with the attributes that it sets.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Transition {
    Reset,
    Init {
        access: i32,
        q_key: u32,
    },
    ReadyToReceive {
        route: Route,
        peer: u32,
        mtu: u64,
        psn: u32,
        rnr_timer: u32,
        source_port: u16,
        reads_served: u8,
    },
    ReadyToSend {
        psn: u32,
        retries: u8,
        reads_in_flight: u8,
    },
    Error,
}

pub(crate) struct Qp {
    pub(crate) spec: QpSpec,
    pub(crate) number: u32,
    pub(crate) state: QpState,
    /// The `IBV_ACCESS_REMOTE_*` rights.
    pub(crate) access: i32,
    pub(crate) rnr_timer: u32,
    pub(in crate::nic) receive_ring: Option<ReceiveRingId>,
    pub(super) q_key: u32,
    /// The device that this QP's packets reach, if any, and the peer's QP number there.
    pub(super) peer: (Option<usize>, u32),
    /// Set if the peer is libflexio on the host, and not another QP.
    pub(super) host_peer: Option<HostPeer>,
    pub(super) mtu: u64,
    pub(super) send_psn: u32,
    pub(super) receive_psn: u32,
    pub(super) retries: u8,
    /// The UDP source port. Only a RoCE v2 connection has one.
    source_port: Option<u16>,
    /// How many reads and atomics this QP may have outstanding.
    pub(super) reads_in_flight: u8,
    /// How many of the peer's reads and atomics it accepts at once.
    pub(super) reads_served: u8,
    /// The producer index of the latest doorbell. It and `completed` count 64-byte WQE blocks.
    pub(super) rung: u16,
    pub(super) completed: u16,
    pub(super) requests: VecDeque<WorkRequest>,
    pub(super) wait: Wait,
}

impl Qp {
    pub(crate) fn settings(&self) -> QueuePairSettings {
        QueuePairSettings {
            udp_source_port: self.source_port,
            reads_in_flight: self.reads_in_flight,
            reads_served: self.reads_served,
            rnr_timer: self.rnr_timer as u8,
            isolate_vl_tc: self.spec.isolate_vl_tc,
        }
    }

    pub(in crate::nic) fn name(&self) -> QueueName {
        QueueName::Qp(self.number)
    }

    pub(super) fn identity(&self) -> QpIdentity {
        QpIdentity {
            number: self.number,
            user_index: self.spec.user_index,
        }
    }

    pub(super) fn report(&self, code: Code, message: String) -> Report {
        Report::new(code, message)
            .process(self.spec.process)
            .queue(self.name())
    }

    pub(super) fn own_ring(&self) -> Option<ReceiveRingId> {
        self.receive_ring
            .filter(|_| matches!(self.spec.receives, Receives::Own(_)))
    }
}

impl Pipeline<'_> {
    pub(crate) fn create_qp(&mut self, spec: QpSpec) -> Result<QpId> {
        let QpSpec { process, pd, .. } = spec;
        if let Some(ring) = spec.send_ring {
            self.check_ring(process, ring, MAX_LOG_WQ_DEPTH)?;
        }
        let number = self.take_work_queue_number(pd.device);
        let name = QueueName::Qp(number);
        let receive_ring = match (spec.receives, spec.record) {
            (Receives::Own(ring), Some(record)) => {
                let id = self.create_receive_ring(
                    ReceiveSpec {
                        process,
                        pd,
                        ring,
                        record,
                        is_linked: false,
                    },
                    name,
                )?;
                self.watch_record(process, record + SEND_COUNTER, RecordOwner::Other(name));
                Some(id)
            }
            (Receives::Shared(id), _) => {
                let shared = self.nic.receive_rings[id].spec;
                require!(
                    shared.process == process && shared.pd.device == pd.device,
                    "the RMP belongs to another process or device"
                );
                Some(id)
            }
            _ => None,
        };
        let id = self.nic.rdma.qps.insert(Qp {
            spec,
            number,
            state: QpState::Reset,
            access: 0,
            rnr_timer: 0,
            receive_ring,
            q_key: 0,
            peer: (None, 0),
            host_peer: None,
            mtu: 0,
            send_psn: 0,
            receive_psn: 0,
            retries: 0,
            source_port: None,
            reads_in_flight: 1,
            reads_served: 1,
            rung: 0,
            completed: 0,
            requests: VecDeque::new(),
            wait: Wait::None,
        });
        self.nic.rdma.numbers.insert((pd.device, number), id);
        Ok(id)
    }

    pub(crate) fn destroy_qp(&mut self, id: QpId) {
        let Some(qp) = self.nic.rdma.qps.remove(id) else {
            return;
        };
        self.nic.rdma.busy.retain(|&busy| busy != id);
        self.nic
            .rdma
            .numbers
            .remove(&(qp.spec.pd.device, qp.number));
        if let (Some(ring), Some(record)) = (qp.own_ring(), qp.spec.record) {
            self.destroy_receive_ring(ring);
            self.nic
                .records
                .remove(&(qp.spec.process, record + SEND_COUNTER));
        }
    }

    pub(crate) fn modify_qp(&mut self, id: QpId, change: Transition) -> Result {
        let Qp { spec, state, .. } = self.nic.rdma.qps[id];
        let (destination, is_over_udp) = match &change {
            Transition::ReadyToReceive { route, .. } => (
                self.destination(spec.pd.device, route),
                spec.transport != Transport::Datagram && self.is_over_udp(spec.pd.device, route),
            ),
            _ => (None, false),
        };
        let qp = &mut self.nic.rdma.qps[id];
        match (state, change) {
            (QpState::Reset, Transition::Init { access, q_key }) => {
                (qp.state, qp.access, qp.q_key) = (QpState::Init, access, q_key)
            }
            (
                QpState::Init,
                Transition::ReadyToReceive {
                    peer,
                    mtu,
                    psn,
                    rnr_timer,
                    source_port,
                    reads_served,
                    ..
                },
            ) => {
                require!(
                    !is_over_udp || source_port >= FIRST_SOURCE_PORT,
                    "RoCE v2 sends from a UDP port of {FIRST_SOURCE_PORT:#x} or more, not {source_port:#x}"
                );
                (qp.source_port, qp.reads_served) =
                    (is_over_udp.then_some(source_port), reads_served);
                (qp.state, qp.peer, qp.mtu) = (QpState::ReadyToReceive, (destination, peer), mtu);
                (qp.receive_psn, qp.rnr_timer) = (psn & PSN_MASK, rnr_timer);
            }
            (
                QpState::ReadyToReceive,
                Transition::ReadyToSend {
                    psn,
                    retries,
                    reads_in_flight,
                },
            ) => {
                qp.reads_in_flight = reads_in_flight;
                (qp.state, qp.send_psn, qp.retries) =
                    (QpState::ReadyToSend, psn & PSN_MASK, retries);
            }
            (QpState::ReadyToSend, Transition::Error) => self.fail_qp(id),
            (QpState::ReadyToSend | QpState::Error, Transition::Reset) => {
                (qp.state, qp.rung, qp.completed, qp.wait) = (QpState::Reset, 0, 0, Wait::None);
                qp.requests.clear();
                if let Some(ring) = qp.own_ring() {
                    self.nic.receive_rings[ring].rewind();
                }
            }
            _ => require!(
                false,
                "a QP in the state {state:?} cannot make the change {change:?}"
            ),
        }
        Ok(())
    }

    /// Puts a queue pair into the error state. Its flushes follow in the NIC's next round.
    pub(super) fn fail_qp(&mut self, id: QpId) {
        let qp = &mut self.nic.rdma.qps[id];
        (qp.state, qp.wait) = (QpState::Error, Wait::None);
        self.mark_busy(id);
    }

    pub(super) fn mark_busy(&mut self, id: QpId) {
        if !self.nic.rdma.busy.contains(&id) {
            self.nic.rdma.busy.push(id);
        }
    }

    /// Completes every WQE of a failed QP with a flush error. The WQEs of a shared receive ring are
    /// left for the other QPs.
    pub(super) fn flush(&mut self, id: QpId) {
        while let Some(work) = self.nic.rdma.qps[id].requests.pop_front() {
            self.retire(id, &work, Err(Fault::FLUSHED), None);
        }
        let Some(ring) = self.nic.rdma.qps[id].own_ring() else {
            return;
        };
        while let Some(posted) = self.take_receive(id, ring) {
            self.complete_posted(id, &posted, Err(Fault::FLUSHED));
        }
    }
}
