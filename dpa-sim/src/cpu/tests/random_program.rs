//! Seeded random programs in assembly, so that none of our code has a part in their encoding.
//!
//! A program's data is a scratch area and then a log, which takes each result and at last every
//! register. The program writes all of it to standard output with a Linux system call.

use std::fmt::Write;

use fastrand::Rng;

const STEPS: usize = 2500;
const SCRATCH_BYTES: usize = 256;

const REGISTER: &str = "add sub sll slt sltu xor srl sra or and addw subw sllw srlw sraw mul mulh \
    mulhsu mulhu div divu rem remu mulw divw divuw remw remuw andn orn xnor max maxu min minu rol \
    rolw ror rorw bclr bext binv bset sh1add sh2add sh3add add.uw sh1add.uw sh2add.uw sh3add.uw \
    pack packh packw";
const UNARY: &str = "clz clzw ctz ctzw cpop cpopw sext.b sext.h zext.h orc.b rev8 brev8";
const ATOMIC: &str = "swap add xor and or min max minu maxu";

pub(super) struct Program {
    pub(super) source: String,
    /// What each eight bytes of the data hold.
    pub(super) meanings: Vec<String>,
}

/// A program that executes `ending` after its system call.
pub(super) fn generate(seed: u64, ending: &str) -> Program {
    let mut generator = Generator {
        rng: Rng::with_seed(seed),
        source: ".globl _start\n.option norvc\n_start:\n".to_owned(),
        meanings: vec!["scratch".to_owned(); SCRATCH_BYTES / 8],
        latest: String::new(),
    };
    (1..32).for_each(|register| generator.randomise(register));
    (0..STEPS).for_each(|_| generator.step());
    generator.finish(ending)
}

struct Generator {
    rng: Rng,
    source: String,
    meanings: Vec<String>,
    /// The instruction under test.
    latest: String,
}

impl Generator {
    fn step(&mut self) {
        match self.rng.u8(..20) {
            0..=9 => self.arithmetic(),
            10..=11 => self.compressed_arithmetic(),
            12..=14 => self.access(),
            15..=16 => self.atomic(),
            17..=18 => self.transfer(),
            _ => self.system(),
        }
    }

    fn arithmetic(&mut self) {
        let [rd, a, b] = [self.rng.u8(..32), self.operand(0..32), self.operand(0..32)];
        let (names, operands) = match self.rng.u8(..16) {
            0..=7 => (REGISTER, format!("x{a}, x{b}")),
            8..=9 => (UNARY, format!("x{a}")),
            10..=11 => (
                "addi slti sltiu xori ori andi addiw",
                format!("x{a}, {}", self.within(-2048, 2047)),
            ),
            12..=13 => (
                "slli srli srai rori bclri bexti binvi bseti slli.uw",
                format!("x{a}, {}", self.within(0, 63)),
            ),
            14 => (
                "slliw srliw sraiw roriw",
                format!("x{a}, {}", self.within(0, 31)),
            ),
            _ => ("lui auipc", self.within(0, 0xf_ffff).to_string()),
        };
        let name = self.pick(names);
        if name == "ctzw" {
            // QEMU 7.2 gets a low word of zero wrong, so a plain test has that case.
            if a == 0 {
                return;
            }
            self.emit(&format!("bseti x{a}, x{a}, 31"));
        }
        self.test(&format!("{name} x{rd}, {operands}"));
        self.log(rd);
    }

    fn compressed_arithmetic(&mut self) {
        let [any, other] = [self.operand(1..32), self.operand(1..32)];
        let [near, other_near] = [self.operand(8..16), self.operand(8..16)];
        let (imm, amount) = (self.within(-32, 31), self.within(1, 63));
        let nonzero = if imm == 0 { 1 } else { imm };
        let (names, rd, operands) = match self.rng.u8(..14) {
            0..=2 => (
                "c.sub c.xor c.or c.and c.subw c.addw",
                near,
                format!(", x{other_near}"),
            ),
            3 => ("c.mv c.add", any, format!(", x{other}")),
            4 => ("c.li c.addiw", any, format!(", {imm}")),
            5 => ("c.addi", any, format!(", {nonzero}")),
            6 => ("c.andi", near, format!(", {imm}")),
            7 => ("c.srli c.srai", near, format!(", {amount}")),
            8 => ("c.slli", any, format!(", {amount}")),
            9 => ("c.lui", any.max(3), format!(", {}", nonzero & 0xf_ffff)),
            10 => ("c.addi16sp", 2, format!(", {}", 16 * nonzero)),
            11 => (
                "c.addi4spn",
                near,
                format!(", sp, {}", 4 * self.within(1, 255)),
            ),
            12 => ("c.slli64 c.srli64 c.srai64", near, String::new()),
            _ => return self.test("c.nop"),
        };
        let name = self.pick(names);
        self.test(&format!("{name} x{rd}{operands}"));
        self.log(rd);
    }

