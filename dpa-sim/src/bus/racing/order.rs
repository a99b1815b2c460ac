//! The memory-ordering state that [`RacingBus`](super::RacingBus) keeps between a thread's turns.

use super::tracker::LoadTracker;
use crate::cpu::{Class, Step};
use crate::memory::{Cell, Moment, Serial};
use crate::rng::Rng;

const COHERENCE_SLOTS: usize = 128;

/// How one seed reorders accesses.
pub(crate) struct Reordering {
    pub(super) rng: Rng,
    /// One load in this many sees the latest store, even though it is allowed not to.
    fresh_odds: u64,
}

impl Reordering {
    pub(crate) fn new(seed: u64) -> Self {
        let mut rng = Rng::new(!seed);
        Self {
            fresh_odds: rng.pick(&[2, 4, 16]),
            rng,
        }
    }

    /// How many of the last `most` stores a load misses.
    pub(super) fn missed(&mut self, most: usize) -> usize {
        if self.rng.one_in(self.fresh_odds) {
            0
        } else if self.rng.one_in(2) {
            most
        } else {
            1 + self.rng.below(most as u64) as usize
        }
    }
}

/// The constraints on when one thread's accesses take effect.
pub(crate) struct ThreadOrder {
    /// No later load takes effect before this moment. Fences raise it.
    pub(super) load_floor: Moment,
    /// The latest moment of any load so far.
    pub(super) last_load: Moment,
    /// For each four bytes of memory, the latest moment of a load of them. Addresses are hashed to
    /// slots, and a collision only adds ordering.
    coherence: [Moment; COHERENCE_SLOTS],
    /// The store buffer: the thread's stores since the last fence that made them take effect.
    pub(super) buffered: Vec<Serial>,
    /// Whether a buffered store is an atomic, and so a load as well.
    pub(super) buffers_atomic: bool,
    pub(super) unused: Option<UnusedLoad>,
    pub(super) tracker: LoadTracker,
}

impl ThreadOrder {
    pub(crate) fn new(now: Moment) -> Box<Self> {
        Box::new(Self {
            load_floor: now,
            last_load: now,
            coherence: [now; COHERENCE_SLOTS],
            buffered: Vec::new(),
            buffers_atomic: false,
            unused: None,
            tracker: LoadTracker::new(),
        })
    }

    /// No load of an activation takes effect before the event that started it.
    pub(crate) fn begin_activation(&mut self, now: Moment) {
        (self.load_floor, self.unused) = (now, None);
        self.tracker.begin_activation();
    }

    #[inline(always)]
    pub(super) fn coherence(&mut self, address: u64, size: usize) -> &mut [Moment] {
        // The hash keeps arrays with the same alignment from colliding.
        let word = (address / 8).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        let slot = (2 * word + address / 4 % 2) as usize % COHERENCE_SLOTS;
        &mut self.coherence[slot..slot + size.div_ceil(4)]
    }
}

/// A load whose result no instruction has read yet. It can still be reordered after later stores.
#[derive(Clone, Copy)]
pub(super) struct UnusedLoad {
    pub(super) step: Step,
    pub(super) pc: u64,
    pub(super) address: u64,
    pub(super) size: usize,
    pub(super) cell: Cell,
    pub(super) up_to: Serial,
    /// Whether the thread has made a store since the load.
    pub(super) has_later_store: bool,
}

impl UnusedLoad {
    /// Whether the load must be complete before the instruction `next` runs.
    #[inline(always)]
    pub(super) fn is_due(&self, next: Step) -> bool {
        let register = self.step.rd();
        next.rd() == register
            || next.sources().contains(&register)
            || matches!(next.class(), Class::Fence | Class::Trap)
    }
}
