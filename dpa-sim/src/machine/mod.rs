//! The whole card, and the loop that moves it on.
//!
//! Time passes in rounds. In each, the NIC does its work, and then every running thread gets one
//! slice of instructions.

use slotmap::SlotMap;

use crate::clock;
use crate::config::Config;
use crate::debugger::Debugger;
use crate::finding::Finding;
use crate::keys::Keys;
use crate::nic::Nic;
use crate::numbers::Identifiers;
use crate::profile::Profile;
use crate::rng::Rng;
use crate::rtos::{Process, ProcessId, Scheduler, Thread, ThreadId};
use crate::stats::Stats;

/// The instructions in a slice, when the hardware is gentle.
const SLICE: u64 = 10_000;

pub(crate) struct Machine {
    pub(crate) config: Config,
    /// Present when the hardware is harsh.
    pub(crate) temper: Option<Temper>,
    pub(crate) rng: Rng,
    /// Virtual time.
    pub(crate) now: u64,
    /// What the threads' counters read at time zero.
    pub(crate) counter_origin: u64,
    pub(crate) identifiers: Identifiers,
    pub(crate) processes: SlotMap<ProcessId, Process>,
    pub(crate) threads: SlotMap<ThreadId, Thread>,
    pub(crate) scheduler: Scheduler,
    pub(crate) keys: Keys,
    pub(crate) pds_created: u32,
    pub(crate) nic: Nic,
    pub(crate) stats: Stats,
    pub(crate) findings: Vec<Finding>,
    pub(crate) debug_images: Vec<Vec<u8>>,
    pub(crate) debugger: Option<Debugger>,
    /// While profiling, the work of the processes that are gone.
    pub(crate) past_profile: Option<Profile>,
    /// How many processes have died.
    pub(crate) deaths: u64,
}

/// The ways in which one seed is harsh.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Temper {
    longest_slice: u64,
    /// Frames arrive in one round of this many while threads run.
    pub(crate) arrival_odds: u64,
    /// Sends complete in one round of this many while threads run.
    pub(crate) completion_odds: u64,
}

/// Why [`Machine::run_until`] returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Halt {
    /// The caller's condition holds.
    Done,
    Deadline,
    /// Nothing more will happen unless the host acts.
    Idle,
}

impl Machine {
    pub(crate) fn new(config: Config) -> Self {
        let mut rng = Rng::new(config.seed);
        let harsh = config.is_harsh();
        let temper = harsh.then(|| Temper {
            longest_slice: rng.pick(&[30, 200, 1500, SLICE]),
            arrival_odds: rng.pick(&[1, 4, 32]),
            completion_odds: rng.pick(&[1, 4, 32]),
        });
        let mut identifiers = Identifiers::new(harsh, &mut rng);
        Self {
            temper,
            now: 0,
            counter_origin: if harsh {
                (1 << 32) - rng.below(100_000)
            } else {
                0
            },
            processes: SlotMap::with_key(),
            threads: SlotMap::with_key(),
            scheduler: Scheduler::new(config.execution_units),
            keys: Keys::default(),
            pds_created: 0,
            nic: Nic::new(&config, &mut identifiers),
            stats: Stats::default(),
            findings: Vec::new(),
            debug_images: Vec::new(),
            debugger: None,
            past_profile: None,
            deaths: 0,
            identifiers,
            rng,
            config,
        }
    }

    /// Runs for at most `time`, or until `done`, which is asked between slices.
    ///
    /// A slice that the deadline cuts goes on in the next call, so what threads do does not depend
    /// on how the host divides its waiting.
    pub(crate) fn run_until(&mut self, time: u64, mut done: impl FnMut(&mut Self) -> bool) -> Halt {
        // Far enough from the end of the range that no sum with the clock overflows.
        let deadline = self.now + time.min(1_000_000 * clock::SECOND);
        loop {
            self.debug_between_turns();
            if done(self) {
                return Halt::Done;
            }
            let allowed = deadline.saturating_sub(self.now) / clock::INSTRUCTION;
            if allowed == 0 {
                self.now = self.now.max(deadline);
                return Halt::Deadline;
            }
            if self.scheduler.round_is_over() {
                let nic_acted = self.rdma_round() | self.nic_round();
                self.scheduler.start_round();
                if self.scheduler.is_idle() {
                    match self.nic.next_timer() {
                        // Charging for it bounds a wait in which only the NIC works.
                        _ if nic_acted => self.now += clock::INSTRUCTION,
                        Some(time) => self.now = time.clamp(self.now, deadline),
                        None => return Halt::Idle,
                    }
                    continue;
                }
            }
            let slice = self
                .temper
                .map_or(SLICE, |temper| 1 + self.rng.below(temper.longest_slice));
            self.take_turn(slice, allowed);
        }
    }

    /// Lets `time` pass, or less if `process` dies.
    pub(crate) fn wait(&mut self, process: ProcessId, time: u64) {
        let start = self.now;
        if self.run_until(time, |machine| machine.processes[process].is_dead()) == Halt::Idle {
            self.now = start + time.min(1000 * clock::SECOND).max(self.now - start);
            self.report_lost_wakeups();
        }
    }
}
