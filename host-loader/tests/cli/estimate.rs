//! `--estimate`, `estimate` and `selftest --measure`.

use serde_json::{Value, json};

use crate::support::{Dir, assert_includes};

fn estimate(dir: &Dir, line: &str) -> Value {
    dir.run(&format!("{line} --estimate --json")).ok().json()["estimate"].take()
}

fn number(value: &Value) -> f64 {
    value
        .as_f64()
        .unwrap_or_else(|| panic!("{value} is no number"))
}

#[test]
fn a_run_gives_a_range_beside_the_same_exact_counts() {
    let dir = Dir::new();
    let plain = dir.run("run reflector --json").ok().json();
    let run = dir.run("run reflector --json --estimate").ok().json();
    assert_eq!(plain.get("estimate"), None);
    for count in ["packets_out", "doorbells"] {
        assert_eq!(run[count], plain[count]);
    }
    assert!((1000.0..10_000.0).contains(&number(&plain["taken_branches"])));

    let it = &run["estimate"];
    for name in ["cycles", "mpps", "gbps", "cycles_per_frame"] {
        let range = &it[format!("{name}_range")];
        assert!(number(&range[0]) < number(&it[name]) && number(&it[name]) < number(&range[1]));
    }
    assert!((number(&it["mpps"]) * number(&it["cycles_per_frame"]) - 1800.0).abs() < 1e-6);
    assert!((number(&it["gbps"]) / number(&it["mpps"]) - 0.512).abs() < 1e-6);
    let wake_ups = &it["unmeasured"]["wake_ups"];
    assert!((32.0..35.0).contains(&number(wake_ups)));
    dir.run("run reflector --estimate")
        .ok()
        .prints("not a measurement")
        .prints(&format!("{wake_ups} wake-ups"))
        .prints("of unknown cost");
}

#[test]
fn the_limit_that_binds_is_named_with_what_would_lift_it() {
    let dir = Dir::new();
    for (flags, limit, advice) in [
        ("", "thread", "--threads"),
        ("--threads 4 --flows 1", "thread", "--flows"),
        (
            "--threads 16 --flows 4096 --unpinned",
            "core-stores",
            "--unpinned",
        ),
        (
            "--threads 4 --flows 4096 --size 1024",
            "nic-to-heap",
            "--host-buffers",
        ),
    ] {
        let it = estimate(&dir, &format!("run reflector --generate 4096 {flags}"));
        assert_eq!(it["limit"], limit, "{flags}");
        assert!(it["advice"][0].as_str().unwrap().contains(advice), "{it}");
    }
    let many = "run reflector --generate 8192 --threads 32 --flows 8192 --size 1500";
    let [heap, arm] = ["", "--host-buffers"].map(|it| estimate(&dir, &format!("{many} {it}")));
    assert!(number(&arm["mpps"]) > 5.0 * number(&heap["mpps"]));
    assert_eq!(arm["limit"], "wire");
    assert!(number(&arm["gbps_range"][1]) < 400.0);
}

#[test]
fn a_call_has_cycles_and_no_rate_and_its_result_stays_alone_on_standard_output() {
    let dir = Dir::new();
    let it = estimate(&dir, "call hello add 40 2");
    assert!((100.0..10_000.0).contains(&number(&it["cycles"])), "{it}");
    assert_eq!(
        (it.get("mpps"), &it["unmeasured"]["wake_ups"]),
        (None, &json!(1))
    );
    let outcome = dir
        .run("call hello add 40 2 --estimate")
        .ok()
        .says("cycles");
    assert_eq!(outcome.text(), "42\n");
}

#[test]
fn a_profile_is_ranked_by_estimated_cycles() {
    let dir = Dir::new();
    let line = "run reflector --estimate --profile out.folded";
    dir.run(line).ok().prints("est. cycles").prints("L1 misses");
    let run = dir.run(&format!("{line} --json")).ok().json();
    let lines = run["profile"]["lines"].as_array().unwrap();
    let column = |name: &str| {
        Vec::from_iter(
            lines
                .iter()
                .map(|it| it["cost"][name].as_u64().unwrap_or(0)),
        )
    };
    assert!(column("estimated_cycles").iter().rev().is_sorted());
    assert!(!column("instructions").iter().rev().is_sorted());
    assert!(column("estimated_misses").iter().sum::<u64>() > 3000);
    let folded = String::from_utf8(dir.read("out.folded")).unwrap();
    let weights = folded
        .lines()
        .map(|it| it.rsplit(' ').next().unwrap().parse::<u64>().unwrap());
    assert_eq!(
        weights.sum::<u64>(),
        column("estimated_cycles").iter().sum::<u64>()
    );
}

