//! The interface between a hart (a RISC-V hardware thread) and everything outside its registers.

use super::execute::extend;

/// Memory, fences and counters.
///
/// Every hook gets the `pc` of its instruction, which costs nothing where an inlined hook ignores
/// it. A hook that returns an error ends the run before the instruction retires, with the registers
/// as they were and the hart's `pc` at that instruction.
///
/// `N` is the size of an access in bytes: 1, 2, 4 or 8. Values that are read must be zero-extended,
/// and only the low `N` bytes of a written value count. Addresses may be misaligned: checking that
/// is up to the bus.
pub(crate) trait Bus {
    /// Why the bus ended a run. Keep it small: hooks return it on the hot path.
    type Stop;

    /// Whether [`begin`](Self::begin) is called.
    const FOLLOWS_VALUES: bool = false;

    /// Announces an instruction. One that a hook refuses is announced again when it is retried.
    ///
    /// The bus may still change the result of a load that no instruction has used.
    fn begin(&mut self, _: super::Step, _registers: &mut [u64; super::Step::REGISTERS]) {}

    /// Reads `N` bytes.
    fn load<const N: usize>(&mut self, pc: u64, address: u64) -> Result<u64, Self::Stop>;

    /// Writes `N` bytes.
    fn store<const N: usize>(
        &mut self,
        pc: u64,
        address: u64,
        value: u64,
    ) -> Result<AfterStore, Self::Stop>;

    /// Makes an access of the A extension, of 4 or 8 bytes, and returns the value that was there.
    fn atomic<const N: usize>(
        &mut self,
        pc: u64,
        address: u64,
        op: Atomic,
    ) -> Result<u64, Self::Stop>;

    /// Orders accesses.
    fn fence(&mut self, pc: u64, fence: Fence) -> Result<(), Self::Stop>;

    /// Reads a counter. `retired` is how many instructions this run retired before this one.
    fn counter(&mut self, pc: u64, counter: Counter, retired: u64) -> Result<u64, Self::Stop>;

    /// Approves a new value of the stack pointer.
    ///
    /// If the instruction also accesses memory, as `ld sp` does, that has already happened.
    fn set_sp(&mut self, pc: u64, sp: u64) -> Result<(), Self::Stop>;

    /// Called after a jump or a taken branch. `retired` counts this run's instructions, that one
    /// included.
    #[inline(always)]
    fn jumped(&mut self, _pc: u64, _retired: u64) {}

    /// Called for a multiplication or a division.
    #[inline(always)]
    fn multiplied(&mut self, _pc: u64, _divides: bool) {}

    /// While profiling, what the bus has charged since the profile last took its charges.
    fn charges(&mut self) -> Option<&mut super::Charges> {
        None
    }
}

/// An `lr`, an `sc` or an atomic read-modify-write. The hart keeps the reservation, not the bus.
#[derive(Clone, Copy)]
pub(crate) enum Atomic {
    /// `lr`, which only reads.
    LoadReserved,
    /// Stores `combine(old, operand)`. An `sc` that has its reservation is a swap.
    Update {
        combine: fn(u64, u64) -> u64,
        operand: u64,
    },
    /// An `sc` without its reservation. Only the address is checked, and the result is ignored.
    FailedStore,
}

impl Atomic {
    /// What it stores, if anything, in `N` bytes that held `old`.
    ///
    /// Sign extension keeps both the signed and the unsigned order, so `combine` serves any width.
    pub(crate) fn stored<const N: usize>(self, old: u64) -> Option<u64> {
        match self {
            Self::Update { combine, operand } => {
                Some(combine(extend::<N>(old), extend::<N>(operand)))
            }
            Self::LoadReserved | Self::FailedStore => None,
        }
    }
}

/// What follows a store that succeeded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AfterStore {
    /// The next instruction.
    Continue,
    /// The store retires, and the run ends with [`Exit::Paused`](super::Exit::Paused).
    Pause,
}

/// The counters that a program can read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Counter {
    Cycle,
    Time,
    Instret,
}

/// The operands of `fence pred, succ`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Fence {
    /// The kinds of earlier access that are ordered.
    pub(crate) pred: FenceSet,
    /// The kinds of later access that they come before.
    pub(crate) succ: FenceSet,
}

impl Fence {
    /// Whether it orders earlier accesses of this kind before later ones, as `fence w,w` does
    /// stores.
    pub(crate) fn orders(self, kind: FenceSet) -> bool {
        self.pred.contains(kind) && self.succ.contains(kind)
    }
}

/// Kinds of access, as the four bits `iorw` of a fence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FenceSet(pub(crate) u8);

impl FenceSet {
    /// Device input.
    pub(crate) const I: Self = Self(8);
    /// Device output.
    pub(crate) const O: Self = Self(4);
    /// Memory reads.
    pub(crate) const R: Self = Self(2);
    /// Memory writes.
    pub(crate) const W: Self = Self(1);

    /// Whether every kind in `other` is in this set.
    pub(crate) fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}
