//! The SDK for C, used as a project's own build uses it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, thread};

use dpa_build::Build;
use dpa_image::{Chip, Image};

use crate::frames::{Frame, frames, parse, pcap};
use crate::libraries::{lock_library_files, repository, variables};
use crate::support::{Dir, Outcome, finish};

const SEEDS: u64 = 20;

fn xtask(args: &str) -> Outcome {
    let _files = lock_library_files();
    let mut cargo = Dir::new().tool(env!("CARGO"), &format!("xtask build-c-sdk {args}"));
    finish(cargo.current_dir(repository("")))
}

static SDK: LazyLock<PathBuf> = LazyLock::new(|| xtask("").ok().text().trim_end().into());

/// A command that finds the SDK as the manual says.
fn with_sdk(dir: &Dir, program: impl AsRef<Path>, args: &str) -> Command {
    let inherited = env::var_os("PATH").unwrap();
    let path = [SDK.join("bin")]
        .into_iter()
        .chain(env::split_paths(&inherited));
    let mut command = dir.tool(program.as_ref(), args);
    command
        .env("PATH", env::join_paths(path).unwrap())
        .env("PKG_CONFIG_PATH", SDK.join("lib/pkgconfig"))
        .env_remove("LD_LIBRARY_PATH");
    command
}

/// Builds a meson project into a new directory.
fn meson(project: &str, optimise: &str) -> Dir {
    let dir = Dir::new();
    finish(with_sdk(&dir, "meson", "setup .").arg(repository(project))).ok();
    let built = finish(with_sdk(&dir, "ninja", "").env("OPTIMISE", optimise)).ok();
    // Only unoptimised code keeps the calls through which the stack cannot be bounded.
    assert!(
        !built.text().contains("warning") || optimise == "-O0",
        "{}",
        built.text()
    );
    dir
}

static PROGRAMS: LazyLock<Dir> = LazyLock::new(|| meson("c-sdk/tests", "-O2"));

/// Runs a host program in a directory of its own. `settings` are words such as `SEED=1`.
fn run(dir: &Dir, program: &Path, args: &str, settings: &str) -> Outcome {
    finish(with_sdk(dir, program, args).envs(variables(settings)))
}

/// Each run mostly waits, so they overlap.
fn for_each_seed(check: impl Fn(u64) + Sync) {
    let check = &check;
    thread::scope(|scope| {
        for first in 0..4 {
            scope.spawn(move || (first..SEEDS).step_by(4).for_each(check));
        }
    });
}

/// What the device printed, without the thread's id that starts each piece.
fn printed(text: &str) -> String {
    text.split('/')
        .step_by(2)
        .enumerate()
        .map(|(index, piece)| &piece[index.min(1)..])
        .collect()
}

/// Frames for the echo server, the answers that it owes, and what it says of the others.
fn traffic() -> (Vec<Frame>, Vec<Frame>, Vec<String>) {
    let sent = frames((0..300).map(|it| 60 + 4 * it));
    let (multicast, unicast): (Vec<_>, Vec<_>) = sent.iter().partition(|it| it.bytes[0] & 1 == 1);
    let complaint = |Frame { bytes, .. }: &Frame| {
        let (len, high, low) = (bytes.len(), bytes[12], bytes[13]);
        format!("dropped a multicast of {len} bytes, type 0x{high:02x}{low:02x}")
    };
    let complaints = multicast.into_iter().map(complaint).collect();
    let answers = unicast.into_iter().map(Frame::reflected).collect();
    (sent, answers, complaints)
}

fn assert_echoes(program: &Path, args: &str, seed: u64) {
    let (dir, (sent, answers, complaints)) = (Dir::new(), traffic());
    dir.write("in.pcap", pcap(&sent));
    let settings = format!("SIDE=host SEED={seed} INPUT=in.pcap OUTPUT=out.pcap END_SIGNAL=INT");
    let outcome = run(&dir, program, args, &settings).ok();
    let count = answers.len();
    assert_eq!(
        outcome.stderr,
        format!(
            "dpa-sim: on a simulated card, 300 frames in, {count} out, 0 dropped by the NIC, 0 findings\n"
        )
    );
    assert_eq!(
        printed(outcome.text()),
        format!("{}\nmlx5_0 echoed {count} frames\n", complaints.join("\n"))
    );
    assert_eq!(parse(&dir.read("out.pcap")), answers);
}

