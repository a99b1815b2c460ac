//! The sending side: from a doorbell, through any retries, to the completion.

use super::completion::Fault;
use super::qp::{PSN_MASK, SEND_COUNTER};
use super::responder::Answer;
use super::wqe::{Operation, Work};
use super::{Qp, QpId, QpState, Transport};
use crate::agenda::Alarm;
use crate::clock;
use crate::finding::Code;
use crate::ids::Stamp;
use crate::memory::Arrival;
use crate::nic::Pipeline;
use crate::nic::Ringer;
use crate::nic::alarms::SEND_TIME;
use crate::nic::dma::Delivery;

/// libflexio always asks for the timeout code 20, which is 4.096 µs times 2^20.
const ACK_TIMEOUT: u64 = 4096 << 20;
/// This many RNR retries means no limit.
const FOR_EVER: u8 = 7;

/// What the oldest request is waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Wait {
    None,
    /// The time to send it again, after `timeouts` without an answer.
    Ack {
        due: u64,
        timeouts: u8,
    },
    /// A receive WQE at the responder, or the time to give up.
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

/// The delay that InfiniBand's five-bit code stands for: 10, 20, 30, 40, 60, 80 µs and so on.
fn rnr_delay(code: u32) -> u64 {
    let code = if code == 0 { 32 } else { code };
    let base = if code % 2 == 0 || code == 1 { 10 } else { 15 };
    (base << (code / 2)) * clock::MICROSECOND
}

/// The earlier reads and atomics that `work` need not wait for. A fenced request waits for all.
fn reads_ahead(qp: &Qp, work: &Work) -> u8 {
    let (mut count, mut later) = (0, work);
    for earlier in qp.works.iter().rev() {
        if count + 1 >= qp.reads_in_flight || later.has_own_fence() {
            break;
        }
        count += u8::from(earlier.operation.has_response());
        later = earlier;
    }
    count
}

