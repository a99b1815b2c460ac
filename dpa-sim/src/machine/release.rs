//! Freeing and destroying resources, with a check that the card no longer uses them.
//!
//! A real card cannot detect most of these mistakes, so the call succeeds and only a finding is
//! made.

use super::Machine;
use crate::bus::{Choice, View};
use crate::clock;
use crate::finding::Code;
use crate::ids::{ProcessId, ThreadId};
use crate::keys::{Buffer, KeyNumber};
use crate::refusal::Result;
use crate::report::{Report, Site};
use crate::rtos::State;

/// A thread that has told the host that it is done gets this long to finish.
const GRACE: u64 = clock::MILLISECOND;

impl Machine {
    pub(crate) fn free(&mut self, process: ProcessId, address: u64) -> Result {
        let memory = &self.board.memories[process];
        let Some(block) = memory.block(address) else {
            let message = format!(
                "the host frees {address:#x}, which is {}",
                memory.describe(address)
            );
            return Err(self.board.refuse(Code::BadHandle, message));
        };
        let frees = |what| format!("the host frees the block at {address:#x}, which {what}");
        if let Some(queue) = self.nic.queue_in(process, &block) {
            let message = frees(format!("holds the ring or the record of {queue}"));
            return Err(self.board.refuse(Code::StillInUse, message));
        }
        // A key may outlive its block, as long as nothing uses it.
        let keys = self.board.keys.over(process, &block);
        let is_inside = |buffer: Buffer| {
            keys.iter().any(|key| key.0 == buffer.key) && block.contains(&buffer.address)
        };
        if !keys.is_empty()
            && let Some(queue) = self.pipeline().find_posted(is_inside)
        {
            let message = frees(format!("holds a buffer that is posted to {queue}"));
            self.board.report(Report::new(Code::StillInUse, message));
        }
        self.board.memories[process].free(address);
        Ok(())
    }

    pub(crate) fn destroy_key(&mut self, key: KeyNumber) {
        if let Some(queue) = self.pipeline().find_posted(|buffer| buffer.key == key) {
            let message =
                format!("the host destroys {key}, under which {queue} has buffers posted");
            self.board.report(Report::new(Code::StillInUse, message));
        }
        self.board.keys.remove(key);
    }

    pub(crate) fn destroy_outbox(&mut self, process: ProcessId, id: u16) {
        self.kernel().destroy_outbox(process, id);
        self.report_if_selected(process, "outbox", id, |view| [view.outbox.choice, None]);
    }

    pub(crate) fn destroy_window(&mut self, process: ProcessId, id: u16) {
        self.kernel().destroy_window(process, id);
        self.report_if_selected(process, "window", id, |view| view.windows.choices());
    }

    /// Reports a thread that selected this outbox or window in its latest activation, and can still
    /// run.
    fn report_if_selected(
        &mut self,
        process: ProcessId,
        what: &str,
        id: u16,
        choices: fn(&View) -> [Option<Choice>; 2],
    ) {
        let threads = self.rtos.threads_of(process);
        let choice_of = |machine: &Self, thread: ThreadId| {
            let it = &machine.rtos.threads[thread];
            let Choice { pc, .. } = choices(&it.view)
                .into_iter()
                .flatten()
                .find(|choice| choice.id == id)?;
            let mut cqs = machine.nic.cqs.values();
            match it.state {
                State::Running { .. } | State::Waiting => true,
                State::Asleep => cqs.any(|cq| cq.spec.thread == Some(thread)),
                State::Created | State::Finished => false,
            }
            .then_some(Site { thread, pc })
        };
        let first = |machine: &Self| {
            threads
                .iter()
                .find_map(|&thread| choice_of(machine, thread))
        };
        let is_running = |site: Site| self.rtos.threads[site.thread].is_running();
        if first(self).is_some_and(is_running) {
            self.run_until(GRACE, |machine| first(machine).is_none());
        }
        if let Some(site) = first(self) {
            let message = format!("the host destroys {what} {id:#x}, which the thread has chosen");
            self.board
                .report(Report::new(Code::StillInUse, message).after(site));
        }
    }
}
