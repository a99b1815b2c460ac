//! Moves frames from a source onto the simulated wire, and from there to the output.

use std::time::{Duration, Instant};

use anyhow::Result;
use dpa_sim::{Progress, Simulator};

use super::args::Simulation;
use super::console::{Console, Direction};
use super::running::Running;
use crate::stop;
use crate::wire::output::Output;
use crate::wire::{Frame, Next, Source};

/// The virtual time between looks at the source, the signals and the logs: 20,000 instructions.
const QUANTUM: Duration = Duration::from_millis(1);

pub(super) struct Pump<'a> {
    simulator: &'a Simulator,
    source: &'a mut dyn Source,
    output: Option<&'a mut Output>,
    console: &'a mut Console,
    /// The time of a frame that the wire had no room for. Its bytes are in `held_bytes`.
    held: Option<Duration>,
    held_bytes: Vec<u8>,
    offered: u64,
    /// Whether frames arrive when their timestamps say.
    is_timed: bool,
    linger: Duration,
    /// Whether the run ended with threads that had not come to rest.
    pub(super) gave_up: bool,
    /// Whether a request to stop came before the run had ended by itself.
    pub(super) cut_short: bool,
}

/// Why feeding paused.
#[derive(PartialEq)]
enum Fed {
    WireFull,
    SourceIdle,
    SourceEnded,
}

impl<'a> Pump<'a> {
    pub(super) fn new(
        simulator: &'a Simulator,
        wire: &Simulation,
        source: &'a mut dyn Source,
        output: Option<&'a mut Output>,
        console: &'a mut Console,
    ) -> Self {
        Self {
            simulator,
            source,
            output,
            console,
            held: None,
            held_bytes: Vec::new(),
            offered: 0,
            is_timed: wire.replay || wire.rate.is_some(),
            linger: wire.linger,
            gave_up: false,
            cut_short: false,
        }
    }

    /// Runs a program that receives, until the source has ended and every frame has been dealt with.
    pub(super) fn serve(&mut self, running: &mut Running) -> Result<()> {
        let (mut fed, mut stopped_at) = (Fed::SourceIdle, None);
        loop {
            if self.check_stop() {
                fed = Fed::SourceEnded;
                let now = self.simulator.now();
                // Frames that are due later, or that a handler holds, could take any time.
                if now - *stopped_at.get_or_insert(now) > self.linger {
                    self.gave_up = self.simulator.rests_for().is_some()
                        && self.simulator.stats().frames_in == self.offered;
                    return self
                        .outlast_activation(running, Progress::Working)
                        .map(drop);
                }
            } else if fed != Fed::SourceEnded {
                fed = self.feed()?;
                // A request to stop also ends a pipe or a TAP device's frames.
                self.check_stop();
            }
            let mut progress = match self.simulator.rests_for().unwrap_or(stop::TICK) {
                rest if fed == Fed::SourceIdle && self.source.is_live() && !rest.is_zero() => {
                    self.doze(running, rest)?
                }
                // Or a slow pipe would make its next frame late.
                _ if fed == Fed::SourceIdle
                    && self.is_timed
                    && self.simulator.stats().frames_in == self.offered =>
                {
                    Progress::Working
                }
                _ => self.step(running)?,
            };
            if progress == Progress::Stalled
                || progress == Progress::Drained && fed == Fed::SourceEnded
            {
                progress = self.outlast_activation(running, progress)?;
            }
            match (progress, &fed) {
                (Progress::Died, _) => return Ok(()),
                (Progress::Idle | Progress::Drained | Progress::Stalled, Fed::SourceEnded) => {
                    self.gave_up = progress == Progress::Drained;
                    self.simulator.report_stalls();
                    return Ok(());
                }
                (Progress::Stalled, _) => {
                    self.simulator.report_stalls();
                    if !self.simulator.findings().is_empty() {
                        return Ok(());
                    }
                }
                (_, Fed::SourceIdle) => self.with_output(Output::flush),
                _ => {}
            }
            self.console
                .progress(self.source.progress(), self.offered, "frames in");
        }
    }

