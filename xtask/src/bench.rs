//! `cargo xtask bench`.

use std::process::ExitCode;

use anyhow::Result;
use xshell::Shell;

use crate::{cargo, run_in_foreground};

/// Builds `host-loader` for release, and hands it to the benchmark in `tests/`.
pub(crate) fn run(sh: &Shell, args: &[String]) -> Result<ExitCode> {
    cargo(sh, "build")
        .args(["--release", "--package=host-loader"])
        .run()?;
    run_in_foreground(
        cargo(sh, "run")
            .args(["--quiet", "--package=dpa-tests", "--bin=bench", "--"])
            .arg(crate::target_directory(sh)?.join("release/host-loader"))
            .args(args),
    )
}
