//! What can go wrong.

use std::io;

use crate::{Cause, Crash};

/// The result of anything in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong. Each message is one line.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A function of libflexio failed. It has printed its reason on standard error.
    #[error("{function} failed with status {status}{detail}{}", mention(&self.causes()))]
    #[non_exhaustive]
    Flexio {
        /// The C function.
        function: &'static str,
        /// What it returned.
        status: i32,
        /// What else is known, as the end of a sentence; often nothing.
        detail: String,
    },
    /// A function of rdma-core or of the C library failed.
    #[error("{function} failed: {cause}{}", mention(&self.causes()))]
    #[non_exhaustive]
    System {
        /// The C function.
        function: &'static str,
        /// Its `errno`.
        cause: io::Error,
    },
    /// The installed library is too old for what was asked, or the card cannot do it.
    #[error("{0}")]
    Unsupported(String),
    /// There is no device, entry point or parameter of this name.
    #[error("there is no {what} `{name}`; {}", list(known))]
    #[non_exhaustive]
    Unknown {
        /// What was looked for.
        what: &'static str,
        /// The name asked for.
        name: String,
        /// Those that there are.
        known: Vec<String>,
    },
    /// The host and the image disagree on a signature or a layout.
    #[error("the image has `{in_image}`, but the host expects `{on_host}`")]
    #[non_exhaustive]
    Mismatch {
        /// The image's side.
        in_image: String,
        /// The host's side.
        on_host: String,
    },
    /// An argument makes no sense, or is past a limit.
    #[error("{0}")]
    Invalid(String),
    /// The image is damaged.
    #[error(transparent)]
    Image(#[from] dpa_image::Error),
    /// The image would not run on the chip.
    #[error("the image fails its checks: {0}")]
    Rejected(String),
    /// The device did not do something in time. It may still be at it.
    #[error("timed out waiting for {0}")]
    Timeout(String),
    /// The device process has died. Only dropping it is left.
    #[error("{0}")]
    Crashed(Box<Crash>),
}

fn list(known: &[String]) -> String {
    match known {
        [] => "there are none".to_owned(),
        _ => format!("there are: {}", known.join(", ")),
    }
}

fn mention(causes: &[Cause]) -> String {
    let words: Vec<String> = causes.iter().map(Cause::to_string).collect();
    match &words[..] {
        [] => String::new(),
        [only] => format!(" (a known cause: {only})"),
        _ => format!(" (known causes: {})", words.join("; ")),
    }
}

impl Error {
    /// What is known to cause this error on a card, each with its [remedy](Cause::remedy).
    pub fn causes(&self) -> Vec<Cause> {
        match self {
            Self::Flexio { function, .. } => Cause::of_call(function, None),
            Self::System { function, cause } => Cause::of_call(function, cause.raw_os_error()),
            Self::Unknown {
                what: "device",
                known,
                ..
            } if known.is_empty() => vec![Cause::NoDriver],
            _ => Vec::new(),
        }
    }

    pub(crate) fn flexio(function: &'static str, status: i32) -> Self {
        Self::Flexio {
            function,
            status,
            detail: String::new(),
        }
    }

    /// The installed library lacks `function`, which comes with `release`.
    pub(crate) fn missing(function: &str, release: &str) -> Self {
        Self::Unsupported(format!(
            "the installed library has no {function}, which needs {release}"
        ))
    }

    pub(crate) fn unknown(
        what: &'static str,
        name: &str,
        known: impl IntoIterator<Item: ToString>,
    ) -> Self {
        let known = known.into_iter().map(|name| name.to_string()).collect();
        Self::Unknown {
            what,
            name: name.to_owned(),
            known,
        }
    }
}

/// Returns [`Error::Invalid`] unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::Error::Invalid(format!($($message)+)));
        }
    };
}
pub(crate) use require;
