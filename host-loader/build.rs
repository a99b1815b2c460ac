//! Builds the self-test and every example for the DPA, and writes the table through which the
//! command embeds the examples.

use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result};

fn main() -> Result<()> {
    dpa_build::Build::package("dpa-selftest").run_in_build_script()?;
    let programs = dpa_build::Build::package("device-examples").run_in_build_script()?;
    let row = |program: &dpa_build::Program| {
        format!("({:?}, include_bytes!({:?})),", program.name, program.path)
    };
    let table =
        PathBuf::from(env::var_os("OUT_DIR").context("OUT_DIR is not set")?).join("examples.rs");
    fs::write(
        &table,
        format!("&[{}]", programs.iter().map(row).collect::<String>()),
    )
    .with_context(|| format!("cannot write {}", table.display()))
}
