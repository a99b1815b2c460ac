//! From a broken rule to a [`Finding`] with names and source lines, and to a dead process.

use crate::finding::{Code, Finding, Location};
use crate::machine::Machine;
use crate::nic::QueueName;
use crate::rtos::{ProcessId, ThreadId};
use crate::source::{Source, same_program};

const MAX_FINDINGS: usize = 100;
/// What the RTOS's statuses mean is not published. These two have been seen on cards.
const STATUS_FAULT: u8 = 2;
const STATUS_WATCHDOG: u8 = 4;

/// A finding in the making.
#[derive(Debug)]
#[must_use]
pub(crate) struct Report {
    pub(crate) code: Code,
    message: String,
    process: Option<ProcessId>,
    thread: Option<ThreadId>,
    queue: Option<QueueName>,
    place: Place,
}

#[derive(Clone, Copy, Debug)]
enum Place {
    Nowhere,
    /// The thread is at this instruction, so its stack can be walked.
    Current(u64),
    /// The thread has moved on from this instruction.
    Past(u64),
}

impl Report {
    #[cold]
    pub(crate) fn new(code: Code, message: impl Into<String>) -> Self {
        let message = message.into();
        Self {
            code,
            message,
            process: None,
            thread: None,
            queue: None,
            place: Place::Nowhere,
        }
    }

    pub(crate) fn process(self, process: ProcessId) -> Self {
        Self {
            process: Some(process),
            ..self
        }
    }

    pub(crate) fn thread(self, thread: Option<ThreadId>) -> Self {
        Self { thread, ..self }
    }

    pub(crate) fn queue(self, queue: QueueName) -> Self {
        Self {
            queue: Some(queue),
            ..self
        }
    }

    /// Blames the instruction that a thread is at.
    pub(crate) fn at(self, site: Site) -> Self {
        Self {
            thread: Some(site.thread),
            place: Place::Current(site.pc),
            ..self
        }
    }

    /// Blames an instruction that a thread ran earlier.
    pub(crate) fn after(self, site: Site) -> Self {
        Self {
            thread: Some(site.thread),
            place: Place::Past(site.pc),
            ..self
        }
    }
}

/// An instruction, as run by one thread.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Site {
    pub(crate) thread: ThreadId,
    pub(crate) pc: u64,
}

impl Machine {
    /// Records a finding, unless it repeats one, and ends the process if it is fatal.
    #[cold]
    pub(crate) fn report(&mut self, report: Report) {
        let Report {
            code,
            message,
            process,
            thread,
            queue,
            place,
        } = report;
        let thread = thread.filter(|&id| self.threads.contains_key(id));
        let process = thread.map(|id| self.threads[id].process).or(process);
        let pc = match place {
            Place::Nowhere => None,
            Place::Current(pc) | Place::Past(pc) => Some(pc),
        };
        let repeats = |earlier: &Finding| {
            let earlier_pc = earlier.backtrace.first().map(|location| location.pc);
            earlier.code == code && earlier_pc == pc && (pc.is_some() || earlier.message == message)
        };
        let has_room = code.is_fatal() || self.findings.len() < MAX_FINDINGS;
        if has_room && !self.findings.iter().any(repeats) {
            let backtrace = match (place, thread, process) {
                (Place::Current(pc), Some(thread), _) => self.backtrace(thread, pc),
                (Place::Past(pc), _, Some(process)) => self.locate(process, pc),
                _ => Vec::new(),
            };
            self.findings.push(Finding {
                code,
                fatal: code.is_fatal(),
                message: message.clone(),
                thread: thread.map(|id| self.threads[id].to_string()),
                queue: queue.map(|queue| queue.to_string()),
                backtrace,
                help: code.help(),
            });
        }
        if let Some(process) = process.filter(|_| code.is_fatal()) {
            let status = if code == Code::Watchdog {
                STATUS_WATCHDOG
            } else {
                STATUS_FAULT
            };
            let culprit = thread.zip(pc).map(|(thread, pc)| Site { thread, pc });
            self.kill(process, status, format!("[{code}] {message}"), culprit);
        }
    }

    pub(crate) fn backtrace(&self, thread: ThreadId, pc: u64) -> Vec<Location> {
        let thread = &self.threads[thread];
        let memory = &self.processes[thread.process].memory;
        let source = self.source(thread.process);
        source.backtrace(pc, &thread.hart.regs, |address| memory.peek_u64(address))
    }

    fn locate(&self, process: ProcessId, pc: u64) -> Vec<Location> {
        self.source(process).frames(pc)
    }

    /// An instruction in a few words: its innermost function and line.
    pub(crate) fn describe_pc(&self, process: ProcessId, pc: u64) -> String {
        self.locate(process, pc)[0].to_string()
    }

    pub(crate) fn source(&self, process: ProcessId) -> &Source {
        let source = &self.processes[process].source;
        source.get_or_init(|| Source::new(self.fullest_image(process)))
    }

    /// A process's image as it was before stripping, if we have been given that.
    pub(crate) fn fullest_image(&self, process: ProcessId) -> &[u8] {
        let image = &self.processes[process].app.elf;
        let mut known = self.debug_images.iter();
        known.find(|elf| same_program(elf, image)).unwrap_or(image)
    }

    pub(crate) fn add_debug_image(&mut self, elf: &[u8]) {
        if !self.debug_images.iter().any(|known| known == elf) {
            self.debug_images.push(elf.to_vec());
            self.processes
                .values_mut()
                .for_each(|process| drop(process.source.take()));
        }
    }
}
