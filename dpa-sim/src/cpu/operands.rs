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
    /// Whether one operand can make the other, or a part of it, irrelevant.
    pub(crate) masks: bool,
    /// The offset and the size of a plain store.
    pub(crate) store: Option<(i32, usize)>,
}

impl Operands {
    /// Of the instruction that `bytes` begin with.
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
pub(crate) struct Step {
    pub(crate) class: Class,
    /// Never 0: a result for `x0` or `sp` may go to a number above 31.
    pub(crate) rd: usize,
    pub(crate) rs1: usize,
    pub(crate) rs2: usize,
    /// For a `min` or a `max`, whether the result is the first operand.
    pub(crate) picks_first: Option<bool>,
    pub(crate) is_swap: bool,
    imm: i32,
}

impl Step {
    pub(crate) const REGISTERS: usize = Reg::COUNT;
    pub(crate) const NONE: Self = Self {
        class: Class::Trap,
        rd: Reg::Discard as usize,
        rs1: 0,
        rs2: 0,
        picks_first: None,
        is_swap: false,
        imm: 0,
    };

    /// Of `op`, whose operands are `a` and `b`.
    #[inline(always)]
    pub(super) fn of(op: &Op, a: u64, b: u64) -> Self {
        Self {
            class: op.kind.class(),
            rd: op.rd as usize,
            rs1: op.rs1 as usize,
            rs2: op.rs2 as usize,
            picks_first: match op.kind {
                Kind::Min => Some((a as i64) < b as i64),
                Kind::Max => Some(a as i64 > b as i64),
                Kind::Minu => Some(a < b),
                Kind::Maxu => Some(a > b),
                _ => None,
            },
            is_swap: matches!(op.kind, Kind::AmoswapW | Kind::AmoswapD),
            imm: op.imm,
        }
    }

    pub(crate) fn discards_result(self) -> bool {
        self.rd == Reg::Discard as usize
    }

    /// Whether an atomic has `aq`.
    pub(crate) fn acquires(self) -> bool {
        self.imm & 2 != 0
    }

    /// Whether an atomic has `rl`.
    pub(crate) fn releases(self) -> bool {
        self.imm & 1 != 0
    }

    /// Whether a fence is `fence.tso`, which lets a later load pass an earlier store.
    pub(crate) fn is_tso(self) -> bool {
        self.imm == 0x833
    }
}
