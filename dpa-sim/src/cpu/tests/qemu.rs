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
    let script = "ulimit -c 0; exec qemu-riscv64 program";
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
    // `AddiSp` is decoded as `Addi`, and `Breakpoint` is no instruction.
    let mut unseen_kinds: BTreeSet<_> = Kind::ALL.iter().copied().collect();
    unseen_kinds.retain(|kind| !matches!(kind, Kind::AddiSp | Kind::Breakpoint));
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
