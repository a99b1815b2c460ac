//! Applying what one part of the card has to tell another.

use super::Machine;
use crate::event::{Doorbell, Event};
use crate::finding::Code;
use crate::ids::{CqId, ProcessId};
use crate::nic::{Pipeline, Ringer};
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
        self.tell_nic(site, doorbell);
        let thread = &self.rtos.threads[site.thread];
        let is_unfenced = |event: &Event| matches!(event, Event::Finding(it) if it.code == Code::UnfencedDoorbell);
        match doorbell {
            Doorbell::Record(_) if thread.view.unfenced.drains_records => {
                self.kernel().drain_stores(site.thread);
            }
            // The NIC has stopped at that WQE. A forgiving one waits for the stores, and goes on.
            Doorbell::Outbox { .. }
                if self.board.allowances.has(Code::UnfencedDoorbell)
                    && self.board.events.iter().any(is_unfenced) =>
            {
                let (process, account) = (thread.process, thread.account);
                self.kernel().publish_everything(process);
                self.board.stats.work(account).doorbells -= 1;
                self.tell_nic(site, doorbell);
            }
            _ => {}
        }
    }

    fn tell_nic(&mut self, site: Site, doorbell: Doorbell) {
        let thread = &self.rtos.threads[site.thread];
        let ringer = Ringer {
            site,
            process: thread.process,
            account: thread.account,
            stamp: thread.view.stamp,
            began: thread.began,
            stores: &thread.view,
        };
        Pipeline::new(&mut self.nic, &mut self.board).ring(&ringer, doorbell);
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
                // What it is passed and how it must end are not published, so any ending will do.
                while let left @ 1.. = ERROR_HANDLER_BUDGET - self.rtos.threads[handler].age
                    && self.execute(handler, left)
                {}
                self.rtos.threads[handler].state = crate::rtos::State::Finished;
            }
            self.rtos.processes[id].signal_death();
        }
    }
}

const ERROR_HANDLER_BUDGET: u64 = 10_000_000;
