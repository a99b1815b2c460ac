//! What threads tell the NIC: writes to the outbox, and stores to doorbell records.

use super::{Pipeline, QueueName, Recorded};
use crate::event::{Doorbell, Overdue, Register};
use crate::finding::Code;
use crate::ids::ProcessId;
use crate::ids::Stamp;
use crate::memory::Stores;
use crate::report::{Report, Site};
use crate::stats::Account;

const NUMBER_MASK: u32 = 0xff_ffff;

/// What the NIC is told of the thread that rings.
pub(crate) struct Ringer<'a> {
    pub(crate) site: Site,
    pub(crate) process: ProcessId,
    pub(crate) account: Account,
    /// The stamp of the frame that it is working on.
    pub(crate) stamp: Option<Stamp>,
    /// When its activation began.
    pub(crate) began: u64,
    pub(crate) stores: &'a dyn Stores,
}

impl Ringer<'_> {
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
}

impl Pipeline<'_> {
    pub(crate) fn ring(&mut self, ringer: &Ringer<'_>, doorbell: Doorbell) {
        match doorbell {
            Doorbell::Outbox {
                device,
                register,
                value,
            } => {
                let (low, high) = (value as u32, (value >> 32) as u32);
                match register {
                    Register::Send => {
                        self.ring_send(ringer, device, high & NUMBER_MASK, low as u16)
                    }
                    Register::ArmCq => self.ring_arm(ringer, device, low & NUMBER_MASK, high),
                    Register::EmptyCompletion => self.ring_empty(ringer, device, low & NUMBER_MASK),
                }
            }
            Doorbell::Record(address) => match self.nic.records.get(&(ringer.process, address)) {
                Some(&Recorded::Rq(rq)) => self.check_posting(ringer, rq),
                Some(&Recorded::Cq(cq)) => match self.bad_record(cq) {
                    // A card cannot notice until its next completion.
                    Some(report) => self.report(report.at(ringer.site).non_fatal()),
                    None => self.note_consumed(cq),
                },
                Some(&Recorded::Ring(ring)) => {
                    if let Some(report) = self.bad_counter(ring) {
                        self.report(report.at(ringer.site));
                    }
                }
                Some(Recorded::Other(_)) | None => {}
            },
            Doorbell::UnfencedRecord(address, overdue) => {
                self.check_published(ringer.process, address, overdue)
            }
        }
    }

    fn ring_send(&mut self, ringer: &Ringer<'_>, device: usize, number: u32, producer: u16) {
        self.board.stats.work(ringer.account).doorbells += 1;
        let sq = self.nic.devices[device].sqs.get(&number);
        match sq.filter(|&&sq| self.nic.sqs[sq].spec.process == ringer.process) {
            Some(&sq) => self.post_sends(ringer, sq, producer),
            None => match self.nic.rdma.qp_of(ringer.process, device, number) {
                Some(qp) => self.post_requests(ringer, qp, producer),
                None => self.report_unknown(ringer, device, QueueName::Sq(number)),
            },
        }
    }

    fn ring_arm(&mut self, ringer: &Ringer<'_>, device: usize, number: u32, index: u32) {
        self.board.stats.work(ringer.account).arms += 1;
        let Ok(id) = self.nic.cq_by_number(ringer.process, device, number) else {
            return self.report_unknown(ringer, device, QueueName::Cq(number));
        };
        let cq = &self.nic.cqs[id];
        if self.board.memories[ringer.process]
            .unpublished_in(cq.spec.record, 4)
            .is_some()
        {
            let message = "the CQ is armed while the store to its doorbell record is not published";
            self.report(ringer.report(Code::UnfencedRecord, cq.name(), message));
        }
        if self.board.jitter.is_some() && self.board.rng.one_in(4) {
            // The gap between a thread's last poll and its arm.
            self.offer_bursts();
        }
        self.arm(ringer.site, id, index);
    }

    fn ring_empty(&mut self, ringer: &Ringer<'_>, device: usize, number: u32) {
        let (queue, release) = (QueueName::Cq(number), self.board.release);
        let Ok(id) = self.nic.cq_by_number(ringer.process, device, number) else {
            return self.report_unknown(ringer, device, queue);
        };
        if release.has_process_attributes() {
            let message = format!(
                "under FlexIO {release}, RXT_DB does nothing unless the process has the attribute Generating_Empty_CQE"
            );
            self.report(ringer.report(Code::EmptyCompletion, queue, message));
        } else if let Some(arrival) = self.claim_slot(id) {
            self.complete(id, [0; 64], arrival);
        }
    }

    #[cold]
    fn report_unknown(&mut self, ringer: &Ringer<'_>, device: usize, queue: QueueName) {
        let holds = |device: &super::Device| match queue {
            QueueName::Cq(number) => device.cqs.contains_key(&number),
            QueueName::Sq(number) | QueueName::Rq(number) => device.sqs.contains_key(&number),
            QueueName::Qp(_) | QueueName::Rmp(_) => false,
        };
        let message = match self.nic.devices.iter().position(holds) {
            Some(other) if other != device => {
                format!("a doorbell on device {device} names {queue}, which is on device {other}")
            }
            Some(_) => format!("a doorbell names {queue}, which is another process's"),
            None => format!("a doorbell names {queue}, which is unknown or destroyed"),
        };
        self.report(ringer.report(Code::UnknownQueue, queue, message));
    }

    /// A thread that sleeps or polls must leave no record that the NIC may never see.
    fn check_published(&mut self, process: ProcessId, record: u64, overdue: Overdue) {
        let queue = match self.nic.records.get(&(process, record)) {
            Some(&Recorded::Cq(cq)) => self.nic.cqs[cq].name(),
            Some(&Recorded::Rq(rq)) => self.nic.rqs[rq].name(),
            Some(&Recorded::Ring(ring)) => self.nic.receive_rings[ring].name,
            Some(&Recorded::Other(queue)) => queue,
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
