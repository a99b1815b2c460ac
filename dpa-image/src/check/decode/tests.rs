//! The decoder against LLVM's.

use std::collections::HashMap;
use std::process::Command;

use super::{Op, instructions};

/// Every compressed encoding, and every opcode with every funct3 and top twelve bits.
fn encodings() -> Vec<Vec<u8>> {
    let short = (0..=u16::MAX)
        .filter(|word| word & 3 != 3)
        .map(|word| word.to_le_bytes().to_vec());
    // Opcodes ending in five ones begin longer instructions; the rest here have no sub-fields.
    let opcodes = (3..128_u32)
        .step_by(4)
        .filter(|opcode| opcode & 0x1F != 0x1F);
    let long = opcodes.flat_map(|opcode| {
        let step = if matches!(opcode, 0x13 | 0x1B | 0x2F | 0x33 | 0x3B) {
            1
        } else {
            61
        };
        (0..1_u32 << 15).step_by(step).map(move |bits| {
            let word = (bits >> 3) << 20 | 11 << 15 | (bits & 7) << 12 | 10 << 7 | opcode;
            word.to_le_bytes().to_vec()
        })
    });
    short.chain(long).collect()
}

/// The text of each encoding that LLVM knows for the card's ratified extensions.
fn disassemble(encodings: &[Vec<u8>]) -> HashMap<usize, String> {
    let lines = encodings.iter().map(|bytes| format!("{bytes:?}\n"));
    let input = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&input, lines.collect::<String>()).unwrap();
    let args = [
        "--disassemble",
        "--triple=riscv64",
        "--mattr=+m,+a,+c,+zbb,+zbs,+zbkb",
        "-M=no-aliases",
    ];
    let run = |tool| Command::new(tool).args(args).arg(input.path()).output();
    let output = run("llvm-mc-19")
        .or_else(|_| run("llvm-mc"))
        .expect("llvm-mc");

    let errors = String::from_utf8(output.stderr).unwrap();
    let mut known = vec![true; encodings.len()];
    for warning in errors
        .lines()
        .filter(|line| line.contains("invalid instruction encoding"))
    {
        known[warning.split(':').nth(1).unwrap().parse::<usize>().unwrap() - 1] = false;
    }
    let texts = String::from_utf8(output.stdout).unwrap();
    let texts = texts
        .lines()
        .map(str::trim)
        .filter(|line| *line != ".text")
        .map(String::from);
    (0..encodings.len())
        .filter(|&index| known[index])
        .zip(texts)
        .collect()
}

/// Whether this is where NVIDIA's draft bit operations lie, which LLVM has dropped.
fn is_draft(word: u32) -> bool {
    matches!(
        (word & 0x7F, word >> 25, word >> 12 & 7),
        (0x13, 0x34 | 0x35, 5)
            | (0x1B | 0x3B, 0x14 | 0x24 | 0x34, 1)
            | (0x1B, 0x34, 5)
            | (0x3B, 0x24, 5)
    )
}

#[test]
fn the_draft_instructions_are_known() {
    let drafts = encodings().into_iter().filter(|bytes| bytes.len() == 4);
    let drafts = drafts.map(|bytes| instructions(&bytes, 0).next().unwrap());
    let ops = Vec::from_iter(drafts.filter(|it| is_draft(it.word)).map(|it| it.op));
    // 64 of `grevi`, and 32 of `greviw` and of each of the seven single-bit operations.
    assert_eq!(ops, [Op::Other { rd: 10 }; 64 + 8 * 32]);
}

#[test]
#[ignore = "needs llvm-mc"]
fn agrees_with_llvm() {
    let encodings = encodings();
    let texts = disassemble(&encodings);
    assert!(texts.len() > 50_000);
    for (index, bytes) in encodings.iter().enumerate() {
        let instruction = instructions(bytes, 0).next().unwrap();
        let (word, op, text) = (instruction.word, instruction.op, texts.get(&index));
        // The card lacks most of SYSTEM, and ignores what a fence leaves unused.
        if bytes.len() == 4 && (is_draft(word) || matches!(word & 0x7F, 0x0F | 0x73)) {
            continue;
        }
        // The specification reserves `c.lui` of zero, which LLVM lets pass.
        if word & 0xF07F == 0x6001 && bytes.len() == 2 {
            continue;
        }
        let known = !matches!(op, Op::Lacking(_) | Op::ShiftAdd { .. } | Op::Custom);
        assert_eq!(
            known,
            text.is_some(),
            "{word:#x} is {op:?}; to LLVM {text:?}"
        );

        let number = match op {
            Op::Branch { offset } | Op::Jump { offset, .. } | Op::Load { offset, .. } => offset,
            Op::AddImmediate { rs, value, .. } if rs != super::ZERO && value != 0 => value,
            _ => continue,
        };
        let last_operand = text.unwrap().rsplit([' ', '\t']).next().unwrap();
        assert_eq!(
            last_operand.split('(').next().unwrap(),
            number.to_string(),
            "{word:#x} {text:?}"
        );
    }
}
