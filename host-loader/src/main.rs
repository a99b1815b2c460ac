//! Runs DPA programs on a BlueField-3 or on the simulator, and explains what the hardware reports.

mod decode;
mod stop;
mod terminal;
mod text;
mod wire;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};

/// Runs programs for the DPA, the RISC-V cores of a BlueField-3, on a card or on the simulator.
#[derive(Parser)]
#[command(version, max_term_width = 110, after_help = "\
Exit status:
  0  all went well
  1  the device program or the card failed, or the simulator found a fault
  2  bad arguments or input")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Explain a hex dump of a CQE or a WQE
    Decode(decode::Args),
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(host-loader completions bash)")]
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Decode(args) => decode::run(&args),
        Command::Completions { shell } => completions(shell),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    terminal::error(&format!("{error:#}"));
    ExitCode::from(2)
}

fn completions(shell: clap_complete::Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), env!("CARGO_BIN_NAME"), &mut script);
    terminal::out(String::from_utf8_lossy(&script).trim_end())
}
