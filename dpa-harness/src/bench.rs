//! One seed's simulator, with the program loaded.

use std::cell::Cell;
use std::time::Duration;

use dpa_host::{Device, Program};
use dpa_sim::{Progress, SentFrame, Simulator};

use crate::traffic::Arrival;
use crate::{BoxError, Error, Failure, Harness, Result, Traffic};

/// The virtual time between polls of the logs.
const QUANTUM: Duration = Duration::from_millis(1);

/// What a [test](Harness::run) is given: a new simulator, with the program loaded on its first device.
#[derive(Debug)]
pub struct Bench<'a> {
    program: Program,
    devices: Vec<Device>,
    checker: Checker<'a>,
    /// The virtual time at which the first timed frame came, and its timestamp. The simulator times
    /// later frames from that pair.
    epoch: Cell<Option<(Duration, Duration)>>,
}

/// A frame that came out.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sent {
    /// The frame, without its FCS.
    pub bytes: Vec<u8>,
    /// When it left, in virtual time since the feeding began.
    pub time: Duration,
    /// The index of the device that sent it.
    pub device: usize,
}

/// Turns findings into a [`Failure`]. It outlives the program, so that it sees those of teardown too.
#[derive(Clone, Debug)]
pub(crate) struct Checker<'a> {
    pub(crate) harness: &'a Harness,
    pub(crate) simulator: Simulator,
    pub(crate) seed: u64,
}

impl Checker<'_> {
    pub(crate) fn failure(&self, cause: Option<BoxError>) -> Failure {
        let mut findings = self.simulator.findings();
        findings.retain(|finding| finding.fatal || !self.harness.allowed.contains(&finding.code));
        Failure {
            seed: self.seed,
            cause,
            findings,
        }
    }

    /// Passes `outcome` on if it is a success and nothing has been found.
    pub(crate) fn check<T>(&self, outcome: Result<T, BoxError>) -> Result<T> {
        match outcome.map_err(|error| error.downcast::<Error>()) {
            Err(Ok(own)) => Err(*own),
            Err(Err(cause)) => Err(Error::Failed(self.failure(Some(cause)))),
            Ok(value) => match self.failure(None) {
                failure if failure.findings.is_empty() => Ok(value),
                failure => Err(Error::Failed(failure)),
            },
        }
    }
}

impl<'a> Bench<'a> {
    pub(crate) fn load(checker: Checker<'a>) -> dpa_host::Result<Self> {
        let simulator = &checker.simulator;
        let open = |name: &String| Device::open(simulator.api(), name);
        let devices: Vec<_> =
            (simulator.device_names().iter().map(open)).collect::<Result<_, _>>()?;
        Ok(Self {
            program: Program::load(&devices[0], &checker.harness.image)?,
            devices,
            checker,
            epoch: Cell::default(),
        })
    }

    /// The program. Nothing of it runs until the test starts it.
    pub fn program(&self) -> &Program {
        &self.program
    }

    /// Every device, by index.
    pub fn devices(&self) -> &[Device] {
        &self.devices
    }

    /// The simulator, for its counts and its clock.
    pub fn simulator(&self) -> &Simulator {
        &self.checker.simulator
    }

    /// This run's seed.
    pub fn seed(&self) -> u64 {
        self.checker.seed
    }

    /// As [`feed`](Self::feed), and gives only the bytes.
    pub fn exchange(&self, traffic: impl Into<Traffic>) -> Result<Vec<Vec<u8>>> {
        Ok(Vec::from_iter(
            self.feed(traffic)?.into_iter().map(|sent| sent.bytes),
        ))
    }

    /// Puts `traffic` on the wires, runs until it has been dealt with, and gives the frames that have
    /// come out since the last time. Logs arrive meanwhile. A crash or a finding is an error.
    pub fn feed(&self, traffic: impl Into<Traffic>) -> Result<Vec<Sent>> {
        let arrivals = traffic.into().arrivals;
        let devices = self.devices.len();
        if let Some(misdirected) = arrivals.iter().find(|it| it.device >= devices) {
            let device = misdirected.device;
            return Err(Error::NoSuchDevice { device, devices });
        }
        let (mut sent, began) = (Vec::new(), self.simulator().now());
        let mut on_sent = |frame: SentFrame<'_>| {
            sent.push(Sent {
                bytes: frame.bytes.to_vec(),
                time: frame.left.saturating_sub(began),
                device: frame.device,
            });
        };
        let outcome = self.pump(&arrivals, &mut on_sent);
        self.checker.check(outcome.map(|()| sent))
    }

    fn pump(
        &self,
        arrivals: &[Arrival],
        on_sent: &mut impl FnMut(SentFrame<'_>),
    ) -> Result<(), BoxError> {
        let simulator = self.simulator();
        let restamp = self.restamping(arrivals);
        let offer = |arrival: &Arrival| match arrival.is_timed {
            true => simulator.replay(arrival.device, &arrival.bytes, restamp(arrival.time)),
            false => simulator.offer(arrival.device, &arrival.bytes, arrival.time),
        };
        let mut waiting = arrivals.iter().peekable();
        loop {
            while waiting.next_if(|arrival| offer(arrival).is_ok()).is_some() {}
            let progress = self.step(on_sent)?;
            let has_ended = progress != Progress::Working && waiting.peek().is_none();
            if has_ended || progress == Progress::Stalled {
                self.run_out_activation(on_sent)?;
                simulator.report_stalls();
                self.checker.check(Ok(()))?;
                if has_ended {
                    return Ok(());
                }
            }
        }
    }

    /// Moves timestamps so that the first of these frames is due now, even if an earlier feed set the epoch.
    fn restamping(&self, arrivals: &[Arrival]) -> impl Fn(Duration) -> Duration + use<> {
        let now = self.simulator().now();
        let first = arrivals.iter().find(|it| it.is_timed).map(|it| it.time);
        self.epoch
            .set(self.epoch.get().or(first.map(|first| (now, first))));
        let (then, stamp) = self.epoch.get().unwrap_or_default();
        let start = stamp.saturating_add(now - then);
        move |time| start.saturating_add(time.saturating_sub(first.unwrap_or_default()))
    }

    fn step(&self, on_sent: &mut impl FnMut(SentFrame<'_>)) -> Result<Progress, BoxError> {
        let simulator = self.simulator();
        let (progress, ran_until) = (simulator.step(QUANTUM), simulator.now());
        // This drains the logs, and wakes any thread that was blocked on a full ring.
        self.program.wait(Duration::ZERO)?;
        simulator.collect(on_sent);
        match progress {
            Progress::Died => Err("a device process of the test's own has died".into()),
            _ if simulator.now() != ran_until => Ok(Progress::Working),
            _ => Ok(progress),
        }
    }

    /// Runs until an activation begins or nothing runs, so that a stuck thread trips the watchdog.
    fn run_out_activation(&self, on_sent: &mut impl FnMut(SentFrame<'_>)) -> Result<(), BoxError> {
        let simulator = self.simulator();
        let activations = || simulator.stats().total.activations;
        let (before, mut instructions) = (activations(), None);
        let (start, time_limit) = (simulator.now(), simulator.patience());
        while simulator.rests_for() == Some(Duration::ZERO)
            && activations() == before
            && time_limit.is_none_or(|time| simulator.now() - start < time)
        {
            let retired = Some(simulator.stats().total.instructions);
            if std::mem::replace(&mut instructions, retired) == retired {
                break;
            }
            self.step(on_sent)?;
        }
        Ok(())
    }
}
