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
    let outcome = match task {
        "build-dpa" => device::build(args).map(|()| ExitCode::SUCCESS),
        "build-sim-libs" => sim_libs::build(args).map(|()| ExitCode::SUCCESS),
        "build-c-sdk" => c_sdk::build(args).map(|()| ExitCode::SUCCESS),
        "build-arm" => arm::build(args).map(|()| ExitCode::SUCCESS),
        "clippy-dpa" => device::clippy(args).map(|()| ExitCode::SUCCESS),
        "run" => cargo(
            "run",
            &["--release", "--package=host-loader", "--", "run"],
            &run_args(args),
        ),
        "test" => cargo("test", &["--workspace"], args),
        "bench" => bench::run(args),
        "check-abi" => cargo("run", &["--package=check-abi", "--"], args),
        "help" | "--help" | "-h" => {
            print!("{USAGE}");
            Ok(ExitCode::SUCCESS)
        }
        _ => {
            eprint!("{USAGE}");
            Ok(ExitCode::from(2))
        }
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn workspace_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .expect("xtask is inside the workspace")
}

fn cargo_command() -> Command {
    Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()))
}

/// Cargo's, wherever it has been set to be.
fn target_directory() -> Result<PathBuf> {
    let mut command = cargo_metadata::MetadataCommand::new();
    command.manifest_path(workspace_root().join("Cargo.toml"));
    Ok(command.no_deps().exec()?.target_directory.into())
}

/// Runs cargo in the caller's directory, so that relative paths hold, and passes on its status.
fn cargo(subcommand: &str, fixed: &[&str], args: &[String]) -> Result<ExitCode> {
    let status = cargo_command()
        .args([subcommand, "--manifest-path"])
        .arg(workspace_root().join("Cargo.toml"))
        .args(fixed)
        .args(args)
        .status()
        .context("cannot run cargo")?;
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
