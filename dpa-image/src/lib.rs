//! Reads, checks and strips DPA images.
//!
//! An [`Image`] is a static RISC-V ELF file for the DPA of a BlueField-3. Any bytes may be given to
//! it: a damaged or foreign file is an [`Error`], never a panic, and names read from a file have
//! their control characters escaped, so they are safe to print.
//!
//! ```no_run
//! # fn main() -> Result<(), dpa_image::Error> {
//! let image = dpa_image::Image::read("target/dpa/reflector.elf")?;
//! let report = image.check(&[]);
//! assert!(report.passed(), "{report}");
//! let bytes_to_load = image.for_card();
//! # Ok(()) }
//! ```

pub mod check;
mod dpacc;
mod elf;
mod error;
mod image;
#[doc(hidden)]
pub mod log;
pub mod manifest;
#[cfg(feature = "source-map")]
mod source;
mod strip;
#[cfg(feature = "source-map")]
#[doc(hidden)]
pub mod symbolize;
mod text;
mod versions;

pub use dpa_abi::Chip;
pub use error::Error;
pub use image::{Image, Section, Segment, Symbol, SymbolKind};
#[cfg(feature = "source-map")]
pub use source::{SourceFrame, SourceMap};
pub use versions::Versions;
