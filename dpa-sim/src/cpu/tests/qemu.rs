//! The interpreter against QEMU.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Output};

use super::llvm::{disassemble, every_compressed_encoding};
use super::random_program::generate;
use crate::cpu::op::Kind;
use crate::cpu::testing::{DATA, build, load};
use crate::cpu::{Exit, Hart, run};

const SIGILL: i32 = 4;
const SIGTRAP: i32 = 5;
const ENDINGS: [&str; 3] = ["ebreak", ".option rvc; c.ebreak", "unimp"];

fn qemu(elf: &[u8]) -> Output {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("program");
    std::fs::write(&path, elf).unwrap();
    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o700)).unwrap();
    // Every program ends in a signal, and none is worth a core file.
    let script = "ulimit -c 0; exec qemu-riscv64 -cpu rv64,zbkb=true program";
    let output = Command::new("sh")
        .args(["-c", script])
        .current_dir(&dir)
        .output()
        .unwrap();
    assert!(
        output.status.signal().is_some(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    output
}

#[test]
#[ignore = "needs clang, lld, llvm-objdump and qemu-riscv64"]
fn random_programs_agree_with_qemu_and_cover_every_instruction() {
    // `AddiSp` is decoded as `Addi`, `Breakpoint` is no instruction, and the next test has the drafts.
    let mut unseen_kinds: BTreeSet<_> = Kind::ALL.iter().copied().collect();
    unseen_kinds
        .retain(|kind| !matches!(kind, Kind::AddiSp | Kind::Breakpoint) && !kind.is_draft());
    let legal = every_compressed_encoding()
        .into_iter()
        .filter(|line| line.op().kind != Kind::Illegal);
    let mut unseen_compressed: BTreeSet<_> = legal.map(|line| line.mnemonic).collect();

    for seed in 0..12 {
        let program = generate(seed, ENDINGS[seed as usize % ENDINGS.len()]);
        let elf = build("random.s", &program.source, &[]);
        let expected = qemu(&elf);

        let (mut code, mut hart, mut ram) = load(&elf);
        code.start_profile();
        let exit = run(&mut code, &mut hart, &mut ram, 1_000_000).exit;
        assert!(matches!(exit, Exit::Ecall { .. }), "seed {seed}: {exit:x?}");
        assert_eq!(
            (hart.regs[Hart::A1], ram.bytes.len()),
            (DATA, expected.stdout.len())
        );
        for (index, (ours, theirs)) in ram
            .bytes
            .chunks(8)
            .zip(expected.stdout.chunks(8))
            .enumerate()
        {
            assert_eq!(ours, theirs, "seed {seed}: {}", program.meanings[index]);
        }
        let signal = match run(&mut code, &mut hart, &mut ram, 1).exit {
            Exit::Ebreak => Some(SIGTRAP),
            Exit::Illegal { .. } => Some(SIGILL),
            _ => None,
        };
        assert_eq!(signal, expected.status.signal(), "seed {seed}");

        let reached: BTreeSet<_> = code
            .profile()
            .map(|sample| sample.pc)
            .chain([hart.pc])
            .collect();
        for line in disassemble(&elf)
            .iter()
            .filter(|line| reached.contains(&line.pc))
        {
            unseen_kinds.remove(&line.op().kind);
            unseen_compressed.remove(&line.mnemonic);
        }
    }
    assert_eq!((unseen_kinds, unseen_compressed), Default::default());
}

/// Each draft instruction on `a0` and `a1` or `n`, and ratified ones that also put its result in `a2`.
fn drafts_and_stand_ins(n: u32) -> Vec<(String, String)> {
    // Bit i of the result is bit i ^ n of the source.
    let reversal = |n: u32| {
        format!(
            "li a2, 0; li t0, 63; 1: xori t1, t0, {n}; bext t1, a0, t1; sh1add a2, a2, t1; \
             addi t0, t0, -1; bgez t0, 1b"
        )
    };
    let low = n % 32;
    let mut pairs = vec![
        (
            format!(".insn i 0x13, 5, a2, a0, {}", 0x680 | n),
            reversal(n),
        ),
        (
            format!(".insn i 0x1b, 5, a2, a0, {}", 0x680 | low),
            reversal(low) + "; sext.w a2, a2",
        ),
        (
            ".insn r 0x3b, 5, 0x24, a2, a0, a1".to_owned(),
            "andi t0, a1, 31; bext a2, a0, t0".to_owned(),
        ),
    ];
    for (name, funct7) in [("bset", 0x14), ("bclr", 0x24), ("binv", 0x34)] {
        pairs.push((
            format!(".insn r 0x3b, 1, {funct7}, a2, a0, a1"),
            format!("andi t0, a1, 31; {name} a2, a0, t0; sext.w a2, a2"),
        ));
        pairs.push((
            format!(".insn i 0x1b, 1, a2, a0, {}", funct7 << 5 | low),
            format!("{name}i a2, a0, {low}; sext.w a2, a2"),
        ));
    }
    pairs
}

#[test]
#[ignore = "needs clang, lld and qemu-riscv64"]
fn draft_instructions_agree_with_their_stand_ins_in_qemu() {
    let mut rng = fastrand::Rng::with_seed(0);
    let mut cases = Vec::new();
    for n in (0..64).cycle().take(256) {
        let operands = format!("li a0, {}; li a1, {}", rng.i64(..), rng.u32(..) << 6 | n);
        let pairs = drafts_and_stand_ins(n).into_iter();
        cases.extend(
            pairs.map(|pair| <[String; 2]>::from(pair).map(|it| format!("{operands}; {it}"))),
        );
    }
    let [ours, theirs] = [0, 1].map(|side| {
        let steps = cases
            .iter()
            .map(|case| format!("{}; sd a2, 0(s0); addi s0, s0, 8\n", case[side]));
        let (steps, size) = (String::from_iter(steps), 8 * cases.len());
        let source = format!(
            ".globl _start\n_start: lla s0, data\n{steps}\
             li a0, 1; lla a1, data; li a2, {size}; li a7, 64; ecall; ebreak\n\
             .data\ndata: .zero {size}\n"
        );
        build("drafts.s", &source, &[])
    });
    let (mut code, mut hart, mut ram) = load(&ours);
    let exit = run(&mut code, &mut hart, &mut ram, 1_000_000).exit;
    assert!(matches!(exit, Exit::Ecall { .. }), "{exit:x?}");
    let expected = qemu(&theirs).stdout;
    for (index, [draft, _]) in cases.iter().enumerate() {
        let result = 8 * index..8 * index + 8;
        assert_eq!(ram.bytes[result.clone()], expected[result], "{draft}");
    }
}
