//! Each check on a faulty program and on its good twin.

use dpa_image::Image;
use dpa_image::check::{
    Check, EntryPoint, Report, STACK_LIMIT, Severity, StackUse, UnboundedCause,
};
use object::elf;

use crate::fixtures::{LE, Patch, faulty, good};

fn stack(image: &Image, name: &str) -> StackUse {
    let report = image.check(&[EntryPoint::handler(name)]);
    report
        .entry_points
        .into_iter()
        .rfind(|entry| entry.name == name)
        .unwrap()
        .stack
}

fn function_names() -> Vec<&'static str> {
    let names = "chain aligned assembly dynamic jump_on recursive pointer table branching";
    names.split(' ').collect()
}

#[track_caller]
fn assert_problem(report: &Report, severity: Severity, check: Check, text: &str) {
    let mut problems = report.problems.iter();
    let found =
        problems.any(|p| (p.severity, p.check) == (severity, check) && p.message.contains(text));
    assert!(
        found,
        "no {severity:?} of {check:?} with {text:?} in:\n{report}"
    );
}

#[test]
fn the_good_twins_have_no_problem() {
    let names = function_names().into_iter().chain(["same_a", "same_b"]);
    let report = good().check(&names.map(EntryPoint::handler).collect::<Vec<_>>());
    assert!(report.problems.is_empty() && report.passed(), "{report}");
    assert_eq!(report.entry_points.len(), 12);
    assert_eq!(report.sizes.zeroed, 4096);
}

#[test]
fn a_stack_over_the_limit_fails() {
    for name in ["chain", "aligned", "assembly", "jump_on"] {
        let report = faulty().check(&[EntryPoint::handler(name)]);
        assert_problem(
            &report,
            Severity::Error,
            Check::Stack,
            &format!("`{name}` needs"),
        );
        assert!(!report.passed());
    }
    // Rounding `sp` down to 2048 may cost 2032 bytes beyond a frame that is a multiple of it.
    assert_eq!(stack(faulty(), "aligned").chain[0].bytes % 2048, 2032);
    assert_eq!(stack(faulty(), "assembly").bytes, 9008);
    assert_eq!(stack(good(), "assembly").bytes, STACK_LIMIT);
}

#[test]
fn the_deepest_chain_adds_up() {
    let StackUse { bytes, chain, .. } = stack(faulty(), "chain");
    assert_eq!(chain.iter().map(|frame| frame.bytes).sum::<u64>(), bytes);
    let large: Vec<_> = chain.iter().filter(|frame| frame.bytes > 100).collect();
    assert!(
        large
            .iter()
            .all(|frame| frame.function.starts_with("check_programs::hold"))
    );
    assert_eq!(
        large
            .iter()
            .map(|frame| frame.bytes / 100)
            .collect::<Vec<_>>(),
        [50, 40]
    );
    assert_eq!(stack(good(), "chain").bytes / 100, 50);
}

#[test]
fn an_rpc_runs_below_the_dispatcher() {
    let report = faulty().check(&[]);
    assert_problem(&report, Severity::Error, Check::Stack, "`remote` needs");
    let rpc = report
        .entry_points
        .iter()
        .find(|entry| entry.name == "remote")
        .unwrap();
    assert_eq!(rpc.stack.chain[0].function, "flexio_hw_rpc");
    assert_eq!(rpc.stack.bytes / 100, 85);
    assert_eq!(rpc.stack.unbounded, []);
}

#[test]
fn what_cannot_be_bounded_is_named() {
    for (name, cause) in [
        ("recursive", UnboundedCause::Recursion),
        ("pointer", UnboundedCause::IndirectCall),
        ("table", UnboundedCause::IndirectCall),
        ("branching", UnboundedCause::IndirectCall),
        ("dynamic", UnboundedCause::DynamicFrame),
    ] {
        let unbounded = stack(faulty(), name).unbounded;
        assert_eq!(
            unbounded.iter().map(|u| u.cause).collect::<Vec<_>>(),
            [cause],
            "{name}"
        );
        assert!(unbounded[0].function.contains(name), "{unbounded:?}");
        let report = faulty().check(&[EntryPoint::handler(name)]);
        assert_problem(
            &report,
            Severity::Warning,
            Check::Stack,
            &format!("`{name}` needs at least"),
        );
    }
}

#[test]
fn what_only_a_panic_reaches_is_listed_without_a_warning() {
    let report = good().check(&[EntryPoint::handler("atomic")]);
    let entry = report.entry_points.last().unwrap();
    assert!(
        matches!(&entry.stack.unbounded[..], [only] if only.only_in_panic),
        "{report}"
    );
    assert!(entry.to_string().ends_with("(a panic may take more)"));
    assert_eq!(report.problems, []);
}

#[test]
fn a_jump_table_is_not_a_call() {
    let table = good().symbol("table").unwrap();
    let rodata = good().section(".rodata").unwrap().data;
    let targets = rodata
        .as_chunks()
        .0
        .iter()
        .map(|&entry| u32::from_le_bytes(entry).into());
    assert!(
        targets
            .filter(|&target| good().function_at(target) == Some(table))
            .count()
            >= 7
    );

    let stack = stack(good(), "table");
    assert_eq!((stack.bytes / 100, stack.unbounded), (7, vec![]));
}

