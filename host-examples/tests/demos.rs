//! The examples as commands, on the simulator. Each fails if the simulator has a finding.

use std::process::Command;

const PINGPONG: &str = env!("CARGO_BIN_EXE_rdma-pingpong");
const ALLREDUCE: &str = env!("CARGO_BIN_EXE_rdma-allreduce");

fn run(program: &str, arguments: &str) -> String {
    let output = Command::new(program)
        .args(arguments.split_whitespace())
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{arguments}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn pingpong_plays_every_round() {
    for (seed, (rounds, size)) in [(1000, 64), (100, 0), (20, 10_000), (0, 1)]
        .into_iter()
        .enumerate()
    {
        let said = run(
            PINGPONG,
            &format!("--rounds {rounds} --size {size} --seed {seed}"),
        );
        assert_eq!(
            said,
            format!(
                "client: {rounds} round trips of {size} bytes\nserver: the client has hung up\n"
            )
        );
    }
}

#[test]
fn allreduce_gives_both_hosts_every_sum() {
    for (seed, len) in [40_000, 0, 1, 9, 257, 20_001].into_iter().enumerate() {
        let said = run(ALLREDUCE, &format!("--elements {len} --seed {seed}"));
        assert_eq!(
            said,
            format!("client: all {len} sums are right\nserver: all {len} sums are right\n")
        );
    }
}

#[test]
fn the_rdma_examples_say_the_same_through_rdma_cm() {
    for (program, arguments) in [(PINGPONG, "--rounds 20"), (ALLREDUCE, "--elements 2000")] {
        let over_tcp = run(program, arguments);
        for seed in 0..10 {
            assert_eq!(
                run(program, &format!("{arguments} --cm --seed {seed}")),
                over_tcp
            );
        }
    }
}

#[test]
fn each_passes_200_seeds_and_says_the_same() {
    for (program, arguments) in [
        (env!("CARGO_BIN_EXE_hello"), ""),
        (env!("CARGO_BIN_EXE_kv-cache"), ""),
        (env!("CARGO_BIN_EXE_firewall"), "--threads 2"),
        (
            env!("CARGO_BIN_EXE_flow-counter"),
            "--threads 2 --entries 512",
        ),
        (env!("CARGO_BIN_EXE_nat"), "--threads 2 --entries 512"),
        (PINGPONG, "--rounds 20"),
        (ALLREDUCE, "--elements 2000"),
    ] {
        let gentle = run(program, arguments);
        assert!(!gentle.is_empty(), "{program}");
        for seed in 1..=200 {
            let harsh = run(program, &format!("{arguments} --seed {seed}"));
            assert_eq!(harsh, gentle, "{program}, seed {seed}");
        }
    }
}
