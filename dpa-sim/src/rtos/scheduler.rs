//! Execution units, and whose turn it is.
//!
//! Scheduling is cooperative: a thread keeps its unit until its activation ends. The threads that
//! have a unit run at the same time on a card, and in turns here.

use std::collections::VecDeque;

use super::ThreadId;
use crate::config::MAX_UNITS;

/// A set of execution units.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Units([u64; MAX_UNITS as usize / 64]);

impl Units {
    fn contains(self, unit: u32) -> bool {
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

pub(crate) struct Scheduler {
    free: Units,
    /// The units that some thread has an affinity for. Others avoid them while they can.
    claimed: Units,
    /// The threads that have a unit. It is the turn of the first.
    running: VecDeque<ThreadId>,
    waiting: VecDeque<(ThreadId, Option<Units>)>,
    turns_left: usize,
    /// What is left of a slice that a deadline cut.
    pub(super) unfinished_slice: Option<u64>,
    /// The first thread to have run for long. It gets larger slices, so that the watchdog takes as
    /// long to fire among many busy threads as among two.
    pub(super) elder: Option<ThreadId>,
}

impl Scheduler {
    pub(crate) fn new(units: u32) -> Self {
        Self {
            free: (0..units).collect(),
            claimed: Units::default(),
            running: VecDeque::new(),
            waiting: VecDeque::new(),
            turns_left: 0,
            unfinished_slice: None,
            elder: None,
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
            Some(unit) => {
                self.free.toggle(unit);
                self.running.push_back(thread);
            }
            None => self.waiting.push_back((thread, affinity)),
        }
        unit
    }

    /// Takes a unit back. Returns the thread that gets it next.
    pub(super) fn release(&mut self, thread: ThreadId, unit: u32) -> Option<ThreadId> {
        // The error handler runs outside the scheduler.
        let place = self.running.iter().position(|&running| running == thread)?;
        self.running.remove(place);
        self.turns_left -= usize::from(place < self.turns_left);
        self.unfinished_slice.take_if(|_| place == 0);
        self.elder.take_if(|elder| *elder == thread);
        let next = self
            .waiting
            .iter()
            .position(|(_, affinity)| affinity.is_none_or(|units| units.contains(unit)));
        let next = next
            .and_then(|place| self.waiting.remove(place))
            .map(|(next, _)| next);
        match next {
            Some(next) => self.running.push_back(next),
            None => self.free.toggle(unit),
        }
        next
    }

    pub(super) fn stop_waiting(&mut self, which: impl Fn(ThreadId) -> bool) {
        self.waiting.retain(|&(thread, _)| !which(thread));
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.running.is_empty()
    }

    pub(crate) fn running(&self) -> &VecDeque<ThreadId> {
        &self.running
    }

    pub(super) fn waiting(&self) -> usize {
        self.waiting.len()
    }

    pub(crate) fn round_is_over(&self) -> bool {
        self.turns_left == 0
    }

    pub(crate) fn start_round(&mut self) {
        self.turns_left = self.running.len();
    }

    /// Sends the thread whose turn it was to the back.
    pub(super) fn end_turn(&mut self) {
        self.running.rotate_left(1);
        self.turns_left -= 1;
    }
}
