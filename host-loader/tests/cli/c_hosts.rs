//! What a host in C gets from the shared libraries: streams, tasks, releases and source lines.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use crate::libraries::{cc, over, repository, with_libraries};
use crate::support::{Dir, Outcome, finish};

/// A directory with `printing_host.c` as `host`, and its image as `device.elf`.
fn built() -> Dir {
    let dir = with_libraries();
    let mut clang = dpa_cc::compiler(Default::default(), dpa_cc::HEADERS.as_ref()).unwrap();
    clang
        .args(["-fno-strict-aliasing", "-o"])
        .arg(dir.path("device.elf"));
    let sources = ["image.ld", "support.c", "correct.c", "library.c"]
        .map(|name| repository("dpa-sim/tests/card/programs").join(name));
    finish(clang.arg("-T").args(sources)).ok();
    let libraries = ["libflexio.so", "libibverbs.so.1", "-Wl,-rpath-link,."];
    let source = repository("host-loader/tests/cli/printing_host.c");
    finish(
        cc(&dir, "-pthread -I")
            .arg(dpa_cc::HEADERS)
            .arg(source)
            .args(libraries),
    )
    .ok();
    dir
}

fn host(dir: &Dir, args: &str, settings: &str) -> Command {
    let command = dir.tool(dir.path("host"), &format!("device.elf {args}"));
    over(dir, command, settings)
}

#[test]
#[ignore = "needs clang, lld and libibverbs-dev"]
fn a_program_gets_the_release_that_it_asks_for_unless_one_is_set() {
    let dir = built();
    for (version, settings, ids) in [
        ("0", "", "1"),
        ("19010000", "SEED=1", "1"),
        ("190a0000", "SEED=2", "100000000"),
        ("1a010000", "SEED=3", "100000000"),
        ("1a040000", "", "100000000"),
        ("19010000", "RELEASE=26.04", "100000000"),
    ] {
        let outcome = finish(&mut host(&dir, &format!("{version} poll"), settings)).ok();
        assert_eq!(outcome.text(), format!("ids {ids}\n042\n"), "{version}");
    }
    finish(&mut host(&dir, "1a040000 poll", "RELEASE=25.1"))
        .exits(9)
        .says("newer than the library's own");
}

#[test]
#[ignore = "needs clang, lld and libibverbs-dev"]
fn text_arrives_while_the_host_waits_for_a_key() {
    let dir = built();
    let mut command = host(&dir, "0 wait", "");
    let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
    let arrived = lines.any(|line| line.unwrap() == "042");
    drop(child.stdin.take());
    Outcome::of(child).ok().says(" 0 findings");
    assert!(arrived);
}

fn place_of(text: &str) -> String {
    let mut lines = include_str!("../../../dpa-sim/tests/card/programs/library.c").lines();
    format!(
        "library.c:{}",
        1 + lines.position(|line| line.contains(text)).unwrap()
    )
}

#[test]
#[ignore = "needs clang, lld and libibverbs-dev"]
fn a_finding_has_its_lines_of_c_and_follows_the_last_print() {
    let outcome = finish(&mut host(&built(), "0 die", "")).exits(1);
    let outcome = outcome.prints("042\n").says("[bad-access]");
    outcome
        .says("in print_and_die at ")
        .says(&place_of("return *(volatile u64 *)8"));
}

#[test]
#[ignore = "needs clang, lld and libibverbs-dev"]
fn a_profile_and_an_estimate_are_reported_at_exit() {
    let dir = built();
    dir.write("out.folded", "stale;".repeat(10_000));
    for (settings, words) in [("", "instructions"), ("ESTIMATE=1", "not a measurement")] {
        let settings = format!("PROFILE=out.folded {settings}");
        let outcome = finish(&mut host(&dir, "0 poll", &settings)).ok();
        outcome
            .says(words)
            .says(&format!("{} print_later", place_of("i < 4000")));
        let folded = String::from_utf8(dir.read("out.folded")).unwrap();
        assert!(folded.starts_with("flexio_hw_rpc") && folded.contains(";print_later "));
    }
}

#[test]
#[ignore = "needs clang, lld, libibverbs-dev and gdb-multiarch"]
fn gdb_stops_at_a_line_of_c() {
    let dir = built();
    let mut child = host(&dir, "0 poll", "GDB=0").spawn().unwrap();
    let target = format!(
        "target remote {}",
        crate::debugger::announced_address(&mut child)
    );
    let mut gdb = dir.tool("gdb-multiarch", "-batch -nx");
    for command in [&target, "break print_later", "continue", "detach"] {
        gdb.args(["-ex", command]);
    }
    let session = finish(&mut gdb).ok().prints("print_later (number=42)");
    session.prints("for (volatile int i = 0;");
    Outcome::of(child).ok().prints("042\n");
}
