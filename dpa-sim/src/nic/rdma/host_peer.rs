//! A QP whose peer is libflexio itself, on the host. Message streams use one.

use super::completion::Fault;
use super::wqe::{Operation, WorkRequest};
use super::{QpId, QpState};
use crate::finding::Code;
use crate::nic::Pipeline;

type OnMessage = Box<dyn FnMut(&[u8]) + Send>;

/// A peer on the host that always has a receive buffer posted.
pub(crate) struct HostPeer {
    pub(crate) buffer_size: usize,
    pub(crate) on_message: OnMessage,
}

impl Pipeline<'_> {
    /// Makes a new QP ready to send to `host_peer`.
    pub(crate) fn connect_to_host_peer(&mut self, id: QpId, host_peer: HostPeer) {
        let qp = &mut self.nic.rdma.qps[id];
        (qp.state, qp.host_peer) = (QpState::ReadyToSend, Some(host_peer));
    }

    /// Delivers a message at its doorbell, so that the host gets even the last message of a process
    /// that then dies.
    pub(super) fn deliver_to_host_peer(&mut self, id: QpId, work: &mut WorkRequest) {
        let qp = &mut self.nic.rdma.qps[id];
        let is_sent = qp.state == QpState::ReadyToSend && work.fault.is_none();
        let Some(host_peer) = qp.host_peer.as_mut().filter(|_| is_sent) else {
            return;
        };
        let size = host_peer.buffer_size;
        match work.operation {
            Operation::Nop => {}
            Operation::Send if work.data.len() <= size => (host_peer.on_message)(&work.data),
            _ => {
                work.fault = Some(Fault::INVALID_REQUEST);
                let why = format!("fails: a message stream takes only sends of up to {size} bytes");
                self.report_request(id, work, Code::BadWqe, &why);
            }
        }
    }
}
