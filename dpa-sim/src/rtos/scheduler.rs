//! Execution units, and whose turn it is.
//!
//! Scheduling is cooperative: a thread keeps its execution unit until its activation ends. The
//! threads that have a unit run at the same time, which the simulator does in turns. Each thread
//! has its own clock, and the next turn goes to the one whose clock is earliest.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use super::ThreadId;
use crate::config::MAX_UNITS;

/// A set of execution units.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Units([u64; MAX_UNITS as usize / 64]);

impl Units {
    pub(super) fn contains(self, unit: u32) -> bool {
        self.0[unit as usize / 64] >> (unit % 64) & 1 == 1
    }

    fn toggle(&mut self, unit: u32) {
        self.0[unit as usize / 64] ^= 1 << (unit % 64);
    }

    fn combine(self, other: Self, how: impl Fn(u64, u64) -> u64) -> Self {
        Self(std::array::from_fn(|word| how(self.0[word], other.0[word])))
    }

    fn first(self) -> Option<u32> {
        let word = self.0.iter().position(|&word| word != 0)?;
        Some(word as u32 * 64 + self.0[word].trailing_zeros())
    }
}

impl FromIterator<u32> for Units {
    fn from_iter<I: IntoIterator<Item = u32>>(units: I) -> Self {
        let mut set = Self::default();
        units
            .into_iter()
            .for_each(|unit| set.0[unit as usize / 64] |= 1 << (unit % 64));
        set
    }
}

/// The thread that is being run, and how many more instructions it gets before the next choice.
#[derive(Clone, Copy)]
pub(crate) struct Turn {
    pub(crate) thread: ThreadId,
    pub(crate) left: u64,
}

pub(crate) struct Scheduler {
    free: Units,
    /// The units that some thread has an affinity for. Others avoid them while they can.
    claimed: Units,
    /// The current turn. It carries over when the host's wait ends, so that what threads do does
    /// not depend on how the host waits.
    pub(crate) turn: Option<Turn>,
    /// The other threads that have a unit, ordered by their clocks and then by when they were
    /// queued.
    running: BinaryHeap<Reverse<(u64, u64, ThreadId)>>,
    turns: u64,
    /// The threads that have no unit yet, with their affinities.
    waiting: VecDeque<(ThreadId, Option<Units>)>,
    /// The first thread to become long-running. It alone is not slowed.
    pub(super) full_speed_thread: Option<ThreadId>,
}

impl Scheduler {
    pub(crate) fn new(units: u32) -> Self {
        Self {
            free: (0..units).collect(),
            claimed: Units::default(),
            turn: None,
            running: BinaryHeap::new(),
            turns: 0,
            waiting: VecDeque::new(),
            full_speed_thread: None,
        }
    }

    pub(super) fn note_affinity(&mut self, units: Units) {
        self.claimed = self.claimed.combine(units, |a, b| a | b);
    }

    /// Gives a thread a unit, or queues it for one.
    pub(super) fn request(&mut self, thread: ThreadId, affinity: Option<Units>) -> Option<u32> {
        let unit = match affinity {
            Some(units) => self.free.combine(units, |a, b| a & b).first(),
            None => self
                .free
                .combine(self.claimed, |a, b| a & !b)
                .first()
                .or(self.free.first()),
        };
        match unit {
            Some(unit) => self.free.toggle(unit),
            None => self.waiting.push_back((thread, affinity)),
        }
        unit
    }

    /// Takes a unit back. Returns the thread that gets it next.
    pub(super) fn release(&mut self, thread: ThreadId, unit: u32) -> Option<ThreadId> {
        if self.turn.take_if(|turn| turn.thread == thread).is_none() {
            let before = self.running.len();
            self.running.retain(|&Reverse((.., other))| other != thread);
            // The error handler runs outside the scheduler.
            if self.running.len() == before {
                return None;
            }
        }
        self.full_speed_thread.take_if(|exempt| *exempt == thread);
        let next = self
            .waiting
            .iter()
            .position(|(_, affinity)| affinity.is_none_or(|units| units.contains(unit)));
        let next = next
            .and_then(|place| self.waiting.remove(place))
            .map(|(next, _)| next);
        if next.is_none() {
            self.free.toggle(unit);
        }
        next
    }

    pub(super) fn stop_waiting(&mut self, which: impl Fn(ThreadId) -> bool) {
        self.waiting.retain(|&(thread, _)| !which(thread));
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.busy_units() == 0
    }

    pub(crate) fn busy_units(&self) -> usize {
        self.running.len() + usize::from(self.turn.is_some())
    }

    pub(crate) fn running(&self) -> impl Iterator<Item = ThreadId> {
        let others = self.running.iter().map(|&Reverse((.., thread))| thread);
        others.chain(self.turn.map(|turn| turn.thread))
    }

    pub(super) fn waiting(&self) -> usize {
        self.waiting.len()
    }

    /// Queues a thread that holds a unit for its next turn.
    pub(super) fn queue_for_turn(&mut self, thread: ThreadId, clock: u64) {
        self.turns += 1;
        self.running.push(Reverse((clock, self.turns, thread)));
    }

    /// The earliest clock of the threads that wait for their turn.
    #[inline]
    pub(crate) fn furthest_behind(&self) -> Option<u64> {
        self.running.peek().map(|&Reverse((clock, ..))| clock)
    }

    /// Gives the thread with the earliest clock a turn of `slice` instructions.
    pub(crate) fn begin_turn(&mut self, slice: u64) {
        self.turn = self.running.pop().map(|Reverse((.., thread))| Turn {
            thread,
            left: slice,
        });
    }
}
