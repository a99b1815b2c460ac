//! Runs that end early: an output fails, or a pipe stalls until `--duration` or a signal.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;

use rustix::process::Signal;
use serde_json::json;

use crate::frames::{frames, parse, pcap, reflected};
use crate::libraries::{over, with_libraries};
use crate::logs::{dir_with, ticks};
use crate::support::{BINARY, Dir, Outcome, assert_includes, eventually, signal};

const ENDLESS: &str = "--generate 1000000000000";
const ON_CARD: &str = "--device mlx5_0 --match all";

fn spawn(dir: &Dir, args: &str) -> Child {
    dir.command(args).spawn().unwrap()
}

/// Makes a FIFO whose other end is open, and idle.
fn stalled_fifo(dir: &Dir, name: &str) -> File {
    dir.make_fifo(name);
    File::options()
        .read(true)
        .write(true)
        .open(dir.path(name))
        .unwrap()
}

/// Sends SIGTERM once the child catches it.
fn terminate(child: &Child) {
    let is_caught = || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
        let mask = status.lines().find_map(|line| line.strip_prefix("SigCgt:"));
        u64::from_str_radix(mask.unwrap().trim(), 16).unwrap() >> (Signal::TERM.as_raw() - 1) & 1
            == 1
    };
    assert!(eventually(is_caught));
    signal(child, Signal::TERM);
}

/// The capture `name` has all the frames that the report counts, and there are some.
#[track_caller]
fn assert_kept(dir: &Dir, name: &str, outcome: &Outcome) {
    let kept = parse(&dir.read(name)).len();
    assert!(
        kept > 0 && outcome.json()["packets_out"] == kept,
        "{kept} in {name}"
    );
}

#[test]
fn an_output_that_fails_ends_the_run_and_the_others_are_kept() {
    let dir = dir_with("tracing");
    let echo = |args: &str| {
        let child = spawn(
            &dir,
            &format!("run tracing.elf --handler echo --json {args}"),
        );
        Outcome::unaided(child).exits(2)
    };
    let outcome = echo(&format!("{ENDLESS} --trace /dev/full --output a.pcap"));
    assert_kept(&dir, "a.pcap", &outcome);
    let cause = "cannot write the trace: No space";
    assert!(outcome.json()["error"].as_str().unwrap().starts_with(cause));
    outcome.refused(cause);

    echo(&format!("{ENDLESS} --trace b.json --output /dev/full")).refused("cannot write /dev/full");
    assert!(ticks(&dir.read("b.json")) > 0);

    let files = "--profile /dev/full --output c.pcap --trace c.json";
    let outcome = dir
        .run(&format!("run tracing.elf --handler echo --json {files}"))
        .exits(2);
    assert_kept(&dir, "c.pcap", &outcome.says("cannot write /dev/full"));
    assert_eq!(ticks(&dir.read("c.json")), 1000);
}

#[test]
fn a_file_that_fails_part_way_leaves_the_old_one() {
    let dir = dir_with("tracing");
    // The limit is in blocks of 512 or 1024 bytes.
    let limited = |args: &str| {
        let script = format!("ulimit -f 2000; exec \"$0\" run {ENDLESS} {args}");
        let child = dir
            .tool("sh", "-c")
            .args([&script, BINARY])
            .spawn()
            .unwrap();
        Outcome::unaided(child).exits(2).says("File too large")
    };
    for name in ["old.json", "old.pcap", "old.pcap.gz"] {
        dir.write(name, "precious");
    }
    let outcome = limited("tracing.elf --handler echo --trace old.json --json");
    assert_eq!(outcome.json()["cut_short"], true);
    limited("reflector --output old.pcap");
    limited("reflector --flows 100000 --output old.pcap.gz");
    assert_eq!(
        dir.names(),
        ["old.json", "old.pcap", "old.pcap.gz", "tracing.elf"]
    );
    for name in ["old.json", "old.pcap", "old.pcap.gz"] {
        assert_eq!(dir.read(name), b"precious");
    }
}

