//! Applying what one part of the card has to tell another.

use super::Machine;
use crate::event::{Doorbell, Event};
use crate::finding::{Code, Finding, Note};
use crate::ids::{CqId, ProcessId};
use crate::nic::{Pipeline, Ringer};
use crate::report::{OTHER, Place, Report, Site};

const MAX_FINDINGS: usize = 100;
/// What the RTOS's statuses mean is not published. These two have been seen on cards.
const STATUS_FAULT: u8 = 2;
const STATUS_WATCHDOG: u8 = 4;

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

    /// Records a finding, unless it repeats one, and ends the process if it is fatal.
    #[cold]
    fn record(&mut self, report: Report) {
        let Report {
            code,
            mut message,
            process,
            thread,
            queue,
            place,
            other,
            notes,
        } = report;
        let (rtos, findings) = (&self.rtos, &mut self.board.findings);
        let thread = thread.filter(|&id| rtos.threads.contains_key(id));
        let process = thread.map(|id| rtos.threads[id].process).or(process);
        let process = process.filter(|&id| rtos.processes.contains_key(id));
        let pc = match place {
            Place::Nowhere => None,
            Place::Current(pc) | Place::Past(pc) => Some(pc),
        };
        if let (Some(other), Some(process)) = (other, process) {
            message = message.replace(OTHER, &rtos.source(process).frames(other.pc)[0].to_string());
        }
        let repeats = |earlier: &Finding| {
            let earlier_pc = earlier.backtrace.first().map(|location| location.pc);
            earlier.code == code && earlier_pc == pc && (pc.is_some() || earlier.message == message)
        };
        let has_room = code.is_fatal() || findings.len() < MAX_FINDINGS;
        if has_room && !findings.iter().any(repeats) {
            let backtrace = |place, thread| match (place, thread, process) {
                (Place::Current(pc), Some(thread), Some(process)) => {
                    rtos.backtrace(thread, pc, &self.board.memories[process])
                }
                (Place::Past(pc), _, Some(process)) => rtos.source(process).frames(pc),
                _ => Vec::new(),
            };
            let note = |(what, id, place)| Note {
                message: match rtos.threads.get(id) {
                    Some(thread) => format!("{thread} {what}"),
                    None => format!("a thread or a call that has ended {what}"),
                },
                backtrace: backtrace(place, Some(id)),
            };
            findings.push(Finding {
                code,
                fatal: code.is_fatal(),
                message: message.clone(),
                thread: thread.map(|id| rtos.threads[id].to_string()),
                queue: queue.map(|queue| queue.to_string()),
                backtrace: backtrace(place, thread),
                notes: notes.into_iter().map(note).collect(),
                help: code.help(),
            });
        }
        if let Some(process) = process.filter(|_| code.is_fatal()) {
            // On a card it is the watchdog that ends a deadlock.
            let status = if matches!(code, Code::Watchdog | Code::Deadlock) {
                STATUS_WATCHDOG
            } else {
                STATUS_FAULT
            };
            let culprit = thread.zip(pc).map(|(thread, pc)| Site { thread, pc });
            self.kill(process, status, format!("[{code}] {message}"), culprit);
        }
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
            self.rtos.processes[id].sound_alarm();
        }
    }
}

const ERROR_HANDLER_BUDGET: u64 = 10_000_000;
