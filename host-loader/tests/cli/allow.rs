//! `--allow` and `--watchdog`.

use serde_json::json;

use crate::frames::{frames, pcap};
use crate::images;
use crate::support::{Dir, assert_includes, finish};

#[test]
fn what_is_allowed_is_counted_over_all_seeds() {
    let dir = Dir::new();
    dir.write("lax.elf", images::test_program("harnessed"));
    let mut sent = frames([64; 5]);
    sent.iter_mut().for_each(|frame| frame.bytes.fill(b'M'));
    dir.write("in.pcap", pcap(&sent));
    let run = |flags| dir.run(&format!("run lax.elf --input in.pcap --log off {flags}"));
    run("").exits(1).says("[misaligned]");
    run("--allow misaligned --allow outbox-busy")
        .ok()
        .prints("allowed: misaligned 5 times, outbox-busy 0 times\n");
    let mut command = dir.command("run lax.elf --input in.pcap --log off");
    finish(command.env("DPA_SIM_ALLOW", "misaligned"))
        .ok()
        .prints("allowed: misaligned 5 times");
    let expected = json!({"allowed": {"misaligned": 15}, "findings": [], "packets_out": 5});
    assert_includes(
        &run("--allow misaligned --seeds 3 --json").ok().json(),
        &expected,
    );
}

#[test]
fn every_command_that_simulates_takes_both_flags() {
    let dir = Dir::new();
    let estimate = "estimate reflector --threads 1 --sizes 64 --buffers heap --frames 64";
    for command in ["run reflector", "call hello add 40 2", estimate] {
        let outcome = dir.run(&format!(
            "{command} --allow watchdog --watchdog 1e-6 --json"
        ));
        assert!(
            outcome.ok().json()["allowed"]["watchdog"].as_u64() > Some(0),
            "{command}"
        );
        dir.run(&format!("{command} --watchdog 1e-6"))
            .exits(1)
            .says("[watchdog]");
    }
    for command in [
        "run reflector",
        "call hello add 40 2",
        estimate,
        "doctor",
        "selftest",
    ] {
        for (flags, cause) in [
            ("--allow bad-access", "`bad-access` cannot be forgiven"),
            ("--allow bad", "`bad` is no finding's code"),
            ("--watchdog never", "seconds, or `off`"),
        ] {
            dir.run(&format!("{command} {flags}")).exits(2).says(cause);
        }
    }
    dir.run("run reflector --device mlx5_0 --allow misaligned")
        .exits(2)
        .says("--allow");
}

#[test]
fn a_run_ends_without_a_watchdog() {
    let dir = Dir::new();
    dir.write("stuck.elf", images::looping());
    let outcome = dir.run("run stuck.elf --generate 1 --watchdog off --linger 0.01 --json");
    let report = outcome.exits(1).json();
    assert_includes(&report, &json!({"findings": [], "ended_by_linger": true}));
}
