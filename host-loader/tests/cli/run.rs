//! `host-loader run`: its settings, its report, and programs that fail.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::frames::{frames, parse, pcap};
use crate::images;
use crate::support::{Dir, assert_includes, finish};

fn report(args: &str) -> Value {
    Dir::new().run(&format!("run {args} --json")).ok().json()
}

fn number(report: &Value, key: &str) -> u64 {
    report[key]
        .as_u64()
        .unwrap_or_else(|| panic!("no {key} in {report:#}"))
}

#[test]
fn the_reflector_takes_at_most_50_instructions_and_a_quarter_of_a_fence_a_frame() {
    for size in [64, 1500] {
        let report = report(&format!(
            "reflector --generate 100000 --burst 32 --size {size}"
        ));
        // Beside the bursts' doorbells: the start, the stop, and the NOP that completes the last burst.
        assert_includes(
            &report,
            &json!({"packets_out": 100_000, "doorbells": 3125 + 3, "mini_cqes": 0}),
        );
        let [instructions, fences] = ["instructions", "fences"].map(|key| number(&report, key));
        assert!(
            (1_000_000..=5_000_000).contains(&instructions),
            "{instructions} at {size} bytes"
        );
        assert!(
            (3125..=25_000).contains(&fences),
            "{fences} at {size} bytes"
        );
    }
}

#[test]
fn people_see_the_first_frames_and_the_totals() {
    let outcome = Dir::new().run("run reflector --show 2").ok();
    let outcome = outcome
        .prints("1,000 frames in, 1,000 out, 0 dropped")
        .prints("instructions a frame");
    let count = |text| outcome.text().matches(text).count();
    assert_eq!(
        count("in    64 B  02:00:00:00:00:02 > 02:00:00:00:00:01  UDP 10."),
        2
    );
    assert_eq!(
        count("out   64 B  02:00:00:00:00:01 > 02:00:00:00:00:02  UDP 10."),
        2
    );
    assert_eq!((count("\x1b"), outcome.stderr.as_str()), (0, ""));
}

#[test]
fn compression_and_host_buffers_change_nothing_in_the_output() {
    let dir = Dir::new();
    let run = |flags: &str| {
        let report = dir
            .run(&format!(
                "run reflector --generate 3000 --output out.pcap --json {flags}"
            ))
            .ok()
            .json();
        (dir.read("out.pcap"), number(&report, "mini_cqes"))
    };
    let plain = run("--cqe-compression off");
    assert!(run("--host-buffers") == plain && plain.1 == 0);
    for format in ["hash", "checksum", "flow-tag", "checksum-stride", "l3l4"] {
        let (output, minis) = run(&format!("--cqe-compression {format}"));
        assert!(output == plain.0 && minis > 1500, "{format}: {minis} minis");
    }
}

#[test]
fn threads_share_the_flows_and_keep_each_in_order() {
    let dir = Dir::new();
    let run =
        "run reflector --generate 20000 --flows 1000 --threads 190 --ring 16 --output out.pcap";
    let report = dir.run(&format!("{run} --json")).ok().json();
    let shares: Vec<_> = report["threads"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| number(&it["work"], "frames_delivered"))
        .collect();
    assert_eq!((shares.len(), shares.iter().sum()), (190, 20_000u64));
    assert!(
        shares.iter().filter(|&&share| share > 0).count() >= 180
            && shares.iter().all(|&share| share <= 600)
    );

    let mut next: HashMap<u64, u64> = (0..1000).map(|flow| (flow, flow)).collect();
    for frame in parse(&dir.read("out.pcap")) {
        let sequence = u64::from_be_bytes(frame.bytes[46..54].try_into().unwrap());
        assert_eq!(
            next.insert(sequence % 1000, sequence + 1000),
            Some(sequence)
        );
    }
    assert!(next.values().all(|&sequence| sequence >= 20_000));
    dir.run("run reflector --threads 3")
        .ok()
        .prints("activations")
        .prints("1 of 3 threads got frames");
}

#[test]
fn drops_are_counted_by_cause_and_add_up() {
    let lossy = report("reflector --generate 1000 --lossy --ring 16 --burst 100");
    assert_includes(
        &lossy,
        &json!({"packets_in": 1000, "packets_out": 160, "dropped": 840}),
    );
    assert_eq!(lossy["drops"]["no_buffer"], 840);
    assert_eq!(
        report("reflector --match udp-dport=8")["drops"]["no_rule"],
        1000
    );
    assert_eq!(report("reflector --match udp-dport=7")["packets_out"], 1000);
    assert_eq!(
        report("responder --set address=192.0.2.9")["drops"]["by_handler"],
        1000
    );
}

