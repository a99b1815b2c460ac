//! Short programs given as literal words.

use crate::cpu::testing::{DATA, Ram, Refused, TEXT};
use crate::cpu::*;

const INCREMENT: u32 = 0x0505; // c.addi a0, 1
const LOAD: u32 = 0x0005_b503; // ld a0, 0(a1)
const STORE: u32 = 0x00a5_b023; // sd a0, 0(a1)
const ADD_ATOMICALLY: u32 = 0x00a5_b02f; // amoadd.d zero, a0, (a1)
const WRITE_BACK: u32 = 0x0110_000f; // fence w, w
const ECALL: u32 = 0x0000_0073;

/// A hart at the start of a program, with `a1` pointing at 64 bytes of zeroes.
struct Bench {
    code: Code,
    hart: Hart,
    ram: Ram,
}

impl Bench {
    fn new(words: &[u32]) -> Self {
        let bytes = |&word: &u32| {
            word.to_le_bytes()
                .into_iter()
                .take(if word & 3 == 3 { 4 } else { 2 })
        };
        let text: Vec<u8> = words.iter().flat_map(bytes).collect();
        let mut hart = Hart {
            pc: TEXT,
            ..Hart::default()
        };
        hart.regs[Hart::A1] = DATA;
        Self {
            code: Code::new(TEXT, &text),
            hart,
            ram: Ram::new(&[0; 64]),
        }
    }

    /// The exit, the number of instructions, and the offset of `pc`.
    fn run(&mut self, budget: u64) -> (Exit<Refused>, u64, u64) {
        let outcome = run(&mut self.code, &mut self.hart, &mut self.ram, budget);
        (
            outcome.exit,
            outcome.counts.instructions,
            self.hart.pc.wrapping_sub(TEXT),
        )
    }

    fn a0(&self) -> u64 {
        self.hart.regs[Hart::A0]
    }
}

#[test]
fn edge_cases_follow_the_specification() {
    const MIN: u64 = 1 << 63;
    const ONES: u64 = u64::MAX;
    for (name, word, a0, a1, expected) in [
        ("ctzw", 0x6015_151b, 0, 0, 32),
        ("ctzw", 0x6015_151b, 1 << 40, 0, 32),
        ("clzw", 0x6005_151b, 1 << 40, 0, 32),
        ("div", 0x02b5_4533, 7, 0, ONES),
        ("div", 0x02b5_4533, MIN, ONES, MIN),
        ("rem", 0x02b5_6533, 7, 0, 7),
        ("rem", 0x02b5_6533, MIN, ONES, 0),
        ("divw", 0x02b5_453b, 1 << 31, ONES, ONES << 31),
        ("remuw", 0x02b5_753b, 1 << 31, 1 << 32, ONES << 31),
        ("mulhsu", 0x02b5_2533, ONES, ONES, ONES),
        ("sraw", 0x40b5_553b, 1 << 31, 33, ONES << 30),
        ("orc.b", 0x2875_5513, 0x0100_8000, 0, 0xff00_ff00),
        ("rev8", 0x6b85_5513, 0x0102, 0, 0x0201 << 48),
        ("bset", 0x28b5_1533, 0, 127, MIN),
        ("bsetw", 0x28b5_153b, 1 << 32, 63, ONES << 31),
        (
            "greviw 24",
            0x6985_551b,
            0x0102_0380,
            0,
            0xffff_ffff_8003_0201,
        ),
        ("grevi 8", 0x6885_5513, 0x0102_0304, 0, 0x0201_0403),
    ] {
        let mut machine = Bench::new(&[word, ECALL]);
        machine.hart.regs[Hart::A0..=Hart::A1].copy_from_slice(&[a0, a1]);
        assert_eq!(
            machine.run(9),
            (Exit::Ecall { pc: TEXT + 4 }, 2, 8),
            "{name}"
        );
        assert_eq!(machine.a0(), expected, "{name} {a0:#x}, {a1:#x}");
    }
}

#[test]
fn what_the_dpa_lacks_is_illegal() {
    for word in [
        0x0000,      // all zeroes
        0x2188,      // c.fld
        0x20b5_2533, // sh1add
        0x08b5_053b, // add.uw
        0x00b5_7553, // fadd.s
        0x0000_100f, // fence.i
        0x1050_0073, // wfi
        0xf140_2573, // csrr a0, mhartid
        0xc005_1073, // csrw cycle, a0
        0xc005_a573, // csrrs a0, cycle, a1
        0xffff_ffff,
    ] {
        assert_eq!(
            Bench::new(&[INCREMENT, word]).run(9),
            (Exit::Illegal { word }, 1, 2)
        );
    }
}

