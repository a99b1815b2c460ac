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
use crate::{stop, terminal};

pub(crate) fn run(args: &Args) -> Result<Status> {
    Files::check_formats(args)?;
    let app = args.app.load()?;
    // Before any other file is opened, since each may be a FIFO that nobody serves.
    stop::begin(args.duration);
    let plan = Plan::new(&app, args)?;
    match &args.device {
        Some(device) => card::run(args, &plan, device),
        None => simulator::run(args, &plan),
    }
}

/// Turns a device failure into a message for the report. Any other error is passed on, and no report is printed.
fn device_failure(outcome: Result<()>) -> Result<Option<String>> {
    match outcome {
        Ok(()) => Ok(None),
        Err(error) if Status::of(&error) == Status::Fault => Ok(Some(format!("{error:#}"))),
        Err(error) => Err(error),
    }
}

/// Puts the files in place, and prints the report.
fn finish_run(mut report: Report, files: Files, args: &Args, console: &Console) -> Result<Status> {
    let device_passed = report.passed();
    files.commit(device_passed);
    report
        .notices
        .iter()
        .for_each(|notice| terminal::note(notice));
    let failures = summary::failures(&report);
    stop::on_error(if args.json {
        report.error = report.error.or(stop::io_errors().into_iter().next());
        terminal::json(&report)
    } else {
        console.say(summary::summary(&report, args))
    });
    let io_errors = stop::io_errors();
    for failure in failures.iter().chain(&io_errors) {
        terminal::error(failure);
    }
    Ok(match device_passed {
        true if !io_errors.is_empty() => Status::BadInput,
        _ => Status::fine_if(device_passed),
    })
}