#[test]
fn vlan_tags_stay_unless_stripped() {
    let (dir, mut sent) = (Dir::new(), frames([64]));
    sent[0].bytes[12..16].copy_from_slice(&[0x81, 0, 0, 5]);
    let length = |flag| {
        parse(
            &dir.pipe(
                &format!("run reflector --input - --output - {flag}"),
                pcap(&sent),
            )
            .ok()
            .stdout,
        )[0]
        .bytes
        .len()
    };
    assert_eq!(["", "--strip-vlan"].map(length), [64, 60]);
}

#[test]
fn a_send_only_handler_runs_until_it_finishes_or_time_is_up() {
    let finished = report("generator --threads 2 --set count=50000");
    assert_includes(
        &finished,
        &json!({"packets_in": 0, "packets_out": 100_000, "dropped": 0}),
    );
    assert!(
        number(
            &report("generator --set count=0xffffffffffff --duration 0.2"),
            "packets_out"
        ) > 0
    );
}

#[test]
fn steering_is_dumped_to_a_file() {
    let dir = Dir::new();
    let rules = |flags| {
        dir.run(&format!("run reflector --dump-steering rules.txt {flags}"))
            .ok();
        String::from_utf8(dir.read("rules.txt"))
            .unwrap()
            .lines()
            .count()
    };
    assert!((1..rules("--threads 8")).contains(&rules("")));
}

#[test]
fn one_of_several_handlers_runs_and_its_messages_are_shown_by_level() {
    let dir = Dir::new();
    dir.write("logging.elf", images::test_program("logging"));
    dir.run("run logging.elf")
        .refused("choose with --handler: chatter, ");
    let run = "run logging.elf --handler noisy_reflector --generate 5000 --size 99 --json";
    let lines = |flags| {
        dir.run(&format!("{run} {flags}"))
            .ok()
            .stderr
            .matches(": 99 bytes (")
            .count()
    };
    assert_eq!(
        ["", "--log warn", "--log off,logging=info"].map(lines),
        [5000, 0, 5000]
    );
    dir.run(run)
        .says("info: thread 0 (noisy_reflector)")
        .says("logging.rs:");
}

#[test]
fn a_trace_has_every_event() {
    let dir = Dir::new();
    dir.write("tracing.elf", images::test_program("tracing"));
    dir.run("run tracing.elf --handler ticker --set events=100 --set rounds=50 --trace t.json --trace-lossless --duration 60").ok();
    let trace: Value = serde_json::from_slice(&dir.read("t.json")).unwrap();
    let ticks = trace["traceEvents"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|event| event["name"] == "tick");
    assert!(
        ticks
            .map(|tick| number(&tick["args"], "number"))
            .eq(0..5000)
    );
}

#[test]
fn a_file_runs_like_an_example_and_is_not_overwritten() {
    let dir = Dir::new();
    dir.write("my.elf", images::REFLECTOR);
    assert_eq!(
        dir.run("run my.elf --handler reflector --json").ok().json(),
        report("reflector")
    );
    dir.run("run my.elf --output my.elf")
        .refused("same file as the program");
}

#[test]
fn what_cannot_be_run_is_refused_in_one_line() {
    let dir = Dir::new();
    dir.write("short.elf", &images::REFLECTOR[..2000]);
    dir.write("needy.elf", images::needing_wakers());
    for (args, cause) in [
        ("reflectr", "the examples are: "),
        ("missing.elf", "cannot open missing.elf"),
        ("short.elf", "damaged"),
        ("/bin/sh", "not RISC-V"),
        ("needy.elf", "needs `address: Waker<[u8; 4]>`, `mac: "),
        ("hello", "only RPCs: add"),
        ("reflector --trace x --output ./x", "two outputs"),
        ("reflector --handler other", "it has: reflector"),
        ("responder --set adress=1", "address: [u8; 4]"),
        ("responder --set address=300", "--set address"),
        ("vxlan --set vni=1 --set vni=2", "twice"),
        ("reflector --ring 100", "power of two"),
        ("reflector --mtu 0", "65535"),
        ("reflector --input - --seeds 2", "regular file"),
        ("reflector --device mlx5_0", "needs --match"),
    ] {
        dir.run(&format!("run {args}")).refused(cause);
    }
    for flags in [
        "--threads 0",
        "--threads 191",
        "--size 53",
        "--burst 0",
        "--match udp-dport=x",
        "--generate 1 --input x",
        "--device x --lossy",
    ] {
        dir.run(&format!("run reflector {flags}"))
            .exits(2)
            .says(flags.split(' ').next().unwrap());
    }
}