#[test]
#[ignore = "needs clang, lld, meson and libibverbs-dev"]
fn handlers_with_either_signatures_echo_from_either_memory() {
    let example = meson("sim-libs/example", "");
    for program in [example.path("echo"), PROGRAMS.path("echo-old")] {
        for_each_seed(|seed| {
            assert_echoes(&program, "", seed);
            assert_echoes(&program, "host-buffers", seed);
        });
    }
}

fn assert_calls_work(programs: &Dir, settings: &str) {
    let dir = Dir::new();
    let outcome = run(&dir, &programs.path("calls"), "", settings).ok();
    assert_eq!(outcome.stderr.lines().count(), 1, "{}", outcome.stderr);
    let lines: String = (0..200).map(|number| format!("line {number}\n")).collect();
    assert_eq!(
        printed(outcome.says(" 0 findings").text()),
        format!(
            "44 + 55 = 99\n\
             -2 65534 1 -3 2 0x1000 1 0x8000000000000000 <%f is not supported>\n\
             error\ninfo\n{lines}{:505}\n\
             worker in round 1\nworker in round 2\nworker in round 3\n",
            "cut"
        )
    );
    let text = |name| String::from_utf8_lossy(&dir.read(name)).into_owned();
    assert_eq!(printed(&text("levels.txt")), "error\nerror\ninfo\ndebug\n");
    let (ours, glibc) = (text("ours.txt"), text("glibc.txt"));
    ours.lines()
        .zip(glibc.lines())
        .for_each(|(ours, glibc)| assert_eq!(ours, glibc));
    assert_eq!((ours.len(), ours.lines().count()), (glibc.len(), 583));
}

#[test]
#[ignore = "needs clang, lld, meson and libibverbs-dev"]
fn calls_prints_tasks_and_empty_completions_work_and_the_c_library_agrees_with_glibc() {
    for_each_seed(|seed| assert_calls_work(&PROGRAMS, &format!("SEED={seed}")));
    for chip in ["cx7", "cx8"] {
        assert_calls_work(&PROGRAMS, &format!("CHIP={chip}"));
    }
    run(&Dir::new(), &PROGRAMS.path("calls"), "latest", "")
        .ok()
        .prints("/ 44 + 55 = 99\n");
}

#[test]
#[ignore = "needs clang, lld, meson and libibverbs-dev"]
fn unoptimised_programs_work_too() {
    let programs = meson("c-sdk/tests", "-O0");
    assert_calls_work(&programs, "SEED=1");
    assert_echoes(&programs.path("echo-old"), "host-buffers", 1);
}

#[test]
#[ignore = "needs clang, lld, meson and libibverbs-dev"]
fn findings_and_profiles_have_lines_of_c() {
    let source = include_str!("../../../c-sdk/tests/calls.c");
    let line = 1 + source
        .lines()
        .position(|it| it.contains("return *address"))
        .unwrap();
    let run = |args, settings| run(&Dir::new(), &PROGRAMS.path("calls"), args, settings);
    run("fault", "")
        .exits(1)
        .says("[bad-access]")
        .says(&format!("calls.c:{line}"));
    run("", "PROFILE=out.svg ESTIMATE=1")
        .ok()
        .says("libc.c:")
        .says("not a measurement");
}