#[test]
fn a_file_changes_the_parameters_and_a_bad_one_is_refused() {
    let dir = Dir::new();
    dir.write("slow.json", r#"{"wake_up": 3200}"#);
    let usual = estimate(&dir, "run reflector --generate 960");
    let slow = estimate(&dir, "run reflector --generate 960 --parameters slow.json");
    let more = number(&slow["cycles_per_frame"]) - number(&usual["cycles_per_frame"]);
    let charged = 3200.0 * number(&usual["unmeasured"]["wake_ups"]) / 960.0;
    assert!((more - charged).abs() < 5.0, "{more}");
    assert_eq!(slow["unmeasured"]["wake_ups"], 0);

    for (text, cause) in [
        (r#"{"wakeup": 1}"#, "unknown field `wakeup`"),
        (r#"{"clock_mhz": 0}"#, "`clock_mhz` must be from 100"),
        (r#"{"l1_lines": 4}"#, "`l1_kept_lines` must be from 0 to 3"),
        (r#"{"doorbell": 900}"#, "fence_and_doorbell"),
        (r#"{"store": -1}"#, "`-1`"),
        (r#"{"store": }"#, "line 1"),
        (
            r#"{"host": {"cached_load": 1}}"#,
            "`host.cached_load` must be from 6",
        ),
        ("[]", "expected a map"),
    ] {
        dir.write("bad.json", text);
        dir.run("run reflector --estimate --parameters bad.json")
            .refused(cause);
    }
    dir.run("run reflector --parameters slow.json")
        .exits(2)
        .says("--estimate");
    dir.run("call hello add 1 2 --estimate --device mlx5_0")
        .exits(2)
        .says("--device");
    dir.run("run reflector --estimate --parameters slow.json --trace slow.json")
        .refused("never overwritten");
}

#[test]
fn a_sweep_has_the_rows_that_runs_would_give_and_draws_each() {
    let dir = Dir::new();
    let line = "estimate reflector --threads 3,1 --sizes 64,1024 --buffers heap,host --frames 256";
    dir.run(line)
        .ok()
        .prints("Frames of 1024 bytes, buffers in host memory");
    let report = dir.run(&format!("{line} --json --svg out.svg")).ok().json();
    let rows = report["rows"].as_array().unwrap();
    assert_eq!(rows.len(), 8);
    assert_includes(
        &rows[7],
        &json!({"threads": 3, "size": 1024, "buffers": "host"}),
    );
    let run = "run reflector --size 1024 --generate 256 --host-buffers --side host";
    assert_eq!(rows[6]["estimate"]["mpps"], estimate(&dir, run)["mpps"]);
    assert!(number(&rows[7]["estimate"]["imbalance"]) < 1.02);

    let svg = String::from_utf8(dir.read("out.svg")).unwrap();
    let svg = roxmltree::Document::parse(&svg).unwrap();
    let tips = svg.descendants().filter(|node| node.has_tag_name("title"));
    assert_eq!(tips.count(), 8);
}

#[test]
fn a_sweep_takes_a_handler_that_only_sends_and_refuses_bad_flags() {
    let dir = Dir::new();
    let line = "estimate generator --threads 1,2 --buffers heap --set count=100000 --json";
    let report = dir.run(line).ok().json();
    let [one, two] = [0, 1].map(|row| number(&report["rows"][row]["estimate"]["mpps"]));
    assert!(two > 1.2 * one, "{one} {two}");
    dir.run("estimate hello").refused("no event handler");
    dir.run("estimate reflector --ring 5").refused("ring");
    dir.run("estimate reflector --threads 0")
        .exits(2)
        .says("--threads");
    dir.run("estimate reflector --json --svg -")
        .refused("standard output");
}

/// No card is here. But timing a simulator whose costs are known must find those costs.
#[test]
fn measuring_finds_the_costs_of_the_card_that_is_measured() {
    let dir = Dir::new();
    let exact = json!({
        "clock_mhz": 1500, "instruction": 3, "taken_branch": 21, "multiply": 11, "divide": 45,
        "load": 9, "l2_load": 70, "l3_load": 150, "far_load": 500, "dram_load": 900, "store": 5,
        "write_fence": 123, "doorbell": 456, "fence_and_doorbell": null, "window_fence": 77,
        "read_fence": 31, "window_invalidation": 19, "atomic": 88, "l1_lines": 32, "l2_kib": 1024,
    });
    let near = [
        ("store_miss", 40),
        ("system_call", 700),
        ("retrigger", 2000),
        ("wake_up", 20_000),
    ];
    let mut card = exact.clone();
    near.iter()
        .for_each(|&(name, cycles)| card[name] = cycles.into());
    dir.write("card.json", card.to_string());
    dir.run("selftest --measure found.json --parameters card.json")
        .ok();

    let found: Value = serde_json::from_slice(&dir.read("found.json")).unwrap();
    assert_includes(&found, &exact);
    for (name, cycles) in near {
        assert!(
            (number(&found[name]) / f64::from(cycles) - 1.0).abs() < 0.1,
            "{name}: {found}"
        );
    }
    let it = estimate(&dir, "run reflector --parameters found.json");
    assert!(it["source"].as_str().unwrap().contains("on the simulator"));
}

#[test]
fn nothing_is_written_for_a_card_that_cannot_be_timed() {
    let dir = Dir::new();
    dir.run("selftest --measure --defect no-retrigger")
        .exits(1)
        .says("is not written");
    assert_eq!(dir.names(), [""; 0]);
}
