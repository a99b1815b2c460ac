//! A broken rule, as the NIC or the RTOS reports it. The machine adds names and source lines to
//! make a [`Finding`](crate::Finding).

use crate::finding::Code;
use crate::ids::{ProcessId, QueueName, ThreadId};

/// A placeholder in a message, for the function and the line of [another
/// instruction](Report::naming).
pub(crate) const OTHER: &str = "{other}";

/// A finding whose threads and instructions are still ids and addresses.
#[derive(Debug)]
#[must_use]
pub(crate) struct Report {
    pub(crate) code: Code,
    pub(crate) is_fatal: bool,
    /// Whether it is reported even if its code is in [`Config::allow`](crate::Config::allow), since
    /// no card would tolerate it.
    pub(crate) is_never_allowed: bool,
    pub(crate) cause: Option<Cause>,
    pub(crate) message: String,
    pub(crate) process: Option<ProcessId>,
    pub(crate) thread: Option<ThreadId>,
    pub(crate) queue: Option<QueueName>,
    pub(crate) place: Place,
    pub(crate) other: Option<Site>,
    /// Other instructions that have a part in the mistake: what each did, its thread, and its
    /// address.
    pub(crate) notes: Vec<(String, ThreadId, Place)>,
}

/// The instruction that a report or a note points at.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Place {
    Nowhere,
    /// The thread is at this instruction, so its stack can be walked.
    Current(u64),
    /// The thread has moved on from this instruction.
    Past(u64),
}

/// The root cause of a mistake. Reports with the same code and cause make one finding.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Cause {
    /// The mistake follows from the instruction at this address.
    Instruction(u64),
    /// The mistake is an access to the 64-byte line with this number.
    Line(u64),
}

impl Place {
    pub(crate) fn pc(self) -> Option<u64> {
        match self {
            Self::Nowhere => None,
            Self::Current(pc) | Self::Past(pc) => Some(pc),
        }
    }
}

impl Report {
    #[cold]
    pub(crate) fn new(code: Code, message: impl Into<String>) -> Self {
        let message = message.into();
        Self {
            code,
            is_fatal: code.is_fatal(),
            is_never_allowed: false,
            cause: None,
            message,
            process: None,
            thread: None,
            queue: None,
            place: Place::Nowhere,
            other: None,
            notes: Vec::new(),
        }
    }

    /// Lets the process live, whatever the code.
    pub(crate) fn non_fatal(self) -> Self {
        Self {
            is_fatal: false,
            ..self
        }
    }

    pub(crate) fn never_allowed(self) -> Self {
        Self {
            is_never_allowed: true,
            ..self
        }
    }

    pub(crate) fn caused_by(self, cause: Cause) -> Self {
        Self {
            cause: Some(cause),
            ..self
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

    /// Says which instruction the message calls [`OTHER`].
    pub(crate) fn naming(self, other: Site) -> Self {
        Self {
            other: Some(other),
            ..self
        }
    }

    /// Adds a note on an instruction that a thread ran earlier. `what` follows the thread's name,
    /// as in "took the lock".
    pub(crate) fn note(mut self, what: impl Into<String>, site: Site) -> Self {
        self.notes
            .push((what.into(), site.thread, Place::Past(site.pc)));
        self
    }

    /// Adds a note on the instruction that a thread is at now.
    pub(crate) fn note_current(mut self, what: String, site: Site) -> Self {
        self.notes
            .push((what, site.thread, Place::Current(site.pc)));
        self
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
