//! The receiving side: what a queue pair does with a peer's request.

use flexio_sys::{IBV_ACCESS_REMOTE_ATOMIC, IBV_ACCESS_REMOTE_READ, IBV_ACCESS_REMOTE_WRITE};

use super::completion::{Fault, ReceivedMessage};
use super::wqe::{Operation, Remote, WorkRequest};
use super::{QpId, QpState, Transport, lid};
use crate::finding::Code;
use crate::ids::Stamp;
use crate::keys::{Access, Backing, Buffer, Pd};
use crate::memory::Unmapped;
use crate::nic::Pipeline;
use crate::nic::QueueName;
use crate::nic::ReceiveRingId;
use crate::nic::cqe::RECEIVED;
use crate::nic::dma::{Delivery, Denial};
use crate::nic::receive_ring::Posted;
use crate::report::Report;

const WRITE_RECEIVED: u8 = 1;
const RECEIVED_WITH_IMMEDIATE: u8 = 3;
/// The 40 bytes that a received datagram starts with, for the global routing header (GRH). They are
/// filler, since their contents are not defined on every kind of link.
const ROUTING_HEADER: [u8; 40] = [0xa5; 40];

/// What the requester hears back.
pub(super) enum Reply {
    /// Success, with the response data of a read or an atomic.
    Done(Vec<u8>),
    /// No receive WQE is posted (an RNR NAK). `timer` is the code of the delay before a retry.
    NotReady {
        timer: u32,
    },
    Refused(Fault),
    /// The request reached no QP that accepts it, so nothing comes back.
    Dropped,
}

