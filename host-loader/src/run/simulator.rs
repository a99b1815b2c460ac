//! A run on the simulator, or one for each of many seeds.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use dpa_host::Device;
use dpa_sim::show::profile;
use dpa_sim::{Config, Model, Simulator};

use super::args::Args;
use super::console::Console;
use super::debug;
use super::files::Files;
use super::plan::Plan;
use super::pump::Pump;
use super::recorded::Recorded;
use super::report::Report;
use super::running::Running;
use crate::destination::Protected;
use crate::estimate;
use crate::exit::Status;
use crate::terminal::{self, BOLD};
use crate::text::{count, printable};
use crate::wire::Source;
use crate::wire::generator::Generator;
use crate::wire::input::Input;
use crate::wire::tap::Tap;
use crate::{stop, stream};

const DEFAULT_FRAMES: u64 = 1000;
const LONGEST_FRAME: usize = 65_535;

/// A source, and what the rest of the run must know of it.
struct Traffic {
    source: Box<dyn Source>,
    description: String,
    file: Option<Protected>,
}

pub(super) fn run(args: &Args, plan: &Plan<'_>) -> Result<Status> {
    let (threads, card) = (args.ports.threads, args.card.config(0)?);
    ensure!(
        u32::from(threads) <= card.execution_units,
        "--threads is at most {} on a simulated {}, not {threads}",
        card.execution_units,
        card.chip
    );
    let wire = &args.simulation;
    if let (Some(path), Some(_)) = (&wire.input, wire.seeds) {
        let is_pipe = path == Path::new("-") || path.metadata().is_ok_and(|file| !file.is_file());
        ensure!(
            !is_pipe,
            "--seeds reads the input once for each seed, so it must be a regular file"
        );
    }
    let mut traffic = Traffic::open(args, plan)?;
    let mut files = Files::open(args, plan, traffic.file.take(), traffic.source.precision())?;
    let mut console = Console::new(files.channel, wire.show);
    if !plan.receives && (wire.input.is_some() || wire.generate.is_some()) {
        terminal::note(&format!(
            "{} has no port that receives, so it is fed nothing",
            plan.handler
        ));
    }
    let (title, description) = (plan.title(), printable(&traffic.description));
    console.say(format_args!(
        "{BOLD}{title}{BOLD:#}, on the simulator{description}"
    ))?;

    let mut report = run_seed(
        args,
        plan,
        wire.seed,
        &mut *traffic.source,
        &mut files,
        &mut console,
    )?;
    let (mut tried, mut lingered) = (1, None);
    while let Some(seeds) = wire.seeds {
        if report.may_have_lost_frames() && !report.is_cut_short() {
            lingered.get_or_insert(wire.seed.wrapping_add(tried - 1));
        }
        if tried == seeds || !report.passed() || stop::is_due() {
            break;
        }
        console.progress(Some(tried as f64 / seeds as f64), tried, "seeds passed");
        let (seed, mut next_traffic) = (wire.seed.wrapping_add(tried), Traffic::open(args, plan)?);
        let earlier = report.simulated;
        report = run_seed(
            args,
            plan,
            seed,
            &mut *next_traffic.source,
            &mut files,
            &mut Console::silent(),
        )?;
        if let Some((run, earlier)) = report.simulated.as_mut().zip(earlier) {
            run.allowed.add(&earlier.allowed);
        }
        tried += 1;
    }
    report.notices = traffic.source.notices();
    if let Some(seeds) = wire.seeds {
        report.count_seeds(tried, seeds);
    }
    report.notices.extend(lingered.map(|seed| {
        format!("with seed {seed}, --linger ended the run while the handler had sent fewer frames than it took")
    }));
    console.end_progress();
    super::finish_run(report, files, args, &console)
}

pub(super) fn config(args: &Args, seed: u64, model: Option<Model>) -> Result<Config> {
    let mut config = args.card.config(seed)?;
    config.burst = args.burst();
    config.lossy = args.simulation.lossy;
    config.linger = args.simulation.linger;
    // Only --mtu limits what comes in, and a frame with headers pushed onto it can still go out.
    config.max_frame =
        (args.ports.mtu + args.ports.headroom).clamp(config.max_frame, LONGEST_FRAME);
    config.model = model;
    Ok(config)
}

/// Runs one seed. A device failure goes in the report, and `Err` means bad arguments or input.
fn run_seed(
    args: &Args,
    plan: &Plan<'_>,
    seed: u64,
    source: &mut dyn Source,
    files: &mut Files,
    console: &mut Console,
) -> Result<Report> {
    let config = config(args, seed, plan.model.clone())?;
    let simulator = Simulator::new(config.clone())?;
    simulator.add_debug_info(plan.app.image.bytes());
    debug::listen_for_gdb(args, &simulator)?;
    if args.simulation.profile.is_some() {
        simulator.start_profile();
    }

    let Files {
        output,
        diagnostics,
        ..
    } = files;
    let mut pump = Pump::new(
        &simulator,
        &args.simulation,
        source,
        output.as_mut(),
        console,
    );
    let mut recorded = Recorded::default();
    let outcome = (|| {
        let device = Device::open(simulator.api(), simulator.device_name())?;
        let mut running = Running::start(&device, plan, args, diagnostics)?;
        let pumped = if plan.receives {
            pump.run_receiver(&mut running)
        } else {
            pump.run_sender(&mut running)
        };
        debug::dump_core(args, &running.program);
        pumped.and(running.stop(&mut recorded))
    })();
    let failure = super::device_failure(outcome)?;
    pump.collect();
    let mut report = Report::of_simulator(
        plan,
        seed,
        &simulator,
        failure,
        pump.linger_expired,
        pump.cut_short,
    );
    report.recorded = recorded;
    if report.error.is_none() {
        report.estimate = estimate::of(&simulator, &config, args.setting());
    }
    if let Some((path, mut file)) =
        (args.simulation.profile.as_ref()).zip(diagnostics.profile.take())
    {
        let counts = profile::without_plumbing(simulator.profile());
        let graph = profile::flame_graph(&counts, &plan.title(), path);
        let written = file
            .write_all(graph.as_bytes())
            .or_else(stream::ignore_broken_pipe);
        stop::on_error(written.with_context(|| format!("cannot write {}", path.display())));
        report.profile = Some(profile::Sums::of(&counts));
    }
    Ok(report)
}

impl Traffic {
    fn open(args: &Args, plan: &Plan<'_>) -> Result<Self> {
        let wire = &args.simulation;
        if let Some(path) = &wire.input {
            let input = Input::open(path)?;
            let file = Some(Protected {
                role: "the input",
                metadata: input.metadata().clone(),
            });
            return Ok(Self {
                description: format!(", fed from {}", input.name()),
                source: Box::new(input),
                file,
            });
        }
        if let Some(name) = &wire.tap {
            let description = format!(", joined to {name}; Ctrl-C stops it");
            return Ok(Self {
                source: Box::new(Tap::open(name)?),
                description,
                file: None,
            });
        }
        let frames = wire.generate.unwrap_or(DEFAULT_FRAMES);
        let description = match plan.receives {
            true => format!(
                ", fed {} of {} bytes",
                count(frames, "generated frame"),
                wire.size
            ),
            false => String::new(),
        };
        Ok(Self {
            source: Box::new(Generator::new(frames, wire.size, wire.flows).at_rate(wire.rate)),
            description,
            file: None,
        })
    }
}
