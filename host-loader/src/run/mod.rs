//! `host-loader run`: serves any image from its manifest, on the simulator or on a card.

mod args;
mod card;
mod console;
mod debug;
mod describe;
mod files;
mod memory;
mod plan;
mod pump;
mod recorded;
mod report;
mod running;
mod simulator;
mod summary;
pub(crate) mod sweep;

use anyhow::Result;

pub(crate) use args::Args;
use console::Console;
use files::Files;
use plan::Plan;
use report::Report;

use crate::exit::Status;
use crate::terminal;

pub(crate) fn run(args: &Args) -> Result<Status> {
    Files::check_formats(args)?;
    let app = args.app.load()?;
    let plan = Plan::new(&app, args)?;
    match &args.device {
        Some(device) => card::run(args, &plan, device),
        None => simulator::run(args, &plan),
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

/// Puts the files in place, and prints the report.
fn conclude(report: &Report, files: Files, args: &Args, console: &Console) -> Result<Status> {
    files.commit(report.passed())?;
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
    Ok(Status::fine_if(report.passed()))
}
