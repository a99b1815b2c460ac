//! `--heap`: how much a program can allocate.

use anyhow::{Context, Result};
use dpa_host::Program;

#[derive(clap::Args)]
#[command(next_help_heading = "Loading")]
pub(crate) struct HeapArgs {
    /// The heap for a program that uses device_rt::Allocator, such as 65536, 512K or 64M [default: 1M]
    #[arg(long, value_name = "BYTES", value_parser = bytes)]
    heap: Option<usize>,
}

impl HeapArgs {
    pub(crate) fn apply(&self, program: &Program) -> Result<()> {
        let size = |bytes| program.size_allocator(bytes).context("--heap");
        self.heap.map_or(Ok(()), size)
    }
}

fn bytes(text: &str) -> Result<usize, &'static str> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit = match &*text[number.len()..].to_lowercase() {
        "" => Some(1),
        "k" | "kib" => Some(1 << 10),
        "m" | "mib" => Some(1 << 20),
        "g" | "gib" => Some(1 << 30),
        _ => None,
    };
    unit.and_then(|unit| number.parse::<usize>().ok()?.checked_mul(unit))
        .ok_or("expected a whole number of bytes, or one followed by K, M or G")
}
