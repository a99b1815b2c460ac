//! How threads signal the NIC: by writes to the outbox (their memory-mapped doorbell registers),
//! and by stores to doorbell records.

use super::dma::Space;
use super::{Pipeline, QueueName, RecordOwner, Ring};
use crate::event::{Doorbell, Overdue, Register};
use crate::finding::Code;
use crate::ids::ProcessId;
use crate::ids::Stamp;
use crate::keys::Buffer;
use crate::memory::{Observed, Stores, Unpublished};
use crate::report::{Report, Site};
use crate::stats::Account;

const NUMBER_MASK: u32 = 0xff_ffff;

/// The thread that rings a doorbell, as far as the NIC's checks need to know it.
pub(crate) struct RingingThread<'a> {
    pub(crate) site: Site,
    pub(crate) process: ProcessId,
    pub(crate) account: Account,
    /// The stamp of the received frame that the thread is working on.
    pub(crate) stamp: Option<Stamp>,
    /// When the thread's current activation began.
    pub(crate) began: u64,
    /// The thread's unpublished stores.
    pub(crate) stores: &'a dyn Stores,
}

impl RingingThread<'_> {
    pub(super) fn report(
        &self,
        code: Code,
        queue: QueueName,
        message: impl Into<String>,
    ) -> Report {
        Report::new(code, message)
            .process(self.process)
            .queue(queue)
            .at(self.site)
    }

    /// An unpublished store to `buffer`, which the NIC has just read from `space`.
    #[inline]
    pub(super) fn unpublished_store(
        &self,
        space: Space,
        buffer: Buffer,
        observed: &Observed,
    ) -> Option<Unpublished> {
        match space {
            Space::Heap(_) => observed.unpublished,
            Space::Host(_) => self.stores.to_host(buffer.address, buffer.len as usize),
        }
    }
}

/// Checks that a send doorbell's producer index neither overfills the ring nor goes back behind
/// `rung`, the index of the previous doorbell. The error is the finding's message.
#[inline]
pub(super) fn check_producer(
    ring: Ring,
    producer: u16,
    rung: u16,
    completed: u16,
) -> Result<(), String> {
    let (outstanding, depth) = (producer.wrapping_sub(completed), ring.depth());
    if u32::from(outstanding) > depth || outstanding < rung.wrapping_sub(completed) {
        return Err(format!(
            "the doorbell says {producer}, after one that said {rung}; the NIC has completed {completed} blocks, and the ring holds {depth}"
        ));
    }
    Ok(())
}

