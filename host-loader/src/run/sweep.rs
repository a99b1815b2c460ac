//! `host-loader estimate`: the runs of `run --estimate` over threads, frame sizes and buffer placement.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::{Parser, value_parser};
use dpa_host::Device;
use dpa_sim::{Limit, Model, Progress, Simulator, Traffic};
use serde::Serialize;

use super::console::Console;
use super::files::Diagnostics;
use super::plan::Plan;
use super::pump::Pump;
use super::recorded::Recorded;
use super::running::Running;
use crate::app::{App, AppArg};
use crate::destination::{Destination, Protected, check_format};
use crate::estimate::{self, DISCLAIMER, Estimated, chart, figure, span};
use crate::exit::Status;
use crate::simulated::Allowed;
use crate::stop;
use crate::terminal::{self, BOLD, DIM};
use crate::text::{count, printable};
use crate::wire::even::EvenFlows;
use crate::wire::generator::SIZES;

#[derive(clap::Args)]
#[command(after_help = "\
Each row is a run of `host-loader run APP --estimate` on generated UDP frames, shared evenly among the threads.
It is an estimate, from what others have measured on cards.

Examples:
  host-loader estimate reflector --svg reflector.svg
  host-loader estimate my.elf --threads 1,12,190 --sizes 256 --buffers heap,host")]
pub(crate) struct Args {
    #[command(flatten)]
    app: AppArg,
    /// The event handler to run, if the program has several
    #[arg(long, value_name = "NAME")]
    handler: Option<String>,
    /// Give a value to a parameter of the handler, as for `run`
    #[arg(long, value_name = "NAME=VALUE")]
    set: Vec<String>,
    /// The numbers of threads
    #[arg(long, value_name = "N,...", value_delimiter = ',', default_value = "1,2,4,8,16,32,64", value_parser = value_parser!(u16).range(1..=190))]
    threads: Vec<u16>,
    /// The lengths of the frames; a handler that only sends has its own
    #[arg(long, value_name = "BYTES,...", value_delimiter = ',', default_value = "64,512,1500", value_parser = value_parser!(u16).range(SIZES))]
    sizes: Vec<u16>,
    /// Where the packet buffers are
    #[arg(
        long,
        value_name = "PLACE,...",
        value_delimiter = ',',
        default_value = "heap,arm,host"
    )]
    buffers: Vec<Buffers>,
    /// How many frames each thread gets in a run
    #[arg(long, value_name = "N", default_value_t = 768, value_parser = value_parser!(u32).range(1..))]
    frames: u32,
    /// How many frames a thread finds when it wakes
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = value_parser!(u16).range(1..))]
    burst: u16,
    /// How many frames each ring holds, as for `run`
    #[arg(long, value_name = "N")]
    ring: Option<String>,
    /// Let the NIC compress receive completions, as for `run`
    #[arg(long, value_name = "FORMAT")]
    cqe_compression: Option<String>,
    /// Do not spread the threads over the cores
    #[arg(long)]
    unpinned: bool,
    /// Forgive this kind of finding and count it, as for `run`
    #[arg(long, value_name = "CODE")]
    allow: Vec<String>,
    /// How long one activation may run, as for `run`
    #[arg(long, value_name = "SECONDS|off")]
    watchdog: Option<String>,
    /// Take the model's parameters from this JSON file, as `selftest --measure` writes
    #[arg(long, value_name = "FILE")]
    parameters: Option<PathBuf>,
    /// Also draw the table here
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Buffers {
    /// The DPA's own memory
    Heap,
    /// That of the Arm cores, with the host program there
    Arm,
    /// The host's, with the host program there
    Host,
}

impl Buffers {
    pub(crate) fn place(self) -> &'static str {
        match self {
            Self::Heap => "the heap",
            Self::Arm => "Arm memory",
            Self::Host => "host memory",
        }
    }
}

#[derive(Serialize)]
pub(crate) struct Row {
    pub(crate) threads: u16,
    pub(crate) size: u16,
    pub(crate) buffers: Buffers,
    packets_in: u64,
    packets_out: u64,
    #[serde(skip)]
    allowed: Allowed,
    #[serde(skip)]
    pub(crate) traffic: Traffic,
    pub(crate) estimate: Estimated,
}

#[derive(Serialize)]
struct Report<'a> {
    handler: &'a str,
    rows: &'a [Row],
    /// Over all the rows.
    allowed: &'a Allowed,
    interrupted: bool,
    /// How the program failed, or why a run did not fit, which ends the sweep.
    error: Option<&'a str>,
}