    fn access(&mut self) {
        let (names, size, registers, bases, slots) = match self.rng.u8(..8) {
            0 => ("lb lbu sb", 1, 0..32, 1..32, (-2048, 2047)),
            1 => ("lh lhu sh", 2, 0..32, 1..32, (-1024, 1023)),
            2 => ("lw lwu sw", 4, 0..32, 1..32, (-512, 511)),
            3 => ("ld sd", 8, 0..32, 1..32, (-256, 255)),
            4 => ("c.lw c.sw", 4, 8..16, 8..16, (0, 31)),
            5 => ("c.ld c.sd", 8, 8..16, 8..16, (0, 31)),
            6 => ("c.lwsp c.swsp", 4, 1..32, 2..3, (0, 63)),
            _ => ("c.ldsp c.sdsp", 8, 1..32, 2..3, (0, 63)),
        };
        let (name, register, base) = (
            self.pick(names),
            self.operand(registers),
            self.rng.u8(bases),
        );
        let offset = size * self.within(slots.0, slots.1);
        let place = self.point(base, size, offset);
        self.test(&format!("{name} x{register}, {offset}(x{base})"));
        self.log(register);
        self.log_memory(place);
    }

    fn atomic(&mut self) {
        let [rd, value, base] = [self.rng.u8(..32), self.operand(0..32), self.rng.u8(1..32)];
        let (width, size) = self.rng.choice([("w", 4), ("d", 8)]).unwrap();
        let suffix = format!(
            "{width}{}",
            self.rng.choice(["", ".aq", ".rl", ".aqrl"]).unwrap()
        );
        let mut place = self.point(base, size, 0);
        let name = if self.rng.u8(..4) > 0 {
            format!("amo{}", self.pick(ATOMIC))
        } else {
            // The `sc` has its own reservation, that of another address, or none.
            if self.rng.u8(..4) > 0 {
                self.test(&format!("lr.{suffix} x{rd}, (x{base})"));
                self.log(rd);
                self.emit(&format!("lla x{base}, data + {place}"));
            }
            if self.rng.u8(..4) == 0 {
                place = self.point(base, size, 0);
            }
            "sc".to_owned()
        };
        self.test(&format!("{name}.{suffix} x{rd}, x{value}, (x{base})"));
        self.log(rd);
        self.log_memory(place);
    }

    /// A branch or jump to label 1, forwards or backwards, over a gap of illegal instructions.
    fn transfer(&mut self) {
        let [a, b, near] = [
            self.operand(0..32),
            self.operand(0..32),
            self.operand(8..16),
        ];
        let (rd, base) = (self.rng.u8(..32), self.rng.u8(1..32));
        let target = self.pick("1f 1b");
        let (instruction, link, reach) = match self.rng.u8(..8) {
            0..=2 => (
                format!(
                    "{} x{a}, x{b}, {target}",
                    self.pick("beq bne blt bge bltu bgeu")
                ),
                a,
                4000,
            ),
            3 => (
                format!("{} x{near}, {target}", self.pick("c.beqz c.bnez")),
                near,
                220,
            ),
            4 => (format!("c.j {target}"), 1, 2000),
            5 => (format!("jal x{rd}, {target}"), rd, 20_000),
            6 => {
                // The low bit of the sum must be dropped.
                let (offset, odd) = (self.within(-2048, 2047), self.rng.i64(0..2));
                let point = format!("lla x{base}, {target} + {}", odd - offset);
                (format!("{point}; jalr x{rd}, {offset}(x{base})"), rd, 100)
            }
            _ => {
                let jump = compressed(&format!("{} x{base}", self.pick("c.jr c.jalr")));
                (format!("lla x{base}, {target}; {jump}"), 1, 100)
            }
        };
        let gap = format!(".skip {}", 2 * self.rng.usize(..reach / 2));
        self.latest.clone_from(&instruction);
        if target == "1b" {
            self.emit("j 2f; 1:");
            self.log(link);
            self.emit(&format!("j 3f; {gap}; 2:"));
        }
        self.test(&instruction);
        self.log(link);
        if target == "1f" {
            self.emit(&format!("j 3f; {gap}; 1:"));
            self.log(link);
        }
        self.emit("3:");
    }

