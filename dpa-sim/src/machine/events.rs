//! Applying the events by which the NIC and the RTOS signal each other.

use super::Machine;
use crate::event::{Doorbell, Event};
use crate::finding::Code;
use crate::ids::{CqId, ProcessId};
use crate::nic::{Pipeline, RingingThread};
use crate::report::Site;

impl Machine {
    #[inline]
    pub(crate) fn apply_events(&mut self) {
        while let Some(event) = self.board.events.pop_front() {
            match event {
                Event::Finding(report) => self.record(*report),
                Event::Wake(cq) => self.wake(cq),
                Event::Doorbell(site, doorbell) => self.ring(site, doorbell),
                Event::Exit(site, process, status) => self.kill(
                    process,
                    status,
                    "the program ended the process".to_owned(),
                    Some(site),
                ),
            }
        }
    }

    fn wake(&mut self, id: CqId) {
        if let Some(thread) = self.nic.cqs.get(id).and_then(|cq| cq.spec.thread)
            && !self.kernel().wake(thread)
        {
            let message = "the CQ spent its arm on a thread that was not yet runnable".to_owned();
            self.board
                .report(self.nic.cqs[id].report(Code::EventBeforeRun, message));
        }
    }

    fn ring(&mut self, site: Site, doorbell: Doorbell) {
        self.deliver_doorbell(site, doorbell);
        let thread = &self.rtos.threads[site.thread];
        let is_unfenced = |event: &Event| matches!(event, Event::Finding(it) if it.code == Code::UnfencedDoorbell);
        match doorbell {
            Doorbell::Record(_) if thread.view.unfenced.drains_records => {
                self.kernel().drain_stores(site.thread);
            }
            // The NIC has stopped at a WQE with unpublished stores. That finding is allowed, so
            // publish the stores and ring again, without counting a second doorbell.
            Doorbell::Outbox { .. }
                if self.board.allowances.has(Code::UnfencedDoorbell)
                    && self.board.events.iter().any(is_unfenced) =>
            {
                let (process, account) = (thread.process, thread.account);
                self.kernel().publish_everything(process);
                self.board.stats.work(account).doorbells -= 1;
                self.deliver_doorbell(site, doorbell);
            }
            _ => {}
        }
    }

    fn deliver_doorbell(&mut self, site: Site, doorbell: Doorbell) {
        let thread = &self.rtos.threads[site.thread];
        let ringing = RingingThread {
            site,
            process: thread.process,
            account: thread.account,
            stamp: thread.view.stamp,
            began: thread.began,
            stores: &thread.view,
        };
        Pipeline::new(&mut self.nic, &mut self.board).ring(&ringing, doorbell);
    }

    /// Ends a process. Its threads stay as they are, for a core dump.
    pub(super) fn kill(&mut self, id: ProcessId, status: u8, cause: String, culprit: Option<Site>) {
        let is_new = self.kernel().record_death(id, status, &cause, culprit);
        if is_new {
            self.debug(|debugger, card| debugger.show_death(card, id, &cause, culprit));
        }
        self.kernel().stop_threads(id);
        if is_new {
            if let Some(handler) = self.kernel().begin_error_handler(id) {
                // The error handler's arguments and how it must end are undocumented, so any ending
                // is accepted.
                while let left @ 1.. = ERROR_HANDLER_BUDGET - self.rtos.threads[handler].age
                    && self.execute(handler, left)
                {}
                self.rtos.threads[handler].state = crate::rtos::State::Finished;
            }
            self.rtos.processes[id].signal_death();
        }
    }
}

/// The most instructions that a process's error handler may run.
const ERROR_HANDLER_BUDGET: u64 = 10_000_000;