#[test]
fn a_log_that_cannot_be_written_ends_the_run() {
    let dir = dir_with("logging");
    let run =
        format!("run logging.elf --handler noisy_reflector {ENDLESS} --output out.pcap --json");
    let full = File::options().write(true).open("/dev/full").unwrap();
    let outcome = Outcome::unaided(dir.command(&run).stderr(full).spawn().unwrap()).exits(2);
    assert_kept(
        &dir,
        "out.pcap",
        &outcome.prints("cannot write to standard error"),
    );
}

#[test]
fn a_fifo_with_no_peer_or_no_header_does_not_hold_up_a_stop() {
    let dir = Dir::new();
    dir.write("old", "precious");
    dir.make_fifo("no-writer");
    dir.make_fifo("no-reader");
    let header = pcap(&[]);
    let _peers = [
        ("silent", &[][..]),
        ("half", &header[..10]),
        ("gzip", &[0x1f, 0x8b, 8]),
    ]
    .map(|(name, bytes)| {
        let mut fifo = stalled_fifo(&dir, name);
        fifo.write_all(bytes).unwrap();
        fifo
    });
    let before = dir.names();
    let cases = [
        ("--output old --input no-writer", "the capture's header"),
        ("--output old --input silent", "the capture's header"),
        ("--output old --input half", "the capture's header"),
        ("--output old --input gzip", "the capture's header"),
        ("--output old --input -", "the capture's header"),
        ("--estimate --parameters no-writer", "its writer"),
        ("--trace old --output no-reader", "a reader"),
        ("--trace no-reader", "a reader"),
        ("--profile no-reader", "a reader"),
        ("--dump-steering no-reader", "a reader"),
    ];
    let children = cases.map(|(args, awaited)| {
        let timed = spawn(&dir, &format!("run reflector {args} --duration 0.2"));
        let signalled = spawn(&dir, &format!("run reflector {args}"));
        terminate(&signalled);
        ([timed, signalled], awaited)
    });
    for (pair, awaited) in children {
        for child in pair {
            Outcome::unaided(child).refused(&format!("stopped while waiting for {awaited}"));
        }
    }
    assert_eq!((dir.names(), dir.read("old")), (before, b"precious".into()));
}

#[test]
fn a_fifo_is_waited_for_and_may_stall_part_way() {
    let (dir, sent) = (Dir::new(), frames([100; 3]));
    dir.make_fifo("in");
    dir.make_fifo("out");
    let child = spawn(&dir, "run reflector --input in --output out --json");
    let (capture, mut input) = (pcap(&sent), File::create(dir.path("in")).unwrap());
    input.write_all(&capture[..capture.len() - 50]).unwrap();
    let (mut out, mut output) = (pcap(&sent[..2]), File::open(dir.path("out")).unwrap());
    output.read_exact(&mut out).unwrap();
    assert_eq!(parse(&out), reflected(&sent[..2]));
    terminate(&child);
    let expected = json!({"packets_out": 2, "notices": [], "cut_short": true});
    assert_includes(&Outcome::unaided(child).ok().json(), &expected);
}

#[test]
fn a_stalled_reader_does_not_hold_up_a_stop() {
    let dir = dir_with("tracing");
    dir.write("logging.elf", crate::images::test_program("logging"));
    let start = |args: &str| spawn(&dir, &format!("run {args} {ENDLESS} --size 200"));
    let readers = ["capture", "trace"].map(|name| stalled_fifo(&dir, name));
    // Each has begun to write before it is signalled, and the frames in flight overfill its pipe.
    let mut children = [
        start("reflector --output capture --json"),
        start("tracing.elf --handler echo --trace trace --output a.pcap --json"),
        start("reflector --output -"),
        start("reflector --show 1000000 --output b.pcap"),
        start("logging.elf --handler noisy_reflector --output c.pcap --json"),
    ];
    let [mut capture, mut trace] = readers;
    let [_, _, on_stdout, shown, logged] = &mut children;
    let pipes: [&mut dyn Read; 5] = [
        &mut capture,
        &mut trace,
        on_stdout.stdout.as_mut().unwrap(),
        shown.stdout.as_mut().unwrap(),
        logged.stderr.as_mut().unwrap(),
    ];
    for pipe in pipes {
        pipe.read_exact(&mut [0; 1000]).unwrap();
    }
    children.iter().for_each(terminate);
    let [capture, trace, on_stdout, shown, logged] =
        children.map(|child| Outcome::unaided(child).exits(2));
    let stalled = "stopped while its reader was stalled";
    capture.refused(&format!("cannot write capture: {stalled}"));
    assert_kept(
        &dir,
        "a.pcap",
        &trace.says(&format!("the trace: {stalled}")),
    );
    on_stdout.says(&format!("standard output: {stalled}"));
    shown.says(&format!("standard output: {stalled}"));
    assert!(!parse(&dir.read("b.pcap")).is_empty());
    assert_kept(&dir, "c.pcap", &logged.prints(stalled));
}

