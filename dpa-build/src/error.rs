//! Why a device build failed.

use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::{fmt, io};

use dpa_image::check::Report;

/// Why a device build failed.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file or directory could not be used.
    #[error("cannot {action} {}: {cause}", path.display())]
    #[non_exhaustive]
    Io {
        /// What was tried, such as "read".
        action: &'static str,
        /// The file, directory or program.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// A tool ran and failed. Its own messages went to standard error.
    #[error("{tool} failed ({status})")]
    #[non_exhaustive]
    Tool {
        /// The tool and what it was doing.
        tool: String,
        /// How it ended.
        status: ExitStatus,
    },
    /// Cargo could not describe the device crate.
    #[error("cannot find the device crate: {0}")]
    Package(String),
    /// The device crate has no `[[bin]]` target of this name.
    #[error("{package} has no program `{name}`; it has: {}", known.join(", "))]
    #[non_exhaustive]
    UnknownProgram {
        /// The device crate.
        package: String,
        /// The name asked for.
        name: String,
        /// The names it has.
        known: Vec<String>,
    },
    /// Two device crates of a workspace have a program of this name.
    #[error("two device crates have a program `{name}`; build one crate at a time")]
    #[non_exhaustive]
    AmbiguousProgram {
        /// The program.
        name: String,
    },
    /// The standard library's source is missing and was not fetched.
    #[error(
        "building for the DPA needs Rust's library source, and {reason}; run `rustup component add rust-src`"
    )]
    #[non_exhaustive]
    NoRustSrc {
        /// Why it was not fetched.
        reason: String,
    },
    /// What was linked is not a DPA image.
    #[error("{}: {cause}", path.display())]
    #[non_exhaustive]
    Image {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: dpa_image::Error,
    },
    /// A program failed its checks. Its image is not written, and an older one is removed.
    #[error("`{name}` cannot run on the card\n{report}")]
    #[non_exhaustive]
    Check {
        /// The program.
        name: String,
        /// What the checks found.
        report: Box<Report>,
    },
    /// `dpacc` is missing, or did not do what the link relies on.
    #[error("cannot link with dpacc: {0}")]
    Dpacc(String),
    /// [`Build::run_in_build_script`](crate::Build::run_in_build_script) was called elsewhere.
    #[error("not in a build script: OUT_DIR is not set")]
    NotInBuildScript,
}

impl Error {
    /// For `map_err`: names the action and the path.
    pub(crate) fn io(
        action: &'static str,
        path: impl AsRef<Path>,
    ) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io {
            action,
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
