//! From bytes to operations, and the 32-bit encodings.

use super::compressed;
use super::op::{Kind, Kind::*, Op, Reg};

/// Decodes the instruction that `bytes` begin with, and gives its size. `None` if it is cut off.
pub(super) fn decode(bytes: &[u8]) -> Option<(Op, u8)> {
    let half = u32::from(u16::from_le_bytes(*bytes.first_chunk()?));
    let (word, op, size) = if half & 3 == 3 {
        let word = u32::from_le_bytes(*bytes.first_chunk()?);
        (word, full_size(word), 4)
    } else {
        (half, compressed::decode(half), 2)
    };
    Some((op.unwrap_or(Op::bare(Illegal, word as i32)), size))
}

/// Bits `high` to `low` of `word`, inclusive.
pub(super) fn bits(word: u32, high: u32, low: u32) -> u32 {
    (word >> low) & ((2 << (high - low)) - 1)
}

/// Gathers a scattered immediate. Each field is `(high, low, to)`: bit `low` lands on bit `to`.
pub(super) fn gather(word: u32, fields: &[(u32, u32, u32)]) -> i32 {
    fields.iter().fold(0, |imm, &(high, low, to)| {
        imm | (bits(word, high, low) << to) as i32
    })
}

/// Sign-extends the low `width` bits.
pub(super) fn signed(value: i32, width: u32) -> i32 {
    (value << (32 - width)) >> (32 - width)
}

fn full_size(word: u32) -> Option<Op> {
    let [rd, rs1, rs2] = [7, 15, 20].map(|low| Reg::x(word >> low));
    let (funct3, funct7) = (bits(word, 14, 12), bits(word, 31, 25));
    let imm = word as i32 >> 20;
    let upper = word as i32 & !0xfff;
    let by_funct3 = |kinds: &[Kind]| kinds.get(funct3 as usize).copied();

    Some(match bits(word, 6, 0) {
        0x03 => Op::i(by_funct3(&[Lb, Lh, Lw, Ld, Lbu, Lhu, Lwu])?, rd, rs1, imm),
        // The base ISA ignores a fence's registers.
        0x0f if funct3 == 0 => Op::bare(Fence, imm & 0xfff),
        0x13 => {
            let (kind, imm) = immediate(funct3, imm)?;
            Op::i(kind, rd, rs1, imm)
        }
        0x17 => Op::i(Auipc, rd, Reg::Zero, upper),
        0x1b => {
            let (kind, imm) = immediate_word(funct3, imm)?;
            Op::i(kind, rd, rs1, imm)
        }
        0x23 => {
            let offset = signed(gather(word, &[(31, 25, 5), (11, 7, 0)]), 12);
            Op::s(by_funct3(&[Sb, Sh, Sw, Sd])?, rs1, rs2, offset)
        }
        0x2f => Op {
            imm: bits(word, 26, 25) as i32,
            ..Op::r(atomic(bits(word, 31, 27), funct3, rs2)?, rd, rs1, rs2)
        },
        0x33 => Op::r(register(funct7, funct3)?, rd, rs1, rs2),
        0x37 => Op::i(Lui, rd, Reg::Zero, upper),
        0x3b => Op::r(register_word(funct7, funct3, rs2)?, rd, rs1, rs2),
        0x63 => {
            let offset = gather(word, &[(31, 31, 12), (30, 25, 5), (11, 8, 1), (7, 7, 11)]);
            Op::s(branch(funct3)?, rs1, rs2, signed(offset, 13))
        }
        0x67 if funct3 == 0 => Op::i(Jalr, rd, rs1, imm),
        0x6f => {
            let offset = gather(
                word,
                &[(31, 31, 20), (30, 21, 1), (20, 20, 11), (19, 12, 12)],
            );
            Op::i(Jal, rd, Reg::Zero, signed(offset, 21))
        }
        0x73 if word == 0x0000_0073 => Op::bare(Ecall, 0),
        0x73 if word == 0x0010_0073 => Op::bare(Ebreak, 0),
        // Setting or clearing no bits of a CSR only reads it.
        0x73 if funct3 & 2 != 0 && rs1 == Reg::Zero => Op::i(counter(word >> 20)?, rd, rs1, 0),
        _ => return None,
    })
}

fn immediate(funct3: u32, imm: i32) -> Option<(Kind, i32)> {
    let amount = imm & 63;
    Some(match (funct3, bits(imm as u32, 11, 6), amount) {
        (0, ..) => (Addi, imm),
        (2, ..) => (Slti, imm),
        (3, ..) => (Sltiu, imm),
        (4, ..) => (Xori, imm),
        (6, ..) => (Ori, imm),
        (7, ..) => (Andi, imm),
        (1, 0x00, _) => (Slli, amount),
        (1, 0x0a, _) => (Bseti, amount),
        (1, 0x12, _) => (Bclri, amount),
        (1, 0x1a, _) => (Binvi, amount),
        (1, 0x18, 0) => (Clz, 0),
        (1, 0x18, 1) => (Ctz, 0),
        (1, 0x18, 2) => (Cpop, 0),
        (1, 0x18, 4) => (SextB, 0),
        (1, 0x18, 5) => (SextH, 0),
        (5, 0x00, _) => (Srli, amount),
        (5, 0x10, _) => (Srai, amount),
        (5, 0x12, _) => (Bexti, amount),
        (5, 0x18, _) => (Rori, amount),
        (5, 0x0a, 7) => (OrcB, 0),
        (5, 0x1a, 7) => (Brev8, 0),
        (5, 0x1a, 56) => (Rev8, 0),
        (5, 0x1a, _) => (Grevi, amount),
        _ => return None,
    })
}