#[test]
fn the_shared_libraries_do_not_let_a_fifo_hold_up_the_program() {
    let dir = with_libraries();
    ["no-writer", "no-reader", "read"]
        .iter()
        .for_each(|name| dir.make_fifo(name));
    let mut stalled = stalled_fifo(&dir, "stalled");
    let start = |args: &str, settings| {
        let command = dir.command(&format!("run reflector {ON_CARD} {args}"));
        over(&dir, command, settings).spawn().unwrap()
    };
    let no_writer = start("--duration 0.1", "INPUT=no-writer");
    let no_reader = start("--duration 0.1", "OUTPUT=no-reader");
    let part_way = start("", "GENERATE=1000000000 SIZE=1500 OUTPUT=stalled");
    let read = start("", "GENERATE=5000 OUTPUT=read END_SIGNAL=INT");
    stalled.read_exact(&mut [0; 200_000]).unwrap();
    terminate(&part_way);
    assert_eq!(parse(&dir.read("read")).len(), 5000);
    Outcome::unaided(read).ok();
    Outcome::unaided(no_writer).ok();
    for child in [no_reader, part_way] {
        Outcome::unaided(child)
            .exits(2)
            .says("its reader was stalled");
    }
    let full = start("", "GENERATE=1000000000000 OUTPUT=/dev/full END_SIGNAL=INT");
    Outcome::unaided(full)
        .exits(2)
        .says("cannot write /dev/full");
    let sender = dir.command("run generator --set count=1000000000 --device mlx5_0");
    let sender = over(&dir, sender, "OUTPUT=/dev/full END_SIGNAL=INT").spawn();
    Outcome::unaided(sender.unwrap())
        .exits(2)
        .says("cannot write /dev/full");
}

#[test]
fn a_seed_that_was_cut_short_has_not_passed() {
    let dir = Dir::new();
    let note = "stopped with 0 of 3 seeds passed: seed 5 was cut short";
    let none = json!({"seeds_tried": 0, "seeds_passed": 0, "seed": 5, "cut_short": true});
    let run = format!("run reflector {ENDLESS} --seed 5 --seeds 3");
    let timed = dir.run(&format!("{run} --duration 0.1")).ok().says(note);
    assert!(
        !timed
            .prints("no seed ran to its end")
            .text()
            .contains("no findings")
    );
    let child = spawn(&dir, &format!("{run} --json"));
    terminate(&child);
    assert_includes(&Outcome::unaided(child).ok().says(note).json(), &none);
    let sender = "run generator --set count=1000000000 --seed 5 --seeds 3 --duration 0.1 --json";
    assert_includes(&dir.run(sender).ok().says(note).json(), &none);

    // Wherever the stop falls, the seeds that count are those before the one to go on with.
    let outcome = dir.run("run reflector --generate 50 --seeds 1000000 --duration 0.3 --json");
    let report = outcome.json();
    let passed = report["seed"].as_u64().unwrap() + u64::from(report["cut_short"] == false);
    assert_includes(
        &report,
        &json!({"seeds_tried": passed, "seeds_passed": passed}),
    );
    outcome.ok().says(&format!("go on with --seed {passed}"));

    let whole = dir
        .run("run reflector --generate 50 --seeds 3 --duration 600 --json")
        .ok();
    assert_includes(
        &whole.json(),
        &json!({"seeds_passed": 3, "cut_short": false, "notices": []}),
    );
}
