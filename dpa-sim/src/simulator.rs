//! What only a simulator can do: feed the wires, step, and say what it saw.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use flexio_sys::Api;

use crate::clock;
use crate::config::{Config, ConfigError};
use crate::finding::{Code, Finding};
use crate::library::{FaultInjection, Instance};
use crate::machine::{Halt, Machine};
use crate::model::Estimate;
use crate::nic::Frame;
use crate::profile::Profile;
use crate::stats::{Live, QueuePairSettings, Stats, Timing};

/// How many frames a wire holds. It is a multiple of every usual burst, so that no burst is cut
/// short.
const WIRE_FRAMES: usize = 4096;
const WIRE_BYTES: usize = 8 << 20;
/// How long a wire waits for a buffer while threads run.
const STALL_TIME: u64 = clock::SECOND;
/// The steps in which [`Simulator::settle`] runs.
const QUANTUM: Duration = Duration::from_millis(1);

/// One simulated card, and the libraries that drive it.
///
/// The card runs only inside [`run`](Self::run), [`settle`](Self::settle), and the C calls that wait
/// for it. Clones are the same card. It lasts until they and all its C objects are gone.
///
/// ```
/// let simulator = dpa_sim::Simulator::default();
/// // Open `simulator.device_name()` through `simulator.api()` and start a handler here.
///
/// let sent = simulator.exchange([[0xff; 64]; 3]);
/// assert_eq!((simulator.stats().frames_in, sent.len()), (3, 0));
/// assert!(simulator.live().is_empty());
/// ```
#[derive(Clone)]
pub struct Simulator {
    instance: Arc<Instance>,
    /// The physical functions, and then the scalable ones.
    names: Arc<[String]>,
    devices: usize,
}

/// How things stand after [`Simulator::run`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Progress {
    /// Frames are still on a wire or being worked on, or sent frames must be collected.
    Working,
    /// The wires are empty, and threads that poll or wait for timers have been given time to
    /// finish: briefly if they have sent as many frames as they took, and otherwise
    /// [`Config::linger`].
    Drained,
    /// The wires are empty and nothing runs.
    Idle,
    /// A wire waits for a buffer, and no thread is about to post one.
    Stalled,
    /// A device process has died.
    Died,
}

/// A frame that the card put on a wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SentFrame<'a> {
    /// The frame, without its FCS.
    pub bytes: &'a [u8],
    /// A frame that is sent from its receive buffer, by the activation that took it, keeps its
    /// timestamp. Any other has the time at which it left, counted on from the first frame's.
    pub timestamp: Duration,
    /// The virtual time at which it left.
    pub left: Duration,
    /// The index of the device that sent it.
    pub device: usize,
}

/// A wire holds all that it can. Run the simulator, and offer the frame again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the simulated wire is full")]
#[non_exhaustive]
pub struct WireFull;

impl Simulator {
    /// Makes a card, whose devices `ibv_get_device_list` lists from now on.
    pub fn new(config: Config) -> Result<Self, ConfigError> {
        config.check()?;
        let devices = config.devices;
        let instance = Instance::new(config);
        instance.make_current();
        let names = instance
            .lock()
            .device_names
            .iter()
            .map(|name| name.to_string_lossy().into_owned())
            .collect();
        Ok(Self {
            instance,
            names,
            devices,
        })
    }