#[test]
#[ignore = "needs clang, lld, meson and libibverbs-dev"]
fn each_stage_from_c_to_rust_does_the_same() {
    let dir = Dir::new();
    let [leaf, handler, whole] = ["leaf", "handler", "whole"].map(|stage| {
        let build = Build::at(repository("c-sdk/walk").join(stage));
        let program = build.out_dir(dir.path("")).run().unwrap().remove(0);
        assert_eq!(program.report.problems.len(), 0, "{}", program.report);
        program.path
    });

    let script = "dpacc \"$1\" -o device.a -hostcc=cc --app-name=echo_app &&
        cc -no-pie -fno-pic -Wl,-z,now \"$2\" device.a $(pkg-config --cflags --libs libflexio libibverbs libmlx5) -o echo";
    let host = repository("sim-libs/example/host.c");
    finish(
        with_sdk(&dir, "sh", "-c")
            .args([script, "sh"])
            .args([leaf, host]),
    )
    .ok();
    assert_echoes(&dir.path("echo"), "", 3);

    let (sent, answers, complaints) = traffic();
    dir.write("in.pcap", pcap(&sent));
    for (image, flags) in [(&handler, ""), (&handler, "--host-buffers"), (&whole, "")] {
        let mut command = dir.command(&format!(
            "run --input in.pcap --output out.pcap --seed 3 {flags}"
        ));
        let outcome = finish(command.arg(image)).ok();
        assert_eq!(parse(&dir.read("out.pcap")), answers);
        let all = format!("{}{}", outcome.text(), outcome.stderr);
        let logged = all
            .lines()
            .filter_map(|line| line[line.find("dropped a multicast")?..].split(" (").next());
        assert!(!all.contains("print.rs"), "{all}");
        assert_eq!(Vec::from_iter(logged), complaints);
    }
}

/// Runs the driver on one file of C.
fn dpacc(dir: &Dir, source: &str, args: &str) -> Outcome {
    let headers = "#include <libflexio-dev/flexio_dev_tracer.h>\n#include <string.h>\n";
    dir.write("a.c", format!("{headers}{source}"));
    finish(&mut with_sdk(
        dir,
        "dpacc",
        &format!("a.c -hostcc=cc {args}"),
    ))
}

#[test]
#[ignore = "needs clang, lld and libibverbs-dev"]
fn the_driver_names_what_it_cannot_build_and_writes_nothing() {
    let dir = Dir::new();
    let fine = "__dpa_rpc__ uint64_t f(void) { return 0; }";
    for (source, args, cause) in [
        (
            "void f(void) {}",
            "",
            "no function is marked __dpa_global__",
        ),
        (
            "__dpa_global__ void f(int a, double b) {}",
            "",
            "parameter 2 of entry point `f`",
        ),
        (
            "struct s { int a; }; __dpa_global__ void f(struct s a) {}",
            "-flto",
            "parameter 1 of",
        ),
        (
            "__dpa_global__ void f(void) { volatile char a[9000]; a[9] = a[0]; }",
            "--devicecc-options=-O0",
            "bytes of stack",
        ),
        (
            "__dpa_global__ void f(void) { flexio_dev_tracer_flush(0); }",
            "",
            "no tracer streams",
        ),
        (
            "__dpa_global__ void f(void) { __dpa_fxp_pow2(0); }",
            "",
            "encoding is not known",
        ),
        (
            "void *malloc(size_t); __dpa_rpc__ void *f(void) { return malloc(1); }",
            "",
            "undefined symbol: malloc",
        ),
        (
            "__dpa_rpc__ long f(long *a, long b) { return (long)&a[b]; }",
            "--devicecc-options=-march=rv64imac_zba",
            "Zba",
        ),
        (fine, "--device-libs=-ldoca_dpa_dev", "-ldoca_dpa_dev"),
        (
            fine,
            "-hostcc=no-such-compiler",
            "cannot run no-such-compiler",
        ),
        (fine, "--options-file absent", "cannot read absent"),
    ] {
        dpacc(&dir, source, args).exits(1).says(cause);
        assert_eq!(dir.names(), ["a.c"]);
    }
    dpacc(&dir, fine, "--dryrun")
        .ok()
        .prints("--target=riscv64");
    assert_eq!(dir.names(), ["a.c"]);
}

