//! Which registers an instruction reads and writes, for following a value through a program.

use super::Class;
use super::decode::decode;
use super::op::Kind;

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
