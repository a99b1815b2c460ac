//! What is kept between the turns of a racing thread.

use super::trail::Trail;
use crate::cpu::{Class, Step};
use crate::memory::{Cell, Moment, Serial};
use crate::rng::Rng;

const COHERENCE_SLOTS: usize = 128;

/// How one seed reorders accesses.
pub(crate) struct Disorder {
    pub(super) rng: Rng,
    /// Of this many loads that may miss a store, one misses none.
    fresh_odds: u64,
}

impl Disorder {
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

/// What orders one thread's accesses.
pub(crate) struct Racer {
    /// No later load takes effect before this.
    pub(super) floor: Moment,
    /// The latest moment of any load so far.
    pub(super) last_load: Moment,
    /// The same for each four bytes. Addresses share the slots, which only orders more.
    coherence: [Moment; COHERENCE_SLOTS],
    /// Its stores since the last fence that had them take effect.
    pub(super) buffered: Vec<Serial>,
    /// Whether one of them is an atomic, and so a load as well.
    pub(super) buffers_atomic: bool,
    pub(super) unused: Option<UnusedLoad>,
    pub(super) trail: Trail,
}

impl Racer {
    pub(crate) fn new(now: Moment) -> Box<Self> {
        Box::new(Self {
            floor: now,
            last_load: now,
            coherence: [now; COHERENCE_SLOTS],
            buffered: Vec::new(),
            buffers_atomic: false,
            unused: None,
            trail: Trail::new(),
        })
    }

    /// No load comes before the event that its activation is for.
    pub(crate) fn begin_activation(&mut self, now: Moment) {
        (self.floor, self.unused) = (now, None);
        self.trail.begin_activation();
    }

    #[inline(always)]
    pub(super) fn coherence(&mut self, address: u64, size: usize) -> &mut [Moment] {
        // Arrays that are aligned alike must not meet in the same slots.
        let word = (address / 8).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        let slot = (2 * word + address / 4 % 2) as usize % COHERENCE_SLOTS;
        &mut self.coherence[slot..slot + size.div_ceil(4)]
    }
}

/// A load whose value nothing has needed yet. It can still take effect, after later stores.
#[derive(Clone, Copy)]
pub(super) struct UnusedLoad {
    pub(super) step: Step,
    pub(super) pc: u64,
    pub(super) address: u64,
    pub(super) size: usize,
    pub(super) cell: Cell,
    pub(super) up_to: Serial,
    /// Whether the thread has stored since.
    pub(super) is_passed: bool,
}

impl UnusedLoad {
    #[inline(always)]
    pub(super) fn is_due(&self, next: Step) -> bool {
        let register = self.step.rd();
        next.rd() == register
            || next.sources().contains(&register)
            || matches!(next.class(), Class::Fence | Class::Trap)
    }
}