#[test]
#[ignore = "needs clang, lld and libibverbs-dev"]
fn objects_link_a_program_may_bring_its_own_library_and_the_archive_is_an_image() {
    let dir = Dir::new();
    let own = "size_t strlen(const char *text) { return 1; } int strcmp(const char *a, const char *b) { return 2; }";
    dpacc(&dir, own, "-c -o own.o").ok();
    dir.write(
        "more",
        "-mcpu=nv-dpa-cx8,nv-dpa-bf3 '--devicecc-options=-g0 -DONE=1'",
    );
    let source = "__dpa_rpc__ uint64_t f(char *text) { return strcmp(text, text + ONE); }";
    dpacc(&dir, source, "own.o -optf more -o out.a").ok();
    let image = Image::read(dir.path("out.a")).unwrap();
    for chip in [Chip::BlueField3, Chip::ConnectX8] {
        assert_eq!(image.for_chip(chip).chip(), Some(chip));
    }
    assert_eq!(image.symbol("strcmp").unwrap().size, 4);
}

#[test]
#[ignore = "needs clang, lld and libibverbs-dev"]
fn each_fence_is_the_word_that_nvidias_compiler_emits() {
    let fences = [
        ("memory_writeback()", 0x0110_000f_u32),
        ("fence(__DPA_MEMORY, __DPA_R, __DPA_R)", 0x0220_000f),
        ("fence(__DPA_HEAP, __DPA_W, __DPA_R)", 0x0120_000f),
        ("window_writeback()", 0x0440_000f),
        ("window_read_inv()", 0x0880_000f),
        ("outbox_fence(__DPA_RW, __DPA_RW)", 0x0cc0_000f),
        ("fence(__DPA_SYSTEM, __DPA_W, __DPA_W)", 0x0550_000f),
        ("system_fence()", 0x0ff0_000f),
    ];
    let (dir, body) = (
        Dir::new(),
        fences.map(|(call, _)| format!("__dpa_thread_{call};")),
    );
    dpacc(
        &dir,
        &format!("__dpa_global__ void f(void) {{ {} }}", body.concat()),
        "",
    )
    .ok();
    let image = Image::read(dir.path("a.a")).unwrap();
    let code = image.loaded_bytes(image.symbol("f").unwrap().address, 32);
    assert_eq!(
        code.unwrap(),
        fences.map(|(_, word)| word.to_le_bytes()).concat()
    );
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn queue_entries_are_laid_out_as_rdma_core_has_them() {
    let dir = Dir::new();
    let mut cc = dir.tool("cc", "-fsyntax-only -I");
    finish(cc.args(["c-sdk/cc/include", "c-sdk/tests/layouts.c"].map(repository))).ok();
}

#[test]
#[ignore = "needs clang, lld and libibverbs-dev"]
fn an_install_works_from_where_scripts_look_and_overwrites_nothing() {
    LazyLock::force(&SDK);
    let dir = Dir::new();
    let install = |prefix| xtask(&format!("--install={}", dir.path(prefix).display()));
    install("opt").ok();
    dir.write(
        "a.c",
        "#include <libflexio-dev/flexio_dev.h>\n__dpa_global__ void f(void) {}",
    );
    let args = "a.c -hostcc=cc -v --devicecc-options=-Werror,-Wall,-Wextra,-Iopt/flexio/include";
    let built = finish(&mut dir.tool(dir.path("opt/doca/tools/dpacc"), args));
    built.ok().prints("opt/flexio/lib/libflexio_dev.a");

    std::fs::create_dir_all(dir.path("doca/tools")).unwrap();
    dir.write("doca/tools/dpacc", "NVIDIA's");
    for prefix in ["opt", ""] {
        install(prefix).exits(1).says("is never overwritten");
    }
    assert_eq!(dir.read("doca/tools/dpacc"), b"NVIDIA's");
    assert!(!dir.path("flexio").exists());
}
