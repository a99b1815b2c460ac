//! Programs built by clang, run until they fault.

use super::unwind::MAX_CALLERS;
use super::*;
use crate::cpu::testing::{DATA, Ram, TEXT, build, load, output, tool};
use crate::cpu::{Bus, Exit, Hart, run};

/// The tests depend on its line numbers.
const PROGRAM: &str = "\
#define CALLED __attribute__((noinline, disable_tail_calls))
volatile long data = 1;
static inline __attribute__((always_inline)) void poke(long address) {
    *(volatile long *)address = 1;
}
CALLED void leaf(long mode) {
    if (mode == 1) ((void (*)(void))(data - 1))();
    poke(data);
}
CALLED void middle(long mode, long depth) {
    volatile char *grows = __builtin_alloca(data);
    if (depth) middle(mode, depth - 1);
    else leaf(mode);
    *grows = 0;
}
CALLED void _start(long mode, long depth) {
    middle(mode, depth);
}
void unused(void) { data = 2; }
";
const WILD_STORE: u64 = 0;
const NULL_CALL: u64 = 1;

fn program(flags: &[&str]) -> Vec<u8> {
    build(
        "program.c",
        PROGRAM,
        &[&["-O2", "-ffunction-sections", "-Wl,--gc-sections"], flags].concat(),
    )
}

fn crash(elf: &[u8], mode: u64, depth: u64) -> (Hart, Ram) {
    let (mut code, mut hart, mut ram) = load(elf);
    ram.bytes.resize(0x10000, 0);
    hart.regs[Hart::SP] = DATA + 0x10000;
    hart.regs[Hart::A0..=Hart::A1].copy_from_slice(&[mode, depth]);
    let exit = run(&mut code, &mut hart, &mut ram, 100_000).exit;
    assert!(
        matches!(exit, Exit::Bus(_) | Exit::BadPc { .. }),
        "{exit:?}"
    );
    (hart, ram)
}

fn backtrace(elf: &[u8], (hart, mut ram): (Hart, Ram)) -> Vec<Location> {
    Source::new(elf).backtrace(hart.pc, &hart.regs, |address| {
        ram.load::<8>(0, address).ok()
    })
}

/// As in `poke:4 leaf:8`.
fn outline(frames: &[Location]) -> String {
    let outline = |frame: &Location| {
        let line = frame
            .line
            .map(|line| format!(":{line}"))
            .unwrap_or_default();
        format!("{}{line}", frame.function.as_deref().unwrap_or("?"))
    };
    frames.iter().map(outline).collect::<Vec<_>>().join(" ")
}

#[test]
#[ignore = "needs clang and lld"]
fn a_backtrace_has_every_call_inlined_or_not() {
    for flags in [
        &["-g"][..],
        &["-gdwarf-4", "-O0"],
        &["-gline-tables-only", "-funwind-tables"],
    ] {
        let elf = program(flags);
        let frames = backtrace(&elf, crash(&elf, WILD_STORE, 1));
        assert_eq!(
            outline(&frames),
            "poke:4 leaf:8 middle:13 middle:12 _start:17",
            "{flags:?}"
        );
        assert_eq!(frames.iter().rposition(|frame| frame.inlined), Some(0));
        assert!(
            frames[0].to_string().ends_with("/program.c:4"),
            "{}",
            frames[0]
        );
    }
}

#[test]
#[ignore = "needs clang and lld"]
fn a_call_through_null_leads_back_to_its_callers() {
    let elf = program(&["-g"]);
    let frames = backtrace(&elf, crash(&elf, NULL_CALL, 0));
    assert_eq!(outline(&frames), "? leaf:7 middle:13 _start:17");
}

#[test]
#[ignore = "needs clang and lld"]
fn eh_frame_unwinds_without_debug_sections() {
    let elf = program(&["-funwind-tables"]);
    assert_eq!(
        outline(&backtrace(&elf, crash(&elf, WILD_STORE, 1))),
        "leaf middle middle _start"
    );
}

#[test]
#[ignore = "needs clang and lld"]
fn without_frame_information_ra_names_one_caller() {
    let elf = program(&[]);
    let (mut hart, ram) = crash(&elf, WILD_STORE, 1);
    assert_eq!(
        outline(&backtrace(&elf, (hart.clone(), ram.clone()))),
        "leaf middle"
    );

    // As it is after a call has returned.
    hart.pc = hart.regs[Hart::RA];
    assert_eq!(outline(&backtrace(&elf, (hart, ram))), "middle");
}

#[test]
#[ignore = "needs clang and lld"]
fn a_backtrace_ends_at_its_bound_or_where_the_stack_cannot_be_read() {
    let elf = program(&["-g"]);
    let (hart, ram) = crash(&elf, WILD_STORE, 500);
    assert_eq!(backtrace(&elf, (hart.clone(), ram)).len(), 2 + MAX_CALLERS);
    let frames = backtrace(&elf, (hart, Ram::default()));
    assert!(
        outline(&frames).starts_with("poke:4 leaf:8") && frames.len() <= 3,
        "{frames:?}"
    );
}

