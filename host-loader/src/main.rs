//! Runs DPA programs on a BlueField-3 or on the simulator, and explains what the hardware reports.

mod app;
mod build;
mod call;
mod checks;
mod decode;
mod destination;
mod doctor;
mod estimate;
mod exit;
mod heap;
mod inspect;
mod loading;
mod logs;
mod new;
mod run;
mod selftest;
mod simulated;
mod stop;
mod stream;
mod terminal;
mod text;
mod trace;
mod wire;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};

use crate::exit::Status;

/// Runs programs for the DPA, the RISC-V cores of a BlueField-3 or a ConnectX, on a card or on the simulator.
#[derive(Parser)]
#[command(
    version,
    max_term_width = 110,
    after_help = "\
Exit status:
  0  all went well
  1  the device program or the card failed, or the simulator found a fault
  2  bad arguments or input"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make a project with device, host and shared crates
    New(new::Args),
    /// Compile a project's device programs into ELF files
    Build(build::Args),
    /// Run a program on the simulator or on a card, and report what it did
    Run(Box<run::Args>),
    /// Call one function of a program, and print its result
    Call(call::Args),
    /// Estimate a program's rate on a card, over threads, frame sizes and buffer placement
    Estimate(run::sweep::Args),
    /// Show a program's entry points, sizes and stack use, and check that a card would take it
    Inspect(inspect::Args),
    /// Explain a hex dump of a CQE or a WQE
    Decode(decode::Args),
    /// Check that this machine and its card can run programs, and say what to change if not
    Doctor(doctor::Args),
    /// Try what the SDK assumes about the hardware, step by step
    Selftest(selftest::Args),
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(host-loader completions bash)")]
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    terminal::show_logs();
    let outcome = match Cli::parse().command {
        Command::New(args) => new::run(&args),
        Command::Build(args) => build::run(&args),
        Command::Run(args) => run::run(&args),
        Command::Call(args) => call::run(&args),
        Command::Estimate(args) => run::sweep::run(&args),
        Command::Inspect(args) => inspect::run(&args),
        Command::Decode(args) => decode::run(&args),
        Command::Doctor(args) => doctor::run(&args),
        Command::Selftest(args) => selftest::run(&args),
        Command::Completions { shell } => completions(shell),
    };
    let status = outcome.unwrap_or_else(|error| {
        terminal::error(&format!("{error:#}"));
        terminal::help(&exit::remedies(&exit::causes(&error)));
        Status::of(&error)
    });
    status.into()
}

fn completions(shell: clap_complete::Shell) -> Result<Status> {
    let mut script = Vec::new();
    clap_complete::generate(
        shell,
        &mut Cli::command(),
        env!("CARGO_BIN_NAME"),
        &mut script,
    );
    terminal::out(String::from_utf8_lossy(&script).trim_end())?;
    Ok(Status::Fine)
}