pub(crate) fn run(args: &Args) -> Result<Status> {
    check_format(args.svg.as_deref(), &["svg"])?;
    let (app, model) = (args.app.load()?, estimate::model(args.parameters.as_ref())?);
    let first = args.run_args(1, args.sizes[0], Buffers::Heap)?;
    let Plan {
        handler, receives, ..
    } = Plan::new(&app, &first)?;
    let program = Protected::program(&app);
    let parameters = Protected::at("the parameters", args.parameters.as_deref());
    let protected = Vec::from_iter(program.into_iter().chain(parameters));
    let open = |path: &PathBuf| Destination::open(path, &protected);
    stop::begin(None);
    let svg_file = args.svg.as_ref().map(open).transpose()?;
    let draws_on_stdout = svg_file.as_ref().is_some_and(|it| it.0.is_stdout);
    ensure!(
        !(draws_on_stdout && args.json),
        "standard output cannot carry both --svg and --json"
    );
    let say = |line: String| match (args.json, draws_on_stdout) {
        (true, _) => Ok(()),
        (_, true) => {
            terminal::err(line);
            Ok(())
        }
        _ => terminal::out(line),
    };

    let mut rows = Vec::new();
    let (mut error, mut status) = (None, Status::Fine);
    for (threads, size, buffers) in args.combinations(receives) {
        let row = match estimate_one(args, &app, &model, (threads, size, buffers)) {
            _ if stop::is_due() => break,
            Ok(row) => row,
            Err(failure) => {
                // Advice on memory names the flags of `run`.
                let cause = format!("{failure:#}")
                    .replace("--mtu", "--sizes")
                    .replace("--host-buffers", "--buffers arm,host");
                status = match failure.is::<FindingError>() {
                    true => Status::Fault,
                    false => Status::of(&failure),
                };
                ensure!(status == Status::Fault || !rows.is_empty(), cause);
                let (threads, place) = (count(threads.into(), "thread"), buffers.place());
                error = Some(format!(
                    "with {threads}, {size} bytes and buffers in {place}: {cause}"
                ));
                break;
            }
        };
        if rows.is_empty() {
            say(format!(
                "{BOLD}{handler}{BOLD:#}: an estimate for a card, {DISCLAIMER} {DIM}(from {}){DIM:#}",
                printable(&model.source)
            ))?;
        }
        if rows
            .last()
            .is_none_or(|last: &Row| (last.size, last.buffers) != (row.size, buffers))
        {
            say(heading(&row))?;
        }
        say(row.line())?;
        rows.push(row);
    }

    let interrupted = stop::was_signalled();
    if let Some((destination, mut file)) = svg_file.filter(|_| error.is_none() && !interrupted) {
        let svg = chart::svg(&handler, &rows);
        file.write_all(svg.as_bytes())
            .with_context(|| destination.cannot_write())?;
        destination.commit()?;
    }
    let mut allowed = Allowed::default();
    rows.iter().for_each(|row| allowed.add(&row.allowed));
    allowed.line().map(say).transpose()?;
    if args.json {
        terminal::json(&Report {
            handler: &handler,
            rows: &rows,
            allowed: &allowed,
            interrupted,
            error: error.as_deref(),
        })?;
    } else if !rows.is_empty() {
        say(format!(
            "\n{DIM}Wake-ups and the like are given no cost. `run --estimate` counts them, and says what would lift a limit.{DIM:#}"
        ))?;
    }
    if rows.iter().any(|row| row.packets_out < row.packets_in) {
        terminal::note(
            "the handler sent fewer frames than it took, so the rates are of frames received",
        );
    }
    error.iter().for_each(|error| terminal::error(error));
    Ok(status)
}

/// A finding of the simulator, as an error that ends the sweep.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct FindingError(dpa_sim::Finding);

#[derive(Parser)]
struct RunCommand {
    #[command(flatten)]
    args: super::Args,
}

impl Args {
    fn combinations(&self, receives: bool) -> Vec<(u16, u16, Buffers)> {
        let sizes = &self.sizes[..if receives { self.sizes.len() } else { 1 }];
        let mut combinations = Vec::new();
        for &size in BTreeSet::from_iter(sizes) {
            for &buffers in BTreeSet::from_iter(&self.buffers) {
                let threads = BTreeSet::from_iter(&self.threads).into_iter();
                combinations.extend(threads.map(|&threads| (threads, size, buffers)));
            }
        }
        combinations
    }

