//! Why a file is not a DPA image.

use std::io;

use crate::Image;

/// Why a file is not a DPA image. Each message is one line, and leaves the path to the caller.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file could not be read.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The file is larger than [`Image::MAX_FILE_BYTES`].
    #[error("larger than the {} MiB that an image file may be", Image::MAX_FILE_BYTES >> 20)]
    TooLarge,
    /// The file does not start as an ELF file does.
    #[error("not an ELF file")]
    NotElf,
    /// The file is well formed, but made for something else, such as another processor.
    #[error("not a DPA image: {0}")]
    Foreign(String),
    /// The file is a RISC-V object file, which has yet to be linked.
    #[error("not a DPA image: it is an object file, not yet linked")]
    NotLinked,
    /// The file is a RISC-V executable, but was not compiled with `-mabi=lp64`.
    #[error("not a DPA image: its ABI is not lp64, with soft float")]
    WrongAbi,
    /// The file holds more than one program from `dpacc`. Read the archive or object of just one.
    #[error("not a DPA image: it holds {count} programs from dpacc, not one")]
    #[non_exhaustive]
    SeveralPrograms {
        /// How many it holds.
        count: usize,
    },
    /// `dpacc` built the program for no chip that this release knows.
    #[error(
        "not a DPA image: dpacc's container has no image for BlueField-3, ConnectX-7 or ConnectX-8"
    )]
    UnknownChip,
    /// `dpacc`'s container has a version that this release does not know.
    #[error("not a DPA image: dpacc's container has version {found}, not 1")]
    #[non_exhaustive]
    ContainerVersion {
        /// The container's version.
        found: u32,
    },
    /// The file is cut short, or contradicts itself.
    #[error("damaged image: {0}")]
    Damaged(String),
    /// The symbol table has been removed.
    #[error("the image is stripped, but libflexio finds entry points in its .symtab")]
    Stripped,
    /// The manifest is of a format that this release does not know.
    #[error(
        "its manifest has format {found}, but this release reads format {supported} and older: update the SDK"
    )]
    #[non_exhaustive]
    Format {
        /// The image's format.
        found: usize,
        /// The newest that can be read.
        supported: usize,
    },
    /// The log records are of a format that this release does not know.
    #[error(
        "not a DPA image: its log records have format {found}, and this version reads format {supported}"
    )]
    #[non_exhaustive]
    LogFormat {
        /// The image's format.
        found: usize,
        /// The newest that can be read.
        supported: usize,
    },
}

impl Error {
    pub(crate) fn damaged(what: impl ToString) -> Self {
        Self::Damaged(what.to_string())
    }

    pub(crate) fn foreign(what: impl Into<String>) -> Self {
        Self::Foreign(what.into())
    }
}
