//! A run on a card, until a signal or until the threads finish.

use std::time::Instant;

use anyhow::{Result, ensure};
use dpa_host::{Api, Device, Thread};

use super::Limit;
use super::args::Args;
use super::console::Console;
use super::files::Files;
use super::plan::{Plan, Running};
use super::report::Report;
use crate::exit::Status;
use crate::stop;
use crate::terminal::BOLD;
use crate::text::{count, printable};
use crate::wire::Precision;

pub(super) fn run(args: &Args, plan: &Plan<'_>, name: &str) -> Result<Status> {
    ensure!(
        args.ports.frames.is_some() || !plan.receives,
        "--device needs --match, since the kernel no longer sees the frames that it takes: try udp-dport=7, or all"
    );
    let device = Device::open(Api::load()?, name)?;
    let mut files = Files::open(args, plan, None, Precision::Nano)?;
    let console = Console::new(files.channel, 0);
    let limit = Limit::start(args.duration);

    let running = plan.start(&device)?;
    files
        .steering
        .as_mut()
        .map_or(Ok(()), |dump| dump.take(&device))?;
    console.say(format_args!(
        "{BOLD}{}{BOLD:#}, on {}; Ctrl-C stops it",
        plan.title(),
        printable(name)
    ))?;
    let outcome = serve(&running, args, &console, &limit).and_then(|()| running.stop());
    let report = Report::of_card(plan, super::device_failure(outcome)?);
    super::conclude(&report, files, args, &console)
}

fn serve(running: &Running, args: &Args, console: &Console, limit: &Limit) -> Result<()> {
    let started = Instant::now();
    let mut reported = started;
    while !limit.is_reached() && !running.threads.iter().all(Thread::is_finished) {
        running.program.wait(stop::TICK.min(args.interval))?;
        if reported.elapsed() >= args.interval {
            reported = Instant::now();
            let live = running
                .threads
                .iter()
                .filter(|thread| !thread.is_finished())
                .count();
            console.say(format_args!(
                "{:>8.1} s  {} running",
                started.elapsed().as_secs_f64(),
                count(live as u64, "thread")
            ))?;
        }
    }
    Ok(())
}
