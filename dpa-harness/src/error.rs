//! Why a test could not run, or failed.

use std::fmt;
use std::path::PathBuf;

use dpa_sim::Finding;

/// The result of anything in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Whatever error a test gives. `?` makes one from any other, `anyhow`'s included.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// What went wrong. `Debug` prints the message, since that is what `unwrap` and a test show.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The image, a setting or the traffic makes no sense.
    #[error("{0}")]
    Invalid(String),
    /// A capture cannot be read to its end.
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

impl Error {
    pub(crate) fn invalid(cause: impl fmt::Display) -> Self {
        Self::Invalid(cause.to_string())
    }
}
