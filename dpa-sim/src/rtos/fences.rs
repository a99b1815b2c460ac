//! Stores that no fence follows: when they drain, and when the fence counts as missing.

use super::{Kernel, ThreadId};
use crate::clock;
use crate::event::{Doorbell, Event, Overdue};
use crate::finding::Code;
use crate::ids::ProcessId;
use crate::memory::Unpublished;
use crate::report::{Report, Site};

/// For how many instructions a thread may delay a fence.
const MAX_UNFENCED_INSTRUCTIONS: u64 = 1_000_000;
/// The stores of a sleeping thread drain after this many nanoseconds.
const DRAIN_TIME: u64 = MAX_UNFENCED_INSTRUCTIONS * clock::INSTRUCTION;
/// A fence usually follows a store to a doorbell record within this many instructions.
const USUAL_FENCE_DELAY: u64 = 1000;

impl Kernel<'_> {
    /// After a thread's turn, reports and drains the stores whose fence is overdue.
    #[inline]
    pub(super) fn check_overdue_fence(&mut self, id: ThreadId) {
        let unfenced = &mut self.rtos.threads[id].view.unfenced;
        unfenced.dedup_lines();
        if unfenced.instructions >= MAX_UNFENCED_INSTRUCTIONS {
            unfenced.instructions = 0;
            unfenced.overdue_fences = unfenced.overdue_fences.saturating_add(1);
            self.report_unpublished(id, Overdue::Instructions(MAX_UNFENCED_INSTRUCTIONS));
            self.drain_stores(id);
        }
    }

    /// Reports the stores that the NIC or the host has been waiting for.
    pub(super) fn report_unpublished(&mut self, id: ThreadId, overdue: Overdue) {
        let thread = &mut self.rtos.threads[id];
        let (site, unfenced) = (Site { thread: id, pc: 0 }, &mut thread.view.unfenced);
        let event = |record| Event::Doorbell(site, Doorbell::UnfencedRecord(record, overdue));
        self.board
            .events
            .extend(unfenced.records.drain(..).map(event));
        if let Some(store) = unfenced.missed_by_host.take() {
            let process = thread.process;
            self.report_missed_store(process, store);
        }
    }

    /// A copy by the host has overlapped an unpublished store. That is no mistake if the storing
    /// thread is about to fence.
    pub(crate) fn note_missed_store(&mut self, process: ProcessId, store: Unpublished) {
        match self.rtos.threads.get_mut(store.site.thread) {
            Some(thread) if thread.is_running() => {
                let unfenced = &mut thread.view.unfenced;
                if unfenced.missed_by_host.replace(store).is_none() {
                    unfenced.instructions = 0;
                }
            }
            _ => self.report_missed_store(process, store),
        }
    }

    fn report_missed_store(&mut self, process: ProcessId, store: Unpublished) {
        let Unpublished { address, site } = store;
        let place = self.board.memories[process].describe(address);
        let message = format!(
            "a copy by the host may miss the store to {address:#x}, {place}, which no fence has published"
        );
        self.board.report(
            Report::new(Code::UnpublishedStore, message)
                .process(process)
                .after(site),
        );
    }

    pub(crate) fn drain_stores(&mut self, id: ThreadId) {
        if let Some(thread) = self.rtos.threads.get_mut(id) {
            let memory = &mut self.board.memories[thread.process];
            thread.view.unfenced.drain(memory);
        }
    }

    /// Drains the stores of the threads that have slept for long.
    #[inline]
    pub(crate) fn drain_sleepers(&mut self) {
        let now = self.board.now;
        if now < self.rtos.next_drain {
            return;
        }
        self.rtos.next_drain = now + DRAIN_TIME / 8;
        for thread in self.rtos.threads.values_mut() {
            if !thread.is_running() && thread.clock + DRAIN_TIME <= now {
                let memory = &mut self.board.memories[thread.process];
                thread.view.unfenced.drain(memory);
            }
        }
    }

    /// Acts as if every thread of the process had run `fence ow,ow`.
    pub(crate) fn publish_everything(&mut self, process: ProcessId) {
        let threads = self.rtos.threads.values_mut();
        for thread in threads.filter(|thread| thread.process == process) {
            let view = &mut thread.view;
            view.unfenced.publish(&mut self.board.memories[process]);
            view.windows.write_back(&mut self.board.keys, None, false);
        }
    }
}

impl super::Rtos {
    /// Whether a running thread is late in fencing a doorbell record, but not yet late enough for a
    /// finding.
    pub(crate) fn awaits_fence(&self) -> bool {
        self.scheduler.running().any(|id| {
            let unfenced = &self.threads[id].view.unfenced;
            let was_reported = unfenced.drains_records && unfenced.overdue_fences != 0;
            !unfenced.records.is_empty()
                && unfenced.instructions >= USUAL_FENCE_DELAY
                && !was_reported
        })
    }
}
