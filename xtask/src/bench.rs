//! `cargo xtask bench`.

use std::env;
use std::process::ExitCode;

use anyhow::{Context, Result};

/// Builds `host-loader` for release, and hands it to the benchmark in `tests/`.
pub(crate) fn run(args: &[String]) -> Result<ExitCode> {
    let built = crate::cargo("build", &["--release", "--package=host-loader"], &[])?;
    if built != ExitCode::SUCCESS {
        return Ok(built);
    }
    // This program is TARGET/PROFILE/xtask, wherever TARGET has been put.
    let xtask = env::current_exe()?;
    let target = xtask
        .ancestors()
        .nth(2)
        .context("cannot find the target directory")?;
    let loader = target.join("release/host-loader").display().to_string();
    crate::cargo(
        "run",
        &[
            "--quiet",
            "--package=dpa-tests",
            "--bin=bench",
            "--",
            &loader,
        ],
        args,
    )
}
