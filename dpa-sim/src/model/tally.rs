//! The sums that an estimate is made of.

use std::ops::{AddAssign, Index, IndexMut};

/// One of the counters in a [`Tally`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sum {
    // Cycles by cause, beyond those that every instruction takes.
    BranchCycles,
    MultiplyCycles,
    LoadCycles,
    MissCycles,
    StoreCycles,
    /// Of `fence w,w` and the outbox.
    FenceAndDoorbellCycles,
    OtherCycles,

    Instructions,
    Stores,
    WindowStores,
    WriteFences,
    Doorbells,
    Activations,

    // Lines, by where they were found.
    L2Reads,
    L3Reads,
    DramReads,
    WindowReads,
    StoreMisses,
    DramWrites,
    WindowWrites,

    // Events whose cost may be unknown.
    WakeUps,
    Retriggers,
    SystemCalls,
    Atomics,
    ReadFences,
    WindowInvalidations,
    Waits,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Tally([u64; Sum::Waits as usize + 1]);

impl Tally {
    /// What the work takes on a core of its own.
    pub(super) fn cycles(&self, model: &super::Model) -> u64 {
        let extra: u64 = self.0[..=Sum::OtherCycles as usize].iter().sum();
        extra + self[Sum::Instructions] * u64::from(model.instruction)
    }
}

impl Index<Sum> for Tally {
    type Output = u64;

    #[inline(always)]
    fn index(&self, sum: Sum) -> &u64 {
        &self.0[sum as usize]
    }
}

impl IndexMut<Sum> for Tally {
    #[inline(always)]
    fn index_mut(&mut self, sum: Sum) -> &mut u64 {
        &mut self.0[sum as usize]
    }
}

impl AddAssign<&Self> for Tally {
    fn add_assign(&mut self, other: &Self) {
        for (sum, more) in self.0.iter_mut().zip(other.0) {
            *sum += more;
        }
    }
}

impl<'a> std::iter::Sum<&'a Self> for Tally {
    fn sum<I: Iterator<Item = &'a Self>>(tallies: I) -> Self {
        let mut total = Self::default();
        tallies.for_each(|tally| total += tally);
        total
    }
}
