//! `selftest`, on a sound simulator and on each kind of defective one.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::support::Dir;

/// Each defect, the step that must be the only one to fail, and some of what that step then says.
const DEFECTS: &[(&str, &str, &str)] = &[
    ("authentication", "load", "flexio_process_create failed"),
    ("short-copy", "heap", "byte 100002 of 100003"),
    ("longer-request", "call", "died"),
    ("moved-outbox", "context", "the outbox's address"),
    ("dirty-bss", "statics", ".bss"),
    ("no-cpop", "instructions", "died"),
    ("small-stack", "stack", "died"),
    ("fast-timer", "counters", "rdcycle counts 1 "),
    ("no-window-loads", "window", "not exchanged"),
    ("", "second-window", ""),
    ("small-window-cache", "log", "lines arrived"),
    ("no-amoand", "atomics", "died"),
    ("lost-status", "crash", "status 0x40"),
    ("one-event", "wake", "wake-up 1"),
    ("no-retrigger", "again", "run again"),
    ("no-invalidation", "polling", "did not see it change"),
    ("incoherent", "threads", "by atomics"),
    ("no-timestamps", "clock", "moves 0 ns"),
    ("slow-moderation", "timer", "late"),
    (
        "no-switch-rules",
        "switch-rules",
        "mlx5dv_dr_matcher_create",
    ),
    ("counts-fcs", "packets", "damaged"),
    ("no-host-frames", "host-buffers", "damaged"),
    ("reversed-minis", "mini-cqes", "damaged"),
    ("no-forced-loopback", "rdma", "completions came"),
];

/// The steps that warn instead.
const WARNINGS: [&str; 2] = ["context", "second-window"];

fn steps(report: &Value) -> impl Iterator<Item = &Value> {
    report["steps"].as_array().unwrap().iter()
}

fn names<'a>(report: &'a Value, outcome: &str) -> Vec<&'a str> {
    let with_outcome = steps(report).filter(|step| step["outcome"] == outcome);
    with_outcome
        .map(|step| step["name"].as_str().unwrap())
        .collect()
}

fn step<'a>(report: &'a Value, name: &str) -> &'a Value {
    steps(report).find(|step| step["name"] == name).unwrap()
}

#[test]
fn every_step_passes_on_the_simulator_and_has_a_defect_that_fails_it() {
    let with_defects: Vec<_> = DEFECTS.iter().map(|defect| defect.1).collect();
    for flags in [
        "",
        "--host-side",
        "--seed 1",
        "--seed 2 --host-side",
        "--seed 3",
        "--chip cx7",
        "--chip cx8 --seed 4",
        "--side host",
    ] {
        let report = Dir::new()
            .run(&format!("selftest --json --moderation yes {flags}"))
            .ok()
            .json();
        assert_eq!(
            names(&report, "passed"),
            with_defects,
            "{flags}: {report:#}"
        );
        assert_eq!(steps(&report).count(), with_defects.len());
        assert_eq!(
            (&report["backend"], &report["flexio"]),
            (&"simulator".into(), &"25.01".into())
        );
    }
}

#[test]
fn a_broken_assumption_fails_its_own_step_and_no_other() {
    for (defect, name, words) in DEFECTS
        .iter()
        .filter(|defect| !WARNINGS.contains(&defect.1))
    {
        let report = Dir::new()
            .run(&format!("selftest --json --defect {defect}"))
            .exits(1)
            .json();
        assert_eq!(names(&report, "failed"), [*name], "{defect}: {report:#}");
        assert_eq!(report["passed"], false);
        let detail = step(&report, name)["detail"].as_str().unwrap();
        assert!(detail.contains(words), "{defect}: {detail}");
    }
}

#[test]
fn frames_that_do_not_come_back_are_inconclusive() {
    let report = Dir::new()
        .run("selftest --json --defect no-loopback")
        .ok()
        .json();
    assert_eq!(
        (names(&report, "inconclusive"), names(&report, "skipped")),
        (vec!["packets"], vec!["host-buffers", "mini-cqes"])
    );
    assert_eq!(step(&report, "rdma")["outcome"], "passed");
}

#[test]
fn a_failure_names_its_assumptions_and_the_remedy_that_the_syndrome_points_to() {
    let outcome = Dir::new().run("selftest --defect authentication").exits(1);
    let outcome = outcome
        .prints("in doubt: layouts, ")
        .prints("syndrome 0x8f333")
        .prints("--signature FILE");
    assert_eq!(outcome.text().matches("help:").count(), 1);
    outcome.prints("0 steps passed, 1 failed, 23 skipped");
}

#[test]
fn the_report_holds_no_addresses() {
    let dir = Dir::new();
    dir.run("selftest --defect no-cpop --report report.json")
        .exits(1)
        .prints("FAILED");
    let text = String::from_utf8(dir.read("report.json")).unwrap();
    let report: Value = serde_json::from_str(&text).unwrap();
    assert_eq!(names(&report, "failed"), ["instructions"]);
    assert!(text.contains("0x…"), "{text}");
    assert!(
        text.split(|c: char| !c.is_ascii_hexdigit())
            .all(|digits| digits.len() < 8),
        "{text}"
    );
}

#[test]
fn the_steps_settle_exactly_what_the_hardware_page_says() {
    let page = include_str!("../../../docs/hardware.md");
    let documented: BTreeSet<_> = page
        .lines()
        .take_while(|&line| line != "## The simulator")
        .filter_map(|row| {
            let id = row.strip_prefix("| `")?.split('`').next()?;
            Some((id, row.strip_suffix("` |")?.rsplit_once("| `")?.1))
        })
        .collect();
    let report = Dir::new()
        .run("selftest --json --defect authentication")
        .json();
    let claimed: BTreeSet<_> = steps(&report)
        .flat_map(|step| {
            let ids = step["assumptions"].as_array().unwrap().iter();
            ids.map(|id| (id.as_str().unwrap(), step["name"].as_str().unwrap()))
        })
        .collect();
    assert_eq!(claimed, documented);
}

#[test]
fn bad_files_are_refused_and_never_overwritten() {
    let dir = Dir::new();
    dir.write("empty", "");
    dir.write("sig", "opaque");
    dir.run("selftest --signature missing")
        .refused("cannot read missing");
    dir.run("run reflector --signature empty")
        .refused("the signature is empty");
    dir.run("doctor --process-attributes /dev/zero")
        .refused("over 16 MiB");
    dir.run("selftest --image sig").refused("sig");
    dir.run("selftest --signature sig --report sig")
        .refused("the signature");
    dir.run("run reflector --process-attributes sig --output sig")
        .refused("the process attributes");
    dir.run("run reflector --signature sig --process-attributes sig")
        .ok();
    assert_eq!(dir.read("sig"), b"opaque");
}

#[test]
fn a_card_with_one_window_another_layout_or_no_moderation_passes_with_a_warning() {
    for (flags, name) in [
        ("--defect moved-outbox", "context"),
        ("--windows 1", "second-window"),
        ("--moderation no", "timer"),
    ] {
        let report = Dir::new()
            .run(&format!("selftest --json {flags}"))
            .ok()
            .json();
        assert_eq!(names(&report, "warning"), [name], "{report:#}");
        assert_eq!(names(&report, "passed").len(), DEFECTS.len() - 1);
    }
}
