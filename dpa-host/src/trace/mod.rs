//! A timeline of a device program's `event!` and `span!` calls, as a file that
//! [Perfetto](https://ui.perfetto.dev) opens.
//!
//! ```no_run
//! use std::{fs::File, time::Duration};
//! use dpa_host::trace::TraceConfig;
//!
//! # fn record(program: &dpa_host::Program) -> Result<(), Box<dyn std::error::Error>> {
//! let trace = program.trace(File::create("trace.json")?, TraceConfig::default())?;
//! program.wait(Duration::from_secs(1))?;
//! println!("{} events", trace.finish()?.written);
//! # Ok(()) }
//! ```

mod control;
mod info;
mod writer;

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use dpa_abi::log::Channel;

pub(crate) use control::Control;
pub use info::Info;
pub(crate) use writer::Writer;

use crate::error::require;
use crate::{Error, Program, Result, lock};

/// Far longer than it takes to wake a thread and have it empty its ring.
const BACKLOG_LIMIT: Duration = Duration::from_secs(1);

/// The limits of a trace.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct TraceConfig {
    /// When the host falls behind, hold each thread back between activations, rather than let it
    /// overwrite its oldest records. By default, no. One activation must still fit in the ring.
    pub lossless: bool,
    /// How many records one activation or call can make without loss: a power of two, by default
    /// 1024. Each costs a thread 64 bytes of heap and 256 of host memory.
    ///
    /// It holds for threads that are made later, and for calls if nothing has run yet.
    pub ring: usize,
    /// The most to write; by default 1 GiB. Records beyond it are only counted.
    pub max_bytes: u64,
}

impl Default for TraceConfig {
    fn default() -> Self {
        Self {
            lossless: false,
            ring: 1024,
            max_bytes: 1 << 30,
        }
    }
}

/// What became of the events and spans.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// Those in the file.
    pub written: u64,
    /// Those that were overwritten because a ring was full. The file marks where.
    pub dropped: u64,
    /// Those that came after the file had reached its limit.
    pub over_limit: u64,
}

/// A trace that is being written. Dropping it [finishes](Self::finish) it.
#[derive(Debug)]
#[must_use = "dropping a trace finishes it"]
pub struct Trace {
    program: Program,
    open: bool,
}

impl Program {
    /// Starts tracing to `output`, in the JSON of the Trace Event Format. A program has one trace
    /// at a time.
    pub fn trace(&self, output: impl Write + Send + 'static, config: TraceConfig) -> Result<Trace> {
        let collector = self.collector();
        require!(
            lock(&collector.trace).is_none(),
            WrongState,
            "the program is already being traced"
        );
        let writer = Writer::new(Box::new(output), config.max_bytes)?;
        collector.set_depth(Channel::Trace, config.ring)?;
        *lock(&collector.trace) = Some(writer);
        collector.set_lossless(config.lossless);
        let trace = Trace {
            program: self.clone(),
            open: true,
        };
        trace.start()?;
        Ok(trace)
    }

    fn set_tracing(&self, tracing: bool) -> Result<()> {
        self.switch(|settings| settings.tracing = tracing)
    }
}

impl Trace {
    /// Stops recording, so that each call again costs only a test. What was recorded still arrives.
    pub fn stop(&self) -> Result<()> {
        self.program.set_tracing(false)
    }

    /// Records again, after [`stop`](Self::stop).
    pub fn start(&self) -> Result<()> {
        self.program.set_tracing(true)
    }

    /// Writes out the records that have reached the host.
    ///
    /// It fails if any write has, after which records are discarded. Call it now and then to learn of
    /// a full disk before [`finish`](Self::finish).
    pub fn flush(&self) -> Result<()> {
        lock(&self.program.collector().trace)
            .as_mut()
            .map_or(Ok(()), Writer::flush)
    }

    /// What it has allocated and used so far.
    pub fn info(&self) -> Info {
        self.program.trace_info()
    }

    /// Lets a shell write `start`, `stop` or `info` to the FIFO at `path`. Commands are obeyed during
    /// [`Program::wait`], and `reply` gets a line for each: the [`Info`], or what was wrong.
    ///
    /// If there is no such file, it is made for this user alone, and removed when the trace ends.
    ///
    /// ```no_run
    /// # fn control(trace: &dpa_host::trace::Trace) -> dpa_host::Result<()> {
    /// trace.stop()?;
    /// trace.control_from("tracer", |line| eprintln!("trace: {line}"))?;
    /// # Ok(()) }
    /// ```
    pub fn control_from(
        &self,
        path: impl AsRef<Path>,
        reply: impl FnMut(&str) + Send + 'static,
    ) -> Result<()> {
        let mut control = lock(&self.program.collector().trace_control);
        require!(
            control.is_none(),
            WrongState,
            "the trace already has a FIFO"
        );
        *control = Some(Control::open(path.as_ref(), Box::new(reply))?);
        Ok(())
    }

    /// Stops, fetches what threads still hold, and completes the file. It does so after a crash
    /// too, which is no error here.
    pub fn finish(mut self) -> Result<Summary> {
        self.close()
    }

    fn close(&mut self) -> Result<Summary> {
        self.open = false;
        let (program, collector) = (&self.program, self.program.collector());
        *lock(&collector.trace_control) = None;
        collector.trace_control.clear_poison();
        let fetched = self.stop().and_then(|()| {
            let done = || Ok((!collector.has_trace_backlog()).then_some(()));
            program.wait_for("the rest of the trace", BACKLOG_LIMIT, done)?;
            program.check()
        });
        collector.set_lossless(false);
        let writer = lock(&collector.trace).take();
        let summary = writer.map_or(Ok(Summary::default()), Writer::finish)?;
        match fetched {
            Ok(()) | Err(Error::Crashed(_)) => Ok(summary),
            Err(error) => Err(error),
        }
    }
}

impl Drop for Trace {
    fn drop(&mut self) {
        if self.open
            && let Err(error) = self.close()
        {
            log::warn!("the trace is incomplete: {error}");
        }
    }
}