#[test]
fn ebreak_does_not_retire() {
    for ebreak in [0x9002, 0x0010_0073] {
        assert_eq!(
            Bench::new(&[INCREMENT, ebreak]).run(9),
            (Exit::Ebreak, 1, 2)
        );
    }
}

#[test]
fn counts_are_exact_wherever_the_budget_ends() {
    let words = [
        LOAD,
        INCREMENT,
        STORE,
        WRITE_BACK,
        ADD_ATOMICALLY,
        0xb7fd, /* c.j -18 */
    ];
    for budget in 0..20 {
        let Bench {
            mut code,
            mut hart,
            mut ram,
        } = Bench::new(&words);
        let retired = |index| (budget + 5 - index) / 6;
        let counts = Counts {
            instructions: budget,
            loads: retired(0) + retired(4),
            stores: retired(2) + retired(4),
            fences: retired(3),
            taken_branches: retired(5),
        };
        let outcome = run(&mut code, &mut hart, &mut ram, budget);
        assert_eq!(
            outcome,
            Outcome {
                counts,
                exit: Exit::Budget
            }
        );
    }
}

#[test]
fn a_long_straight_run_is_counted() {
    let Bench {
        mut code,
        mut hart,
        mut ram,
    } = Bench::new(&[LOAD; 1000]);
    assert_eq!(
        run(&mut code, &mut hart, &mut ram, u64::MAX).counts.loads,
        1000
    );
}

#[test]
fn a_refused_access_changes_nothing() {
    for access in [LOAD, STORE, ADD_ATOMICALLY] {
        let mut machine = Bench::new(&[INCREMENT, access]);
        machine.hart.regs[Hart::A1] = DATA + 1;
        let outcome = run(&mut machine.code, &mut machine.hart, &mut machine.ram, 9);
        assert_eq!(
            outcome.exit,
            Exit::Bus(Refused {
                pc: TEXT + 2,
                address: DATA + 1
            })
        );
        assert_eq!(
            outcome.counts,
            Counts {
                instructions: 1,
                ..Counts::default()
            }
        );
        assert_eq!((machine.hart.pc, machine.a0()), (TEXT + 2, 1));
    }
}

#[test]
fn a_store_can_pause_after_it_retires() {
    let mut machine = Bench::new(&[INCREMENT, STORE, INCREMENT]);
    machine.ram.doorbell = Some(DATA);
    assert_eq!(machine.run(9), (Exit::Paused, 2, 6));
    assert_eq!((machine.ram.bytes[0], machine.a0()), (1, 1));
}

#[test]
fn a_fence_names_its_sets() {
    let mut machine = Bench::new(&[INCREMENT, 0x05a0_000f /* fence ow, ir */]);
    machine.run(2);
    let [(pc, Fence { pred, succ })] = machine.ram.fences[..] else {
        panic!("not one fence")
    };
    let kinds = [FenceSet::I, FenceSet::O, FenceSet::R, FenceSet::W];
    assert_eq!(pc, TEXT + 2);
    assert_eq!(
        kinds.map(|kind| pred.contains(kind)),
        [false, true, false, true]
    );
    assert_eq!(
        kinds.map(|kind| succ.contains(kind)),
        [true, false, true, false]
    );
}

#[test]
fn counters_see_the_instructions_before_them() {
    for (read, expected) in [(0xc000_2573, 1002), (0xc010_2573, 2002), (0xc020_2573, 2)] {
        let mut machine = Bench::new(&[0xa009 /* c.j 2 */, INCREMENT, read]);
        machine.run(3);
        assert_eq!(machine.a0(), expected);
    }
}

#[test]
fn every_write_of_sp_needs_approval() {
    for (word, sp) in [
        (0x717d, DATA + 48),      // c.addi16sp sp, -16
        (0xff01_0113, DATA + 48), // addi sp, sp, -16
        (0x40a1_0133, DATA + 63), // sub sp, sp, a0
        (0x812e, DATA),           // c.mv sp, a1
        (0x0005_b103, 0),         // ld sp, 0(a1)
        (0x0040_016f, TEXT + 6),  // jal sp, 4
    ] {
        let mut machine = Bench::new(&[INCREMENT, word, 0x850a /* c.mv a0, sp */]);
        machine.hart.regs[Hart::SP] = DATA + 64;
        machine.ram.lowest_sp = sp + 1;
        assert_eq!(
            machine.run(9),
            (
                Exit::Bus(Refused {
                    pc: TEXT + 2,
                    address: sp
                }),
                1,
                2
            )
        );
        assert_eq!(machine.hart.regs[Hart::SP], DATA + 64);

        machine.ram.lowest_sp = sp;
        machine.run(2);
        assert_eq!((machine.hart.regs[Hart::SP], machine.a0()), (sp, sp));
    }
}

