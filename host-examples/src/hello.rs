//! Calls a function on the device.

use dpa_host::{Program, Result};

/// The device half.
pub const ELF: &[u8] = elf!("hello");

/// Has the device add two numbers.
pub fn add(program: &Program, a: u64, b: u64) -> Result<u64> {
    program.function::<(u64, u64), u64>("add")?.call((a, b))
}
