//! Frames that arrive when they are due, and the times in the report and the output.

use std::time::Duration;

use serde_json::Value;

use crate::frames::{Frame, frames, parse, pcap};
use crate::support::Dir;

/// Five frames, a tenth of a second apart.
pub(crate) fn slow_capture() -> Vec<Frame> {
    let mut capture = frames([64; 5]);
    for (frame, tenths) in capture.iter_mut().zip(0..) {
        frame.time = Duration::from_secs(1_700_000_000) + tenths * Duration::from_millis(100);
    }
    capture
}

/// How many whole milliseconds after the start of [`slow_capture`] each frame is.
pub(crate) fn offsets(file: &[u8]) -> Vec<u128> {
    let start = slow_capture()[0].time;
    parse(file)
        .iter()
        .map(|frame| (frame.time - start).as_millis())
        .collect()
}

fn millis(report: &Value) -> u64 {
    report["elapsed_ns"].as_u64().unwrap() / 1_000_000
}

#[test]
fn a_replayed_capture_keeps_its_pace_and_the_default_does_not() {
    let dir = Dir::new();
    dir.write("in.pcap", pcap(&slow_capture()));
    let run = |flags| {
        dir.run(&format!(
            "run pacer --input in.pcap --output out.pcap --json {flags}"
        ))
        .ok()
        .json()
    };
    assert_eq!(millis(&run("")), 4);
    assert_eq!(offsets(&dir.read("out.pcap")), [0, 1, 2, 3, 4]);

    let report = run("--replay");
    assert_eq!(
        (millis(&report), &report["ended_by_linger"]),
        (400, &false.into())
    );
    assert_eq!(offsets(&dir.read("out.pcap")), [0, 100, 200, 300, 400]);
    let latency = &report["virtual_latency_ns"];
    assert!(
        latency["frames"] == 5 && latency["max"].as_u64() < Some(100_000),
        "{latency}"
    );
}

#[test]
fn generated_frames_come_at_their_rate_and_overrun_a_lossy_ring() {
    let dir = Dir::new();
    let report = dir
        .run("run reflector --generate 10001 --rate 2000 --json")
        .ok()
        .json();
    assert_eq!((millis(&report), &report["dropped"]), (5000, &0.into()));
    let report = dir
        .run("run reflector --generate 50000 --rate 2e6 --lossy --json")
        .ok()
        .json();
    assert!(
        millis(&report) == 25 && report["drops"]["no_buffer"].as_u64() > Some(30_000),
        "{report}"
    );
    dir.run("run reflector --rate 0")
        .exits(2)
        .says("from 0.001");
    dir.run("run reflector --replay").exits(2).says("--input");
}

#[test]
fn the_pacer_is_within_two_per_cent_by_its_output() {
    let dir = Dir::new();
    for (rate, count) in [(500, 1500), (100_000, 10_000)] {
        dir.run(&format!(
            "run pacer --set frames_per_second={rate} --generate {count} --output out.pcap"
        ))
        .ok();
        let sent = parse(&dir.read("out.pcap"));
        let measured = (count - 1) as f64 / (sent[count - 1].time - sent[0].time).as_secs_f64();
        assert!(
            (0.98..1.02).contains(&(measured / f64::from(rate))),
            "{measured}"
        );
    }
}

#[test]
fn the_report_says_when_the_bound_ended_the_run() {
    let run = |flags| {
        Dir::new()
            .run(&format!(
                "run pacer --set frames_per_second=1 --generate 4 {flags}"
            ))
            .ok()
    };
    assert!(!run("").prints("4 out").text().contains("never rest"));
    run("--linger 0.5")
        .prints("1 out")
        .prints("ended the run")
        .prints("raise --linger from 0.5");
    for flags in ["--linger 0.5 --seeds 1", "--linger 0.5 --seeds 2"] {
        run(flags).says("with seed 0, --linger ended the run");
    }
}

#[test]
fn every_thread_whose_timer_polls_gets_the_whole_linger() {
    let flags = "--set frames_per_second=40 --threads 4 --flows 100 --generate 16 --linger 0.05 --moderation no";
    let report = Dir::new()
        .run(&format!("run pacer {flags} --json"))
        .ok()
        .json();
    assert_eq!(
        (&report["packets_out"], &report["ended_by_linger"]),
        (&16.into(), &false.into())
    );
}

#[test]
fn a_stop_between_slow_frames_blames_no_thread() {
    let outcome =
        Dir::new().run("run reflector --rate 1 --generate 100000000 --duration 0.1 --json");
    assert_eq!(outcome.ok().json()["ended_by_linger"], false);
}

#[test]
fn rss_divides_flows_and_chosen_frames_are_left() {
    let dir = Dir::new();
    let report = dir
        .run("run reflector --threads 3 --flows 300 --spread rss --json")
        .ok()
        .json();
    let threads = report["threads"].as_array().unwrap();
    assert!(
        threads
            .iter()
            .all(|thread| thread["work"]["frames_sent"].as_u64() > Some(250))
    );
    let report = dir
        .run("run reflector --leave udp-dport=7 --json")
        .ok()
        .json();
    assert_eq!(report["drops"]["no_rule"], 1000);
    for destination in ["dst-mac=ff:ff:ff:ff:ff:ff", "dst-ip=224.0.0.0/3"] {
        dir.run(&format!("run reflector --leave {destination}"))
            .refused("match the protocol instead");
    }
}
