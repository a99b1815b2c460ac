//! The sending side: from a doorbell, through any retries, to the completion.

use super::completion::Fault;
use super::qp::{PSN_MASK, SEND_COUNTER};
use super::responder::Reply;
use super::wqe::{Operation, WorkRequest};
use super::{Qp, QpId, QpState, Transport};
use crate::agenda::Alarm;
use crate::clock;
use crate::finding::Code;
use crate::ids::Stamp;
use crate::memory::Arrival;
use crate::nic::Pipeline;
use crate::nic::RingingThread;
use crate::nic::alarms::SEND_TIME;
use crate::nic::dma::Delivery;
use crate::nic::doorbell::check_producer;

/// libflexio always asks for the timeout code 20, which is 4.096 µs times 2^20.
const ACK_TIMEOUT: u64 = 4096 << 20;
/// The receiver-not-ready (RNR) retry count that means no limit.
const INFINITE_RNR_RETRIES: u8 = 7;

/// What the oldest request is waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Wait {
    None,
    /// An acknowledgement. The request is resent at `due`, and has timed out `timeouts` times.
    Ack {
        due: u64,
        timeouts: u8,
    },
    /// A receive WQE at the responder. The request fails at `due`, if retries are limited.
    Receiver {
        due: Option<u64>,
    },
}

impl Wait {
    pub(super) fn due(self) -> Option<u64> {
        match self {
            Self::None => None,
            Self::Ack { due, .. } => Some(due),
            Self::Receiver { due } => due,
        }
    }
}

/// The delay that InfiniBand's five-bit RNR timer code stands for: 10, 20, 30, 40, 60, 80 µs and so
/// on.
fn rnr_delay(code: u32) -> u64 {
    let code = if code == 0 { 32 } else { code };
    let base = if code % 2 == 0 || code == 1 { 10 } else { 15 };
    (base << (code / 2)) * clock::MICROSECOND
}

/// How many earlier reads and atomics may still be outstanding when `work` is sent. A fenced
/// request waits for all of them.
fn reads_ahead(qp: &Qp, work: &WorkRequest) -> u8 {
    let (mut count, mut later) = (0, work);
    for earlier in qp.requests.iter().rev() {
        if count + 1 >= qp.reads_in_flight || later.has_own_fence() {
            break;
        }
        count += u8::from(earlier.operation.has_response());
        later = earlier;
    }
    count
}

