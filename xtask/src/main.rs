//! Development tasks: `cargo xtask TASK`.

mod arm;
mod bench;
mod c_sdk;
mod device;
mod sim_libs;

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use cargo_metadata::MetadataCommand;
use xshell::{Cmd, Shell, cmd};

const USAGE: &str = "\
Usage: cargo xtask TASK

  build-dpa [NAME...]   build device programs (default: the examples) into target/dpa/NAME.elf
      --chip CHIP       use all the instructions of bf3, cx7 or cx8; by default an image runs on all three
      --link dpacc      also link with NVIDIA's dpacc ($DPACC), into target/dpa/NAME.dpacc.a
      --debug           leave the program's own crate unoptimised, for gdb, in target/dpa/debug/
  build-sim-libs        build the simulator as shared libraries into target/sim-libs/
  build-c-sdk           write dpacc, the FlexIO headers, the libraries and libflexio.pc into target/c-sdk/
      --install[=DIR]   also copy them to where scripts look for DOCA: DIR is /opt/mellanox
  build-arm [--dev]     cross-compile host-loader for the card's Arm cores, and print its path
  clippy-dpa            lint all device code as compiled for the device, denying warnings
  run [APP] [ARG...]    build, then `host-loader run` (default: the reflector on generated traffic)
  test [ARG...]         `cargo test --workspace`
  bench [PART]          what programs cost on the device (costs), how good the estimate is (estimate, points,
                        reflector, fit), and how fast the simulator is (speed)
  check-abi [ARG...]    compare flexio-sys with the installed C headers
";

fn main() -> ExitCode {
    let args: Vec<String> = env::args().skip(1).collect();
    let (task, args) = args
        .split_first()
        .map_or(("", &[][..]), |(task, args)| (task, args));
    run(task, args).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn run(task: &str, args: &[String]) -> Result<ExitCode> {
    let sh = &Shell::new()?;
    match task {
        "build-dpa" => device::build(args)?,
        "build-sim-libs" => sim_libs::build(sh, args)?,
        "build-c-sdk" => c_sdk::build(sh, args)?,
        "build-arm" => arm::build(sh, args)?,
        "clippy-dpa" => device::clippy(args)?,
        "run" => {
            let loader = cargo(sh, "run").args(["--release", "--package=host-loader", "--"]);
            return run_in_foreground(loader.arg("run").args(run_args(args)));
        }
        "test" => return run_in_foreground(cargo(sh, "test").arg("--workspace").args(args)),
        "bench" => return bench::run(sh, args),
        "check-abi" => {
            let check_abi = cargo(sh, "run").args(["--package=check-abi", "--"]);
            return run_in_foreground(check_abi.args(args));
        }
        "help" | "--help" | "-h" => print!("{USAGE}"),
        _ => {
            eprint!("{USAGE}");
            return Ok(ExitCode::from(2));
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn workspace_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .expect("xtask is inside the workspace")
}

/// `cargo SUBCOMMAND` on this workspace.
fn cargo<'a>(sh: &'a Shell, subcommand: &str) -> Cmd<'a> {
    cargo_in(sh, workspace_root(), subcommand)
}

/// `cargo SUBCOMMAND` on `workspace`. It runs in the caller's directory, so relative paths hold.
fn cargo_in<'a>(sh: &'a Shell, workspace: &Path, subcommand: &str) -> Cmd<'a> {
    let cargo = env::var_os("CARGO").unwrap_or_else(|| "cargo".into());
    let manifest = workspace.join("Cargo.toml");
    cmd!(sh, "{cargo} {subcommand} --manifest-path {manifest}").quiet()
}

/// Cargo's target directory, wherever it is configured to be.
fn target_directory(sh: &Shell) -> Result<PathBuf> {
    let json = cargo(sh, "metadata")
        .args(["--no-deps", "--format-version=1"])
        .read()?;
    Ok(MetadataCommand::parse(json)?.target_directory.into())
}

/// Gives `cargo` this program's standard input, and returns its exit status. `Cmd::run` does neither.
fn run_in_foreground(cargo: Cmd<'_>) -> Result<ExitCode> {
    let status = Command::from(cargo).status().context("cannot run cargo")?;
    Ok(status
        .code()
        .map_or(ExitCode::FAILURE, |code| ExitCode::from(code as u8)))
}

/// Names the reflector, if the arguments of `host-loader run` name no app.
fn run_args(args: &[String]) -> Vec<String> {
    let mut args = args.to_vec();
    if args.first().is_none_or(|first| first.starts_with('-')) {
        args.insert(0, "reflector".into());
    }
    args
}

#[cfg(test)]
mod tests {
    #[test]
    fn run_defaults_to_the_reflector() {
        for (given, expected) in [
            ("", "reflector"),
            ("--json", "reflector --json"),
            ("--input=a.pcap", "reflector --input=a.pcap"),
            ("echo --device mlx5_0", "echo --device mlx5_0"),
        ] {
            let given: Vec<String> = given.split_whitespace().map(Into::into).collect();
            assert_eq!(super::run_args(&given).join(" "), expected);
        }
    }
}
