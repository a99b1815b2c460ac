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

/// The virtual time between polls of the source, the signals and the logs: 20,000 instructions.
const QUANTUM: Duration = Duration::from_millis(1);

pub(super) struct Pump<'a> {
    simulator: &'a Simulator,
    source: &'a mut dyn Source,
    output: Option<&'a mut Output>,
    console: &'a mut Console,
    /// The time of a frame that the wire had no room for. Its bytes are in `pending_bytes`.
    pending: Option<Duration>,
    pending_bytes: Vec<u8>,
    offered: u64,
    /// Whether frames arrive when their timestamps say.
    is_timed: bool,
    linger: Duration,
    /// Whether the run ended while threads still polled or waited for timers.
    pub(super) linger_expired: bool,
    /// Whether a request to stop came before the run had ended by itself.
    pub(super) cut_short: bool,
}

/// Why feeding paused.
#[derive(PartialEq)]
enum FeedState {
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
            pending: None,
            pending_bytes: Vec::new(),
            offered: 0,
            is_timed: wire.replay || wire.rate.is_some(),
            linger: wire.linger,
            linger_expired: false,
            cut_short: false,
        }
    }

    /// Runs a program that receives, until the source has ended and every frame has been dealt with.
    pub(super) fn run_receiver(&mut self, running: &mut Running) -> Result<()> {
        let (mut state, mut stopped_at) = (FeedState::SourceIdle, None);
        loop {
            if self.check_stop() {
                state = FeedState::SourceEnded;
                let now = self.simulator.now();
                // Frames that are due later, or that a handler holds, could take any time.
                if now - *stopped_at.get_or_insert(now) > self.linger {
                    self.linger_expired = self.simulator.rests_for().is_some()
                        && self.simulator.stats().frames_in == self.offered;
                    return self
                        .run_out_activation(running, Progress::Working)
                        .map(drop);
                }
            } else if state != FeedState::SourceEnded {
                state = self.feed()?;
                // A request to stop also ends a pipe or a TAP device's frames.
                self.check_stop();
            }
            let mut progress = match self.simulator.rests_for().unwrap_or(stop::POLL_INTERVAL) {
                idle_time
                    if state == FeedState::SourceIdle
                        && self.source.is_live()
                        && !idle_time.is_zero() =>
                {
                    self.wait_for_source(running, idle_time)?
                }
                // Hold virtual time still, or a slow pipe would make its next frame late.
                _ if state == FeedState::SourceIdle
                    && self.is_timed
                    && self.simulator.stats().frames_in == self.offered =>
                {
                    Progress::Working
                }
                _ => self.step(running)?,
            };
            if progress == Progress::Stalled
                || progress == Progress::Drained && state == FeedState::SourceEnded
            {
                progress = self.run_out_activation(running, progress)?;
            }
            match (progress, &state) {
                (Progress::Died, _) => return Ok(()),
                (
                    Progress::Idle | Progress::Drained | Progress::Stalled,
                    FeedState::SourceEnded,
                ) => {
                    self.linger_expired = progress == Progress::Drained;
                    self.simulator.report_stalls();
                    return Ok(());
                }
                (Progress::Stalled, _) => {
                    self.simulator.report_stalls();
                    if !self.simulator.findings().is_empty() {
                        return Ok(());
                    }
                }
                (_, FeedState::SourceIdle) => self.with_output(Output::flush),
                _ => {}
            }
            self.console
                .progress(self.source.progress(), self.offered, "frames in");
        }
    }

    /// Runs a program that does not receive, until nothing is left running.
    pub(super) fn run_sender(&mut self, running: &mut Running) -> Result<()> {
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

    fn feed(&mut self) -> Result<FeedState> {
        let offer = if self.is_timed {
            Simulator::replay
        } else {
            Simulator::offer
        };
        if let Some(time) = self.pending {
            if offer(self.simulator, 0, &self.pending_bytes, time).is_err() {
                return Ok(FeedState::WireFull);
            }
            self.pending = None;
        }
        loop {
            let Frame { time, bytes } = match self.source.next()? {
                Next::Frame(frame) => frame,
                Next::Idle => return Ok(FeedState::SourceIdle),
                Next::End => return Ok(FeedState::SourceEnded),
            };
            self.offered += 1;
            self.console.frame(Direction::In, bytes);
            if offer(self.simulator, 0, bytes, time).is_err() {
                self.pending = Some(time);
                bytes.clone_into(&mut self.pending_bytes);
                return Ok(FeedState::WireFull);
            }
        }
    }

    fn step(&mut self, running: &mut Running) -> Result<Progress> {
        self.after_step(running, self.simulator.step(QUANTUM))
    }

    /// Waits for a live source, and lets as much virtual time pass, so that timers keep real time.
    fn wait_for_source(&mut self, running: &mut Running, idle_time: Duration) -> Result<Progress> {
        let began = Instant::now();
        self.source.wait(idle_time.min(stop::POLL_INTERVAL))?;
        self.after_step(running, self.simulator.run(began.elapsed()))
    }

    /// Drains the rings and collects the sent frames. Draining may wake a thread, which changes `progress`.
    fn after_step(&mut self, running: &mut Running, progress: Progress) -> Result<Progress> {
        let ran_until = self.simulator.now();
        running.wait_and_drain(Duration::ZERO)?;
        self.collect();
        let woke_a_thread = self.simulator.now() != ran_until;
        Ok(if woke_a_thread {
            Progress::Working
        } else {
            progress
        })
    }

    /// Runs until a new activation begins or nothing runs, which distinguishes a polling thread from a slow or
    /// stuck one. A stuck thread trips the watchdog, whose finding says where it is.
    fn run_out_activation(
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
