//! Tests a DPA program on the simulator: frames go in, frames come out, and a crash or a broken
//! rule of the hardware is an error that names its seed.
//!
//! ```no_run
//! use dpa_harness::Harness;
//! use dpa_host::{PortConfig, Program};
//!
//! # fn test(elf: &[u8], request: Vec<u8>, reply: Vec<u8>) -> dpa_harness::Result<()> {
//! let start = |program: &Program| {
//!     program.thread("handler")?.port("port", &PortConfig::default())?.start()
//! };
//! assert_eq!(Harness::new(elf)?.seeds(0..20).exchange(start, [request])?, [reply]);
//! # Ok(()) }
//! ```
//!
//! [`Harness::run`] is for a test that steers for itself, or looks at more than frames.

#![forbid(unsafe_code)]

mod bench;
mod error;
mod harness;
mod traffic;

pub use bench::{Bench, Sent};
pub use dpa_image::Error as ImageError;
pub use dpa_sim as sim;
pub use error::{BoxError, Error, Failure, Result};
pub use harness::{Harness, Threads};
pub use traffic::Traffic;