impl Pipeline<'_> {
    pub(in crate::nic) fn post_requests(
        &mut self,
        thread: &RingingThread<'_>,
        id: QpId,
        producer: u16,
    ) {
        let site = thread.site;
        let qp = &self.nic.rdma.qps[id];
        let (spec, state, mut counter) = (qp.spec, qp.state, qp.rung);
        let Some(ring) = spec
            .send_ring
            .filter(|_| matches!(state, QpState::ReadyToSend | QpState::Error))
        else {
            let message = format!(
                "a doorbell rings a QP that has no send ring, or may not send in its state, {state:?}"
            );
            return self.report(qp.report(Code::QpNotReady, message).at(site));
        };
        if let Err(message) = check_producer(ring, producer, qp.rung, qp.completed) {
            return self.report(qp.report(Code::SqOverrun, message).at(site));
        }
        let recorded = spec.record.map_or(producer, |record| {
            self.read_record(spec.process, record + SEND_COUNTER) as u16
        });
        if recorded != producer {
            let message =
                format!("the doorbell says {producer}, and the NIC sees {recorded} in the record");
            self.report(
                self.nic.rdma.qps[id]
                    .report(Code::StaleSendCounter, message)
                    .at(site),
            );
        }

        while counter != producer {
            let Some(mut work) = self.read_request(thread, id, ring, counter..producer) else {
                return;
            };
            self.deliver_to_host_peer(id, &mut work);
            counter = counter.wrapping_add(work.blocks);
            let qp = &mut self.nic.rdma.qps[id];
            if work.operation.has_response() {
                work.reads_ahead = reads_ahead(qp, &work);
            }
            qp.requests.push_back(work);
            qp.rung = counter;
        }
        self.mark_busy(id);
        if self.board.jitter.is_none() {
            self.board
                .agenda
                .set(self.board.now + SEND_TIME, Alarm::Requests);
        }
    }

    /// Runs the requests that have been rung. On harsh hardware they are delayed at random while
    /// threads are busy.
    pub(crate) fn run_requests(&mut self, threads_are_busy: bool) {
        let mut index = 0;
        // Not a `for` loop: the list grows when a request puts its responder into the error state.
        while let Some(&id) = self.nic.rdma.busy.get(index) {
            let waiting = self.nic.rdma.qps[id].requests.len() as u64;
            let count = match self.board.jitter.filter(|_| threads_are_busy) {
                Some(jitter) if self.board.rng.one_in(jitter.completion_odds) => {
                    self.board.rng.below(waiting + 1)
                }
                Some(_) => 0,
                None => waiting,
            };
            (0..count).all(|_| self.run_request(id));
            if self.nic.rdma.qps[id].state == QpState::Error {
                self.flush(id);
            }
            index += 1;
        }
        let qps = &self.nic.rdma.qps;
        self.nic
            .rdma
            .busy
            .retain(|&id| !qps[id].requests.is_empty() || qps[id].state == QpState::Error);
    }

    /// Tries the oldest request. Returns whether it has completed, with or without an error.
    fn run_request(&mut self, id: QpId) -> bool {
        let qp = &mut self.nic.rdma.qps[id];
        if self.board.memories[qp.spec.process].is_dead {
            qp.requests.clear();
        }
        if qp.state != QpState::ReadyToSend
            || matches!(qp.wait, Wait::Ack { due, .. } if due > self.board.now)
        {
            return false;
        }
        let Some(mut work) = qp.requests.pop_front() else {
            return false;
        };
        let reply = match work
            .fault
            .map_or_else(|| self.recheck_request(id, &mut work), Err)
        {
            Ok(()) => self.transmit_request(id, &work),
            Err(fault) => Reply::Refused(fault),
        };
        let Some(outcome) = self.apply_reply(id, reply) else {
            self.nic.rdma.qps[id].requests.push_front(work);
            return false;
        };
        self.board.stats.rdma.requests += 1;

        let qp = &mut self.nic.rdma.qps[id];
        let depth = qp.spec.send_ring.map_or(1, |ring| ring.depth() as u16);
        self.board.stats.rdma.wrapped += u64::from(work.counter % depth + work.blocks > depth);
        qp.wait = Wait::None;
        let wants_slot = qp.spec.send_cq.filter(|_| work.is_signalled);
        let arrival = wants_slot.and_then(|cq| self.claim_slot(cq));
        let outcome =
            outcome.and_then(|response| self.take_response(id, &work, &response, arrival));
        if outcome.is_err() {
            self.fail_qp(id);
        }
        self.retire(id, &work, outcome, arrival);
        true
    }

    fn transmit_request(&mut self, id: QpId, work: &WorkRequest) -> Reply {
        let qp = &self.nic.rdma.qps[id];
        let (device, number) = match work.operation {
            Operation::Nop => return Reply::Done(Vec::new()),
            _ if qp.host_peer.is_some() => return Reply::Done(Vec::new()),
            Operation::SendTo { route, queue, .. } => {
                (self.destination(qp.spec.pd.device, &route), queue)
            }
            _ => qp.peer,
        };
        let (transport, packets) = (qp.spec.transport, work.len.div_ceil(qp.mtu).max(1) as u32);
        let responder = device.and_then(|device| self.nic.rdma.qp_by_number(device, number));
        let reply = responder.map_or(Reply::Dropped, |responder| {
            self.respond(responder, id, work)
        });
        if let (Reply::Done(_), Some(responder)) = (&reply, responder) {
            self.board.stats.rdma.bytes += work.len;
            let psn = (self.nic.rdma.qps[id].send_psn + packets) & PSN_MASK;
            self.nic.rdma.qps[id].send_psn = psn;
            self.nic.rdma.qps[responder].receive_psn = psn;
        } else if transport != Transport::Reliable {
            self.board.stats.rdma.lost += 1;
            return Reply::Done(Vec::new());
        }
        reply
    }

    /// Applies a reply to the oldest request. Returns the response data or the fault, or `None` if
    /// the request must wait and retry.
    fn apply_reply(&mut self, id: QpId, reply: Reply) -> Option<Result<Vec<u8>, Fault>> {
        let (qp, now) = (&mut self.nic.rdma.qps[id], self.board.now);
        let before = qp.wait.due();
        qp.wait = match (reply, qp.wait) {
            (Reply::Done(response), _) => return Some(Ok(response)),
            (Reply::Refused(fault), _) => return Some(Err(fault)),
            (Reply::NotReady { .. }, Wait::Receiver { due: Some(due) }) if due <= now => {
                return Some(Err(Fault::RNR_RETRIES));
            }
            (Reply::NotReady { .. }, wait @ Wait::Receiver { .. }) => wait,
            (Reply::NotReady { timer }, _) => {
                self.board.stats.rdma.receiver_not_ready += 1;
                let retries = self.board.config.rnr_retries;
                Wait::Receiver {
                    due: (retries != INFINITE_RNR_RETRIES)
                        .then(|| now + u64::from(retries) * rnr_delay(timer)),
                }
            }
            (Reply::Dropped, Wait::Ack { timeouts, .. }) if timeouts == qp.retries => {
                return Some(Err(Fault::RETRIES));
            }
            (Reply::Dropped, Wait::Ack { timeouts, .. }) => Wait::Ack {
                due: now + ACK_TIMEOUT,
                timeouts: timeouts + 1,
            },
            (Reply::Dropped, _) => Wait::Ack {
                due: now + ACK_TIMEOUT,
                timeouts: 0,
            },
        };
        if let Some(due) = qp.wait.due().filter(|&due| Some(due) != before) {
            self.board.agenda.set(due, Alarm::Retry);
        }
        None
    }

    /// Stores the response to a read or an atomic. Returns the byte count for the CQE.
    fn take_response(
        &mut self,
        id: QpId,
        work: &WorkRequest,
        response: &[u8],
        arrival: Option<Arrival>,
    ) -> Result<u32, Fault> {
        let qp = &self.nic.rdma.qps[id];
        let (spec, queue) = (qp.spec, qp.name());
        for (buffer, range) in work
            .buffers
            .iter()
            .filter(|_| work.operation.has_response())
        {
            let bytes = &response[range.clone()];
            let stored = match arrival {
                Some(arrival) => self.scatter(
                    *buffer,
                    spec.pd,
                    bytes,
                    Delivery {
                        process: spec.process,
                        queue,
                        arrival,
                        stamp: Stamp::default(),
                    },
                ),
                None => self.write_without_cqe(*buffer, spec.pd, bytes, queue),
            };
            if let Err(denial) = stored {
                self.report_request(
                    id,
                    work,
                    Code::BadKey,
                    &format!("cannot store its response: {denial}"),
                );
                return Err(Fault::READ_KEY);
            }
        }
        Ok(if matches!(work.operation, Operation::Read(_)) {
            work.len as u32
        } else {
            0
        })
    }

    /// Frees a WQE's blocks, and writes its CQE if it has claimed a slot or has failed.
    pub(super) fn retire(
        &mut self,
        id: QpId,
        work: &WorkRequest,
        outcome: Result<u32, Fault>,
        arrival: Option<Arrival>,
    ) {
        let timestamp = self.timestamp();
        let qp = &mut self.nic.rdma.qps[id];
        qp.completed = work.counter.wrapping_add(work.blocks);
        let cqe = qp
            .identity()
            .send_cqe(work.counter, work.opcode, outcome, timestamp);
        if let Some(cq) = qp.spec.send_cq
            && !self.board.memories[qp.spec.process].is_dead
            && let Some(arrival) =
                arrival.or_else(|| outcome.is_err().then(|| self.claim_slot(cq)).flatten())
        {
            self.complete(cq, cqe, arrival);
        }
    }
}
