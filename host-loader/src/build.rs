//! `host-loader build`: compiles a project's device crates into ELF files.

use std::env;
use std::path::{self, PathBuf};

use anyhow::{Context, Result, bail};
use dpa_build::{Build, Chip, Error, Program};
use dpa_image::check::Report;
use serde::Serialize;

use crate::exit::Status;
use crate::terminal::{self, GOOD};
use crate::text::printable;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  host-loader build && host-loader run target/dpa/NAME.elf")]
pub(crate) struct Args {
    /// A project, a device crate, or a directory inside either
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Build only this program; may be repeated
    #[arg(long = "bin", value_name = "NAME")]
    programs: Vec<String>,
    /// Features of the device crate, separated by commas
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    features: Vec<String>,
    /// Leave the device crate unoptimised, for gdb
    #[arg(long)]
    debug: bool,
    /// Use all the instructions of bf3, cx7 or cx8 [default: those that all three have]
    #[arg(long)]
    chip: Option<Chip>,
    /// Where to write the files [default: target/dpa, or target/dpa/debug with --debug]
    #[arg(long, value_name = "DIR")]
    out_dir: Option<PathBuf>,
    /// Use no network
    #[arg(long)]
    offline: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
struct Outcome {
    passed: bool,
    programs: Vec<Built>,
    /// Why each crate that did not build failed.
    errors: Vec<String>,
}

#[derive(Serialize)]
struct Built {
    name: String,
    path: String,
    #[serde(flatten)]
    checks: Report,
}

pub(crate) fn run(args: &Args) -> Result<Status> {
    let out_dir = args.out_dir.as_ref().map(path::absolute).transpose()?;
    let start_dir = env::current_dir().unwrap_or_default();
    // Cargo and rustup find the project's configuration, such as its vendored sources, from here.
    env::set_current_dir(&args.dir)
        .with_context(|| format!("cannot enter {}", args.dir.display()))?;

    let mut outcome = Outcome::default();
    for build in Build::select(Build::discover(".")?, &args.programs)? {
        let mut build = build
            .features(&args.features)
            .chip(args.chip.unwrap_or_default());
        if args.debug {
            build = build.unoptimised();
        }
        if args.offline {
            build = build.offline();
        }
        if let Some(dir) = &out_dir {
            build = build.out_dir(dir);
        }
        match build.run() {
            Ok(programs) => outcome.programs.extend(programs.into_iter().map(|program| {
                let Program {
                    name, path, report, ..
                } = program;
                // JSON has the absolute path, for scripts that change directory.
                let relative = path.strip_prefix(&start_dir).ok().filter(|_| !args.json);
                Built {
                    path: relative.unwrap_or(&path).display().to_string(),
                    name,
                    checks: report,
                }
            })),
            Err(error @ (Error::Tool { .. } | Error::Check { .. })) => {
                outcome.errors.push(error.to_string());
            }
            Err(error) => bail!(error),
        }
    }
    outcome.passed = outcome.errors.is_empty();
    outcome.print(args.json)?;
    Ok(Status::fine_if(outcome.passed))
}

impl Outcome {
    fn print(&self, json: bool) -> Result<()> {
        if json {
            terminal::json(self)?;
        } else {
            for Built { path, checks, .. } in &self.programs {
                terminal::out(format_args!("{GOOD}Built{GOOD:#} {}", printable(path)))?;
                for entry in &checks.entry_points {
                    terminal::out(format_args!("  {entry}"))?;
                }
            }
        }
        for error in &self.errors {
            // The lines after the first are a report of the checks, which escapes its own text.
            let mut lines = error.lines();
            terminal::error(lines.next().unwrap_or_default());
            lines.for_each(terminal::err);
        }
        Ok(())
    }
}
