//! `host-loader run`: serves any image from its manifest, on the simulator or on a card.

mod args;
mod card;
mod console;
mod describe;
mod files;
mod plan;
mod pump;
mod report;
mod simulator;
mod summary;

use std::time::{Duration, Instant};

use anyhow::Result;

pub(crate) use args::Args;
use console::Console;
use files::Files;
use plan::Plan;
use report::Report;

use crate::exit::Status;
use crate::{stop, terminal};

pub(crate) fn run(args: &Args) -> Result<Status> {
    let app = args.app.load()?;
    let plan = Plan::new(&app, args)?;
    match &args.device {
        Some(device) => card::run(args, &plan, device),
        None => simulator::run(args, &plan),
    }
}

/// When to stop early: on a signal, or after `--duration`.
struct Limit {
    deadline: Option<Instant>,
}

impl Limit {
    /// Signals are caught from here on. Before this, as while a FIFO waits for its other end, they simply kill.
    fn start(duration: Option<Duration>) -> Self {
        stop::catch_signals();
        Self {
            deadline: duration.and_then(|duration| Instant::now().checked_add(duration)),
        }
    }

    fn is_reached(&self) -> bool {
        stop::requested()
            || self
                .deadline
                .is_some_and(|deadline| Instant::now() >= deadline)
    }
}

/// Parts a failure of the device, which the report tells of, from an error that leaves nothing to report.
fn device_failure(outcome: Result<()>) -> Result<Option<String>> {
    match outcome {
        Ok(()) => Ok(None),
        Err(error) if Status::of(&error) == Status::Fault => Ok(Some(format!("{error:#}"))),
        Err(error) => Err(error),
    }
}

/// Puts the files in place if all went well, and prints the report.
fn conclude(report: &Report, files: Files, args: &Args, console: &Console) -> Result<Status> {
    if report.passed() {
        files.commit()?;
    }
    report
        .notices
        .iter()
        .for_each(|notice| terminal::note(notice));
    if args.json {
        terminal::json(report)
    } else {
        console.say(summary::summary(report, args))
    }?;
    summary::failures(report)
        .iter()
        .for_each(|failure| terminal::error(failure));
    Ok(if report.passed() {
        Status::Fine
    } else {
        Status::Fault
    })
}
