//! What can go wrong.

use std::io;
use std::ops::RangeInclusive;
use std::path::PathBuf;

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
    /// An argument makes no sense, in a way that no other variant names.
    #[error("{0}")]
    Invalid(String),
    /// A number is past a limit.
    #[error("{message}")]
    #[non_exhaustive]
    OutOfRange {
        /// The field or argument, such as `depth`.
        setting: &'static str,
        /// What it was.
        value: u64,
        /// Its limits. Some settings must also be a power of two, or a multiple of 64.
        allowed: RangeInclusive<u64>,
        /// The same, in words.
        message: String,
    },
    /// An access goes past the end of a buffer or a slice.
    #[error("{count} elements from {start} go past the end of {len}")]
    #[non_exhaustive]
    OutOfBounds {
        /// The index of the first element.
        start: usize,
        /// How many elements.
        count: usize,
        /// How many there are.
        len: usize,
    },
    /// The device's heap has no room for a block. The process lives on.
    #[error(
        "flexio_buf_dev_alloc found no room for {size} bytes aligned to {}, in a heap of {limit} that holds {used}",
        size.next_power_of_two()
    )]
    #[non_exhaustive]
    OutOfHeap {
        /// The bytes of the block.
        size: usize,
        /// The bytes of the heap.
        limit: usize,
        /// The bytes that other blocks take.
        used: usize,
    },
    /// This program could not get memory.
    #[error("cannot allocate {size} bytes of host memory")]
    #[non_exhaustive]
    OutOfHostMemory {
        /// The bytes that were asked for.
        size: usize,
    },
    /// An argument is not of the kind that its parameter takes.
    #[error("{0}")]
    WrongType(String),
    /// Objects of different processes, devices, threads or libraries were used together.
    #[error("{0}")]
    WrongOwner(String),
    /// The call comes too early, too late, or a second time.
    #[error("{0}")]
    WrongState(String),
    /// A thread was started before all of its handler's parameters were supplied.
    #[error("`{handler}` also needs {}", parameters.join(", "))]
    #[non_exhaustive]
    MissingParameters {
        /// The handler's name.
        handler: String,
        /// Each parameter that is missing, as `name: type`.
        parameters: Vec<String>,
    },
    /// A thread still reads an old version of a [`Published`](crate::Published) table. Try again later.
    #[error("a thread still reads the table's last version but one, so nothing was replaced")]
    TableInUse,
    /// The same match has been steered already, at the same priority.
    #[error("a rule of this priority already takes these frames")]
    DuplicateRule,
    /// The rule has been removed, or all of its queues have gone.
    #[error("the rule has been removed")]
    RuleRemoved,
    /// The port lacks the GID or the MAC address that RDMA needs.
    #[error("{0}")]
    NoRdmaAddress(String),
    /// The queue pair cannot be connected to this peer. It may still suit another.
    #[error("{0}")]
    IncompatiblePeer(String),
    /// The device program has overwritten the counter of a ring.
    #[error("the device's counter of a ring is out of range: {count}, with a limit of {limit}")]
    #[non_exhaustive]
    CorruptRing {
        /// The counter.
        count: u64,
        /// The most that it could rightly be.
        limit: u64,
    },
    /// A file could not be read or written.
    #[error("cannot {action} {}: {cause}", path.display())]
    #[non_exhaustive]
    File {
        /// `read` or `write`.
        action: &'static str,
        /// The file.
        path: PathBuf,
        /// Why not.
        cause: io::Error,
    },
    /// The image has no manifest, allocator, command queue or symbol, and the call needs one.
    #[error("{0}")]
    MissingFromImage(String),
    /// The image is of an older format, and must be built again for this call.
    #[error("{0}")]
    OldImage(String),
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
            Self::OutOfHeap { .. } => vec![Cause::HeapFull],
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

/// Unless the condition holds, returns the named variant with a message. The default is [`Error::Invalid`].
macro_rules! require {
    ($condition:expr, $variant:ident, $($message:tt)+) => {
        if !$condition {
            return Err($crate::Error::$variant(format!($($message)+)));
        }
    };
    ($condition:expr, $($message:tt)+) => {
        $crate::error::require!($condition, Invalid, $($message)+)
    };
}
pub(crate) use require;

/// Returns [`Error::OutOfRange`] unless the inclusive range holds the value.
macro_rules! require_within {
    ($setting:expr, $value:expr, $allowed:expr, $($message:tt)+) => {{
        let (value, allowed) = ($value, &$allowed);
        if !allowed.contains(&value) {
            return Err($crate::Error::OutOfRange {
                setting: $setting,
                value: value as u64,
                allowed: *allowed.start() as u64..=*allowed.end() as u64,
                message: format!($($message)+),
            });
        }
    }};
}
pub(crate) use require_within;

/// As `vec![value; len]`, with an error where that would abort. It is for lengths that the caller chooses.
pub(crate) fn try_vec<T: Clone>(value: T, len: usize) -> Result<Vec<T>> {
    let (mut values, size) = (Vec::new(), len.saturating_mul(size_of::<T>()));
    (values.try_reserve_exact(len)).map_err(|_| Error::OutOfHostMemory { size })?;
    values.resize(len, value);
    Ok(values)
}
