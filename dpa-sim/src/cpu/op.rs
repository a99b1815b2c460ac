//! The decoded form of an instruction.

/// One instruction, ready to execute. Registers that it does not use are [`Reg::Zero`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Op {
    pub(super) kind: Kind,
    pub(super) rd: Reg,
    pub(super) rs1: Reg,
    pub(super) rs2: Reg,
    /// The immediate; the `fm`, `pred` and `succ` bits of a fence; the `aq` and `rl` bits of an
    /// atomic; the word of an illegal instruction.
    pub(super) imm: i32,
}

const _: () = assert!(size_of::<Op>() == 8);

impl Op {
    /// An operation on no registers.
    pub(super) fn bare(kind: Kind, imm: i32) -> Self {
        Self::i(kind, Reg::Zero, Reg::Zero, imm)
    }

    /// An operation on two registers.
    pub(super) fn r(kind: Kind, rd: Reg, rs1: Reg, rs2: Reg) -> Self {
        Self {
            rd,
            ..Self::s(kind, rs1, rs2, 0)
        }
    }

    /// An operation on a register and an immediate.
    pub(super) fn i(kind: Kind, rd: Reg, rs1: Reg, imm: i32) -> Self {
        Self {
            rd,
            ..Self::s(kind, rs1, Reg::Zero, imm)
        }
    }

    /// An operation without a result: a store or a branch.
    pub(super) fn s(kind: Kind, rs1: Reg, rs2: Reg, imm: i32) -> Self {
        Self {
            kind,
            rd: Reg::Zero,
            rs1,
            rs2,
            imm,
        }
    }
}

/// A register. As an enum, it indexes the register file without a bounds check.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[rustfmt::skip]
pub(super) enum Reg {
    Zero, Ra, Sp, Gp, Tp, T0, T1, T2, S0, S1, A0, A1, A2, A3, A4, A5,
    A6, A7, S2, S3, S4, S5, S6, S7, S8, S9, S10, S11, T3, T4, T5, T6,
    /// Takes the results meant for `x0`.
    Discard,
    /// Holds a result meant for `sp` until the bus has approved it.
    PendingSp,
}

impl Reg {
    pub(super) const COUNT: usize = Self::PendingSp as usize + 1;

    /// The register that the low five bits of `number` name.
    #[rustfmt::skip]
    pub(super) fn x(number: u32) -> Self {
        use Reg::*;
        [
            Zero, Ra, Sp, Gp, Tp, T0, T1, T2, S0, S1, A0, A1, A2, A3, A4, A5,
            A6, A7, S2, S3, S4, S5, S6, S7, S8, S9, S10, S11, T3, T4, T5, T6,
        ][number as usize % 32]
    }
}

/// What sort of work an instruction does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Class {
    /// Works on registers alone.
    Arithmetic,
    /// A load or an `lr`.
    Load,
    /// A store or an `sc`.
    Store,
    /// An atomic read-modify-write, which counts as both a load and a store.
    Atomic,
    Fence,
    /// A conditional branch.
    Branch,
    /// A jump, a call or a return.
    Jump,
    /// Reads a counter.
    Counter,
    /// Leaves the program, as `ecall` does.
    Trap,
}

macro_rules! kinds {
    ($($class:ident: $($kind:ident)+;)+) => {
        /// An instruction's mnemonic. A compressed one has that of its expansion.
        ///
        /// Three are no mnemonics: `AddiSp` is an `addi` that writes `sp`, `Illegal` is any word
        /// that the DPA lacks, and `Breakpoint` hides the instruction under a breakpoint.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub(super) enum Kind {
            $($($kind,)+)+
        }

        impl Kind {
            #[cfg(test)]
            pub(super) const ALL: &[Self] = &[$($(Self::$kind,)+)+];

            pub(super) fn class(self) -> Class {
                match self {
                    $($(Self::$kind)|+ => Class::$class,)+
                }
            }
        }
    };
}

impl Kind {
    /// Whether it is only in draft 0.93 of the bit operations, which today's tools have dropped.
    #[cfg(test)]
    pub(super) fn is_draft(self) -> bool {
        (Self::Grevi..=Self::Bsetiw).contains(&self)
    }

    pub(super) fn is_zba(self) -> bool {
        (Self::Sh1add..=Self::SlliUw).contains(&self)
    }
}

kinds! {
    Arithmetic:
        Lui Auipc Addi AddiSp Slti Sltiu Xori Ori Andi Slli Srli Srai Addiw Slliw Srliw Sraiw
        Add Sub Sll Slt Sltu Xor Srl Sra Or And Addw Subw Sllw Srlw Sraw
        Mul Mulh Mulhsu Mulhu Div Divu Rem Remu Mulw Divw Divuw Remw Remuw
        Andn Orn Xnor Clz Clzw Ctz Ctzw Cpop Cpopw Max Maxu Min Minu SextB SextH ZextH
        Rol Rolw Ror Rori Roriw Rorw OrcB Rev8
        Bclr Bclri Bext Bexti Binv Binvi Bset Bseti
        Pack Packh Packw Brev8
        Grevi Greviw Bclrw Bclriw Bextw Binvw Binviw Bsetw Bsetiw
        Sh1add Sh2add Sh3add AddUw Sh1addUw Sh2addUw Sh3addUw SlliUw;
    Load: Lb Lh Lw Ld Lbu Lhu Lwu LrW LrD;
    Store: Sb Sh Sw Sd ScW ScD;
    Atomic:
        AmoswapW AmoaddW AmoxorW AmoandW AmoorW AmominW AmomaxW AmominuW AmomaxuW
        AmoswapD AmoaddD AmoxorD AmoandD AmoorD AmominD AmomaxD AmominuD AmomaxuD;
    Fence: Fence;
    Branch: Beq Bne Blt Bge Bltu Bgeu;
    Jump: Jal Jalr;
    Counter: Rdcycle Rdtime Rdinstret;
    Trap: Ecall Ebreak Illegal Breakpoint;
}
