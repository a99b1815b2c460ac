//! The exit status, and which errors lead to which.

use std::process::ExitCode;

use dpa_host::{Cause, Error};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Status {
    Fine = 0,
    /// The device program or the card failed, or the simulator found a fault.
    Fault = 1,
    /// The arguments or the files are at fault, or they ask for more memory than there is.
    BadInput = 2,
}

impl Status {
    /// For a command that ran to its end, and found a fault or none.
    pub(crate) fn fine_if(passed: bool) -> Self {
        if passed { Self::Fine } else { Self::Fault }
    }

    pub(crate) fn of(error: &anyhow::Error) -> Self {
        match error.downcast_ref() {
            Some(
                Error::Unknown { .. }
                | Error::Mismatch { .. }
                | Error::Invalid(_)
                | Error::OutOfRange { .. }
                | Error::OutOfBounds { .. }
                | Error::OutOfHeap { .. }
                | Error::OutOfHostMemory { .. }
                | Error::WrongType(_)
                | Error::WrongOwner(_)
                | Error::WrongState(_)
                | Error::MissingParameters { .. }
                | Error::DuplicateRule
                | Error::File { .. }
                | Error::MissingFromImage(_)
                | Error::OldImage(_)
                | Error::Image(_)
                | Error::Rejected(_),
            ) => Self::BadInput,
            Some(_) => Self::Fault,
            None if error.is::<flexio_sys::LoadError>() => Self::Fault,
            None => Self::BadInput,
        }
    }
}

/// What is known to cause `error` on a card.
pub(crate) fn causes(error: &anyhow::Error) -> Vec<Cause> {
    error.downcast_ref().map(Error::causes).unwrap_or_default()
}

/// What to do about each of `causes`.
pub(crate) fn remedies(causes: &[Cause]) -> Vec<String> {
    causes
        .iter()
        .map(|cause| format!("For {cause}: {}", cause.remedy()))
        .collect()
}

impl From<Status> for ExitCode {
    fn from(status: Status) -> Self {
        Self::from(status as u8)
    }
}