#[test]
#[ignore = "needs clang and lld"]
fn names_are_demangled_and_safe_to_print() {
    let source = "
        .globl _start, _ZN4demo7handler17h0123456789abcdefE, \"a\x1b[2Jb\", inner
        .type _start, @function
        _start: ebreak; inner: ebreak
        .size _start, 4
        ebreak
        _ZN4demo7handler17h0123456789abcdefE: ebreak; local: ebreak
        \"a\x1b[2Jb\": ebreak";
    let source = Source::new(&build("names.s", source, &[]));
    let names = [0, 2, 4, 6, 8, 12].map(|offset| source.frames(TEXT + offset).remove(0).function);
    let names = names.each_ref().map(Option::as_deref);
    let (start, handler) = (Some("_start"), Some("demo::handler"));
    assert_eq!(names, [start, start, None, handler, handler, None]);
    assert_eq!(
        source.frames(TEXT + 10)[0].to_string(),
        r"a\u{1b}[2Jb at 0x4000000a"
    );

    let elf = build(
        "bell.c",
        "#line 9 \"c\\a.c\"\nvoid _start(void) {}",
        &["-g"],
    );
    let frame = Source::new(&elf).frames(TEXT)[0].to_string();
    assert!(frame.ends_with(r"c\u{7}.c:9"), "{frame:?}");
}

#[test]
#[ignore = "needs clang and lld"]
fn a_huge_name_is_cut_short() {
    let name = "x".repeat(100_000);
    let source = format!(
        "static inline __attribute__((always_inline)) void {name}(void) {{ __builtin_trap(); }}
        void outer_{name}(void) {{ {name}(); }}"
    );
    let frames = Source::new(&build("long.c", &source, &["-g", "-O2"])).frames(TEXT);
    let names = Vec::from_iter(frames.into_iter().filter_map(|frame| frame.function));
    let expected = [name.clone(), format!("outer_{name}")].map(|it| format!("{it:.4096}..."));
    assert!(
        names == expected,
        "{:?}",
        Vec::from_iter(names.iter().map(String::len))
    );
}

#[test]
#[ignore = "needs clang, lld and llvm-objcopy"]
fn a_function_has_its_symbols_name_less_any_suffix() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, build("f.c", "void work(void) {}", &["-g"])).unwrap();
    for (symbol, shown) in [("work.101", "work"), ("worker", "worker")] {
        let mut objcopy = tool("llvm-objcopy", "LLVM_OBJCOPY");
        objcopy.arg(format!("--redefine-sym=work={symbol}"));
        let elf = output(objcopy.arg(file.path()).arg("-"));
        assert_eq!(
            outline(&Source::new(&elf).frames(TEXT)),
            format!("{shown}:1")
        );
    }
}

#[test]
#[ignore = "needs clang, lld and llvm-objcopy"]
fn a_stripped_copy_is_the_same_program() {
    let elf = program(&["-g"]);
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, &elf).unwrap();
    let mut objcopy = tool("llvm-objcopy", "LLVM_OBJCOPY");
    let stripped = output(objcopy.arg("--strip-debug").arg(file.path()).arg("-"));
    assert!(stripped.len() < elf.len() && same_program(&elf, &stripped));

    let plain = build("program.c", PROGRAM, &[]);
    for (from, to) in [("data = 1", "data = 3"), ("mode == 1", "mode == 2")] {
        assert!(!same_program(
            &plain,
            &build("program.c", &PROGRAM.replace(from, to), &[])
        ));
    }
}

#[test]
#[ignore = "needs clang and lld"]
fn a_damaged_image_still_gives_a_printable_backtrace() {
    let elf = program(&["-g"]);
    let stopped = crash(&elf, WILD_STORE, 1);
    let meaningful: Vec<_> = (0..elf.len()).filter(|&index| elf[index] != 0).collect();
    let mut rng = fastrand::Rng::with_seed(0);
    for _ in 0..3000 {
        let mut damaged = elf.clone();
        for _ in 0..4 {
            damaged[*rng.choice(&meaningful).unwrap()] = rng.u8(..);
        }
        let frames = backtrace(&damaged, stopped.clone());
        assert_eq!(frames[0].pc, stopped.0.pc);
        assert!(
            !frames
                .iter()
                .any(|frame| frame.to_string().contains(char::is_control))
        );
    }
}

#[test]
fn of_other_bytes_only_the_address_is_known() {
    let frames = Source::new(b"\x7fELF, or not").backtrace(TEXT, &[TEXT; 32], |_| Some(TEXT));
    assert_eq!(
        frames.iter().map(Location::to_string).collect::<Vec<_>>(),
        ["0x40000000"]
    );
    assert!(!same_program(b"", b""));
}
