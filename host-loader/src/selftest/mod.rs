//! `host-loader selftest`: tries what `docs/hardware.md` assumes, from the ground up.

mod cores;
mod ladder;
mod network;
mod threads;
mod time;

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use dpa_host::{Api, Image, Program, Version};
use serde::Serialize;

use crate::checks::{self, Attempts, Check, Outcome, Simulated, Target};
use crate::destination::{Destination, Protected};
use crate::exit::Status;
use crate::loading::LoadArgs;
use crate::terminal::{self, BOLD};
use crate::text::count;
use ladder::{LADDER, Step};

#[derive(clap::Args)]
#[command(after_help = "\
It steers to itself only the frames that it sends, from a random source address. The report holds no
addresses, serial numbers or names of machines, so it can be passed on.

Example:
  sudo host-loader selftest --device mlx5_0 --report selftest.json")]
pub(crate) struct Args {
    /// Test this card, such as mlx5_0, instead of the simulator
    #[arg(long, value_name = "NAME")]
    device: Option<String>,
    /// Take the test's device program from a file, as `cargo xtask build-dpa --link dpacc selftest` writes
    #[arg(long, value_name = "FILE")]
    image: Option<PathBuf>,
    /// Also write the report here, as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    load: LoadArgs,
    #[command(flatten)]
    simulated: Simulated,
}

#[derive(Serialize)]
struct Report {
    backend: &'static str,
    sdk: &'static str,
    architecture: &'static str,
    flexio: Option<String>,
    firmware: Option<String>,
    /// No step failed.
    passed: bool,
    steps: Vec<Check>,
}

pub(crate) fn run(args: &Args) -> Result<Status> {
    let protected: Vec<_> = args
        .load
        .files()
        .chain(Protected::at("the image", args.image.as_deref()))
        .collect();
    let image = match &args.image {
        Some(path) => Image::read(path).with_context(|| path.display().to_string())?,
        None => Image::parse(checks::PROGRAM)?,
    };
    let program = Arc::new((image, args.load.config()?));
    let file = args
        .report
        .as_ref()
        .map(|path| Destination::open(path, &protected))
        .transpose()?;
    let is_stdout = file
        .as_ref()
        .is_some_and(|(destination, _)| destination.is_stdout);
    let (json, file) = (args.json || is_stdout, file.filter(|_| !is_stdout));

    terminal::reserve_stdout()?;
    let target = match &args.device {
        Some(name) => Target::Card(Api::load()?, name.clone()),
        None => args.simulated.target(),
    };
    let mut attempts = Attempts::new(Attempts::LIMIT);
    let mut report = Report::begin(args, &target, &mut attempts)?;
    if !json {
        terminal::out(format_args!("{BOLD}{}{BOLD:#}", report.title()))?;
    }
    for step in LADDER {
        let lacking = step.needs.iter().find(|&&need| !report.has_passed(need));
        let (target, program) = (target.clone(), program.clone());
        let mut check = match lacking {
            Some(need) => Check::new(step.name, Outcome::Skipped, format!("it needs `{need}`")),
            None => attempts.run(step.name, move || climb(step, &target, &program))?,
        };
        check.assumptions = step.assumptions;
        check.show(json)?;
        report.passed &= !check.has_failed();
        report.steps.push(check);
    }

    if let Some((destination, mut file)) = file {
        writeln!(file, "{}", serde_json::to_string_pretty(&report)?)
            .with_context(|| destination.cannot_write())?;
        destination.commit()?;
    }
    if json {
        terminal::json(&report)
    } else {
        terminal::out(report.summary())
    }?;
    Ok(Status::fine_if(report.passed))
}

/// Each step has a process of its own, so that one which dies takes no other with it.
fn climb(
    step: &Step,
    target: &Target,
    (image, config): &(Image, dpa_host::AppConfig),
) -> Result<String> {
    let session = target.open()?;
    let detail = (step.run)(&Program::load_with(&session.device, image, config)?);
    let closed = session.close();
    detail.and_then(|detail| closed.map(|()| detail))
}

impl Report {
    fn begin(args: &Args, target: &Target, attempts: &mut Attempts) -> Result<Self> {
        // A name that is wrong, or a device that will not open, says nothing of any assumption.
        let session = target.open()?;
        let flexio = attempts.run("version", move || {
            Ok(Version::of_library(session.device.api())
                .context("it cannot be told")?
                .to_string())
        })?;
        Ok(Self {
            backend: if args.device.is_some() {
                "card"
            } else {
                "simulator"
            },
            sdk: env!("CARGO_PKG_VERSION"),
            architecture: std::env::consts::ARCH,
            flexio: (!flexio.has_failed()).then_some(flexio.detail),
            firmware: args.device.as_deref().and_then(checks::firmware_of),
            passed: true,
            steps: Vec::new(),
        })
    }

    fn has_passed(&self, name: &str) -> bool {
        self.steps.iter().any(|step| {
            step.name == name && matches!(step.outcome, Outcome::Passed | Outcome::Warning)
        })
    }

    fn title(&self) -> String {
        let known = |label, value: &Option<String>| {
            value.as_ref().map(|value| format!(", {label} {value}"))
        };
        let versions: String = known("FlexIO", &self.flexio)
            .into_iter()
            .chain(known("firmware", &self.firmware))
            .collect();
        format!(
            "Self-test on the {}: {}{versions}",
            self.backend, self.architecture
        )
    }

    fn summary(&self) -> String {
        let with = |outcome| {
            self.steps
                .iter()
                .filter(|step| step.outcome == outcome)
                .count() as u64
        };
        let mut text = format!("{} passed", count(with(Outcome::Passed), "step"));
        for (outcome, word) in [
            (Outcome::Warning, "with a warning"),
            (Outcome::Failed, "failed"),
            (Outcome::Inconclusive, "inconclusive"),
            (Outcome::Skipped, "skipped"),
        ] {
            if with(outcome) != 0 {
                text += &format!(", {} {word}", with(outcome));
            }
        }
        match (
            with(Outcome::Passed) == self.steps.len() as u64,
            self.backend,
        ) {
            (false, _) => text + ". docs/hardware.md explains each assumption that is in doubt.",
            (true, "simulator") => text + ". That says nothing of a card: name one with --device.",
            (true, _) => text + ".",
        }
    }
}
