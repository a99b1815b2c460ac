//! The state that the NIC and the RTOS share: memory and its keys, the time, the random numbers and
//! the statistics.

use std::collections::VecDeque;
use std::ops::Range;

use slotmap::SecondaryMap;

use crate::agenda::Agenda;
use crate::allowance::Allowances;
use crate::clock::{self, NicClock};
use crate::config::Config;
use crate::event::Event;
use crate::finding::{Code, Finding};
use crate::ids::ProcessId;
use crate::keys::{Key, KeyNumber, Keys, Pd};
use crate::memory::Memory;
use crate::model::Meter;
use crate::numbers::Identifiers;
use crate::refusal::Refusal;
use crate::release::Release;
use crate::report::Report;
use crate::rng::Rng;
use crate::stats::Stats;

/// The most instructions in a time slice, which is one turn of a thread.
const SLICE: u64 = 10_000;

pub(crate) struct Board {
    pub(crate) config: Config,
    /// The release that the library and the firmware act as.
    pub(crate) release: Release,
    /// Present when the hardware is harsh.
    pub(crate) jitter: Option<Jitter>,
    pub(crate) rng: Rng,
    /// The virtual time of the current step: a thread's, an alarm's or the host's.
    pub(crate) now: u64,
    pub(crate) agenda: Agenda,
    /// What each execution unit's counters read at time zero.
    pub(crate) counter_origins: Vec<u64>,
    pub(crate) nic_clock: NicClock,
    /// Whether moderation delays a CQ's event.
    pub(crate) moderates: bool,
    /// When a thread last read a counter, or had a NOP stamped.
    pub(crate) time_was_read: Option<u64>,
    /// When a NOP last completed into a moderated CQ, which is how threads wait for a time.
    pub(crate) timer_was_set: Option<u64>,
    pub(crate) identifiers: Identifiers,
    pub(crate) memories: SecondaryMap<ProcessId, Memory>,
    pub(crate) keys: Keys,
    pds_created: u32,
    pub(crate) stats: Stats,
    /// Present under the model.
    pub(crate) meter: Option<Box<Meter>>,
    /// The nanoseconds that an instruction is expected to take.
    pub(crate) instruction: u64,
    /// The instructions in a slice, when the hardware is gentle.
    pub(crate) slice: u64,
    pub(crate) findings: Vec<Finding>,
    pub(crate) allowances: Allowances,
    /// The events that the current step has raised, for the machine to apply.
    pub(crate) events: VecDeque<Event>,
}

/// How a harsh seed perturbs scheduling and the NIC's timing.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Jitter {
    pub(crate) longest_slice: u64,
    /// While threads run, frames arrive in one of this many rounds of the NIC's work.
    pub(crate) arrival_odds: u64,
    /// While threads run, sends complete in one of this many rounds.
    pub(crate) completion_odds: u64,
}

impl Board {
    pub(crate) fn new(config: Config) -> Self {
        let (mut rng, harsh) = (Rng::new(config.seed), config.is_harsh());
        let jitter = harsh.then(|| Jitter {
            longest_slice: rng.pick(&[30, 200, 1500, SLICE]),
            arrival_odds: rng.pick(&[1, 4, 32]),
            completion_odds: rng.pick(&[1, 4, 32]),
        });
        let (units, mut nic_clock) = (config.execution_units as usize, NicClock::NANOSECONDS);
        let mut counter_origins = vec![0; units];
        if harsh {
            // Every counter starts just below 2^32, to catch programs that keep only 32 bits.
            counter_origins.fill_with(|| (1 << 32) - rng.below(100_000));
            (nic_clock.khz, nic_clock.is_real_time) =
                rng.pick(&[(156_250, false), (1_000_000, false), (1_000_000, true)]);
            nic_clock.origin = rng.below(2_000_000_000) * clock::SECOND + clock::SECOND
                - rng.below(clock::MILLISECOND);
        }
        let (instruction, slice) = match config.model {
            None => (clock::INSTRUCTION, SLICE),
            // Threads that share caches must take turns often, or they would never evict each
            // other's lines.
            Some(_) => (clock::MODELLED_INSTRUCTION, SLICE / 20),
        };
        Self {
            release: Release::of(&config, None),
            jitter,
            now: 0,
            agenda: Agenda::default(),
            time_was_read: None,
            timer_was_set: None,
            counter_origins,
            nic_clock,
            moderates: config
                .moderation
                .unwrap_or_else(|| !(harsh && rng.one_in(4))),
            identifiers: Identifiers::new(harsh, &mut rng),
            memories: SecondaryMap::new(),
            keys: Keys::default(),
            pds_created: 0,
            stats: Stats::default(),
            meter: Meter::new(&config),
            instruction,
            slice,
            findings: Vec::new(),
            allowances: Allowances::new(&config.allow),
            events: VecDeque::new(),
            rng,
            config,
        }
    }

    #[cold]
    pub(crate) fn report(&mut self, report: Report) {
        self.events.push_back(Event::Finding(Box::new(report)));
    }

    /// Fails a call that is also a mistake of the host program.
    pub(crate) fn refuse(&mut self, code: Code, message: String) -> Refusal {
        self.report(Report::new(code, &message).never_allowed());
        Refusal::new(message)
    }

    /// Tells the model, if there is one, that the host or the loader has written device memory.
    pub(crate) fn host_writes(&mut self, process: ProcessId, range: Range<u64>) {
        if let Some(meter) = &mut self.meter {
            meter.host_writes(process, range);
        }
    }

    pub(crate) fn create_pd(&mut self, device: usize) -> Pd {
        self.pds_created += 1;
        Pd {
            device,
            number: self.pds_created,
        }
    }

    pub(crate) fn create_key(&mut self, key: Key) -> KeyNumber {
        self.keys.insert(key, &mut self.identifiers.keys)
    }
}
