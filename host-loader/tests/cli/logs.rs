//! `--log` and `--trace`.

use std::io::{BufRead, BufReader, Read, Write};

use serde_json::{Value, json};

use crate::frames::{frames, pcap};
use crate::images::test_program;
use crate::support::{Dir, Outcome, finish};

pub(crate) fn dir_with(program: &str) -> Dir {
    let dir = Dir::new();
    dir.write(&format!("{program}.elf"), test_program(program));
    dir
}

pub(crate) fn ticks(trace: &[u8]) -> usize {
    let trace: Value = serde_json::from_slice(trace).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    events
        .iter()
        .filter(|event| event["name"] == "tick")
        .count()
}

#[test]
fn messages_go_to_standard_error_and_losses_are_shown() {
    let dir = dir_with("logging");
    let run = |args: &str| dir.run(&format!("run logging.elf --handler {args}"));

    let noisy = run("noisy_reflector --generate 5000 --json").ok();
    assert_eq!(
        noisy.json()["logs"],
        json!({"delivered": 5000, "dropped": 0})
    );
    assert_eq!(noisy.stderr.lines().count(), 5000);

    assert_eq!(run("noisy_reflector --log warn").ok().stderr, "");
    run("farewell --log off,logging=info").ok().says("goodbye");
    run("chatter --set lines=20 --set rounds=1 --log-ring 16")
        .ok()
        .says("thread 0 (chatter) lost 4 messages")
        .prints("16 messages shown, 4 dropped");
    run("doomed --set lines=1").exits(1).says("round 8 line 0");

    run("farewell --log tx=debug").refused("there is no log stream `tx`; there are: ");
    run("farewell --log-ring 100").refused("--log-ring: a ring holds a power of two");
    run("farewell --log loud")
        .exits(2)
        .says("a level is off, error");
}

#[test]
fn a_trace_has_every_event_or_says_what_is_missing() {
    let dir = dir_with("tracing");
    let run = |args: &str| {
        dir.run(&format!(
            "run tracing.elf --handler ticker --set events=16 --set rounds=50 --trace {args}"
        ))
    };

    run("all.json --threads 2")
        .ok()
        .prints("1,600 events traced");
    assert_eq!(ticks(&dir.read("all.json")), 1600);
    run("some.json --trace-ring 16")
        .ok()
        .prints("dropped: raise --trace-ring");
    assert_eq!(
        ticks(&run("- --trace-ring 16 --trace-lossless").ok().stdout),
        800
    );
    let cut = run("cut.json --trace-limit 2000 --json").ok().json();
    let written = ticks(&dir.read("cut.json"));
    assert_eq!(
        cut["trace"],
        json!({"written": written, "dropped": 0, "over_limit": 800 - written})
    );

    run("tracing.elf").refused("is the same file as the program");
    run("- --json").refused("none beside --json");
    run("/dev/full --log off").refused("cannot write the trace: No space");
    run("all.json --trace-ring 3").refused("a ring holds a power of two");
    assert_eq!(ticks(&dir.read("all.json")), 1600);
}

#[test]
fn a_lossless_trace_of_traffic_loses_no_frame_and_no_event() {
    let dir = dir_with("tracing");
    let args = "--generate 3000 --trace t.json --trace-ring 32 --trace-lossless --json";
    let report = dir
        .run(&format!("run tracing.elf --handler echo {args}"))
        .ok()
        .json();
    assert_eq!(
        (&report["packets_out"], ticks(&dir.read("t.json"))),
        (&json!(3000), 3000)
    );
}

#[test]
fn a_shell_starts_and_stops_the_trace_of_a_running_program() {
    let dir = dir_with("tracing");
    let run = "run tracing.elf --handler echo --input - --output - --duration 60 --trace t.json";
    let command = &mut dir.command(&format!("{run} --trace-control tracer --trace-stopped"));
    let mut child = command.spawn().unwrap();
    let (mut stdin, mut stdout) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
    let mut stderr = BufReader::new(child.stderr.take().unwrap()).lines();

    let (sent, mut done) = (frames([100; 15]), 0);
    // Returns once the frames before `end` have come back.
    let mut pass = |end: usize| {
        let capture = pcap(&sent[..end]);
        stdin.write_all(&capture[done..]).unwrap();
        stdout
            .read_exact(&mut vec![0; capture.len() - done])
            .unwrap();
        done = capture.len();
    };
    let mut shell = |word: &str| {
        finish(dir.tool("sh", "-c").arg(format!("echo {word} > tracer"))).ok();
        let mut lines = stderr.by_ref().map(Result::unwrap);
        lines.find(|line| line.starts_with("trace: ")).unwrap()
    };
    pass(3);
    assert!(shell("start").contains("recording; records: 0 written"));
    pass(8);
    assert!(shell("stop").contains("stopped"));
    pass(15);
    assert!(shell("info").contains("stopped; records: 5 written"));
    drop(stdin);
    Outcome::of(child).ok();
    assert_eq!(ticks(&dir.read("t.json")), 5);
    assert_eq!(dir.names(), ["t.json", "tracing.elf"]);
}

#[test]
fn the_report_has_the_traces_memory_and_a_bad_fifo_is_refused() {
    let dir = dir_with("tracing");
    let run = |args: &str| {
        let ticker = "run tracing.elf --handler ticker --set events=7 --set rounds=1";
        dir.run(&format!("{ticker} --trace t.json {args}"))
    };
    let rings = &run("--trace-ring 16 --json").ok().json()["trace_rings"];
    assert_eq!(
        [
            &rings["count"],
            &rings["heap_bytes"],
            &rings["peak_records"]
        ],
        [2, 2 * 16 * 64, 7]
    );
    run("--trace-control tracing.elf").refused("tracing.elf: it exists, and is not a FIFO");
    run("--trace-control t.json").refused("named for two outputs");
}
