//! Why a test could not run, or failed.

use std::path::PathBuf;
use std::{fmt, io};

use dpa_sim::{ConfigError, Finding};

use crate::ImageError;

/// The result of anything in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Whatever error a test gives. `?` makes one from any other, `anyhow`'s included.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// What went wrong. `Debug` prints the message, since that is what `unwrap` and a test show.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The bytes are not a DPA image.
    #[error("{0}")]
    Image(ImageError),
    /// A setting of the simulator, or a `DPA_SIM_` variable, is out of range.
    #[error("{0}")]
    Config(ConfigError),
    /// The list of seeds is empty.
    #[error("there are no seeds, so no test would run")]
    NoSeeds,
    /// There is traffic for a device that the simulator does not have.
    #[error("there is traffic for device {device}, but `Config::devices` is {devices}")]
    #[non_exhaustive]
    NoSuchDevice {
        /// The index that the traffic names.
        device: usize,
        /// How many devices there are.
        devices: usize,
    },
    /// A capture cannot be opened.
    #[error("{}: {cause}", path.display())]
    #[non_exhaustive]
    Open {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// A capture ends in the middle of a packet. A test of the rest would show less than it claims.
    #[error("{}: the capture is cut off", path.display())]
    #[non_exhaustive]
    CutOff {
        /// The file.
        path: PathBuf,
        /// How many whole frames come before the cut.
        frames: u64,
    },
    /// A file is not a capture, is of an unsupported kind, or is damaged.
    #[error("{}: {cause}", path.display())]
    #[non_exhaustive]
    Capture {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: BoxError,
    },
    /// The program or the test failed.
    #[error("{0}")]
    Failed(Failure),
}

/// The first seed that failed, and how. It has a cause, findings or both.
#[derive(Debug)]
#[non_exhaustive]
pub struct Failure {
    /// Run it alone with [`Harness::seeds`](crate::Harness::seeds).
    pub seed: u64,
    /// The test's own error, or a [`dpa_host::Error`] such as a crash.
    pub cause: Option<BoxError>,
    /// The rules that were broken, but for those that are allowed.
    pub findings: Vec<Finding>,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "seed {} failed", self.seed)?;
        let first = self.cause.as_deref().map(|it| it as &dyn std::error::Error);
        for cause in std::iter::successors(first, |cause| cause.source()) {
            write!(f, ": {cause}")?;
        }
        (self.findings.iter()).try_for_each(|finding| write!(f, "\n{finding}"))
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
