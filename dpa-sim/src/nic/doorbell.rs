//! What threads tell the NIC: writes to the outbox, and stores to doorbell records.

use super::{QueueName, Recorded};
use crate::bus::Register;
use crate::finding::Code;
use crate::machine::Machine;
use crate::report::{Report, Site};
use crate::rtos::ThreadId;

const NUMBER_MASK: u32 = 0xff_ffff;

impl Machine {
    pub(crate) fn ring(&mut self, site: Site, register: Register, value: u64) {
        let device = self.threads[site.thread].view.outbox.device;
        let (low, high) = (value as u32, (value >> 32) as u32);
        match register {
            Register::Send => self.ring_send(site, device, high, low as u16),
            Register::ArmCq => self.ring_arm(site, device, low & NUMBER_MASK, high),
            Register::EmptyCompletion => {
                let message =
                    "RXT_DB does nothing unless the process has the attribute Generating_Empty_CQE";
                self.report(
                    Report::new(Code::EmptyCompletion, message)
                        .queue(QueueName::Cq(low & NUMBER_MASK))
                        .at(site),
                );
            }
        }
    }

    pub(crate) fn ring_send(&mut self, site: Site, device: usize, number: u32, producer: u16) {
        let (thread, number) = (&self.threads[site.thread], number & NUMBER_MASK);
        self.stats.work(thread.account).doorbells += 1;
        let sq = self.nic.devices[device].sqs.get(&number);
        match sq.filter(|&&sq| self.nic.sqs[sq].spec.process == thread.process) {
            Some(&sq) => self.post_sends(site, sq, producer),
            None => match self.nic.rdma.qp_of(thread.process, device, number) {
                Some(qp) => self.post_requests(site, qp, producer),
                None => self.report_unknown(site, device, QueueName::Sq(number)),
            },
        }
    }

    fn ring_arm(&mut self, site: Site, device: usize, number: u32, index: u32) {
        let thread = &self.threads[site.thread];
        self.stats.work(thread.account).arms += 1;
        let Ok(id) = self.nic.cq_by_number(thread.process, device, number) else {
            return self.report_unknown(site, device, QueueName::Cq(number));
        };
        let cq = &self.nic.cqs[id];
        if self.processes[thread.process]
            .memory
            .unpublished_in(cq.spec.record, 4)
            .is_some()
        {
            let message = "the CQ is armed while the store to its doorbell record is not published"
                .to_owned();
            self.report(cq.report(Code::UnfencedRecord, message).at(site));
        }
        if self.temper.is_some() && self.rng.one_in(4) {
            // The gap between a thread's last poll and its arm.
            self.offer_bursts();
        }
        self.arm(site, id, index);
    }

    #[cold]
    fn report_unknown(&mut self, site: Site, device: usize, queue: QueueName) {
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
        self.report(
            Report::new(Code::UnknownQueue, message)
                .queue(queue)
                .at(site),
        );
    }

    pub(crate) fn check_record_store(&mut self, site: Site, address: u64) {
        let process = self.threads[site.thread].process;
        if let Some(&Recorded::Rq(rq)) = self.nic.records.get(&(process, address)) {
            self.check_posting(site, rq);
        }
    }

    /// A thread that sleeps must leave no record that the NIC cannot see.
    pub(crate) fn check_records_published(&mut self, id: ThreadId) {
        let process = self.threads[id].process;
        while let Some(record) = self.threads[id].view.dirty_records.pop() {
            let queue = match self.nic.records.get(&(process, record)) {
                Some(&Recorded::Cq(cq)) => self.nic.cqs[cq].name(),
                Some(&Recorded::Rq(rq)) => self.nic.rqs[rq].name(),
                Some(&Recorded::Rdma(queue)) => queue,
                None => continue,
            };
            if let Some(store) = self.processes[process].memory.unpublished_in(record, 4) {
                let message =
                    "the activation ends, and its store to the doorbell record is not published";
                self.report(
                    Report::new(Code::UnpublishedRecord, message)
                        .queue(queue)
                        .after(store.site),
                );
            }
        }
    }
}
