//! A queue pair whose peer is the library's own, on the host.

use super::completion::Fault;
use super::wqe::{Operation, Work};
use super::{QpId, QpState};
use crate::finding::Code;
use crate::nic::Pipeline;

type Take = Box<dyn FnMut(&[u8]) + Send>;

/// A peer that always has a receive buffer posted.
pub(crate) struct Listener {
    pub(crate) buffer_size: usize,
    pub(crate) take: Take,
}

impl Pipeline<'_> {
    /// Makes a new queue pair ready to send to `listener`.
    pub(crate) fn connect_to_listener(&mut self, id: QpId, listener: Listener) {
        let qp = &mut self.nic.rdma.qps[id];
        (qp.state, qp.listener) = (QpState::ReadyToSend, Some(listener));
    }

    /// A listener gets a message at its doorbell, and so also the last one of a process that then dies.
    pub(super) fn tell_listener(&mut self, id: QpId, work: &mut Work) {
        let qp = &mut self.nic.rdma.qps[id];
        let is_sent = qp.state == QpState::ReadyToSend && work.fault.is_none();
        let Some(listener) = qp.listener.as_mut().filter(|_| is_sent) else {
            return;
        };
        let size = listener.buffer_size;
        match work.operation {
            Operation::Nop => {}
            Operation::Send if work.data.len() <= size => (listener.take)(&work.data),
            _ => {
                work.fault = Some(Fault::INVALID_REQUEST);
                let why = format!("fails: a message stream takes only sends of up to {size} bytes");
                self.report_request(id, work, Code::BadWqe, &why);
            }
        }
    }
}
