//! A run on a card, until it is told to stop or the threads finish.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use dpa_host::{Api, Device, Thread};

use super::args::Args;
use super::console::{Channel, Console};
use super::files::{Diagnostics, Files};
use super::plan::Plan;
use super::recorded::Recorded;
use super::report::{Frames, Report};
use super::running::Running;
use crate::exit::Status;
use crate::stop;
use crate::terminal::BOLD;
use crate::text::printable;
use crate::wire::Precision;

/// Time for the threads to empty their rings once no more frames come, so that the final counts are complete.
const DRAIN_TIME: Duration = Duration::from_millis(20);

pub(super) fn run(args: &Args, plan: &Plan<'_>, name: &str) -> Result<Status> {
    ensure!(
        args.ports.frames.is_some() || !plan.receives,
        "--device needs --match, since the kernel no longer sees the frames that it takes: \
         try udp-dport=7, or all"
    );
    let device = Device::open(Api::load()?, name)?;
    let mut files = Files::open(args, plan, None, Precision::Nano)?;
    crate::terminal::reserve_stdout()?;
    // With --json, the periodic counters go to standard error instead of being dropped.
    let console = Console::new(
        if args.json {
            Channel::Stderr
        } else {
            files.channel
        },
        0,
    );
    console.say(format_args!(
        "{BOLD}{}{BOLD:#}, on {}; Ctrl-C stops it",
        plan.title(),
        printable(name)
    ))?;
    let report = drive(&device, plan, args, &mut files.diagnostics, |line| {
        stop::on_error(console.say(line));
    })?;
    super::finish_run(report, files, args, &console)
}

/// Starts the program, passes its counters to `say` at each interval, and stops it.
fn drive(
    device: &Device,
    plan: &Plan<'_>,
    args: &Args,
    files: &mut Diagnostics,
    mut say: impl FnMut(String),
) -> Result<Report> {
    let mut running = Running::start(device, plan, args, files)?;
    // A dead process cannot be asked, so its report has the last counts that were read.
    let mut threads = vec![Frames::default(); running.threads.len()];
    let outcome = (|| {
        let started = Instant::now();
        let mut due = args.interval;
        while !stop::is_due() && !running.threads.iter().all(Thread::is_finished) {
            running
                .wait_and_drain(stop::POLL_INTERVAL.min(args.interval))
                .inspect_err(|_| super::debug::dump_core(args, &running.program))?;
            let elapsed = started.elapsed();
            if elapsed >= due {
                due = elapsed.saturating_add(args.interval);
                threads = counts(&running)?;
                say(format!(
                    "{:>8.1} s  {}",
                    elapsed.as_secs_f64(),
                    Frames::total(&threads)
                ));
            }
        }
        running.unsteer();
        running.program.wait(DRAIN_TIME)?;
        threads = counts(&running)?;
        Ok(())
    })();
    let mut recorded = Recorded::default();
    let outcome = outcome.and(running.stop(&mut recorded));
    let mut report = Report::of_card(plan, threads, super::device_failure(outcome)?);
    report.backend = crate::simulated::backend(device.api());
    report.recorded = recorded;
    Ok(report)
}

fn counts(running: &Running) -> dpa_host::Result<Vec<Frames>> {
    let count = |thread: &Thread| thread.frames().map(|it| Frames::new(it.received, it.sent));
    running.threads.iter().map(count).collect()
}

/// The simulator stands in for the card: `drive` cannot tell them apart.
#[cfg(test)]
mod tests {
    use clap::Parser;
    use dpa_sim::Simulator;
    use serde_json::{Value, json};

    use super::*;

    #[derive(Parser)]
    struct RunCommand {
        #[command(flatten)]
        args: Args,
    }

    /// The report, and the lines said on the way. Five frames arrive after the first line.
    fn drive_with(flags: &str) -> (Value, Vec<String>) {
        let line = format!("run {flags} --device card --interval 0.000000001");
        let args = RunCommand::parse_from(line.split(' ')).args;
        let app = args.app.load().unwrap();
        let simulator = Simulator::default();
        let device = Device::open(simulator.api(), simulator.device_name()).unwrap();
        let mut lines = Vec::new();
        let say = |line| {
            if lines.is_empty() {
                (0..5).for_each(|_| simulator.offer(0, &[2; 64], Duration::ZERO).unwrap());
            }
            lines.push(line);
            simulator.run(Duration::from_millis(1));
        };
        let plan = Plan::new(&app, &args).unwrap();
        let report = drive(&device, &plan, &args, &mut Diagnostics::default(), say).unwrap();
        drop(device);
        assert!(simulator.live().is_empty(), "{:?}", simulator.live());
        (serde_json::to_value(report).unwrap(), lines)
    }

    #[test]
    fn counters_are_reported_until_the_threads_finish() {
        let (report, lines) = drive_with("generator --threads 2 --set count=5000");
        assert_eq!(
            (&report["backend"], &report["packets_out"]),
            (&json!("card"), &json!(10_000))
        );
        assert_eq!(report["threads"][1]["packets_out"], 5000);
        assert_eq!(report["error"], Value::Null);
        assert!(
            lines.len() > 1 && lines[1].contains(" s  0 frames in, "),
            "{lines:?}"
        );
    }

    #[test]
    fn the_death_of_the_process_ends_the_run_and_is_reported() {
        let (report, _) = drive_with("vxlan --headroom 0 --match all");
        assert!(
            report["error"]
                .as_str()
                .unwrap()
                .contains("50 bytes of headroom"),
            "{report}"
        );
    }
}
