//! Cross-compiles a crate for the BlueField-3 DPA and checks the image.
//!
//! A device program is a `[[bin]]` target. A host crate builds the programs of a device crate from
//! its `build.rs`:
//!
//! ```no_run
//! # fn main() -> Result<(), dpa_build::Error> {
//! dpa_build::Build::at("../device").run_in_build_script()?;
//! # Ok(()) }
//! ```
//!
//! and embeds each with `include_bytes!(concat!(env!("OUT_DIR"), "/NAME.elf"))`.
//!
//! Stable Rust is enough. The standard library's source is fetched if it is missing.

mod build;
mod cargo;
mod dep_info;
mod discover;
mod dpacc;
mod error;
mod files;
mod inputs;
mod messages;
mod optimisation;
mod output;
mod package;
mod rust_src;
mod source_paths;
mod tool;

pub use build::{Build, Program};
pub use dpa_image::Chip;
pub use error::Error;

/// The linker script. C programs linked with it by LLD get the same layout and version sections.
pub const LINKER_SCRIPT: &str = include_str!("../support/dpa.ld");

/// The compiler's target specification.
const TARGET_SPEC: &str = include_str!("../support/riscv-target.json");

/// The standard library's source, fetched if need be. Not a stable interface.
#[doc(hidden)]
pub fn rust_src() -> Result<std::path::PathBuf, Error> {
    rust_src::locate(output::Output::Terminal, false)
}