    /// Runs a program that does not receive, until nothing is left running.
    pub(super) fn watch(&mut self, running: &mut Running) -> Result<()> {
        while !self.check_stop() && !matches!(self.step(running)?, Progress::Idle | Progress::Died)
        {
            self.console
                .progress(None, self.simulator.stats().frames_out, "frames out");
        }
        Ok(())
    }

    /// Passes on what has been sent since the last time.
    pub(super) fn collect(&mut self) {
        self.simulator.collect(|sent| {
            self.deliver(Frame {
                time: sent.timestamp,
                bytes: sent.bytes,
            });
        });
    }

    /// Whether the run should stop. If so, it counts as cut short.
    fn check_stop(&mut self) -> bool {
        self.cut_short |= stop::is_due() || self.output.as_deref().is_some_and(Output::reader_left);
        self.cut_short
    }

    #[inline]
    fn with_output(&mut self, action: impl FnOnce(&mut Output) -> Result<()>) {
        if let Some(output) = &mut self.output
            && stop::on_error(action(output)).is_none()
        {
            self.output = None;
        }
    }

    fn feed(&mut self) -> Result<Fed> {
        let offer = if self.is_timed {
            Simulator::replay
        } else {
            Simulator::offer
        };
        if let Some(time) = self.held {
            if offer(self.simulator, 0, &self.held_bytes, time).is_err() {
                return Ok(Fed::WireFull);
            }
            self.held = None;
        }
        loop {
            let Frame { time, bytes } = match self.source.next()? {
                Next::Frame(frame) => frame,
                Next::Idle => return Ok(Fed::SourceIdle),
                Next::End => return Ok(Fed::SourceEnded),
            };
            self.offered += 1;
            self.console.frame(Direction::In, bytes);
            if offer(self.simulator, 0, bytes, time).is_err() {
                self.held = Some(time);
                bytes.clone_into(&mut self.held_bytes);
                return Ok(Fed::WireFull);
            }
        }
    }

    fn step(&mut self, running: &mut Running) -> Result<Progress> {
        self.tend(running, self.simulator.step(QUANTUM))
    }

    /// Waits for a live source, and lets as much virtual time pass, so that timers keep real time.
    fn doze(&mut self, running: &mut Running, rest: Duration) -> Result<Progress> {
        let began = Instant::now();
        self.source.wait(rest.min(stop::TICK))?;
        self.tend(running, self.simulator.run(began.elapsed()))
    }

    fn tend(&mut self, running: &mut Running, progress: Progress) -> Result<Progress> {
        let ran_until = self.simulator.now();
        running.tend(Duration::ZERO)?;
        self.collect();
        let woke_one = self.simulator.now() != ran_until;
        Ok(if woke_one {
            Progress::Working
        } else {
            progress
        })
    }

    /// Tells a thread that polls from one that is slow or stuck, by running on until some activation begins or
    /// nothing runs. A stuck one then meets the watchdog, whose finding says where it is.
    fn outlast_activation(
        &mut self,
        running: &mut Running,
        mut progress: Progress,
    ) -> Result<Progress> {
        let simulator = self.simulator;
        let before = simulator.stats().total;
        let (start, mut instructions) = (simulator.now(), None);
        loop {
            let has_waited = |patience| simulator.now() - start >= patience;
            if simulator
                .patience()
                .is_some_and(|time| has_waited(time) || self.check_stop())
            {
                return Ok(progress);
            }
            let now = simulator.stats().total;
            let nothing_ran = instructions.replace(now.instructions) == Some(now.instructions);
            if nothing_ran || now.activations != before.activations || progress == Progress::Died {
                return Ok(progress);
            }
            progress = self.step(running)?;
        }
    }

    #[inline]
    fn deliver(&mut self, frame: Frame<'_>) {
        self.console.frame(Direction::Out, frame.bytes);
        stop::on_error(self.source.answer(frame.bytes));
        self.with_output(|output| output.write(frame));
    }
}
