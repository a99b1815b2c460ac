//! Which registers an instruction reads and writes, for following a value through a program.

use super::Class;
use super::decode::decode;
use super::op::{Kind, Op, Reg};

/// The registers of an instruction, by number. One that it lacks is given as `x0`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Operands {
    pub(crate) class: Class,
    pub(crate) rd: u8,
    pub(crate) rs1: u8,
    pub(crate) rs2: u8,
    /// Whether one operand can mask out all or part of the other, as in `and`. An uninitialised
    /// operand may then do no harm.
    pub(crate) masks: bool,
    /// The offset and the size of a plain store.
    pub(crate) store: Option<(i32, usize)>,
}

impl Operands {
    /// Decodes the instruction that `bytes` begin with.
    pub(crate) fn of(bytes: &[u8]) -> Option<Self> {
        use Kind::*;
        let (op, _) = decode(bytes)?;
        let masks = matches!(
            op.kind,
            And | Andn
                | Or
                | Ori
                | Orn
                | Mul
                | Mulw
                | Min
                | Minu
                | Max
                | Maxu
                | Bset
                | Bseti
                | Bclr
                | Bclri
                | Bsetw
                | Bsetiw
                | Bclrw
                | Bclriw
                | Pack
                | Packh
                | Packw
        );
        let store = [Sb, Sh, Sw, Sd]
            .iter()
            .position(|&kind| kind == op.kind)
            .map(|log| (op.imm, 1 << log));
        Some(Self {
            class: op.kind.class(),
            rd: op.rd as u8,
            rs1: op.rs1 as u8,
            rs2: op.rs2 as u8,
            masks,
            store,
        })
    }
}

/// An instruction that is about to run, for a bus that follows values.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Step(pub(super) Op);

impl Default for Step {
    fn default() -> Self {
        Self(Op::bare(Kind::Illegal, 0))
    }
}

impl Step {
    pub(crate) const REGISTERS: usize = Reg::COUNT;

    #[inline(always)]
    pub(crate) fn class(self) -> Class {
        self.0.kind.class()
    }

    /// The destination register. It is never 0: a result for `x0` or `sp` may go to a number above
    /// 31.
    #[inline(always)]
    pub(crate) fn rd(self) -> usize {
        self.0.rd as usize
    }

    #[inline(always)]
    pub(crate) fn sources(self) -> [usize; 2] {
        [self.0.rs1 as usize, self.0.rs2 as usize]
    }

    /// For a `min` or a `max`, whether the result is the first operand.
    #[inline(always)]
    pub(crate) fn picks_first(self, registers: &[u64; Self::REGISTERS]) -> Option<bool> {
        let [a, b] = self.sources().map(|source| registers[source]);
        match self.0.kind {
            Kind::Min => Some((a as i64) < b as i64),
            Kind::Max => Some(a as i64 > b as i64),
            Kind::Minu => Some(a < b),
            Kind::Maxu => Some(a > b),
            _ => None,
        }
    }

    /// What a load of these bytes puts in its register.
    pub(crate) fn extend(self, bytes: u64) -> u64 {
        match self.0.kind {
            Kind::Lb => bytes as i8 as u64,
            Kind::Lh => bytes as i16 as u64,
            Kind::Lw => bytes as i32 as u64,
            _ => bytes,
        }
    }

    pub(crate) fn is_swap(self) -> bool {
        matches!(self.0.kind, Kind::AmoswapW | Kind::AmoswapD)
    }

    pub(crate) fn discards_result(self) -> bool {
        self.0.rd == Reg::Discard
    }

    /// Whether an atomic has `aq`.
    pub(crate) fn acquires(self) -> bool {
        self.0.imm & 2 != 0
    }

    /// Whether an atomic has `rl`.
    pub(crate) fn releases(self) -> bool {
        self.0.imm & 1 != 0
    }

    /// Whether a fence is `fence.tso`, which lets a later load pass an earlier store.
    pub(crate) fn is_tso(self) -> bool {
        self.0.imm == 0x833
    }
}
