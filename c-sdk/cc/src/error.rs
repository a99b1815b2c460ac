//! Why C was not compiled.

use std::path::{Path, PathBuf};
use std::{fmt, io};

/// Why C was not compiled.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No clang was found.
    #[error("C for the DPA needs clang 19 or later; install it, or name it in $CLANG")]
    NoClang,
    /// A file or a program could not be used.
    #[error("cannot use {}: {cause}", path.display())]
    #[non_exhaustive]
    Io {
        /// The file or program.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// A tool ran and failed.
    #[error("{} failed\n{messages}", tool.display())]
    #[non_exhaustive]
    Tool {
        /// The tool.
        tool: PathBuf,
        /// What it printed.
        messages: String,
    },
    /// The caller is no build script.
    #[error("not in a build script: OUT_DIR is not set")]
    NotInBuildScript,
}

impl Error {
    pub(crate) fn io(path: impl AsRef<Path>) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io {
            path: path.as_ref().to_owned(),
            cause,
        }
    }
}

/// The message itself, because that is how a build script's `main` prints an error.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