    fn system(&mut self) {
        if self.rng.bool() {
            let [pred, succ] = [(); 2].map(|()| self.pick("r w rw i o io ow ir iorw"));
            self.test(&format!("fence {pred}, {succ}"));
        } else {
            // QEMU's counters are the host's, so only their legality compares.
            let (name, rd) = (self.pick("rdcycle rdtime rdinstret"), self.rng.u8(..32));
            self.test(&format!("{name} x{rd}"));
            self.randomise(rd);
        }
    }

    fn finish(mut self, ending: &str) -> Program {
        self.emit(&format!("lla x31, data + {}", 8 * self.meanings.len()));
        for register in 0..32 {
            self.emit(&format!("sd x{register}, {}(x31)", 8 * register));
            self.meanings.push(format!("x{register} at the end"));
        }
        let words = self.meanings.len();
        self.emit(&format!(
            "li a0, 1; lla a1, data; li a2, {}; li a7, 64; ecall",
            8 * words
        ));
        self.emit(&format!("{ending}; .data; .balign 8; data:"));
        for _ in 0..words {
            let value = self.value();
            self.emit(&format!(".quad {value}"));
        }
        Program {
            source: self.source,
            meanings: self.meanings,
        }
    }

    /// A register, most often with a fresh value.
    fn operand(&mut self, registers: std::ops::Range<u8>) -> u8 {
        let register = self.rng.u8(registers);
        if self.rng.u8(..4) > 0 {
            self.randomise(register);
        }
        register
    }

    fn randomise(&mut self, register: u8) {
        let value = self.value();
        self.emit(&format!("li x{register}, {value}"));
    }

    fn value(&mut self) -> i64 {
        let edges = [
            0,
            -1,
            i64::MIN,
            i64::MAX,
            i32::MIN.into(),
            i32::MAX.into(),
            u32::MAX.into(),
        ];
        match self.rng.u8(..8) {
            0..=2 => self.rng.choice(edges).unwrap(),
            3 => self.rng.i64(-2..66),
            4 => (1i64 << self.rng.u8(..64)).wrapping_sub(self.rng.i64(0..2)),
            5 => self.rng.i64(..) << self.rng.u8(..64) >> self.rng.u8(..64),
            _ => self.rng.i64(..),
        }
    }

    /// A number from `low` to `high`, often one of those or zero.
    fn within(&mut self, low: i64, high: i64) -> i64 {
        let edges = [low, high, 0.clamp(low, high)];
        edges
            .get(self.rng.usize(..10))
            .copied()
            .unwrap_or(self.rng.i64(low..=high))
    }

    fn pick(&mut self, names: &'static str) -> &'static str {
        self.rng
            .choice(names.split_whitespace().collect::<Vec<_>>())
            .unwrap()
    }

    /// Points `offset(base)` at `size` bytes of the scratch area, and says where in it they are.
    fn point(&mut self, base: u8, size: i64, offset: i64) -> i64 {
        let place = size * self.rng.i64(0..SCRATCH_BYTES as i64 / size);
        self.emit(&format!("lla x{base}, data + {}", place - offset));
        place
    }

    fn log_memory(&mut self, place: i64) {
        let register = self.rng.u8(1..32);
        self.emit(&format!("ld x{register}, data + {}", place & !7));
        self.log(register);
    }

    fn log(&mut self, register: u8) {
        let (pointer, slot) = (register % 31 + 1, 8 * self.meanings.len());
        self.emit(&format!("sd x{register}, data + {slot}, x{pointer}"));
        self.meanings
            .push(format!("data + {slot}, after `{}`", self.latest));
    }

    fn test(&mut self, instruction: &str) {
        instruction.clone_into(&mut self.latest);
        if instruction.starts_with("c.") {
            self.emit(&compressed(instruction));
        } else {
            self.emit(instruction);
        }
    }

    fn emit(&mut self, line: &str) {
        writeln!(self.source, "{line}").unwrap();
    }
}

/// Compression is otherwise off, or the assembler would use the long forms too seldom.
fn compressed(instruction: &str) -> String {
    format!(".option rvc; {instruction}; .option norvc")
}
