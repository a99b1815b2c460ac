//! The instruction set of the DPA: RV64IMAC with Zbb, Zbs and Zbkb, the draft bit operations that
//! NVIDIA's compiler emits, reads of the three counters, and on some chips Zba.
//!
//! [`run()`] executes [`Code`] on a [`Hart`]. Whatever lies outside the registers (memory, fences,
//! time) is the business of a [`Bus`], so this module knows nothing else of the DPA.

mod bus;
mod code;
mod compressed;
mod decode;
mod execute;
mod op;
mod operands;
mod run;
mod tally;
#[cfg(test)]
pub(crate) mod testing;
#[cfg(test)]
mod tests;

pub(crate) use bus::{AfterStore, Atomic, Bus, Counter, Fence, FenceSet};
pub(crate) use code::Code;
pub(crate) use op::Class;
pub(crate) use operands::{Operands, Step};
#[cfg(test)]
pub(crate) use run::step;
pub(crate) use run::{Counts, Exit, Outcome, run};
pub(crate) use tally::{Charges, Sample};

/// The registers of one hardware thread.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Hart {
    /// `x0` to `x31`. A run treats `regs[0]` as zero, and leaves it so.
    pub(crate) regs: [u64; 32],
    /// The address of the next instruction.
    pub(crate) pc: u64,
    /// What the last `lr` reserved. Clear it whenever anyone else may have written memory.
    pub(crate) reservation: Option<Reservation>,
    /// While profiling, the calls that have not returned.
    pub(crate) calls: Vec<tally::Chain>,
}

/// Indices into [`Hart::regs`].
impl Hart {
    pub(crate) const RA: usize = 1;
    pub(crate) const SP: usize = 2;
    pub(crate) const TP: usize = 4;
    pub(crate) const A0: usize = 10;
    pub(crate) const A1: usize = 11;
    pub(crate) const A7: usize = 17;
}

/// The bytes that an `lr` read. Only an `sc` of the very same bytes can succeed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Reservation {
    address: u64,
    size: usize,
}
