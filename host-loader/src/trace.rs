//! `--trace`: the device program's events and spans, in a file for Perfetto.

use std::path::PathBuf;

use anyhow::{Context, Result};
use dpa_host::Program;
use dpa_host::trace::{Trace, TraceConfig};

use crate::{stop, stream};

#[derive(clap::Args)]
#[command(next_help_heading = "Logs and traces")]
pub(crate) struct TraceArgs {
    /// Write the program's events and spans here, for https://ui.perfetto.dev
    #[arg(long, value_name = "FILE")]
    pub(crate) trace: Option<PathBuf>,
    /// Hold a thread back between activations, rather than drop its events
    #[arg(long, requires = "trace")]
    trace_lossless: bool,
    /// How many events one activation can make without loss: a power of two
    #[arg(long, value_name = "N", requires = "trace", default_value_t = TraceConfig::default().ring)]
    trace_ring: usize,
    /// The most that the trace may take
    #[arg(long, value_name = "BYTES", requires = "trace", default_value_t = TraceConfig::default().max_bytes)]
    trace_limit: u64,
    /// Take the commands start, stop and info from this FIFO, which is made if need be
    #[arg(long, value_name = "FIFO", requires = "trace")]
    pub(crate) trace_control: Option<PathBuf>,
    /// Record nothing until the command start comes
    #[arg(long, requires = "trace_control")]
    trace_stopped: bool,
}

impl TraceArgs {
    /// To be called before the program runs anything.
    pub(crate) fn start(&self, program: &Program, file: stream::Writer) -> Result<Trace> {
        let mut config = TraceConfig::default();
        config.lossless = self.trace_lossless;
        config.ring = self.trace_ring;
        config.max_bytes = self.trace_limit;
        let trace = program
            .trace(file, config)
            .context("bad --trace-ring or --trace-limit")?;
        if self.trace_stopped {
            trace.stop()?;
        }
        if let Some(fifo) = &self.trace_control {
            let reply = |line: &str| crate::terminal::err(format!("trace: {line}"));
            trace
                .control_from(fifo, reply)
                .context("bad --trace-control")?;
        }
        Ok(trace)
    }
}

/// Stops the run if the file cannot be written, and then gives `None`. Other errors are the device's.
pub(crate) fn stop_on_write_error<T>(outcome: dpa_host::Result<T>) -> dpa_host::Result<Option<T>> {
    match outcome {
        Err(dpa_host::Error::System { cause, .. }) => {
            Ok(stop::on_error(Err(cause).context("cannot write the trace")))
        }
        other => other.map(Some),
    }
}