impl Pipeline<'_> {
    /// Runs a request from the QP `from` on the responder `id`.
    pub(super) fn respond(&mut self, id: QpId, from: QpId, work: &WorkRequest) -> Reply {
        let (qp, requester) = (&self.nic.rdma.qps[id], &self.nic.rdma.qps[from]);
        let transport = qp.spec.transport;
        let is_expected = match work.operation {
            Operation::SendTo { q_key, .. } => q_key == qp.q_key,
            _ if transport == Transport::Unreliable => true,
            _ => {
                qp.peer == (Some(requester.spec.pd.device), requester.number)
                    && qp.receive_psn == requester.send_psn
            }
        };
        let listens = matches!(qp.state, QpState::ReadyToReceive | QpState::ReadyToSend)
            && !self.board.memories[qp.spec.process].is_dead;
        if !listens || transport != requester.spec.transport || !is_expected {
            return Reply::Dropped;
        }
        // Every packet but a message's last must be exactly as long as the responder's MTU.
        let reply = if qp.mtu != requester.mtu && work.len > qp.mtu.min(requester.mtu) {
            Err(Reply::Refused(Fault::INVALID_REQUEST))
        } else if work.reads_ahead >= qp.reads_served {
            let why = format!(
                "is refused by the peer: it makes {} reads and atomics under way, and {} serves {}",
                work.reads_ahead + 1,
                qp.name(),
                qp.reads_served
            );
            self.report_request(from, work, Code::RemoteAccess, &why);
            Err(Reply::Refused(Fault::INVALID_REQUEST))
        } else {
            self.serve(id, from, work)
        };
        if transport == Transport::Reliable && matches!(reply, Err(Reply::Refused(_))) {
            self.fail_qp(id);
        }
        reply.map_or_else(|reply| reply, Reply::Done)
    }

    fn serve(&mut self, id: QpId, from: QpId, work: &WorkRequest) -> Result<Vec<u8>, Reply> {
        let qp = &self.nic.rdma.qps[id];
        let (pd, name) = (qp.spec.pd, qp.name());
        let refused = |_: Denial| Reply::Refused(Fault::REMOTE_OPERATION);
        let mut response = Vec::new();
        let mut message = ReceivedMessage {
            opcode: if work.immediate.is_some() {
                RECEIVED_WITH_IMMEDIATE
            } else {
                RECEIVED
            },
            len: work.len as u32,
            immediate: work.immediate.unwrap_or(0),
            is_solicited: work.is_solicited,
            source: None,
        };
        match work.operation {
            Operation::Nop => {}
            Operation::Send => self.receive_message(id, &work.data, message)?,
            Operation::SendTo { .. } => {
                let requester = &self.nic.rdma.qps[from];
                message.source = Some((requester.number, lid(requester.spec.pd.device)));
                message.len += ROUTING_HEADER.len() as u32;
                self.receive_message(id, &[&ROUTING_HEADER, &work.data[..]].concat(), message)?;
            }
            Operation::Write(to) => {
                let target =
                    self.check_remote_access(id, from, work, to, IBV_ACCESS_REMOTE_WRITE)?;
                let posted = work.immediate.map(|_| self.next_posted(id)).transpose()?;
                if let Some(target) = target {
                    self.write_without_cqe(target, pd, &work.data, name)
                        .map_err(refused)?;
                }
                if let Some(posted) = posted {
                    self.complete_posted(
                        id,
                        &posted,
                        Ok(ReceivedMessage {
                            opcode: WRITE_RECEIVED,
                            ..message
                        }),
                    );
                }
            }
            Operation::Read(source) => {
                if let Some(source) =
                    self.check_remote_access(id, from, work, source, IBV_ACCESS_REMOTE_READ)?
                {
                    self.gather(source, pd, &mut response).map_err(refused)?;
                }
            }
            Operation::Atomic { at, .. } if !at.address.is_multiple_of(8) => {
                return Err(Reply::Refused(Fault::INVALID_REQUEST));
            }
            Operation::Atomic {
                at,
                operand,
                compare,
            } => {
                let target = self
                    .check_remote_access(id, from, work, at, IBV_ACCESS_REMOTE_ATOMIC)?
                    .expect("an atomic has 8 bytes");
                self.gather(target, pd, &mut response).map_err(refused)?;
                // Models the atomic mode in which the target and the result are little-endian, as
                // the host is.
                let old =
                    u64::from_le_bytes(*response.first_chunk().expect("an atomic has 8 bytes"));
                if compare.is_none_or(|compare| compare == old) {
                    let new = if compare.is_some() {
                        operand
                    } else {
                        old.wrapping_add(operand)
                    };
                    self.write_without_cqe(target, pd, &new.to_le_bytes(), name)
                        .map_err(refused)?;
                }
            }
        }
        Ok(response)
    }

    /// The memory that a request names, if both the QP and the key grant `right`. A zero-length
    /// request gives `None`, and its key is not checked.
    fn check_remote_access(
        &mut self,
        id: QpId,
        from: QpId,
        work: &WorkRequest,
        remote: Remote,
        right: i32,
    ) -> Result<Option<Buffer>, Reply> {
        let qp = &self.nic.rdma.qps[id];
        let buffer = Buffer {
            key: remote.key,
            address: remote.address,
            len: work.len,
        };
        let denial = match self.board.keys.check(buffer, qp.spec.pd, Access::Read) {
            _ if qp.access & right == 0 => format!("{} does not grant that right", qp.name()),
            _ if work.len == 0 => return Ok(None),
            Ok(key) if key.access & right != 0 => return Ok(Some(buffer)),
            Ok(_) => format!("{} does not grant that right", remote.key),
            Err(denial) => denial,
        };
        self.report_request(
            from,
            work,
            Code::RemoteAccess,
            &format!("is refused by the peer: {denial}"),
        );
        Err(Reply::Refused(Fault::REMOTE_ACCESS))
    }

    /// Takes the next WQE for `qp`; `None` if none is posted, or the process is dead.
    pub(super) fn take_receive(&mut self, qp: QpId, ring: ReceiveRingId) -> Option<Posted> {
        let posted = self
            .take_posted(ring, self.nic.rdma.qps[qp].spec.receive_cq?)
            .ok()?;
        let Posted { spec, counter, .. } = posted;
        let memory = &self.board.memories[spec.process];
        if let Some(store) =
            memory.unpublished_in(spec.ring.entry(counter.into()), 1 << spec.ring.log_stride)
        {
            let message = format!(
                "receive WQE {counter} is posted while the store to {:#x} in it is not published",
                store.address
            );
            self.report(
                Report::new(Code::UnfencedRecord, message)
                    .queue(self.nic.receive_rings[ring].name)
                    .after(store.site),
            );
        }
        Some(posted)
    }

    pub(super) fn complete_posted(
        &mut self,
        qp: QpId,
        posted: &Posted,
        outcome: Result<ReceivedMessage, Fault>,
    ) {
        let cqe =
            self.nic.rdma.qps[qp]
                .identity()
                .receive_cqe(posted.counter, outcome, self.timestamp());
        self.complete(posted.cq, cqe, posted.arrival);
    }

    fn next_posted(&mut self, id: QpId) -> Result<Posted, Reply> {
        let qp = &self.nic.rdma.qps[id];
        let (ring, timer) = (
            qp.receive_ring
                .ok_or(Reply::Refused(Fault::INVALID_REQUEST))?,
            qp.rnr_timer,
        );
        self.take_receive(id, ring).ok_or(Reply::NotReady { timer })
    }

    fn receive_message(
        &mut self,
        id: QpId,
        bytes: &[u8],
        message: ReceivedMessage,
    ) -> Result<(), Reply> {
        let posted = self.next_posted(id)?;
        let (local_fault, remote_fault) = if self.capacity(&posted) < bytes.len() as u64 {
            (Fault::LENGTH, Fault::INVALID_REQUEST)
        } else if let Err(denial) = self.fill_posted(id, &posted, bytes) {
            self.report(self.nic.rdma.qps[id].report(
                Code::BadKey,
                format!("receive WQE {} fails: {denial}", posted.counter),
            ));
            (Fault::RECEIVE_KEY, Fault::REMOTE_OPERATION)
        } else {
            self.complete_posted(id, &posted, Ok(message));
            return Ok(());
        };
        self.complete_posted(id, &posted, Err(local_fault));
        self.fail_qp(id);
        Err(Reply::Refused(remote_fault))
    }

    fn fill_posted(&mut self, id: QpId, posted: &Posted, bytes: &[u8]) -> Result<(), Denial> {
        let qp = &self.nic.rdma.qps[id];
        let delivery = Delivery {
            process: qp.spec.process,
            queue: qp.name(),
            arrival: posted.arrival,
            stamp: Stamp::default(),
        };
        self.fill(posted, [bytes, &[]], delivery)
    }

    /// Writes bytes that no CQE announces. A thread may therefore read them at any time, without a
    /// finding.
    pub(super) fn write_without_cqe(
        &mut self,
        buffer: Buffer,
        pd: Pd,
        bytes: &[u8],
        queue: QueueName,
    ) -> Result<(), Denial> {
        let key = self.board.keys.check(buffer, pd, Access::Write)?;
        match &mut key.backing {
            Backing::Host(region) => region
                .memory
                .write((buffer.address - key.start) as usize, bytes),
            &mut Backing::Heap(process) => match self.board.memories[process]
                .write(buffer.address, bytes)
            {
                Ok(None) => {}
                Ok(Some(store)) => self.report_overwritten(process, queue, store),
                Err(Unmapped(address)) => return Err(format!("{address:#x} is in no allocation")),
            },
        }
        Ok(())
    }
}