fn immediate_word(funct3: u32, imm: i32) -> Option<(Kind, i32)> {
    let amount = imm & 31;
    Some(match (funct3, bits(imm as u32, 11, 5), amount) {
        (0, ..) => (Addiw, imm),
        (1, 0x00, _) => (Slliw, amount),
        (1, 0x04 | 0x05, _) => (SlliUw, imm & 63),
        (1, 0x14, _) => (Bsetiw, amount),
        (1, 0x24, _) => (Bclriw, amount),
        (1, 0x34, _) => (Binviw, amount),
        (1, 0x30, 0) => (Clzw, 0),
        (1, 0x30, 1) => (Ctzw, 0),
        (1, 0x30, 2) => (Cpopw, 0),
        (5, 0x00, _) => (Srliw, amount),
        (5, 0x20, _) => (Sraiw, amount),
        (5, 0x30, _) => (Roriw, amount),
        (5, 0x34, _) => (Greviw, amount),
        _ => return None,
    })
}

fn register(funct7: u32, funct3: u32) -> Option<Kind> {
    Some(match (funct7, funct3 as usize) {
        (0x00, n) => [Add, Sll, Slt, Sltu, Xor, Srl, Or, And][n],
        (0x01, n) => [Mul, Mulh, Mulhsu, Mulhu, Div, Divu, Rem, Remu][n],
        (0x04, 4) => Pack,
        (0x04, 7) => Packh,
        (0x05, n @ 4..) => [Min, Minu, Max, Maxu][n - 4],
        (0x10, n @ (2 | 4 | 6)) => [Sh1add, Sh2add, Sh3add][n / 2 - 1],
        (0x14, 1) => Bset,
        (0x20, 0) => Sub,
        (0x20, n @ 4..) => [Xnor, Sra, Orn, Andn][n - 4],
        (0x24, 1) => Bclr,
        (0x24, 5) => Bext,
        (0x30, 1) => Rol,
        (0x30, 5) => Ror,
        (0x34, 1) => Binv,
        _ => return None,
    })
}

fn register_word(funct7: u32, funct3: u32, rs2: Reg) -> Option<Kind> {
    Some(match (funct7, funct3 as usize) {
        (0x00, 0) => Addw,
        (0x00, 1) => Sllw,
        (0x00, 5) => Srlw,
        (0x01, 0) => Mulw,
        (0x01, n @ 4..) => [Divw, Divuw, Remw, Remuw][n - 4],
        (0x04, 0) => AddUw,
        (0x04, 4) if rs2 == Reg::Zero => ZextH,
        (0x04, 4) => Packw,
        (0x10, n @ (2 | 4 | 6)) => [Sh1addUw, Sh2addUw, Sh3addUw][n / 2 - 1],
        (0x14, 1) => Bsetw,
        (0x20, 0) => Subw,
        (0x20, 5) => Sraw,
        (0x24, 1) => Bclrw,
        (0x24, 5) => Bextw,
        (0x30, 1) => Rolw,
        (0x30, 5) => Rorw,
        (0x34, 1) => Binvw,
        _ => return None,
    })
}

fn atomic(funct5: u32, funct3: u32, rs2: Reg) -> Option<Kind> {
    let (word, double) = match funct5 {
        0x00 => (AmoaddW, AmoaddD),
        0x01 => (AmoswapW, AmoswapD),
        0x02 if rs2 == Reg::Zero => (LrW, LrD),
        0x03 => (ScW, ScD),
        0x04 => (AmoxorW, AmoxorD),
        0x08 => (AmoorW, AmoorD),
        0x0c => (AmoandW, AmoandD),
        0x10 => (AmominW, AmominD),
        0x14 => (AmomaxW, AmomaxD),
        0x18 => (AmominuW, AmominuD),
        0x1c => (AmomaxuW, AmomaxuD),
        _ => return None,
    };
    match funct3 {
        2 => Some(word),
        3 => Some(double),
        _ => None,
    }
}

fn branch(funct3: u32) -> Option<Kind> {
    match funct3 as usize {
        0 => Some(Beq),
        1 => Some(Bne),
        n @ 4.. => Some([Blt, Bge, Bltu, Bgeu][n - 4]),
        _ => None,
    }
}

fn counter(csr: u32) -> Option<Kind> {
    match csr {
        0xc00 => Some(Rdcycle),
        0xc01 => Some(Rdtime),
        0xc02 => Some(Rdinstret),
        _ => None,
    }
}