    /// The C functions. All simulators share them: a call finds its card by its handles.
    ///
    /// A call that has no handle, such as `flexio_app_create`, counts for the simulator that the
    /// calling thread last made, used, or asked for this table.
    pub fn api(&self) -> &'static Api {
        static API: std::sync::LazyLock<Api> = std::sync::LazyLock::new(crate::capi::api);
        self.instance.make_current();
        &API
    }

    /// The name of the first device.
    pub fn device_name(&self) -> &str {
        &self.names[0]
    }

    /// The names of all physical functions, by index.
    pub fn device_names(&self) -> &[String] {
        &self.names[..self.devices]
    }

    /// The names of the scalable functions, which the Arm side has: one of each device in turn.
    pub fn scalable_function_names(&self) -> &[String] {
        &self.names[self.devices..]
    }

    /// A device's own MAC address.
    ///
    /// # Panics
    /// If there is no such device.
    pub fn mac(&self, device: usize) -> [u8; 6] {
        self.with(|machine| machine.nic.devices[device].mac)
    }

    /// Gives findings and crash data their source lines, from the image before it was stripped.
    pub fn add_debug_info(&self, elf: &[u8]) {
        self.with(|machine| machine.rtos.add_debug_image(elf));
    }

    /// Serves gdb on this port of 127.0.0.1, or on a free one for 0, and gives the address.
    ///
    /// The first thread to run waits for gdb before its first instruction, and its process is the
    /// one debugged. Whichever call runs the card blocks for as long as gdb has it stopped, or until
    /// `is_cancelled`, after which the card goes on without gdb.
    ///
    /// While it serves gdb, another call fails with [`io::ErrorKind::AlreadyExists`].
    pub fn listen_for_gdb(
        &self,
        port: u16,
        is_cancelled: impl Fn() -> bool + Send + 'static,
    ) -> io::Result<SocketAddr> {
        self.with(|machine| machine.debugger.listen(port, Box::new(is_cancelled)))
    }

    /// Starts to count, from zero, where the work of all threads goes.
    pub fn start_profile(&self) {
        self.with(|machine| machine.rtos.start_profile());
    }

    /// The counts since [`start_profile`](Self::start_profile), destroyed processes included.
    pub fn profile(&self) -> Profile {
        self.with(|machine| machine.rtos.profile())
    }

    /// Puts a frame on the wire to a device, to arrive with the next burst. A CQE reports
    /// `timestamp` in nanoseconds.
    ///
    /// # Panics
    /// If there is no such device.
    pub fn offer(&self, device: usize, frame: &[u8], timestamp: Duration) -> Result<(), WireFull> {
        self.enqueue(device, frame, timestamp, false)
    }

    /// As [`offer`](Self::offer), but the frame arrives when it is due: the first that is replayed
    /// at once, and each other as long after that as its timestamp says. A wire keeps its order.
    /// After [`settle`](Self::settle), a timestamp that goes back starts a new capture.
    ///
    /// # Panics
    /// If there is no such device.
    pub fn replay(&self, device: usize, frame: &[u8], timestamp: Duration) -> Result<(), WireFull> {
        self.enqueue(device, frame, timestamp, true)
    }

    fn enqueue(
        &self,
        device: usize,
        bytes: &[u8],
        timestamp: Duration,
        is_timed: bool,
    ) -> Result<(), WireFull> {
        self.with(|machine| {
            let (now, timestamp) = (machine.board.now, clock::nanoseconds(timestamp));
            if machine.nic.wires_are_empty() {
                machine.nic.tracker.last_arrival = now;
            }
            let wire = &machine.nic.devices[..self.devices][device].wire;
            if wire.len() >= WIRE_FRAMES || wire.size() >= WIRE_BYTES {
                return Err(WireFull);
            }
            let time = if is_timed {
                machine.nic.tracker.replay_time(timestamp, now)
            } else {
                0
            };
            machine.pipeline().enqueue(Frame {
                bytes,
                timestamp,
                time,
                device,
            });
            Ok(())
        })
    }

    /// Lets `quantum` of virtual time pass, in which an instruction takes 50 ns on each execution
    /// unit, or what the [model](Config::model) says. Time in which nothing runs costs nothing.
    ///
    /// It returns early when threads that poll have drained the wires, when a process has died, or
    /// when there is much to [`collect`](Self::collect).
    pub fn run(&self, quantum: Duration) -> Progress {
        self.with(|machine| {
            let (start, time) = (machine.board.now, clock::nanoseconds(quantum));
            let was_drained = is_drained(machine);
            let (halt, progress) = run_until(machine, time, |machine| {
                !was_drained && machine.poller_grace_expired() && is_drained(machine)
            });
            if halt == Halt::Idle {
                machine.skip_idle_time(start, time);
            }
            progress
        })
    }

    /// For a caller that feeds the wires: skips to the next thing that happens, and runs for at most
    /// `quantum` from there. It also returns as soon as the wires are empty or nothing runs, so
    /// that the next frames are not late.
    pub fn step(&self, quantum: Duration) -> Progress {
        self.with(|machine| {
            let (was_empty, retired) = (machine.nic.wires_are_empty(), machine.rtos.retired);
            let should_stop = |machine: &Machine| {
                !was_empty && machine.nic.wires_are_empty()
                    || machine.is_idle_until_alarm() && machine.rtos.retired != retired
            };
            let time = clock::nanoseconds(quantum).saturating_add(machine.idle_time().unwrap_or(0));
            run_until(machine, time, should_stop).1
        })
    }

    /// For how long nothing will happen unless the host acts: zero while there is work, and `None`
    /// if the card waits for no timer and no frame.
    pub fn rests_for(&self) -> Option<Duration> {
        self.with(Machine::idle_time).map(Duration::from_nanos)
    }

    /// For how long, in virtual time, a caller should wait for an activation to end. `None` if the
    /// watchdog is sure to end it. Otherwise it is [`Config::linger`], after any limit that is set.
    pub fn patience(&self) -> Option<Duration> {
        self.with(|machine| match &machine.board.config {
            config if config.watchdog == Duration::MAX => Some(config.linger),
            config => (config.allow.contains(&Code::Watchdog))
                .then(|| config.watchdog.saturating_add(config.linger)),
        })
    }

    /// Hands over the frames that have been sent since the last time, in order.
    pub fn collect(&self, mut each: impl FnMut(SentFrame<'_>)) {
        // The callback runs without the lock, so it may use the simulator.
        let mut sent = self.with(|machine| std::mem::take(&mut machine.nic.sent));
        while let Some(frame) = sent.front() {
            each(SentFrame {
                bytes: frame.bytes,
                timestamp: Duration::from_nanos(frame.timestamp),
                left: Duration::from_nanos(frame.time),
                device: frame.device,
            });
            sent.pop();
        }
        self.with(|machine| {
            if machine.nic.sent.is_empty() {
                machine.nic.sent = sent;
            }
        });
    }

    /// Runs and collects until the frames that were offered have been dealt with, or never will be.
    ///
    /// Unless a process died, it ends with [`report_stalls`](Self::report_stalls). The result is
    /// never [`Progress::Working`].
    pub fn settle(&self, mut each: impl FnMut(SentFrame<'_>)) -> Progress {
        loop {
            let progress = self.step(QUANTUM);
            self.collect(&mut each);
            match progress {
                Progress::Working => continue,
                Progress::Died => {}
                Progress::Drained | Progress::Idle | Progress::Stalled => self.report_stalls(),
            }
            self.with(|machine| machine.nic.tracker.note_settled());
            return progress;
        }
    }

    /// Offers any number of frames to a device, and [settles](Self::settle).
    ///
    /// If the wire stalls or a process dies, the remaining frames are not offered.
    ///
    /// # Panics
    /// If there is no such device.
    pub fn pass(
        &self,
        device: usize,
        frames: impl IntoIterator<Item: AsRef<[u8]>>,
        mut each: impl FnMut(SentFrame<'_>),
    ) -> Progress {
        for frame in frames {
            while self.offer(device, frame.as_ref(), Duration::ZERO).is_err() {
                let progress = self.step(QUANTUM);
                self.collect(&mut each);
                if matches!(progress, Progress::Stalled | Progress::Died) {
                    return self.settle(each);
                }
            }
        }
        self.settle(each)
    }

    /// [Passes](Self::pass) `frames` to the first device, and returns the frames that came out.
    ///
    /// ```no_run
    /// # fn test(simulator: dpa_sim::Simulator, request: Vec<u8>, reply: Vec<u8>) {
    /// assert_eq!(simulator.exchange([request]), [reply]);
    /// assert_eq!(simulator.findings(), []);
    /// # }
    /// ```
    pub fn exchange(&self, frames: impl IntoIterator<Item: AsRef<[u8]>>) -> Vec<Vec<u8>> {
        let mut sent = Vec::new();
        self.pass(0, frames, |frame| sent.push(frame.bytes.to_vec()));
        sent
    }

    /// Declares that no frame should still be waiting. The simulator cannot tell by itself, since a
    /// queue may be paused on purpose.
    ///
    /// Each receive queue with frames that its thread will not get to becomes a finding. The frames
    /// on a stalled wire are dropped, and counted as finding no buffer.
    pub fn report_stalls(&self) {
        self.with(Machine::report_stalls);
    }

    /// The virtual time since the simulator was made.
    pub fn now(&self) -> Duration {
        Duration::from_nanos(self.with(|machine| machine.board.now))
    }

    /// The counts so far.
    pub fn stats(&self) -> Stats {
        self.with(|machine| Stats {
            allowed: machine.board.allowances.counts(),
            ..machine.board.stats.summed()
        })
    }

    /// How the work so far would go on a card; `None` without a [model](Config::model).
    pub fn estimate(&self) -> Option<Estimate> {
        self.with(|machine| Some(machine.board.meter.as_ref()?.estimate()))
    }

    /// Leaves the work so far out of the [`estimate`](Self::estimate). The caches stay warm.
    pub fn restart_estimate(&self) {
        self.with(|machine| machine.board.meter.as_mut().map(|meter| meter.restart()));
    }

    /// How long the traffic so far has taken.
    pub fn timing(&self) -> Timing {
        self.with(|machine| machine.timing())
    }

    /// The rules that have been broken so far. Each mistake is reported once.
    pub fn findings(&self) -> Vec<Finding> {
        self.with(|machine| machine.board.findings.clone())
    }

    /// The latest of the lines that the real libraries would have printed, such as why a call failed.
    ///
    /// They also go to the `log` facade.
    pub fn messages(&self) -> Vec<String> {
        self.instance.lock().messages.iter().cloned().collect()
    }

    /// The settings of the queue pair with this number on the function of this name, if there is one.
    pub fn queue_pair(&self, function: &str, number: u32) -> Option<QueuePairSettings> {
        let device = self.names.iter().position(|name| name == function)?;
        self.with(|machine| {
            let rdma = &machine.nic.rdma;
            Some(rdma.qps[rdma.qp_by_number(device, number)?].settings())
        })
    }

    /// The C objects and heap blocks that exist.
    pub fn live(&self) -> Live {
        self.instance.lock().live()
    }

    /// Lets `successes` more C calls succeed, and makes the one after them fail.
    ///
    /// Calls that release something, those that are not the vendor's, `flexio_err_status_get`,
    /// `flexio_hw_model_id_get`, `flexio_log_lvl_set` and `ibv_get_device_name` are not counted and
    /// never fail.
    pub fn fail_call_after(&self, successes: usize) {
        self.instance.make_current();
        self.instance.lock().fault_injection = FaultInjection {
            countdown: Some(successes),
            failed_call: None,
        };
    }

    /// The function that [`fail_call_after`](Self::fail_call_after) made fail, once it has.
    pub fn failed_call(&self) -> Option<&'static str> {
        self.instance.lock().fault_injection.failed_call
    }

    fn with<R>(&self, action: impl FnOnce(&mut Machine) -> R) -> R {
        let mut library = self.instance.lock();
        let result = action(&mut library.machine);
        library.advance_cm();
        result
    }
}

fn is_drained(machine: &Machine) -> bool {
    machine.nic.wires_are_empty() && machine.threads_are_done()
}

/// Runs for `time`, or until `should_stop`, a death or a need to collect. Says how things then
/// stand.
fn run_until(
    machine: &mut Machine,
    time: u64,
    should_stop: impl Fn(&Machine) -> bool,
) -> (Halt, Progress) {
    let deaths = machine.rtos.deaths;
    let halt = machine.run_until(time, |machine| {
        should_stop(machine) || machine.rtos.deaths != deaths || machine.nic.needs_collecting()
    });
    if halt == Halt::Idle {
        machine.report_lost_wakeups();
    }
    let has_waited = machine.board.now > machine.nic.tracker.last_arrival + STALL_TIME;
    let progress = if machine
        .rtos
        .processes
        .values()
        .any(|process| process.is_dead())
    {
        Progress::Died
    } else if !machine.nic.wires_are_empty() {
        let is_stuck = halt == Halt::Idle
            || has_waited && machine.nic.is_blocked() && machine.threads_are_done();
        if is_stuck && !machine.nic.needs_collecting() {
            Progress::Stalled
        } else {
            Progress::Working
        }
    } else if halt == Halt::Idle {
        Progress::Idle
    } else if is_drained(machine) {
        machine.complete_all_sends();
        Progress::Drained
    } else {
        Progress::Working
    };
    (halt, progress)
}

impl Default for Simulator {
    fn default() -> Self {
        Self::new(Config::default()).expect("the default settings are in range")
    }
}

impl fmt::Debug for Simulator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Simulator")
            .field("devices", &self.device_names())
            .finish_non_exhaustive()
    }
}