    /// The arguments of the `run` that gives one row. The program has been loaded already.
    fn run_args(&self, threads: u16, size: u16, buffers: Buffers) -> Result<super::Args> {
        let mut line = ["run", "APP", "--estimate", "--log=off"]
            .map(String::from)
            .to_vec();
        line.push(format!("--threads={threads}"));
        line.push(format!("--mtu={}", size.max(2048)));
        line.push(format!(
            "--burst={}",
            u32::from(self.burst) * u32::from(threads)
        ));
        line.extend(self.handler.iter().map(|name| format!("--handler={name}")));
        line.extend(self.set.iter().map(|value| format!("--set={value}")));
        line.extend(self.allow.iter().map(|code| format!("--allow={code}")));
        line.extend(self.watchdog.iter().map(|it| format!("--watchdog={it}")));
        line.extend(self.ring.iter().map(|depth| format!("--ring={depth}")));
        line.extend(
            self.cqe_compression
                .iter()
                .map(|it| format!("--cqe-compression={it}")),
        );
        line.extend(self.unpinned.then(|| "--unpinned".to_owned()));
        line.extend((buffers != Buffers::Heap).then(|| "--host-buffers".to_owned()));
        line.extend((buffers == Buffers::Host).then(|| "--side=host".to_owned()));
        Ok(RunCommand::try_parse_from(line)
            .unwrap_or_else(|error| error.exit())
            .args)
    }
}

fn estimate_one(
    args: &Args,
    app: &App,
    model: &Model,
    (threads, size, buffers): (u16, u16, Buffers),
) -> Result<Row> {
    let frames = u64::from(args.frames) * u64::from(threads);
    let mut run = args.run_args(threads, size, buffers)?;
    // The memory check counts this traffic.
    let wire = &mut run.simulation;
    (wire.generate, wire.size, wire.flows) = (Some(frames), size, threads.into());
    let plan = Plan::new(app, &run)?;
    let config = super::simulator::config(&run, 0, Some(model.clone()))?;
    let simulator = Simulator::new(config.clone())?;
    simulator.add_debug_info(app.image.bytes());
    let outcome = (|| {
        let device = Device::open(simulator.api(), simulator.device_name())?;
        let mut running = Running::start(&device, &plan, &run, &mut Diagnostics::default())?;
        if plan.receives {
            let (mut source, mut console) =
                (EvenFlows::new(frames, size, threads), Console::silent());
            Pump::new(&simulator, &run.simulation, &mut source, None, &mut console)
                .run_receiver(&mut running)?;
        } else {
            let limit = simulator.now() + run.simulation.linger;
            run_sender(&simulator, &mut running, frames, limit)?;
        }
        running.stop(&mut Recorded::default())
    })();
    if let Some(finding) = simulator.findings().into_iter().next() {
        bail!(FindingError(finding));
    }
    outcome?;
    let estimate = estimate::of(&simulator, &config, run.setting()).context("there is no model")?;
    let Some(traffic) = estimate.estimate.traffic else {
        bail!(
            "{} neither took nor sent a frame, so it has no rate: see --set, or `run --estimate` for its cycles",
            plan.handler
        );
    };
    let stats = simulator.stats();
    Ok(Row {
        allowed: Allowed(stats.allowed),
        threads,
        size: (traffic.gbps / traffic.mpps * 125.0).round() as u16,
        buffers,
        packets_in: stats.frames_in,
        packets_out: stats.frames_out,
        traffic,
        estimate,
    })
}

/// Runs a handler that only sends, until every thread has had time for its share of `frames`.
fn run_sender(
    simulator: &Simulator,
    running: &mut Running,
    frames: u64,
    limit: Duration,
) -> Result<()> {
    let enough = simulator.stats().frames_out + frames;
    while simulator.stats().frames_out < enough && simulator.now() < limit && !stop::is_due() {
        let progress = simulator.step(Duration::from_micros(100));
        simulator.collect(|_| ());
        running.wait_and_drain(Duration::ZERO)?;
        if matches!(progress, Progress::Idle | Progress::Died) {
            break;
        }
    }
    Ok(())
}

fn heading(row: &Row) -> String {
    format!(
        "\n{BOLD}Frames of {} bytes, buffers in {}{BOLD:#}\n{DIM}  threads    Mpps  {:<16}  Gbit/s  cycles a frame  limit{DIM:#}",
        row.size,
        row.buffers.place(),
        "range",
    )
}

impl Row {
    pub(crate) fn has_shared_limit(&self) -> bool {
        !matches!(
            self.estimate.estimate.limit,
            Limit::Thread | Limit::CoreInstructions | Limit::CoreStores
        )
    }

    fn line(&self) -> String {
        let it = self.traffic;
        let [mpps, gbps, cycles] = [it.mpps, it.gbps, it.cycles_per_frame].map(figure);
        let (range, limit) = (span(it.mpps_range), self.estimate.estimate.limit);
        format!(
            "{:>9} {mpps:>7}  {range:<16} {gbps:>7} {cycles:>15}  {limit}",
            self.threads
        )
    }
}