#[test]
fn a_card_is_never_replaced_by_the_simulator() {
    let dir = Dir::new();
    let mut command = dir.command("run reflector --device mlx5_0 --match all");
    let outcome = finish(command.env("FLEXIO_LIBRARY", dir.path("libflexio.so"))).exits(1);
    assert_eq!(
        outcome
            .says(dir.path("libflexio.so").to_str().unwrap())
            .text(),
        ""
    );
}

#[test]
fn a_panic_on_the_device_is_reported_and_keeps_the_old_output() {
    let dir = Dir::new();
    dir.write("out.pcap", "precious");
    let outcome = dir
        .run("run vxlan --headroom 0 --output out.pcap --json")
        .exits(1);
    let outcome = outcome.says("vxlan.rs:").says("50 bytes of headroom");
    assert!(outcome.json()["error"].as_str().unwrap().contains("panic"));
    assert_eq!(
        (dir.read("out.pcap"), dir.names().len()),
        (b"precious".to_vec(), 1)
    );
}

#[test]
fn a_missing_fence_is_a_finding_that_its_seed_repeats() {
    let dir = Dir::new();
    dir.write("unfenced.elf", images::without_fences());
    let outcome = dir
        .run("run unfenced.elf --seed 7 --seeds 5 --json")
        .exits(1)
        .says("repeat it with --seed 7");
    let findings = &outcome.json()["findings"];
    assert!(
        findings[0]["code"].as_str().unwrap().starts_with("un"),
        "{findings}"
    );
    assert_eq!(
        &dir.run("run unfenced.elf --seed 7 --json").exits(1).json()["findings"],
        findings
    );
}

#[test]
fn an_endless_loop_meets_the_watchdog() {
    let dir = Dir::new();
    dir.write("stuck.elf", images::looping());
    dir.run("run stuck.elf --generate 1")
        .exits(1)
        .says("[watchdog]");
}

/// The examples with a host half do the same in `host-examples`.
#[test]
fn the_examples_pass_200_seeds_without_a_finding() {
    for arguments in [
        "reflector --generate 200 --ring 16",
        "responder --generate 200 --ring 64 --cqe-compression l3l4",
        "vxlan --generate 200 --ring 16 --flows 9 --threads 3",
        "generator --set count=200 --ring 16",
    ] {
        let last = report(&format!("{arguments} --seed 1 --seeds 200"));
        assert_includes(
            &last,
            &json!({"seeds_tried": 200, "findings": [], "packets_out": 200}),
        );
    }
}

#[test]
fn seeds_differ_and_each_repeats_itself() {
    let seeded = |seed| report(&format!("reflector --generate 300 --seed {seed}"));
    assert_eq!(seeded(3), seeded(3));
    assert_ne!(seeded(3)["instructions"], seeded(4)["instructions"]);
    let many = report("reflector --generate 300 --seeds 5");
    assert_includes(
        &many,
        &json!({"seeds_tried": 5, "seed": 4, "instructions": seeded(4)["instructions"]}),
    );
}

#[test]
fn the_simulated_card_and_the_switch_rules_can_be_chosen() {
    let run = |flags| Dir::new().run(&format!("run reflector --json {flags}"));
    for flags in [
        "--chip cx7",
        "--chip cx8 --threads 200 --ring 4",
        "--side host",
        "--windows 1 --host-buffers",
    ] {
        assert_eq!(run(flags).ok().json()["packets_out"], 1000, "{flags}");
    }
    assert_eq!(
        run("--switch-rules never").json()["drops"]["no_fdb_rule"],
        1000
    );
    run("--side host --switch-rules always")
        .exits(1)
        .says("does not manage the switch");
    run("--threads 191").refused("at most 190 on a simulated BlueField-3");
    run("--chip bf2").exits(2).says("bf3, cx7 or cx8");
}
