//! `host-loader selftest`: tests the assumptions in `docs/hardware.md`, the most basic first.

mod cores;
mod measure;
mod network;
mod steps;
mod threads;
mod time;

use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};

use anyhow::{Context, Result, ensure};
use dpa_host::{Api, AppConfig, Chip, Image, Program, Version};
use dpa_sim::{Model, Side};
use serde::Serialize;

use crate::checks::{self, Check, CheckRunner, CommonArgs, Outcome, Target};
use crate::destination::{Destination, Protected, check_format};
use crate::exit::Status;
use crate::terminal::{self, BOLD};
use crate::text::count;
use measure::{Measurements, TIMINGS};
use steps::STEPS;

#[derive(clap::Args)]
#[command(after_help = "\
It steers to itself only the frames that it sends, from a random source address. The report holds no
addresses, serial numbers or names of machines, so it can be passed on.

Examples:
  sudo host-loader selftest --device mlx5_0 --report selftest.json
  sudo host-loader selftest --device mlx5_0 --measure card.json")]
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
    /// Also time fences, doorbells, atomics, wake-ups and the caches, and write parameters for `--estimate` here
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "dpa-parameters.json")]
    measure: Option<PathBuf>,
    /// The model that the simulator is timed with, for testing the measurements.
    #[arg(long, hide = true, requires = "measure", conflicts_with = "device")]
    parameters: Option<PathBuf>,
    #[command(flatten)]
    common: CommonArgs,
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
    check_format(args.report.as_deref(), &["json"])?;
    check_format(args.measure.as_deref(), &["json"])?;
    let protected: Vec<_> = args
        .common
        .load
        .files()
        .chain(Protected::at("the image", args.image.as_deref()))
        .collect();
    let image = match &args.image {
        Some(path) => Image::read(path).with_context(|| path.display().to_string())?,
        None => Image::parse(checks::PROGRAM)?,
    };
    let program = Arc::new((image, args.common.load.config()?));
    let file = args
        .report
        .as_ref()
        .map(|path| Destination::open(path, &protected))
        .transpose()?;
    let parameters = args
        .measure
        .as_ref()
        .map(|path| Destination::open(path, &protected))
        .transpose()?;
    if let Some((destination, _)) = &parameters {
        let [report, measure] = [&args.report, &args.measure].map(|path| {
            path.as_ref()
                .and_then(|path| std::path::absolute(path).ok())
        });
        ensure!(
            !destination.is_stdout && report != measure,
            "--measure needs a file of its own"
        );
    }
    let is_stdout = file
        .as_ref()
        .is_some_and(|(destination, _)| destination.is_stdout);
    let (json, file) = (args.common.json || is_stdout, file.filter(|_| !is_stdout));

    terminal::reserve_stdout()?;
    let target = match &args.device {
        Some(name) => Target::Card(Api::load()?, name.clone()),
        None => args.common.simulated.target()?,
    };
    let mut runner = CheckRunner::new(CheckRunner::LIMIT);
    let mut report = Report::begin(args, &target, &mut runner)?;
    if !json {
        terminal::out(format_args!("{BOLD}{}{BOLD:#}", report.title()))?;
    }
    for step in STEPS {
        let (target, program) = (target.clone(), program.clone());
        let work = move || run_in_new_process(step.run, &target, &program);
        let mut check = report.run_step(&mut runner, step.name, step.needs, work)?;
        check.assumptions = step.assumptions;
        report.add(check, json)?;
    }
    if let Some((destination, mut file)) = parameters {
        match report.measure(args, &mut runner, target, &program, json)? {
            Some(model) => {
                writeln!(file, "{}", serde_json::to_string_pretty(&model)?)
                    .with_context(|| destination.cannot_write())?;
                let name = destination.name.clone();
                destination.commit()?;
                terminal::note(&format!(
                    "wrote {name}, for `--estimate --parameters {name}`"
                ));
            }
            None => terminal::note(&format!(
                "{} is not written, since not everything could be timed",
                destination.name
            )),
        }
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

/// Runs a step in a DPA process of its own, so that a crash does not affect later steps.
fn run_in_new_process(
    step: impl FnOnce(&Program) -> Result<String>,
    target: &Target,
    (image, config): &(Image, AppConfig),
) -> Result<String> {
    let session = target.open()?;
    let detail = step(&Program::load_with(&session.device, image, config)?);
    let closed = session.close();
    detail.and_then(|detail| closed.map(|()| detail))
}

impl Report {
    fn begin(args: &Args, target: &Target, runner: &mut CheckRunner) -> Result<Self> {
        // A wrong name or a device that will not open says nothing about any assumption, so it is
        // an error and not a failed step.
        let session = target.open()?;
        let flexio = runner.run("version", move || {
            Ok(Version::of_library(session.device.api())
                .context("it cannot be told")?
                .to_string())
        })?;
        Ok(Self {
            backend: match target {
                Target::Card(api, _) => crate::simulated::backend(api),
                Target::Simulator(_) => "simulator",
            },
            sdk: env!("CARGO_PKG_VERSION"),
            architecture: std::env::consts::ARCH,
            flexio: (!flexio.has_failed()).then_some(flexio.detail),
            firmware: args.device.as_deref().and_then(checks::firmware_of),
            passed: true,
            steps: Vec::new(),
        })
    }

    /// Runs a step, or skips it if one of the steps that it `needs` has not passed.
    fn run_step(
        &self,
        runner: &mut CheckRunner,
        name: &'static str,
        needs: &[&str],
        work: impl FnOnce() -> Result<String> + Send + 'static,
    ) -> Result<Check> {
        match needs.iter().find(|&&need| !self.has_passed(need)) {
            Some(need) => Ok(Check::new(
                name,
                Outcome::Skipped,
                format!("it needs `{need}`"),
            )),
            None => runner.run(name, work),
        }
    }

    fn add(&mut self, check: Check, json: bool) -> Result<()> {
        check.show(json)?;
        self.passed &= !check.has_failed();
        self.steps.push(check);
        Ok(())
    }

    /// Runs the timings as further steps. Returns the measured model, if they all pass.
    fn measure(
        &mut self,
        args: &Args,
        runner: &mut CheckRunner,
        mut target: Target,
        program: &Arc<(Image, AppConfig)>,
        json: bool,
    ) -> Result<Option<Model>> {
        let chip = target.open()?.device.chip();
        let mut model = Model::default();
        let is_on_arm = chip.is_some_and(Chip::has_arm_cores)
            && match &target {
                Target::Card(..) => cfg!(target_arch = "aarch64"),
                Target::Simulator(config) => config.side == Side::Arm,
            };
        model.source = match &mut target {
            Target::Card(..) => {
                let chip = chip.map_or("card".to_owned(), |chip| chip.to_string());
                format!(
                    "`selftest --measure` on a {chip}, with the published ceilings of BlueField-3"
                )
            }
            Target::Simulator(config) => {
                config.model = Some(crate::estimate::model(args.parameters.as_ref())?);
                "`selftest --measure` on the simulator, which times only its own model".to_owned()
            }
        };
        let mut measurements = Measurements { model, is_on_arm };
        for timing in TIMINGS {
            let (target, program, mut next) =
                (target.clone(), program.clone(), measurements.clone());
            let (sender, receiver) = mpsc::channel();
            let work = move || {
                let detail = run_in_new_process(
                    |program| (timing.run)(program, &mut next),
                    &target,
                    &program,
                )?;
                Ok(sender.send(next).map(|()| detail)?)
            };
            let check = self.run_step(runner, timing.name, timing.needs, work)?;
            self.add(check, json)?;
            measurements = receiver.try_recv().unwrap_or(measurements);
        }
        let all_passed = TIMINGS.iter().all(|timing| self.has_passed(timing.name));
        if let (true, Err(error)) = (all_passed, measurements.model.check()) {
            self.add(
                Check::new("parameters", Outcome::Failed, error.to_string()),
                json,
            )?;
            return Ok(None);
        }
        Ok(all_passed.then_some(measurements.model))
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
            (true, "simulator") => {
                text + ". That says nothing of a card: name a real one with --device."
            }
            (true, _) => text + ".",
        }
    }
}
