//! What the NIC and the RTOS have to tell each other. The machine applies each between steps.

use crate::ids::{CqId, ProcessId};
use crate::report::{Report, Site};

pub(crate) enum Event {
    Finding(Box<Report>),
    /// A CQ has raised its event.
    Wake(CqId),
    /// A thread has done something that the NIC must know of.
    Doorbell(Site, Doorbell),
    /// A thread has ended its process with this status.
    Exit(Site, ProcessId, u8),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Doorbell {
    /// A write to the outbox while it points at this device.
    Outbox {
        device: usize,
        register: Register,
        value: u64,
    },
    /// A store at this address, in a line that holds a doorbell record.
    Record(u64),
    /// The thread's store to the doorbell record at this address is not published, and its fence is
    /// overdue.
    UnfencedRecord(u64, Overdue),
}

/// Why a fence is overdue.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Overdue {
    ActivationEnded,
    /// The thread has run this many instructions without one.
    Instructions(u64),
}

/// The outbox's registers that can be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Register {
    ArmCq,
    Send,
    EmptyCompletion,
}
