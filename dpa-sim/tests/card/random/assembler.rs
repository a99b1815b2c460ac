//! Just enough of an assembler and a linker to make an image without a compiler.

use std::ffi::CStr;

pub(super) const ZERO: u32 = 0;
pub(super) const SP: u32 = 2;
pub(super) const TP: u32 = 4;
pub(super) const T0: u32 = 5;
pub(super) const T1: u32 = 6;
pub(super) const T2: u32 = 7;
pub(super) const S0: u32 = 8;
pub(super) const A0: u32 = 10;
pub(super) const A1: u32 = 11;
pub(super) const A2: u32 = 12;
pub(super) const A7: u32 = 17;

pub(super) const CODE: u64 = 0x4000_0000;
pub(super) const DATA: u64 = 0x8000_0000;

/// The `funct3` of the operations that are used by name.
pub(super) const ADD: u32 = 0;
pub(super) const SLL: u32 = 1;
pub(super) const OR: u32 = 6;

#[derive(Default)]
pub(super) struct Assembler {
    text: Vec<u8>,
    functions: Vec<(&'static CStr, usize)>,
}

impl Assembler {
    pub(super) fn function(&mut self, name: &'static CStr) {
        self.functions.push((name, self.text.len()));
    }

    pub(super) fn word(&mut self, word: u32) {
        self.text.extend(word.to_le_bytes());
    }

    fn immediate(&mut self, opcode: u32, funct3: u32, rd: u32, rs1: u32, value: i32) {
        self.word((value as u32) << 20 | rs1 << 15 | funct3 << 12 | rd << 7 | opcode);
    }

    pub(super) fn op_imm(&mut self, funct3: u32, rd: u32, rs1: u32, value: i32) {
        self.immediate(0x13, funct3, rd, rs1, value);
    }

    pub(super) fn op(&mut self, funct3: u32, rd: u32, rs1: u32, rs2: u32) {
        self.immediate(0x33, funct3, rd, rs1, rs2 as i32);
    }

    pub(super) fn constant(&mut self, rd: u32, value: u64) {
        self.op_imm(ADD, rd, ZERO, 0);
        for shift in (0..(64 - value.leading_zeros()).div_ceil(11)).rev() {
            self.op_imm(SLL, rd, rd, 11);
            self.op_imm(OR, rd, rd, (value >> (11 * shift)) as i32 & 0x7ff);
        }
    }

    pub(super) fn load(&mut self, log_size: u32, rd: u32, base: u32, offset: i32) {
        let unsigned = if log_size < 3 { 4 } else { 0 };
        self.immediate(0x03, log_size | unsigned, rd, base, offset);
    }

    pub(super) fn store(&mut self, log_size: u32, from: u32, base: u32, offset: i32) {
        let high = offset & !31 | from as i32;
        self.immediate(0x23, log_size, offset as u32 & 31, base, high);
    }

    /// `kind` has the operation's five bits, then `aq` and `rl`.
    pub(super) fn atomic(&mut self, kind: u32, log_size: u32, rd: u32, base: u32, from: u32) {
        self.immediate(0x2f, log_size, rd, base, (kind << 5 | from) as i32);
    }

    pub(super) fn branch(&mut self, funct3: u32, rs1: u32, rs2: u32, words: i32) {
        let offset = (words * 4) as u32;
        let high = (offset >> 12 & 1) << 11 | offset & 0x7e0 | rs2;
        self.immediate(
            0x63,
            funct3,
            offset & 30 | offset >> 11 & 1,
            rs1,
            high as i32,
        );
    }

    pub(super) fn fence(&mut self, sets: u8) {
        self.immediate(0x0f, 0, ZERO, ZERO, sets.into());
    }

    pub(super) fn system_call(&mut self, number: u64) {
        self.constant(A7, number);
        self.word(0x73);
    }

    /// Waits for the outbox, and leaves its address in `t0`.
    pub(super) fn await_outbox(&mut self) {
        self.load(3, T0, TP, 8);
        self.load(3, T2, T0, 0);
        self.op_imm(7, T2, T2, 1);
        self.branch(1, T2, ZERO, -2);
    }

    /// Reschedules (0), finishes (1) or retriggers (2).
    pub(super) fn end(&mut self, how: u64) {
        self.constant(A0, how);
        self.system_call(0);
    }

    /// An ELF with the text, 64 bytes of data, and the functions' symbols.
    pub(super) fn link(mut self) -> Vec<u8> {
        const HEADERS: usize = 64 + 2 * 56;
        self.function(c"unpack");
        self.end(1);
        let mut names = b"\0.text\0.symtab\0.strtab\0".to_vec();
        let mut symbols = vec![0; 24];
        for &(name, offset) in &self.functions {
            let global_function_in_text = 0x1_0012 << 32;
            let first = global_function_in_text | names.len() as u64;
            symbols.extend(bytes(&[first, CODE + offset as u64, 0]));
            names.extend(name.to_bytes_with_nul());
        }
        let mut body = Vec::new();
        let [text, data, symbols, names] =
            [&self.text[..], &[0; 64], &symbols, &names].map(|part| {
                let place = ((HEADERS + body.len()) as u64, part.len() as u64);
                body.extend(part);
                body.resize(body.len().next_multiple_of(8), 0);
                place
            });
        let sections = (HEADERS + body.len()) as u64;
        let magic = u64::from_le_bytes(*b"\x7fELF\x02\x01\x01\0");
        let sizes = [56 << 48 | 64 << 32 | 1, 3 << 48 | 4 << 32 | 64 << 16 | 2];
        [
            bytes(&[
                magic,
                0,
                1 << 32 | 243 << 16 | 2,
                CODE,
                64,
                sections,
                sizes[0],
                sizes[1],
            ]),
            bytes(&[5 << 32 | 1, text.0, CODE, CODE, text.1, text.1, 4]),
            bytes(&[6 << 32 | 1, data.0, DATA, DATA, data.1, data.1, 4]),
            body,
            vec![0; 64],
            bytes(&[1 << 32 | 1, 6, CODE, text.0, text.1, 0, 4, 0]),
            bytes(&[2 << 32 | 7, 0, 0, symbols.0, symbols.1, 1 << 32 | 3, 8, 24]),
            bytes(&[3 << 32 | 15, 0, 0, names.0, names.1, 0, 1, 0]),
        ]
        .concat()
    }
}

fn bytes(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// A name that would clear a terminal, and turn the rest of the line round.
pub(super) const HANDLER: &CStr = c"\x1b[2J\r\u{202e}";

/// An image whose handler only sleeps, and whose calls write their second argument to the outbox
/// register that the first names. They do not reply.
pub(super) fn doorbell_image() -> Vec<u8> {
    let mut code = Assembler::default();
    code.function(HANDLER);
    code.end(0);
    code.function(c"flexio_hw_rpc");
    code.function(c"ring");
    code.await_outbox();
    code.load(3, T1, A0, 40);
    code.op(ADD, T0, T0, T1);
    code.load(3, T1, A0, 48);
    code.store(3, T1, T0, 0);
    code.end(1);
    code.link()
}
