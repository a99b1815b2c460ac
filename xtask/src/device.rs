//! The tasks that compile device code.

use anyhow::{Result, bail, ensure};
use dpa_build::{Build, Chip};

const DOCA_DPACC: &str = "/opt/mellanox/doca/tools/dpacc";

/// The crates that hold device programs; the examples come first.
fn device_crates() -> [Build; 6] {
    [
        "device-examples",
        "host-loader/device",
        "tests/device",
        "c-sdk/walk/leaf",
        "c-sdk/walk/handler",
        "c-sdk/walk/whole",
    ]
    .map(|dir| Build::at(crate::workspace_root().join(dir)))
}

pub(crate) fn build(args: &[String]) -> Result<()> {
    let mut names = Vec::new();
    let (mut use_dpacc, mut for_gdb) = (false, false);
    let mut chip = Chip::default();
    let mut args = args.iter().flat_map(|arg| arg.splitn(2, '='));
    while let Some(arg) = args.next() {
        match arg {
            "--link" => match args.next() {
                Some(linker @ ("lld" | "dpacc")) => use_dpacc = linker == "dpacc",
                _ => bail!("--link takes `lld` or `dpacc`"),
            },
            "--chip" => chip = args.next().unwrap_or_default().parse()?,
            "--debug" => for_gdb = true,
            _ if arg.starts_with('-') => bail!("unknown option {arg}; see `cargo xtask help`"),
            _ => names.push(arg.to_owned()),
        }
    }

    for build in select(&names)? {
        let mut build = build.chip(chip);
        if use_dpacc {
            build = build.link_with_dpacc(std::env::var_os("DPACC").unwrap_or(DOCA_DPACC.into()));
        }
        if for_gdb {
            build = build.unoptimised();
        }
        for program in build.run()? {
            println!("{}", program.path.display());
            program
                .report
                .entry_points
                .iter()
                .for_each(|entry| println!("  {entry}"));
        }
    }
    Ok(())
}

pub(crate) fn clippy(args: &[String]) -> Result<()> {
    ensure!(args.is_empty(), "clippy-dpa takes no arguments");
    Ok(device_crates().iter().try_for_each(Build::clippy)?)
}

/// The builds that make the named programs, or all the examples.
fn select(names: &[String]) -> Result<Vec<Build>> {
    if names.is_empty() {
        return Ok(device_crates().into_iter().take(1).collect());
    }
    Ok(Build::select(device_crates().into(), names)?)
}
