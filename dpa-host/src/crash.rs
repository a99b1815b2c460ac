//! Why a device process died.

use std::fmt;

use dpa_abi::cqe::{CompletionError, Cqe};
use dpa_abi::mailbox;
use dpa_abi::rtos::status;
use dpa_abi::text::escaped;

/// The status with which a device process ended. It prints with its meaning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(pub u8);

impl Status {
    /// The code that the program gave to `device_rt::exit`, if that is how it ended.
    pub fn exit_code(self) -> Option<u8> {
        (128..248).contains(&self.0).then(|| self.0 - 128)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "status {:#04x}, ", self.0)?;
        if let Some(code) = self.exit_code() {
            return write!(f, "the program's own exit code {code}");
        }
        f.write_str(match self.0 {
            0 => "running",
            1..=63 => "a fault that the RTOS or the firmware caught",
            0x40 => "the program asked to finish",
            0x42 => "the program reported an error with a code below 128",
            0x41..=127 => "an error of FlexIO's device library",
            status::PANIC => "a panic",
            status::QUEUE_FAILED => "a failed queue",
            status::SYSTEM_CALL_FAILED => "a refused system call",
            _ => "an error of the program",
        })
    }
}

/// What is known of the death of a device process.
///
/// A thread that ends the process first writes a report to its mailbox. After a fault only the status
/// is known: [`Process::core_dump`](crate::Process::core_dump) has the rest.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Crash {
    /// The process's status.
    pub status: Status,
    /// The thread or call that ended the process: `thread 3 (reflector)`, or `RPC add`.
    pub thread: Option<String>,
    /// The panic, if it was one.
    pub panic: Option<Panic>,
    /// The error completion, if a queue failed.
    pub completion: Option<CompletionError>,
    /// The [size](crate::Program::size_allocator) of the SDK's allocator, if that ran out.
    pub full_allocator: Option<usize>,
}

/// A panic on the device.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Panic {
    /// Up to 256 bytes of the message, with control characters escaped.
    pub message: String,
    /// The source file; the last 112 bytes of its path.
    pub file: String,
    /// The line.
    pub line: u32,
    /// The column.
    pub column: u32,
}

impl Crash {
    pub(crate) fn new(status: Status) -> Self {
        Self {
            status,
            thread: None,
            panic: None,
            completion: None,
            full_allocator: None,
        }
    }

    pub(crate) fn reported(status: Status, thread: String, report: &mailbox::Crash) -> Self {
        let panic = (report.line != 0).then(|| Panic {
            message: text_of(&report.message, report.message_len),
            file: text_of(&report.file, report.file_len),
            line: report.line,
            column: report.column,
        });
        Self {
            status,
            thread: Some(thread),
            panic,
            completion: Cqe(report.cqe).error(),
            full_allocator: None,
        }
    }
}

fn text_of(buffer: &[u8], len: u32) -> String {
    let text = String::from_utf8_lossy(buffer.get(..len as usize).unwrap_or(buffer));
    escaped(&text).to_string()
}

impl fmt::Display for Crash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the device process died with {}", self.status)?;
        if let Some(thread) = &self.thread {
            write!(f, ", in {thread}")?;
        }
        if let Some(Panic {
            message,
            file,
            line,
            column,
        }) = &self.panic
        {
            // Running out of memory is reported from a line of `alloc` that tells nothing.
            if self.full_allocator.is_none() {
                write!(f, " at {file}:{line}:{column}")?;
            }
            write!(f, ": {message}")?;
        }
        if let Some(size) = self.full_allocator {
            write!(
                f,
                ", in an allocator of {size} bytes; `Program::size_allocator` or `--heap` gives it more"
            )?;
        }
        if let Some(completion) = &self.completion {
            write!(f, ": {completion}")?;
        }
        Ok(())
    }
}
