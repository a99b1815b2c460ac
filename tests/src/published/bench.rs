//! A simulator with the timing model, and the threads of one experiment on it.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use dpa_host::{Affinity, HeapBuffer, HostBuffer, ThreadBuilder, ThreadConfig};
use dpa_sim::{Config, Estimate, Model, Progress, Side, Work};
use test_programs::published::Job;

use super::{Memory, Outcome, Point};
use crate::Rig;

pub(super) struct Bench {
    pub(super) rig: Rig,
    pub(super) point: Point,
    pub(super) is_pinned: bool,
}

/// A buffer in the heap or in host memory, by the address and key that a kernel needs.
pub(super) struct Buffer {
    pub(super) address: u64,
    pub(super) key: u64,
    _owner: Box<dyn std::any::Any>,
}

/// The estimate for the measured run, and the work that the threads did in it.
pub(super) struct Measured(pub(super) Estimate, Work);

impl Bench {
    pub(super) fn new(image: &str, point: &Point, model: &Model, burst: usize) -> Self {
        let mut config = Config::default();
        (config.model, config.burst) = (Some(model.clone()), burst);
        if point.memory == Memory::Host {
            config.side = Side::Host;
        }
        Self {
            rig: Rig::with(image, config),
            point: *point,
            is_pinned: true,
        }
    }

    pub(super) fn in_host_memory(&self) -> bool {
        self.point.memory != Memory::Heap
    }

    /// A zeroed buffer, in the point's kind of memory.
    pub(super) fn buffer(&self, bytes: u64) -> Result<Buffer> {
        let (process, bytes) = (self.rig.program.process(), bytes as usize);
        let (address, key, _owner): (_, _, Box<dyn std::any::Any>) = if self.in_host_memory() {
            let buffer = HostBuffer::<u8>::zeroed(process, bytes)?;
            (buffer.address(), buffer.key(), Box::new(buffer))
        } else {
            let buffer = HeapBuffer::<u8>::zeroed(process, bytes)?;
            let key = buffer.register()?;
            (buffer.address().0, key.id(), Box::new((key, buffer)))
        };
        Ok(Buffer {
            address,
            key: key.0.into(),
            _owner,
        })
    }

    pub(super) fn config(&self, index: u32) -> ThreadConfig {
        let mut config = ThreadConfig::default();
        config.affinity = match self.is_pinned {
            true => Affinity::Unit(index),
            false => Affinity::Any,
        };
        config
    }

    pub(super) fn thread(&self, handler: &str, index: u32) -> Result<ThreadBuilder> {
        Ok(self.rig.program.thread_with(handler, self.config(index))?)
    }

    /// Runs a job on each thread, and measures its second run. `job` also returns whatever must be
    /// kept alive for the thread.
    pub(super) fn run_jobs<K>(
        &self,
        mut job: impl FnMut(u32, &ThreadBuilder) -> Result<(Job, K)>,
    ) -> Result<Measured> {
        let (process, sim) = (self.rig.program.process(), &self.rig.sim);
        let mut go = HeapBuffer::<u64>::zeroed(process, 1)?;
        let done = HeapBuffer::<[u64; 8]>::zeroed(process, self.point.threads as usize)?;
        let mut builders = Vec::new();
        let mut kept = Vec::new();
        for index in 0..self.point.threads {
            let thread = self.thread("work", index)?;
            let (mut job, used) = job(index, &thread)?;
            job.go = go.address().0;
            job.done = done.address().0 + 64 * u64::from(index);
            builders.push(thread.bind("job", &job)?);
            kept.push(used);
        }
        let threads = builders.into_iter().map(ThreadBuilder::start);
        let _threads = threads.collect::<Result<Vec<_>, _>>()?;
        let mut run = |number| {
            go.write(0, &[number])?;
            while done.to_vec()?.iter().any(|done| done[0] != number) {
                let progress = sim.run(Duration::from_micros(100));
                sim.collect(|_| ());
                ensure!(progress != Progress::Died, "{:#?}", sim.findings());
            }
            Ok(())
        };
        run(1)?;
        self.measure(|| run(2))
    }

    pub(super) fn measure(&self, run: impl FnOnce() -> Result<()>) -> Result<Measured> {
        let sim = &self.rig.sim;
        let before = sim.stats().total;
        sim.restart_estimate();
        run()?;
        self.rig.program.check()?;
        let mut work = sim.stats().total;
        work.instructions -= before.instructions;
        work.loads -= before.loads;
        work.stores -= before.stores;
        work.taken_branches -= before.taken_branches;
        Ok(Measured(sim.estimate().context("no model")?, work))
    }
}

impl Measured {
    /// The outcome of a run of `steps` steps. `value` converts the seconds for one step to the
    /// point's unit.
    pub(super) fn per_step(&self, steps: u64, value: impl Fn(f64) -> f64) -> Outcome {
        let value = |seconds: f64| value(seconds / steps as f64);
        let [a, b] = self.0.seconds_range.map(value);
        Outcome {
            value: value(self.0.seconds),
            range: [a.min(b), a.max(b)],
            work: (self.1, steps),
        }
    }
}