impl Pipeline<'_> {
    pub(crate) fn ring(&mut self, thread: &RingingThread<'_>, doorbell: Doorbell) {
        match doorbell {
            Doorbell::Outbox {
                device,
                register,
                value,
            } => {
                let (low, high) = (value as u32, (value >> 32) as u32);
                match register {
                    Register::Send => {
                        self.ring_send(thread, device, high & NUMBER_MASK, low as u16)
                    }
                    Register::ArmCq => self.ring_arm(thread, device, low & NUMBER_MASK, high),
                    Register::EmptyCompletion => self.ring_empty(thread, device, low & NUMBER_MASK),
                }
            }
            Doorbell::Record(address) => match self.nic.records.get(&(thread.process, address)) {
                Some(&RecordOwner::Rq(rq)) => self.check_posting(thread, rq),
                Some(&RecordOwner::Cq(cq)) => match self.cq_record_error(cq) {
                    // Not fatal: a card would not notice until its next completion.
                    Some(report) => self.report(report.at(thread.site).non_fatal()),
                    None => self.note_consumed(cq),
                },
                Some(&RecordOwner::Ring(ring)) => {
                    if let Some(report) = self.receive_counter_error(ring) {
                        self.report(report.at(thread.site));
                    }
                }
                Some(RecordOwner::Other(_)) | None => {}
            },
            Doorbell::UnfencedRecord(address, overdue) => {
                self.check_published(thread.process, address, overdue)
            }
        }
    }

    fn ring_send(&mut self, thread: &RingingThread<'_>, device: usize, number: u32, producer: u16) {
        self.board.stats.work(thread.account).doorbells += 1;
        let sq = self.nic.devices[device].sqs.get(&number);
        match sq.filter(|&&sq| self.nic.sqs[sq].spec.process == thread.process) {
            Some(&sq) => self.post_sends(thread, sq, producer),
            None => match self.nic.rdma.qp_of(thread.process, device, number) {
                Some(qp) => self.post_requests(thread, qp, producer),
                None => self.report_unknown(thread, device, QueueName::Sq(number)),
            },
        }
    }

    fn ring_arm(&mut self, thread: &RingingThread<'_>, device: usize, number: u32, index: u32) {
        self.board.stats.work(thread.account).arms += 1;
        let Ok(id) = self.nic.cq_by_number(thread.process, device, number) else {
            return self.report_unknown(thread, device, QueueName::Cq(number));
        };
        let cq = &self.nic.cqs[id];
        if self.board.memories[thread.process]
            .unpublished_in(cq.spec.record, 4)
            .is_some()
        {
            let message = "the CQ is armed while the store to its doorbell record is not published";
            self.report(thread.report(Code::UnfencedRecord, cq.name(), message));
        }
        if self.board.jitter.is_some() && self.board.rng.one_in(4) {
            // Deliver frames in the race window between the thread's last poll and its arm.
            self.offer_bursts();
        }
        self.arm(thread.site, id, index);
    }

    /// Handles a write to `RXT_DB`, which asks for an empty completion to wake the CQ's thread.
    fn ring_empty(&mut self, thread: &RingingThread<'_>, device: usize, number: u32) {
        let (queue, release) = (QueueName::Cq(number), self.board.release);
        let Ok(id) = self.nic.cq_by_number(thread.process, device, number) else {
            return self.report_unknown(thread, device, queue);
        };
        if release.has_process_attributes() {
            let message = format!(
                "under FlexIO {release}, RXT_DB does nothing unless the process has the attribute Generating_Empty_CQE"
            );
            self.report(thread.report(Code::EmptyCompletion, queue, message));
        } else if let Some(arrival) = self.claim_slot(id) {
            self.complete(id, [0; 64], arrival);
        }
    }

    #[cold]
    fn report_unknown(&mut self, thread: &RingingThread<'_>, device: usize, queue: QueueName) {
        let (devices, rdma) = (&self.nic.devices, &self.nic.rdma);
        let holds = |&index: &usize| match queue {
            QueueName::Cq(number) => devices[index].cqs.contains_key(&number),
            // A send doorbell may be meant for an SQ or for a QP.
            QueueName::Sq(number) | QueueName::Rq(number) => {
                devices[index].sqs.contains_key(&number)
                    || rdma.qp_by_number(index, number).is_some()
            }
            QueueName::Qp(_) | QueueName::Rmp(_) => false,
        };
        let message = match (0..devices.len()).find(holds) {
            Some(other) if other != device => {
                format!("a doorbell on device {device} names {queue}, which is on device {other}")
            }
            Some(_) => format!("a doorbell names {queue}, which is another process's"),
            None => format!("a doorbell names {queue}, which is unknown or destroyed"),
        };
        self.report(thread.report(Code::UnknownQueue, queue, message));
    }

    /// Reports a store to a doorbell record that is still unpublished when its thread sleeps, or
    /// has run on for long. The NIC might never see that store.
    fn check_published(&mut self, process: ProcessId, record: u64, overdue: Overdue) {
        let queue = match self.nic.records.get(&(process, record)) {
            Some(&RecordOwner::Cq(cq)) => self.nic.cqs[cq].name(),
            Some(&RecordOwner::Rq(rq)) => self.nic.rqs[rq].name(),
            Some(&RecordOwner::Ring(ring)) => self.nic.receive_rings[ring].name,
            Some(&RecordOwner::Other(queue)) => queue,
            None => return,
        };
        if let Some(store) = self.board.memories[process].unpublished_in(record, 4) {
            let message = match overdue {
                Overdue::ActivationEnded => {
                    "the activation ends, and its store to the doorbell record is not published"
                        .to_owned()
                }
                Overdue::Instructions(count) => format!(
                    "the thread has run {count} instructions since its store to the doorbell record, and no `fence w,w`"
                ),
            };
            self.report(
                Report::new(Code::UnpublishedRecord, message)
                    .queue(queue)
                    .after(store.site),
            );
        }
    }
}
