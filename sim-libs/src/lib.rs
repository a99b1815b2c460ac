//! `libdpasim.so`: one free-running simulator for the whole process.
//!
//! Programs do not name this library. They load the `libflexio.so`, `libibverbs.so.1`,
//! `libmlx5.so.1` and `librdmacm.so.1` that the build script makes, which pass every call here.

mod adapt;
mod card;
mod exports;
mod measures;
mod output;
mod process;
mod runner;
mod settings;
mod start;
mod sysfs;
mod wire;

/// The directory that holds those. They look for `libdpasim.so` beside themselves.
pub const FRONT_DIRECTORY: &str = concat!(env!("OUT_DIR"), "/lib");

/// Prints on standard error. Unlike `eprintln!` it cannot panic, and keeps its lines together.
fn say(text: impl std::fmt::Display) {
    use std::io::Write;
    let _ = std::io::stderr().write_all(format!("dpa-sim: {text}\n").as_bytes());
}
