//! Turning a report into a finding: leaving out allowed and repeated ones, and adding thread names
//! and source lines.

use super::Machine;
use crate::finding::{Code, Finding, Location, Note};
use crate::ids::ProcessId;
use crate::report::{Cause, OTHER, Place, Report, Site};

const MAX_FINDINGS: usize = 100;
/// The RTOS's statuses are undocumented. These two have been seen on cards.
const STATUS_FAULT: u8 = 2;
const STATUS_WATCHDOG: u8 = 4;

/// Two findings with the same code and key are the same mistake.
#[derive(PartialEq, Eq, Hash)]
pub(super) enum DedupKey {
    /// A source line, with those of the callers that it is inlined into. One line compiles to
    /// several instructions.
    Source(Vec<(String, u32)>),
    Instruction(u64),
    /// A cache line, by its number.
    Memory(ProcessId, u64),
}

impl Machine {
    /// Records a finding, unless it is allowed or repeats one, and ends the process if it is fatal.
    #[cold]
    pub(super) fn record(&mut self, mut report: Report) {
        let (rtos, code) = (&self.rtos, report.code);
        report.thread.take_if(|id| !rtos.threads.contains_key(*id));
        let process = report.thread.map(|id| rtos.threads[id].process);
        report.process = (process.or(report.process)).filter(|&id| rtos.processes.contains_key(id));

        let is_forgiven = !report.is_never_allowed && self.board.allowances.forgive(code);
        let was_reported = self.insert_missing_fence(&report, is_forgiven);
        if is_forgiven || was_reported {
            return;
        }
        if let (Some(other), Some(process)) = (report.other, report.process) {
            let other = self.rtos.source(process).frames(other.pc)[0].to_string();
            report.message = report.message.replace(OTHER, &other);
        }
        let has_room = report.is_fatal || self.board.findings.len() < MAX_FINDINGS;
        if has_room && self.is_new(&report) {
            self.board.findings.push(self.explain(&report));
        }
        if let Some(process) = report.process.filter(|_| report.is_fatal) {
            // On a card it is the watchdog that ends a deadlock.
            let status = if matches!(code, Code::Watchdog | Code::Deadlock) {
                STATUS_WATCHDOG
            } else {
                STATUS_FAULT
            };
            let culprit = report.thread.zip(report.place.pc());
            let culprit = culprit.map(|(thread, pc)| Site { thread, pc });
            self.kill(
                process,
                status,
                format!("[{code}] {}", report.message),
                culprit,
            );
        }
    }

    /// If the report is of a missing `fence w,w`, makes the thread's stores visible, so that the
    /// mistake does not also cause a stall. Returns whether that fence has been reported already.
    fn insert_missing_fence(&mut self, report: &Report, is_forgiven: bool) -> bool {
        let (Code::UnfencedRecord | Code::UnpublishedRecord | Code::UnpublishedStore, Some(id)) =
            (report.code, report.thread)
        else {
            return false;
        };
        let thread = &mut self.rtos.threads[id];
        let unfenced = &mut thread.view.unfenced;
        let memory = &mut self.board.memories[thread.process];
        unfenced.drains_records |= report.code == Code::UnpublishedRecord;
        if is_forgiven {
            unfenced.publish(memory);
            return false;
        }
        unfenced.drain(memory);
        std::mem::replace(&mut unfenced.is_reported, true)
    }

    fn is_new(&mut self, report: &Report) -> bool {
        let pc = report.place.pc();
        let repeats = |earlier: &Finding| {
            (earlier.code, earlier.fatal) == (report.code, report.is_fatal)
                && earlier.backtrace.first().map(|location| location.pc) == pc
                && (pc.is_some() || earlier.message == report.message)
        };
        if self.board.findings.iter().any(repeats) {
            return false;
        }
        let Some(process) = report.process.filter(|_| !report.is_fatal) else {
            return true;
        };
        let source_of = |pc| {
            let line = |at: Location| at.file.zip(at.line.filter(|&line| line != 0));
            let frames = self.rtos.source(process).frames(pc);
            let lines: Option<_> = frames.into_iter().map(line).collect();
            lines.map_or(DedupKey::Instruction(pc), DedupKey::Source)
        };
        let cause = report.cause.map(|cause| match cause {
            Cause::Instruction(pc) => source_of(pc),
            Cause::Line(number) => DedupKey::Memory(process, number),
        });
        let keys = [pc.map(source_of), cause].into_iter().flatten();
        let keys = Vec::from_iter(keys.map(|key| (report.code, key)));
        let is_new = !keys.iter().any(|key| self.reported.contains(key));
        self.reported.extend(keys);
        is_new
    }

    fn explain(&self, report: &Report) -> Finding {
        let rtos = &self.rtos;
        let backtrace = |place, thread| match (place, thread, report.process) {
            (Place::Current(pc), Some(thread), Some(process)) => {
                rtos.backtrace(thread, pc, &self.board.memories[process])
            }
            (Place::Past(pc), _, Some(process)) => rtos.source(process).frames(pc),
            _ => Vec::new(),
        };
        let note = |&(ref what, id, place): &(String, _, _)| Note {
            message: match rtos.threads.get(id) {
                Some(thread) => format!("{thread} {what}"),
                None => format!("a thread or a call that has ended {what}"),
            },
            backtrace: backtrace(place, Some(id)),
        };
        Finding {
            code: report.code,
            fatal: report.is_fatal,
            message: report.message.clone(),
            thread: report.thread.map(|id| rtos.threads[id].to_string()),
            queue: report.queue.map(|queue| queue.to_string()),
            backtrace: backtrace(report.place, report.thread),
            notes: report.notes.iter().map(note).collect(),
            help: report.code.help(),
        }
    }
}
