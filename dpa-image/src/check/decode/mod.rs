//! Decodes RISC-V as far as the checks need: whether a BlueField-3 has an instruction, and what it
//! does to the flow of control, the stack pointer and addresses.

/// An integer register's number.
pub(super) type Register = usize;
pub(super) const ZERO: Register = 0;
pub(super) const RA: Register = 1;
pub(super) const SP: Register = 2;
pub(super) const T0: Register = 5;
pub(super) const FP: Register = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Op {
    AddImmediate {
        rd: Register,
        rs: Register,
        value: i64,
    },
    AddToPc {
        rd: Register,
        value: i64,
    },
    Add {
        rd: Register,
        a: Register,
        b: Register,
    },
    Subtract {
        rd: Register,
        a: Register,
        b: Register,
    },
    /// Any instruction of Zba, which not every chip has: `base` plus a scaled index.
    ShiftAdd {
        rd: Register,
        base: Register,
    },
    AndImmediate {
        rd: Register,
        mask: i64,
    },
    ShiftLeft {
        rd: Register,
        rs: Register,
        amount: u32,
    },
    Load {
        rd: Register,
        base: Register,
        offset: i64,
    },
    Branch {
        offset: i64,
    },
    Jump {
        link: Register,
        offset: i64,
    },
    JumpRegister {
        link: Register,
        base: Register,
        offset: i64,
    },
    /// `lr` or `sc`.
    Reservation {
        rd: Register,
    },
    /// `ebreak` or `unimp`, which compilers put in unreachable code.
    Trap,
    /// Any other instruction that the card has; `rd` is `ZERO` if it writes no register.
    Other {
        rd: Register,
    },
    /// In an opcode left to vendors, and not known to be NVIDIA's.
    Custom,
    /// An instruction that the card lacks. The text completes the message "`f` uses ...".
    Lacking(&'static str),
}

const FLOAT: Op = Op::Lacking("a floating-point or vector instruction");
const UNKNOWN: Op = Op::Lacking("an unknown instruction");

#[derive(Clone, Copy, Debug)]
pub(super) struct Instruction {
    pub(super) address: u64,
    pub(super) word: u32,
    pub(super) op: Op,
}

/// The instructions of `code`, which lies at `address`.
pub(super) fn instructions(mut code: &[u8], mut address: u64) -> impl Iterator<Item = Instruction> {
    std::iter::from_fn(move || {
        let (word, op, length) = match *code {
            [] => return None,
            [a, b, ..] if a & 3 != 3 => {
                let word = u16::from_le_bytes([a, b]).into();
                (word, compressed(Bits(word)), 2)
            }
            [a, b, c, d, ..] => {
                let word = u32::from_le_bytes([a, b, c, d]);
                (word, full(Bits(word)), 4)
            }
            [a, ..] => (a.into(), Op::Lacking("part of an instruction"), code.len()),
        };
        let instruction = Instruction { address, word, op };
        code = &code[length..];
        address = address.wrapping_add(length as u64);
        Some(instruction)
    })
}

#[derive(Clone, Copy)]
struct Bits(u32);

impl Bits {
    /// Bits `high` down to `low`, inclusive.
    fn field(self, high: u32, low: u32) -> u32 {
        (self.0 >> low) & (u32::MAX >> (31 - (high - low)))
    }

    fn register(self, low: u32) -> Register {
        self.field(low + 4, low) as Register
    }

    /// One of the eight registers that most compressed instructions can name.
    fn short_register(self, low: u32) -> Register {
        8 + self.field(low + 2, low) as Register
    }

    /// Joins fields, the most significant first.
    fn unsigned(self, fields: &[(u32, u32)]) -> i64 {
        let join = |value: i64, &(high, low): &(u32, u32)| {
            value << (high - low + 1) | i64::from(self.field(high, low))
        };
        fields.iter().fold(0, join)
    }

    fn signed(self, fields: &[(u32, u32)]) -> i64 {
        let unused = 64 - fields.iter().map(|(high, low)| high - low + 1).sum::<u32>();
        self.unsigned(fields) << unused >> unused
    }
}

fn full(bits: Bits) -> Op {
    let (rd, rs1, rs2) = (bits.register(7), bits.register(15), bits.register(20));
    let (funct3, funct7) = (bits.field(14, 12), bits.field(31, 25));
    let immediate = bits.signed(&[(31, 20)]);
    let upper = bits.signed(&[(31, 12)]) << 12;
    match (bits.field(6, 0), funct3) {
        (0x37, _) => Op::AddImmediate {
            rd,
            rs: ZERO,
            value: upper,
        },
        (0x17, _) => Op::AddToPc { rd, value: upper },
        (0x6F, _) => {
            let offset = bits.signed(&[(31, 31), (19, 12), (20, 20), (30, 21)]) << 1;
            Op::Jump { link: rd, offset }
        }
        (0x67, 0) => Op::JumpRegister {
            link: rd,
            base: rs1,
            offset: immediate,
        },
        (0x63, 0 | 1 | 4..=7) => Op::Branch {
            offset: bits.signed(&[(31, 31), (7, 7), (30, 25), (11, 8)]) << 1,
        },
        (0x03, 0..=6) => Op::Load {
            rd,
            base: rs1,
            offset: immediate,
        },
        (0x23, 0..=3) | (0x0F, 0) => Op::Other { rd: ZERO },
        (0x0F, 1) => Op::Lacking("`fence.i`"),
        (0x13 | 0x1B, 0) => Op::AddImmediate {
            rd,
            rs: rs1,
            value: immediate,
        },
        (0x13, 7) => Op::AndImmediate {
            rd,
            mask: immediate,
        },
        (0x13, 2 | 3 | 4 | 6) => Op::Other { rd },
        (0x13, 1) if bits.field(31, 26) == 0 => Op::ShiftLeft {
            rd,
            rs: rs1,
            amount: bits.field(25, 20),
        },
        (0x33, 0) if funct7 == 0 => Op::Add { rd, a: rs1, b: rs2 },
        (0x33, 0) if funct7 == 0x20 => Op::Subtract { rd, a: rs1, b: rs2 },
        (0x13 | 0x1B | 0x33 | 0x3B, _) => arithmetic(bits),
        (0x2F, 2 | 3) => match bits.field(31, 27) {
            0x02 if rs2 == ZERO => Op::Reservation { rd },
            0x03 => Op::Reservation { rd },
            0x05 => Op::Lacking("`amocas`"),
            operation if operation == 1 || operation % 4 == 0 => Op::Other { rd },
            _ => UNKNOWN,
        },
        (0x73, _) => system(bits),
        (0x07 | 0x27 | 0x43 | 0x47 | 0x4B | 0x4F | 0x53 | 0x57, _) => FLOAT,
        // NVIDIA's `fxprcp`.
        (0x0B, 0) if funct7 == 3 && rs2 == ZERO => Op::Other { rd },
        (0x0B | 0x2B | 0x5B | 0x7B, _) => Op::Custom,
        _ => UNKNOWN,
    }
}

/// The rest of OP-IMM (0x13), OP-IMM-32 (0x1B), OP (0x33) and OP-32 (0x3B).
///
/// Of the card's draft bit operations, those seen in NVIDIA's own code are known here.
fn arithmetic(bits: Bits) -> Op {
    let rs2 = bits.field(24, 20);
    // In OP-IMM, the low bit of funct7 belongs to the shift amount.
    let (funct6, funct7) = (bits.field(31, 26), bits.field(31, 25));
    let (opcode, funct3) = (bits.field(6, 0), bits.field(14, 12));
    let known = match (opcode, funct7, funct3) {
        (0x33 | 0x3B, 0x10, 2 | 4 | 6) | (0x3B, 0x04, 0) => {
            let (rd, base) = (bits.register(7), bits.register(20));
            return Op::ShiftAdd { rd, base };
        }
        (0x1B, 0x04 | 0x05, 1) => {
            let (rd, base) = (bits.register(7), ZERO);
            return Op::ShiftAdd { rd, base };
        }
        // clz, ctz, cpop, sext.b, sext.h
        (0x13, 0x30, 1) => matches!(rs2, 0..=2 | 4 | 5),
        // bseti, bclri, binvi
        (0x13, _, 1) => matches!(funct6, 0x0A | 0x12 | 0x1A),
        // orc.b
        (0x13, 0x14, 5) => rs2 == 7,
        // srli, srai, bexti, rori, and the draft grevi, of which rev8 is one case
        (0x13, _, 5) => matches!(funct6, 0x00 | 0x10 | 0x12 | 0x18 | 0x1A),
        // clzw, ctzw, cpopw
        (0x1B, 0x30, 1) => rs2 <= 2,
        // Shifts, roriw, and the draft greviw and 32-bit single-bit operations
        (0x1B, 0x00 | 0x14 | 0x24 | 0x34, 1) | (0x1B, 0x00 | 0x20 | 0x30 | 0x34, 5) => true,
        // The base set and M
        (0x33, 0x00 | 0x01, _) | (0x3B, 0x00, 0 | 1 | 5) | (0x3B, 0x01, 0 | 4..=7) => true,
        // sra, xnor, orn, andn, subw, sraw
        (0x33, 0x20, 4..=7) | (0x3B, 0x20, 0 | 5) => true,
        // min and max, and Zbkb's pack, packh and packw, of which zext.h is one case
        (0x33, 0x05, 4..=7) | (0x33, 0x04, 4 | 7) | (0x3B, 0x04, 4) => true,
        // rol, ror, bclr, bext, bset, binv; the 32-bit forms of the last four are draft
        (0x33 | 0x3B, 0x30 | 0x24, 1 | 5) | (0x33 | 0x3B, 0x14 | 0x34, 1) => true,
        _ => false,
    };
    if known {
        Op::Other {
            rd: bits.register(7),
        }
    } else {
        UNKNOWN
    }
}

fn system(bits: Bits) -> Op {
    const ECALL: u32 = 0x0000_0073;
    const EBREAK: u32 = 0x0010_0073;
    const UNIMP: u32 = 0xC000_1073;
    const A0: Register = 10;
    match (bits.0, bits.field(14, 12)) {
        (ECALL, _) => Op::Other { rd: A0 },
        (EBREAK | UNIMP, _) => Op::Trap,
        (_, 0 | 4) => Op::Lacking("a privileged instruction"),
        (_, 2) if matches!(bits.field(31, 20), 0xC00..=0xC02) && bits.register(15) == ZERO => {
            Op::Other {
                rd: bits.register(7),
            }
        }
        _ => Op::Lacking("a CSR access other than `rdcycle`, `rdtime` and `rdinstret`"),
    }
}

fn compressed(bits: Bits) -> Op {
    let (rd, rs2) = (bits.register(7), bits.register(2));
    let (short_rs1, short_rs2) = (bits.short_register(7), bits.short_register(2));
    let small = bits.signed(&[(12, 12), (6, 2)]);
    match (bits.field(1, 0), bits.field(15, 13)) {
        _ if bits.0 == 0 => Op::Trap,
        (0 | 2, 1 | 5) => FLOAT,
        // c.addi4spn, c.lw, c.ld
        (0, 0) if bits.field(12, 5) != 0 => Op::Other { rd: short_rs2 },
        (0, 2) => {
            let offset = bits.unsigned(&[(5, 5), (12, 10), (6, 6)]) << 2;
            Op::Load {
                rd: short_rs2,
                base: short_rs1,
                offset,
            }
        }
        (0, 3) => {
            let offset = bits.unsigned(&[(6, 5), (12, 10)]) << 3;
            Op::Load {
                rd: short_rs2,
                base: short_rs1,
                offset,
            }
        }
        // Stores
        (0 | 2, 6 | 7) => Op::Other { rd: ZERO },
        // c.addi, c.addiw, c.li, c.addi16sp, c.lui
        (1, 0) => Op::AddImmediate {
            rd,
            rs: rd,
            value: small,
        },
        (1, 1) if rd != ZERO => Op::AddImmediate {
            rd,
            rs: rd,
            value: small,
        },
        (1, 2) => Op::AddImmediate {
            rd,
            rs: ZERO,
            value: small,
        },
        (1, 3) if small != 0 && rd == SP => {
            let value = bits.signed(&[(12, 12), (4, 3), (5, 5), (2, 2), (6, 6)]) << 4;
            Op::AddImmediate { rd, rs: SP, value }
        }
        (1, 3) if small != 0 => Op::AddImmediate {
            rd,
            rs: ZERO,
            value: small << 12,
        },
        // Shifts and arithmetic, less the encodings that Zcb took
        (1, 4) if bits.field(12, 10) != 7 || bits.field(6, 6) == 0 => Op::Other { rd: short_rs1 },
        (1, 5) => {
            let fields = [
                (12, 12),
                (8, 8),
                (10, 9),
                (6, 6),
                (7, 7),
                (2, 2),
                (11, 11),
                (5, 3),
            ];
            Op::Jump {
                link: ZERO,
                offset: bits.signed(&fields) << 1,
            }
        }
        (1, 6 | 7) => Op::Branch {
            offset: bits.signed(&[(12, 12), (6, 5), (2, 2), (11, 10), (4, 3)]) << 1,
        },
        (2, 0) => Op::ShiftLeft {
            rd,
            rs: rd,
            amount: small as u32 & 63,
        },
        // Loads from the stack, where a value of any origin may have been spilled
        (2, 2 | 3) if rd != ZERO => Op::Other { rd },
        (2, 4) => match (bits.field(12, 12), rd, rs2) {
            (0, ZERO, ZERO) => UNKNOWN,
            (0, _, ZERO) => Op::JumpRegister {
                link: ZERO,
                base: rd,
                offset: 0,
            },
            (0, _, _) => Op::AddImmediate {
                rd,
                rs: rs2,
                value: 0,
            },
            (_, ZERO, ZERO) => Op::Trap,
            (_, _, ZERO) => Op::JumpRegister {
                link: RA,
                base: rd,
                offset: 0,
            },
            _ => Op::Add { rd, a: rd, b: rs2 },
        },
        _ => UNKNOWN,
    }
}

#[cfg(test)]
mod tests;
