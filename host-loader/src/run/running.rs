//! A program with its threads started and its traffic steered.

use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result};
use dpa_host::trace::Trace;
use dpa_host::{Device, Program, ReceiveQueue, Thread};

use super::args::Args;
use super::files::Diagnostics;
use super::memory::Memory;
use super::plan::Plan;
use super::recorded::{Recorded, TraceRings};
use crate::trace::stop_on_write_error;

pub(super) struct Running {
    pub(super) threads: Vec<Thread>,
    /// Declared after the threads, so that it is dropped after their last events.
    trace: Option<Trace>,
    memory: Memory,
    _left_to_kernel: Vec<dpa_host::KernelRule>,
    pub(super) program: Program,
}

impl Running {
    pub(super) fn start(
        device: &Device,
        plan: &Plan<'_>,
        args: &Args,
        files: &mut Diagnostics,
    ) -> Result<Self> {
        let affinities = args.resources.affinities(device.api(), &plan.handler)?;
        let program = Program::load_with(device, &plan.app.image, &plan.load)
            .with_context(|| plan.app.name.clone())?;
        args.heap.apply(&program)?;
        args.logs.apply(&program)?;
        let trace = files
            .trace
            .take()
            .map(|file| args.trace.start(&program, file))
            .transpose()?;

        let mut memory = Memory::default();
        let threads = plan
            .threads(&program, &affinities, &mut memory)
            .inspect_err(|_| super::debug::dump_core(args, &program))?;
        let this = Self {
            threads,
            trace,
            memory,
            program,
            _left_to_kernel: args
                .ports
                .leave
                .iter()
                .map(|frames| device.leave_to_kernel(frames))
                .collect::<Result<_, _>>()?,
        };
        if plan.receives && plan.model.is_some() {
            // Let the threads finish starting, or the estimate would charge their start-up to the first frames.
            this.program.wait(Duration::from_micros(200))?;
        }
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

    /// Waits for `time`, empties every ring to the host, and wakes any thread that was blocked on a full ring.
    pub(super) fn wait_and_drain(&mut self, time: Duration) -> dpa_host::Result<()> {
        self.program.wait(time)?;
        if let Some(trace) = &self.trace {
            stop_on_write_error(trace.flush())?;
        }
        self.memory.drain()
    }

    /// Gives the traffic back to the kernel.
    pub(super) fn unsteer(&self) {
        self.queues().for_each(ReceiveQueue::clear_rules);
    }

    /// Stops every thread, and returns a crash, or the first failure to stop one.
    /// `recorded` is filled in even then.
    pub(super) fn stop(mut self, recorded: &mut Recorded) -> Result<()> {
        // Measured first, since stopping a thread frees its rings.
        let allocated = self.trace.as_ref().map(Trace::info);
        let stopped = self.program.check().and_then(|()| {
            self.unsteer();
            self.threads.drain(..).try_for_each(Thread::stop)
        });
        let stopped = stopped.and(self.memory.drain());
        let used = self.trace.as_ref().map(Trace::info);
        let trace = stop_on_write_error(self.trace.map(Trace::finish).transpose())?.flatten();
        *recorded = Recorded::new(self.program.logs().counts(), trace, self.memory.messages);
        recorded.trace_rings = allocated.zip(used).map(TraceRings::new);
        Ok(stopped.and_then(|()| self.program.check())?)
    }
}
