//! The 16-bit encodings, each decoded as the instruction that it expands to.

use super::decode::{bits, gather, signed};
use super::op::{Kind::*, Op, Reg, Reg::Ra, Reg::Sp, Reg::Zero};

/// `None` for the reserved encodings and those of floating point.
pub(super) fn decode(half: u32) -> Option<Op> {
    let field = |fields: &[_]| gather(half, fields);
    let nonzero = |imm: i32| (imm != 0).then_some(imm);
    let (rd, rs2) = (Reg::x(half >> 7), Reg::x(half >> 2));
    // Three-bit fields name x8 to x15.
    let (high, low) = (Reg::x(8 + bits(half, 9, 7)), Reg::x(8 + bits(half, 4, 2)));
    let amount = field(&[(12, 12, 5), (6, 2, 0)]);
    let imm = signed(amount, 6);
    let word_offset = field(&[(12, 10, 3), (6, 6, 2), (5, 5, 6)]);
    let double_offset = field(&[(12, 10, 3), (6, 5, 6)]);
    let branch_offset = field(&[(12, 12, 8), (11, 10, 3), (6, 5, 6), (4, 3, 1), (2, 2, 5)]);

    Some(match (bits(half, 1, 0), bits(half, 15, 13)) {
        (0, 0) => {
            let offset = field(&[(12, 11, 4), (10, 7, 6), (6, 6, 2), (5, 5, 3)]);
            Op::i(Addi, low, Sp, nonzero(offset)?)
        }
        (0, 2) => Op::i(Lw, low, high, word_offset),
        (0, 3) => Op::i(Ld, low, high, double_offset),
        (0, 6) => Op::s(Sw, high, low, word_offset),
        (0, 7) => Op::s(Sd, high, low, double_offset),

        (1, 0) => Op::i(Addi, rd, rd, imm),
        (1, 1) if rd != Zero => Op::i(Addiw, rd, rd, imm),
        (1, 2) => Op::i(Addi, rd, Zero, imm),
        (1, 3) if rd == Sp => {
            let offset = field(&[(12, 12, 9), (6, 6, 4), (5, 5, 6), (4, 3, 7), (2, 2, 5)]);
            Op::i(Addi, Sp, Sp, nonzero(signed(offset, 10))?)
        }
        (1, 3) => Op::i(Lui, rd, Zero, nonzero(imm << 12)?),
        (1, 4) => match bits(half, 11, 10) {
            0 => Op::i(Srli, high, high, amount),
            1 => Op::i(Srai, high, high, amount),
            2 => Op::i(Andi, high, high, imm),
            _ => {
                let index = field(&[(12, 12, 2), (6, 5, 0)]) as usize;
                Op::r(
                    *[Sub, Xor, Or, And, Subw, Addw].get(index)?,
                    high,
                    high,
                    low,
                )
            }
        },
        (1, 5) => {
            let offset = field(&[(12, 12, 11), (11, 11, 4), (10, 9, 8), (8, 8, 10)])
                | field(&[(7, 7, 6), (6, 6, 7), (5, 3, 1), (2, 2, 5)]);
            Op::bare(Jal, signed(offset, 12))
        }
        (1, 6) => Op::s(Beq, high, Zero, signed(branch_offset, 9)),
        (1, 7) => Op::s(Bne, high, Zero, signed(branch_offset, 9)),

        (2, 0) => Op::i(Slli, rd, rd, amount),
        (2, 2) if rd != Zero => Op::i(Lw, rd, Sp, field(&[(12, 12, 5), (6, 4, 2), (3, 2, 6)])),
        (2, 3) if rd != Zero => Op::i(Ld, rd, Sp, field(&[(12, 12, 5), (6, 5, 3), (4, 2, 6)])),
        (2, 4) => match (bits(half, 12, 12), rd, rs2) {
            (0, Zero, Zero) => return None,
            (0, _, Zero) => Op::i(Jalr, Zero, rd, 0),
            (0, ..) => Op::r(Add, rd, Zero, rs2),
            (_, Zero, Zero) => Op::bare(Ebreak, 0),
            (_, _, Zero) => Op::i(Jalr, Ra, rd, 0),
            _ => Op::r(Add, rd, rd, rs2),
        },
        (2, 6) => Op::s(Sw, Sp, rs2, field(&[(12, 9, 2), (8, 7, 6)])),
        (2, 7) => Op::s(Sd, Sp, rs2, field(&[(12, 10, 3), (9, 7, 6)])),
        _ => return None,
    })
}
