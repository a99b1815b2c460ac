//! Why a C call fails.

use std::ffi::c_int;

/// A failed call: what the library prints, and what it returns.
#[derive(Debug)]
pub(crate) struct Refusal {
    pub(crate) message: String,
    /// The `errno` that a function of rdma-core gives.
    pub(crate) errno: c_int,
    /// The status that a function of libflexio returns.
    pub(crate) status: c_int,
    /// Where the real library prints the message, if it does.
    pub(crate) stream: Option<Stream>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Stream {
    Error,
    /// libflexio's warnings go here.
    Output,
}

pub(crate) type Result<T = ()> = std::result::Result<T, Refusal>;

impl Refusal {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        let status = -flexio_sys::FLEXIO_STATUS_FAILED;
        Self {
            message: dpa_abi::text::escaped(&message.into()).to_string(),
            errno: libc::EINVAL,
            status,
            stream: Some(Stream::Error),
        }
    }

    pub(crate) fn errno(self, errno: c_int) -> Self {
        Self { errno, ..self }
    }

    pub(crate) fn warning(self) -> Self {
        Self {
            stream: Some(Stream::Output),
            ..self
        }
    }

    /// Prints nothing. This is for a failure that callers expect, rather than a mistake.
    pub(crate) fn silent(self) -> Self {
        Self {
            stream: None,
            ..self
        }
    }

    pub(crate) fn status(self, status: c_int) -> Self {
        Self { status, ..self }
    }
}

/// Refuses the call unless the condition holds. An errno may come before the message.
macro_rules! require {
    ($condition:expr, $errno:ident, $($message:tt)+) => {{
        let holds: bool = $condition;
        if !holds {
            return Err($crate::refusal::Refusal::new(format!($($message)+)).errno(libc::$errno));
        }
    }};
    ($condition:expr, $($message:tt)+) => {
        $crate::refusal::require!($condition, EINVAL, $($message)+)
    };
}
pub(crate) use require;
