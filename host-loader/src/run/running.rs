//! A program with its threads started and its traffic steered.

use std::io::Write;

use anyhow::{Context, Result};
use dpa_host::logs::Report;
use dpa_host::trace::{Trace, TraceConfig};
use dpa_host::{Device, Program, ReceiveQueue, Thread};
use log::Level;

use super::args::Args;
use super::files::Diagnostics;
use super::plan::Plan;
use crate::terminal::{self, BAD, DIM, WARN};
use crate::text::count;

pub(super) struct Running {
    pub(super) threads: Vec<Thread>,
    /// After the threads, so that it is dropped after they have recorded their last.
    trace: Option<Trace>,
    pub(super) program: Program,
}

impl Running {
    pub(super) fn start(
        device: &Device,
        plan: &Plan<'_>,
        args: &Args,
        files: &mut Diagnostics,
    ) -> Result<Self> {
        let program =
            Program::load(device, &plan.app.image).with_context(|| plan.app.name.clone())?;
        program.logs().deliver_to(show_message)?;
        for (stream, level) in &args.log {
            match stream {
                Some(stream) => program.logs().set_stream_level(stream, *level),
                None => program.logs().set_level(*level),
            }?;
        }
        let mut config = TraceConfig::default();
        config.lossless = args.trace_lossless;
        let trace = files
            .trace
            .take()
            .map(|file| program.trace(file, config))
            .transpose()?;

        let threads = (0..args.ports.threads)
            .map(|_| plan.thread(&program))
            .collect::<Result<_, _>>()?;
        let this = Self {
            threads,
            trace,
            program,
        };
        if plan.receives {
            dpa_host::spread(
                &args.ports.frames.clone().unwrap_or_default(),
                args.ports.spread(),
                this.queues(),
            )?;
        }
        if let Some(mut file) = files.steering.take() {
            file.write_all(device.dump_steering()?.as_bytes())
                .context("cannot write the steering dump")?;
        }
        Ok(this)
    }

    fn queues(&self) -> impl Iterator<Item = &ReceiveQueue> {
        self.threads.iter().flat_map(Thread::receive_queues)
    }

    /// Gives the traffic back to the kernel.
    pub(super) fn unsteer(&self) {
        self.queues().for_each(ReceiveQueue::clear_rules);
    }

    /// Stops every thread, and tells of a crash or of the first thread that would not stop.
    pub(super) fn stop(self) -> Result<()> {
        self.program.check()?;
        self.unsteer();
        self.threads.into_iter().try_for_each(Thread::stop)?;
        if let Some(summary) = self.trace.map(Trace::finish).transpose()? {
            for (lost, why) in [
                (summary.dropped, "try --trace-lossless"),
                (summary.over_limit, "it is full"),
            ] {
                if lost > 0 {
                    terminal::note(&format!("the trace lacks {}: {why}", count(lost, "event")));
                }
            }
        }
        Ok(self.program.check()?)
    }
}

fn show_message(report: &Report<'_>) {
    match report {
        Report::Message(message) => {
            let style = match message.level {
                Level::Error => BAD,
                Level::Warn => WARN,
                _ => DIM,
            };
            let (level, origin, text) = (
                message.level.as_str().to_lowercase(),
                message.origin,
                message.text,
            );
            let (file, line) = (message.file, message.line);
            terminal::err(format_args!(
                "{style}{level}:{style:#} {origin}: {text} {DIM}({file}:{line}){DIM:#}"
            ));
        }
        Report::Dropped {
            origin,
            count: lost,
            ..
        } => {
            terminal::note(&format!(
                "{origin} lost {} to a full log ring",
                count(*lost, "message")
            ));
        }
        _ => {}
    }
}