impl Pipeline<'_> {
    pub(in crate::nic) fn post_requests(&mut self, ringer: &Ringer<'_>, id: QpId, producer: u16) {
        let site = ringer.site;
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
        let (outstanding, depth) = (producer.wrapping_sub(qp.completed), ring.depth());
        if u32::from(outstanding) > depth || outstanding < counter.wrapping_sub(qp.completed) {
            let message = format!(
                "the doorbell says {producer}, after one that said {counter}; the NIC has completed {} blocks, and the ring holds {depth}",
                qp.completed
            );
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
            let Some(mut work) = self.read_request(ringer, id, ring, counter..producer) else {
                return;
            };
            self.tell_listener(id, &mut work);
            counter = counter.wrapping_add(work.blocks);
            let qp = &mut self.nic.rdma.qps[id];
            if work.operation.has_response() {
                work.reads_ahead = reads_ahead(qp, &work);
            }
            qp.works.push_back(work);
            qp.rung = counter;
        }
        self.mark_busy(id);
        if self.board.jitter.is_none() {
            self.board
                .agenda
                .set(self.board.now + SEND_TIME, Alarm::Requests);
        }
    }

    /// Runs the requests that have been rung. On harsh hardware they linger while threads are busy.
    pub(crate) fn run_requests(&mut self, threads_are_busy: bool) {
        let mut index = 0;
        // The list grows when a request fails its responder.
        while let Some(&id) = self.nic.rdma.busy.get(index) {
            let waiting = self.nic.rdma.qps[id].works.len() as u64;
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
            .retain(|&id| !qps[id].works.is_empty() || qps[id].state == QpState::Error);
    }

    /// Tries the oldest request. Returns whether it is over.
    fn run_request(&mut self, id: QpId) -> bool {
        let qp = &mut self.nic.rdma.qps[id];
        if self.board.memories[qp.spec.process].is_dead {
            qp.works.clear();
        }
        if qp.state != QpState::ReadyToSend
            || matches!(qp.wait, Wait::Ack { due, .. } if due > self.board.now)
        {
            return false;
        }
        let Some(mut work) = qp.works.pop_front() else {
            return false;
        };
        let answer = match work
            .fault
            .map_or_else(|| self.read_again(id, &mut work), Err)
        {
            Ok(()) => self.transmit_request(id, &work),
            Err(fault) => Answer::Refused(fault),
        };
        let Some(outcome) = self.settle(id, answer) else {
            self.nic.rdma.qps[id].works.push_front(work);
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

    fn transmit_request(&mut self, id: QpId, work: &Work) -> Answer {
        let qp = &self.nic.rdma.qps[id];
        let (device, number) = match work.operation {
            Operation::Nop => return Answer::Done(Vec::new()),
            _ if qp.listener.is_some() => return Answer::Done(Vec::new()),
            Operation::SendTo { route, queue, .. } => {
                (self.destination(qp.spec.pd.device, &route), queue)
            }
            _ => qp.peer,
        };
        let (transport, packets) = (qp.spec.transport, work.len.div_ceil(qp.mtu).max(1) as u32);
        let responder = device.and_then(|device| self.nic.rdma.qp_by_number(device, number));
        let answer = responder.map_or(Answer::Silence, |responder| {
            self.respond(responder, id, work)
        });
        if let (Answer::Done(_), Some(responder)) = (&answer, responder) {
            self.board.stats.rdma.bytes += work.len;
            let psn = (self.nic.rdma.qps[id].send_psn + packets) & PSN_MASK;
            self.nic.rdma.qps[id].send_psn = psn;
            self.nic.rdma.qps[responder].receive_psn = psn;
        } else if transport != Transport::Reliable {
            self.board.stats.rdma.lost += 1;
            return Answer::Done(Vec::new());
        }
        answer
    }

    /// What an answer makes of the oldest request: its response or its fault, or `None` to wait.
    fn settle(&mut self, id: QpId, answer: Answer) -> Option<Result<Vec<u8>, Fault>> {
        let (qp, now) = (&mut self.nic.rdma.qps[id], self.board.now);
        let before = qp.wait.due();
        qp.wait = match (answer, qp.wait) {
            (Answer::Done(response), _) => return Some(Ok(response)),
            (Answer::Refused(fault), _) => return Some(Err(fault)),
            (Answer::NotReady { .. }, Wait::Receiver { due: Some(due) }) if due <= now => {
                return Some(Err(Fault::RNR_RETRIES));
            }
            (Answer::NotReady { .. }, wait @ Wait::Receiver { .. }) => wait,
            (Answer::NotReady { timer }, _) => {
                self.board.stats.rdma.receiver_not_ready += 1;
                let retries = self.board.config.rnr_retries;
                Wait::Receiver {
                    due: (retries != FOR_EVER).then(|| now + u64::from(retries) * rnr_delay(timer)),
                }
            }
            (Answer::Silence, Wait::Ack { timeouts, .. }) if timeouts == qp.retries => {
                return Some(Err(Fault::RETRIES));
            }
            (Answer::Silence, Wait::Ack { timeouts, .. }) => Wait::Ack {
                due: now + ACK_TIMEOUT,
                timeouts: timeouts + 1,
            },
            (Answer::Silence, _) => Wait::Ack {
                due: now + ACK_TIMEOUT,
                timeouts: 0,
            },
        };
        if let Some(due) = qp.wait.due().filter(|&due| Some(due) != before) {
            self.board.agenda.set(due, Alarm::Retry);
        }
        None
    }

    /// Stores what a read or an atomic brought. Returns the length for the CQE.
    fn take_response(
        &mut self,
        id: QpId,
        work: &Work,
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
                None => self.store_unannounced(*buffer, spec.pd, bytes, queue),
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
        work: &Work,
        outcome: Result<u32, Fault>,
        arrival: Option<Arrival>,
    ) {
        let timestamp = self.timestamp();
        let qp = &mut self.nic.rdma.qps[id];
        qp.completed = work.counter.wrapping_add(work.blocks);
        let cqe = qp
            .owner()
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
