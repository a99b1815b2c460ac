//! Host memory in which a thread reports its state, since the heap of a dead process cannot be
//! read.

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Only the device writes here.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Mailbox {
    /// [`RUNNING`], [`FINISHED`] or [`CRASHED`]. It is written last, after the counts or the crash
    /// report.
    pub state: u64,
    /// How often `received` and `sent` have been written. It is incremented after them.
    pub reports: u64,
    /// The frames that the thread had taken from its receive rings.
    pub received: u64,
    /// The frames that it had put on its send rings.
    pub sent: u64,
    pub reserved: [u64; 4],
    pub crash: Crash,
}

pub const RUNNING: u64 = 0;
pub const FINISHED: u64 = 1;
pub const CRASHED: u64 = 2;

/// Why a thread ended the process.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Crash {
    /// For a failed queue, the completion that said so.
    pub cqe: [u8; 64],
    pub line: u32,
    pub column: u32,
    pub file_len: u32,
    pub message_len: u32,
    /// The end of the path, if all of it does not fit.
    pub file: [u8; 112],
    pub message: [u8; 256],
}