#[test]
fn sc_needs_its_own_reservation() {
    const LR: u32 = 0x1005_b52f; // lr.d a0, (a1)
    const SC: u32 = 0x18b5_b52f; // sc.d a0, a1, (a1)
    const SC_WORD: u32 = 0x18b5_a52f; // sc.w a0, a1, (a1)
    for (words, failed) in [
        (&[LR, SC][..], 0),
        (&[SC], 1),
        (&[LR, SC_WORD], 1),
        (&[LR, SC, SC], 1),
    ] {
        let mut machine = Bench::new(words);
        for _ in words {
            machine.run(1);
        }
        assert_eq!(machine.a0(), failed);
    }
}

#[test]
fn a_bad_pc_says_where_it_came_from() {
    let mut machine = Bench::new(&[INCREMENT, 0x8582 /* c.jr a1 */]);
    assert_eq!(
        machine.run(9),
        (
            Exit::BadPc {
                from: Some(TEXT + 2)
            },
            2,
            DATA - TEXT
        )
    );
    for pc in [TEXT - 2, TEXT + 1, TEXT + 4, 0, u64::MAX] {
        machine.hart.pc = pc;
        assert_eq!(machine.run(9).0, Exit::BadPc { from: None });
    }

    machine.code = Code::new(TEXT, &[0x05, 0x05, 0x73, 0x00]); // half an ecall
    machine.hart.pc = TEXT;
    assert_eq!(machine.run(9), (Exit::BadPc { from: Some(TEXT) }, 1, 2));
}

#[test]
fn a_breakpoint_holds_until_it_is_stepped_over() {
    let mut machine = Bench::new(&[INCREMENT, INCREMENT, 0xbff5 /* c.j -4 */]);
    assert_eq!(machine.run(6), (Exit::Budget, 6, 0));
    assert!(machine.code.insert_breakpoint(TEXT + 2));
    assert_eq!(machine.run(9), (Exit::Breakpoint, 1, 2));
    assert_eq!(machine.run(9), (Exit::Breakpoint, 0, 2));

    let stepped = step(&mut machine.code, &mut machine.hart, &mut machine.ram);
    assert_eq!(
        (stepped.exit, machine.hart.pc, machine.a0()),
        (Exit::Budget, TEXT + 4, 6)
    );
    assert_eq!(machine.run(9), (Exit::Breakpoint, 2, 2));

    assert!(machine.code.remove_breakpoint(TEXT + 2));
    assert_eq!(machine.run(9), (Exit::Budget, 9, 2));
}

#[test]
fn the_profile_counts_what_retired() {
    let mut machine = Bench::new(&[
        STORE, 0x05a1, /* c.addi a1, 8 */
        0xfded, /* c.bnez a1, -6 */
    ]);
    machine.run(3);
    assert_eq!(machine.code.profile().count(), 0);
    machine.code.start_profile();
    assert!(matches!(machine.run(99), (Exit::Bus(_), 21, 0)));
    let expected = [
        (0, Class::Store),
        (4, Class::Arithmetic),
        (6, Class::Branch),
    ]
    .map(|(offset, class)| Sample {
        pc: TEXT + offset,
        calls: Vec::new(),
        class,
        count: 7,
        taken: if class == Class::Branch { 7 } else { 0 },
        cycles: 0,
        misses: 0,
    });
    assert_eq!(machine.code.profile().collect::<Vec<_>>(), expected);
}

#[test]
fn code_outlives_its_cache() {
    // Each single step decodes a whole block, so this fills the cache several times.
    let mut words = vec![INCREMENT; 20_000];
    words.push(ECALL);
    let mut machine = Bench::new(&words);
    while machine.run(1).0 == Exit::Budget {}
    machine.hart.pc = TEXT;
    assert_eq!(machine.run(u64::MAX).1, 20_001);
    assert_eq!(machine.a0(), 40_000);
}