#[test]
fn prologues_give_the_compilers_own_sizes() {
    for image in [good(), faulty()] {
        let mut patch = Patch::of(image);
        patch.replace(".shstrtab", ".stack_sizes", ".other");
        let without = patch.parse();
        assert!(without.section(".stack_sizes").is_none());
        for name in function_names() {
            assert_eq!(stack(&without, name), stack(image, name), "{name}");
        }
    }
}

#[test]
fn the_compilers_sizes_are_preferred() {
    let mut patch = Patch::of(good());
    let address = good().symbol("dynamic").unwrap().address;
    patch.section(".stack_sizes")[..10]
        .copy_from_slice(&[&address.to_le_bytes()[..], &[0x80, 0x01]].concat());
    patch.section(".stack_sizes")[10..].fill(0xFF);
    assert_eq!(stack(&patch.parse(), "dynamic").bytes, 128);
}

#[test]
fn instructions_that_the_card_lacks_fail() {
    let report = faulty().check(&[]);
    for text in [
        "`address` uses a Zba instruction",
        "`hardware_float` uses a floating-point",
        "`fence` uses `fence.i`",
        "`csr` uses a CSR access",
    ] {
        assert_problem(&report, Severity::Error, Check::Instructions, text);
    }
    assert_problem(
        &report,
        Severity::Warning,
        Check::Instructions,
        "`custom` uses a custom",
    );
}

#[test]
fn soft_float_and_lr_sc_warn_of_the_users_function() {
    let report = faulty().check(&[]);
    assert_problem(
        &report,
        Severity::Warning,
        Check::SoftFloat,
        "`scale` uses floating point",
    );
    assert_problem(
        &report,
        Severity::Warning,
        Check::LrSc,
        "`atomic` uses lr/sc",
    );
    assert_eq!(report.warnings().count(), 3, "{report}");
}

/// A way to damage the good program, and a part of the error that follows.
type Damage = (fn(&mut Patch), &'static str);

#[track_caller]
fn assert_each_fails(check: Check, cases: &[Damage]) {
    for (damage, text) in cases {
        let mut patch = Patch::of(good());
        damage(&mut patch);
        assert_problem(&patch.parse().check(&[]), Severity::Error, check, text);
    }
}

#[test]
fn misplaced_segments_fail() {
    assert_each_fails(
        Check::Segments,
        &[
            (
                |p| p.segment(0).p_vaddr.set(LE, 0x1000_0000),
                "outside the code region",
            ),
            (
                |p| p.segment(1).p_vaddr.set(LE, 0x2800_0000),
                "outside the data region",
            ),
            (|p| p.segment(1).p_vaddr.set(LE, 0x4000_0010), "overlap"),
            (|p| p.segment(1).p_paddr.set(LE, 0), "physical address"),
            (
                |p| p.segment(1).p_flags.set(LE, elf::PF_W | elf::PF_X),
                "writable and executable",
            ),
            (|p| p.segment(1).p_filesz.set(LE, 0), "no initialised data"),
            (|p| p.segment(0).p_type.set(LE, elf::PT_NULL), "no code"),
            (
                |p| p.segment(2).p_type.set(LE, elf::PT_DYNAMIC),
                "dynamically linked",
            ),
            (|p| p.section(".dpa.attributes")[18] = 9, "other hardware"),
        ],
    );
}

#[test]
fn a_region_may_be_filled_and_no_more() {
    assert_each_fails(
        Check::Size,
        &[
            (
                |p| p.segment(1).p_memsz.set(LE, (128 << 20) + 1),
                "overrun the 128 MiB data region",
            ),
            (|p| p.segment(0).p_memsz.set(LE, 4), "larger in the file"),
        ],
    );
    let mut patch = Patch::of(good());
    patch.segment(1).p_memsz.set(LE, 128 << 20);
    assert!(patch.parse().check(&[]).passed());
}

#[test]
fn symbols_that_libflexio_would_refuse_fail() {
    assert_each_fails(
        Check::Symbols,
        &[
            (
                |p| p.symbol("chain").st_name.set(LE, 0),
                "`chain` is not in the symbol table",
            ),
            (
                |p| p.symbol("same_a").st_name = p.symbol("chain").st_name,
                "more than once",
            ),
            (
                |p| p.symbol("remote").st_value = p.symbol("chain").st_value,
                "share an address",
            ),
            (
                |p| p.symbol("chain").st_value = p.symbol("ZEROED").st_value,
                "not a function",
            ),
            (
                |p| p.symbol("flexio_hw_rpc").st_name.set(LE, 0),
                "needs `flexio_hw_rpc`",
            ),
            (
                |p| p.symbol("same_a").st_shndx.set(LE, elf::SHN_UNDEF),
                "`same_a` is undefined",
            ),
        ],
    );
    let report = good().check(&[EntryPoint::handler("x".repeat(257))]);
    assert_problem(&report, Severity::Error, Check::Symbols, "over 256 bytes");
}

#[test]
fn the_report_reads_as_text_and_as_json() {
    let report = faulty().check(&[EntryPoint::handler("pointer")]);
    let text = report.to_string();
    for line in [
        "\nrpc remote: 85",
        "\n       ?  pointer calls through a pointer",
        "\nerror: `chain`",
    ] {
        assert!(text.contains(line), "{text}");
    }
    let json = serde_json::to_value(&report).unwrap();
    assert_eq!(json["stack_limit"], 8176);
    assert_eq!(
        json["entry_points"][2]["stack"]["unbounded"][0]["cause"],
        "indirect_call"
    );
    assert_eq!(json["problems"][0]["severity"], "error");
}
