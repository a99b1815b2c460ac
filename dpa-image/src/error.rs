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
    /// The file is well formed, but made for something else.
    #[error("not a DPA image: {0}")]
    Foreign(String),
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
        /// The image's.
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
