//! Builds the self-test and every example for the DPA, and writes the table through which the
//! command embeds the examples.

#[path = "src/new/layout.rs"]
mod layout;

use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result};
use dpa_build::Build;

fn main() -> Result<()> {
    device_crate("dpa-selftest").run_in_build_script()?;
    let programs = device_crate("device-examples").run_in_build_script()?;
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

/// The device build runs a second cargo, which does not inherit this build's `[patch]` entries.
fn device_crate(name: &str) -> Build {
    let unpacked = |name| layout::unpacked(layout::own_root(), name);
    let Some(dir) = unpacked(name) else {
        return Build::package(name);
    };
    let mut build = Build::at(dir);
    for name in ["device-rt", "device-rt-macros", "dpa-abi"] {
        if let Some(dir) = unpacked(name) {
            build = build.patch(name, dir);
        }
    }
    build
}
