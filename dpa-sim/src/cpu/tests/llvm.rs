//! The decoder against LLVM's disassembler.

use std::fmt::Write;

use fastrand::Rng;

use crate::cpu::decode::decode;
use crate::cpu::op::{Class, Kind, Op};
use crate::cpu::testing::{build, output, tool};

/// One instruction as LLVM reads it.
#[derive(Debug)]
pub(super) struct Line {
    pub(super) pc: u64,
    pub(super) word: u32,
    pub(super) mnemonic: String,
    operands: Vec<String>,
}

impl Line {
    pub(super) fn op(&self) -> Op {
        decode(&self.word.to_le_bytes()).unwrap().0
    }

    /// Whether the DPA has this instruction, going by LLVM wherever it follows the specification.
    fn is_legal(&self) -> bool {
        let operand = |index: usize| self.operands[index].as_str();
        match self.mnemonic.as_str() {
            // LLVM refuses a fence whose reserved fields are set, which a core must ignore.
            "<unknown>" => self.word & 0x707f == 0x000f,
            // It takes a zero for a hint, where the encoding is reserved.
            "c.lui" => !matches!(operand(1), "0" | "0x0"),
            "csrrs" | "csrrc" | "csrrsi" | "csrrci" => {
                matches!(operand(1), "cycle" | "time" | "instret")
                    && matches!(operand(2), "zero" | "0x0")
            }
            // And it knows these whatever the extensions.
            "csrrw" | "csrrwi" | "fence.i" | "unimp" | "c.unimp" => false,
            "mret" | "sret" | "dret" | "wfi" | "sfence.vma" => false,
            _ => true,
        }
    }

    fn check(&self) {
        let op = self.op();
        if op.kind.is_draft() {
            return assert_eq!(self.mnemonic, "<unknown>", "{self:x?} is {op:?}");
        }
        assert_eq!(
            op.kind != Kind::Illegal,
            self.is_legal(),
            "{self:x?} is {op:?}"
        );
        if matches!(op.kind.class(), Class::Trap | Class::Fence | Class::Counter) {
            return;
        }
        let name = |debug: String| debug.to_lowercase();
        if self.word & 3 == 3 {
            let parts = self
                .mnemonic
                .split('.')
                .filter(|part| !matches!(*part, "aq" | "rl" | "aqrl"));
            assert_eq!(
                name(format!("{:?}", op.kind)),
                parts.collect::<String>(),
                "{self:x?}"
            );
        }
        let registers = [op.rd, op.rs1, op.rs2].map(|register| name(format!("{register:?}")));
        let imm = match (op.kind, op.kind.class()) {
            (Kind::Lui | Kind::Auipc, _) => i64::from(op.imm as u32 >> 12),
            (Kind::Jal, _) | (_, Class::Branch) => self.pc as i64 + i64::from(op.imm),
            _ => op.imm.into(),
        };
        for operand in &self.operands {
            let agrees = match i64::from_str_radix(&operand.replace("0x", ""), 16) {
                Ok(number) if !operand.starts_with('a') => {
                    // Of `c.lui zero`, LLVM prints the immediate with its sign.
                    number == imm || op.kind == Kind::Lui && number & 0xf_ffff == imm
                }
                _ => registers.contains(operand),
            };
            assert!(agrees, "{self:x?} is {op:x?}");
        }
    }
}

pub(super) fn disassemble(elf: &[u8]) -> Vec<Line> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, elf).unwrap();
    let mut objdump = tool("llvm-objdump", "LLVM_OBJDUMP");
    let listing = output(objdump.args(["-d", "-M", "no-aliases"]).arg(file.path()));
    let parse = |line: &str| {
        let mut fields = line
            .split([' ', '\t', ',', '(', ')'])
            .filter(|field| !field.is_empty());
        Some(Line {
            pc: u64::from_str_radix(fields.next()?.strip_suffix(':')?, 16).ok()?,
            word: u32::from_str_radix(fields.next()?, 16).ok()?,
            mnemonic: fields.next()?.to_owned(),
            operands: fields
                .take_while(|field| !field.starts_with('<'))
                .map(str::to_owned)
                .collect(),
        })
    };
    String::from_utf8(listing)
        .unwrap()
        .lines()
        .filter_map(parse)
        .collect()
}

fn disassemble_words(words: impl Iterator<Item = u32>) -> Vec<Line> {
    let mut source = String::from(".globl _start\n_start:\n");
    let mut count = 0;
    for word in words {
        writeln!(
            source,
            "{} {word}",
            if word & 3 == 3 { ".word" } else { ".half" }
        )
        .unwrap();
        count += 1;
    }
    // Without symbols, nothing marks the words as data.
    let lines = disassemble(&build("words.s", &source, &["-s"]));
    assert_eq!(lines.len(), count);
    lines
}

pub(super) fn every_compressed_encoding() -> Vec<Line> {
    disassemble_words((0..=0xffff).filter(|half| half & 3 != 3))
}

#[test]
#[ignore = "needs clang, lld and llvm-objdump"]
fn every_16_bit_encoding_decodes_as_in_llvm() {
    every_compressed_encoding().iter().for_each(Line::check);
}

#[test]
#[ignore = "needs clang, lld and llvm-objdump"]
fn a_sweep_of_32_bit_encodings_decodes_as_in_llvm() {
    // Opcodes that end in five ones begin longer instructions.
    let opcodes = (3..128).step_by(4).filter(|opcode| opcode & 31 != 31);
    let mut rng = Rng::with_seed(0);
    let mut words = Vec::new();
    for opcode in opcodes {
        for funct3 in 0..8 {
            // These opcodes choose an instruction by all of the top twelve bits; the rest by seven.
            let free = if matches!(opcode, 0x13 | 0x1b | 0x2f | 0x3b | 0x73) {
                0
            } else {
                0x1f << 20
            };
            for top in (0..4096).map(|top| top << 20).filter(|top| top & free == 0) {
                let word = top | funct3 << 12 | opcode;
                words.push(word | rng.u32(..) & (free | 0x000f_8f80));
                words.extend((opcode == 0x73).then_some(word));
            }
        }
    }
    disassemble_words(words.into_iter())
        .iter()
        .for_each(Line::check);
}
