//! `run` on handlers that take shared slices, rings, pools and large state, and on too little memory.

use std::time::Duration;

use serde_json::json;

use crate::frames::{Frame, pcap};
use crate::images::test_program;
use crate::support::{BINARY, Dir, Outcome, assert_includes, finish};

#[test]
fn slices_start_as_zeros_at_any_length() {
    for (args, out) in [
        ("firewall", 500),
        ("firewall --set rules.len=1 --set counters.len=0", 500),
        ("flow-counter", 0),
        ("flow-counter --set table.len=3", 0),
        ("flow-counter --set table.len=0", 0),
    ] {
        let args = format!("run {args} --generate 500 --flows 200 --threads 4 --seeds 2 --json");
        let expected = json!({"packets_in": 500, "packets_out": out, "findings": []});
        assert_includes(&Dir::new().run(&args).ok().json(), &expected);
    }
}

#[test]
fn rings_to_the_host_are_emptied_and_counted() {
    let ethernet = [2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2, 8, 0];
    let ip = [
        0x45, 0, 0, 33, 0, 0, 0, 0, 64, 17, 0x66, 0xca, 10, 0, 0, 1, 10, 0, 0, 2,
    ];
    let udp = [0x0f, 0xa0, 0x2c, 0x2f, 0, 13, 0, 0];
    let request = Frame {
        time: Duration::ZERO,
        bytes: [&ethernet[..], &ip, &udp, b"GET k"].concat(),
    };
    let dir = Dir::new();
    dir.write("gets.pcap", pcap(&vec![request; 3000]));
    let report = dir.run("run kv-cache --input gets.pcap --json").ok().json();
    assert_includes(
        &report,
        &json!({"packets_out": 3000, "messages_to_host": 3000}),
    );
    dir.run("run kv-cache --input gets.pcap")
        .ok()
        .prints("3,000 messages to the host");
}

#[test]
fn a_bad_length_is_refused() {
    for (args, cause) in [
        ("firewall --set rules=1", "no such value"),
        ("firewall --set rules.len=many", "--set rules.len"),
        ("responder --set mac.len=1", "no such value"),
        ("kv-cache --set misses.len=3", "power of two"),
    ] {
        Dir::new().run(&format!("run {args}")).refused(cause);
    }
}

#[test]
fn a_pool_has_the_size_that_is_asked_for() {
    let dir = Dir::new();
    dir.write("pools.elf", test_program("packet_pools"));
    // `gate` is allowed to send nothing, so what it holds is all that it takes from its ring.
    let gate = "run pools.elf --handler gate --ring 4 --generate";
    dir.run(&format!("{gate} 1024")).ok();
    dir.run(&format!("{gate} 1100")).exits(1);
    dir.run(&format!("{gate} 1100 --set pool.len=1100")).ok();
    dir.run(&format!("{gate} 1 --set pool.len=0"))
        .refused("--set pool.len");

    let report = dir.run("run pools.elf --handler lose --generate 500 --threads 2 --json");
    assert_includes(&report.ok().json(), &json!({"packets_out": 500}));
}

#[test]
fn state_of_768_mib_runs_beside_logs() {
    let dir = Dir::new();
    dir.write("large.elf", test_program("large_state"));
    let tally = "run large.elf --handler tally --generate 100";
    let report = dir.run(&format!("{tally} --log debug --json")).ok().json();
    assert_includes(&report, &json!({"packets_out": 100}));
    dir.run(&format!("{tally} --threads 2"))
        .refused("which has 1,024 MiB: lower --threads");
}

#[test]
fn published_tables_and_shared_structs_start_as_zeros() {
    let dir = Dir::new();
    dir.write("sharing.elf", test_program("sharing"));
    let run = "run sharing.elf --handler sized --generate 9 --json --set backends.len=2";
    for (rows, out) in [(3, 9), (4, 0)] {
        let report = dir.run(&format!("{run} --set table.len={rows}"));
        assert_includes(&report.ok().json(), &json!({"packets_out": out}));
    }
}

#[test]
fn the_allocators_heap_has_the_size_that_is_asked_for() {
    let dir = Dir::new();
    dir.write("alloc.elf", test_program("allocating"));
    let hoard = "run alloc.elf --handler hoard --generate 100 --size 1000";
    dir.run(hoard).ok();
    let full = dir.run(&format!("{hoard} --heap 64K")).exits(1);
    full.says("in an allocator of 65536 bytes");
    assert_eq!(dir.run("call alloc.elf fits 2000000").ok().text(), "0\n");
    let larger = dir.run("call alloc.elf fits 2000000 --heap 2M");
    assert_eq!(larger.ok().text(), "1\n");
    dir.run("call alloc.elf fits 1 --heap 2X")
        .exits(2)
        .says("K, M or G");
    dir.run("call alloc.elf fits 1 --heap 1")
        .refused("at least 4096");
    dir.run("run reflector --heap 1M")
        .refused("allocates nothing");
}

/// Runs the command under the shell's `ulimit` with these arguments.
fn run_within(limit: &str, args: &str) -> Outcome {
    let (dir, script) = (Dir::new(), format!("ulimit {limit} && exec \"$0\" {args}"));
    finish(dir.tool("sh", "-c").args([&script, BINARY]))
}

#[test]
fn a_run_that_needs_too_much_host_memory_is_refused_with_the_numbers() {
    let run = "run reflector --threads 16 --ring 32768 --host-buffers";
    for limit in ["-v", "-d"] {
        run_within(&format!("{limit} 2000000"), run)
            .says("MiB of host memory")
            .says(&format!("`ulimit {limit}` leaves 1,"))
            .refused("lower --threads, --ring or --mtu");
    }
    run_within(
        "-v 2000000",
        "run reflector --threads 4 --ring 32768 --host-buffers",
    )
    .ok();
    // 64 GiB of buffers, with rings that the heap can hold.
    run_within(
        "-v 8000000",
        "run reflector --threads 128 --ring 4096 --mtu 65472 --host-buffers",
    )
    .refused("of host memory");
}

#[test]
fn only_memory_that_the_run_will_use_counts_against_it() {
    run_within(
        "-v 300000",
        "run generator --threads 4 --ring 32768 --set count=1",
    )
    .ok()
    .says("with full rings the run would need");
    run_within("-v 150000", "run firewall --set counters.len=60000000")
        .refused("lower --set counters.len");
    // 64 GiB of buffers would be more than most machines have, if they were touched.
    let untouched =
        "run reflector --threads 128 --ring 4096 --mtu 65472 --host-buffers --generate 1";
    assert!(
        !Dir::new()
            .run(untouched)
            .stderr
            .contains("the machine leaves")
    );

    run_within(
        "-v 230000",
        "estimate reflector --threads 1 --ring 32768 --sizes 1500 --frames 32768 --buffers heap",
    )
    .refused("of host memory");

    let dir = Dir::new();
    let run = |len: usize| {
        let frame = Frame {
            time: Duration::ZERO,
            bytes: vec![2; len],
        };
        dir.write("in.pcap", pcap(&vec![frame; 20_000]));
        let run = "run reflector --ring 32768 --input";
        run_within(
            "-v 230000",
            &format!("{run} '{}'", dir.path("in.pcap").display()),
        )
    };
    assert_eq!(run(60).ok().stderr, "");
    run(1500).refused("of host memory");
}

#[test]
fn a_sweep_that_outgrows_the_heap_keeps_its_rows() {
    let sweep = "estimate reflector --threads 1,64 --ring 4096 --sizes 64 --buffers heap --json";
    let outcome = Dir::new().run(sweep).exits(2);
    let report = outcome.says("--sizes, or pass --buffers arm,host").json();
    assert_eq!(report["rows"].as_array().unwrap().len(), 1);
}

#[test]
fn a_run_that_overfills_the_heap_is_refused_with_the_flag_to_lower() {
    let dir = Dir::new();
    dir.write("pools.elf", test_program("packet_pools"));
    for (args, cause) in [
        (
            "reflector --threads 64 --ring 4096",
            "needs 2,048 MiB of the DPA's heap (1,157 MiB before alignment), which has 1,024 MiB: \
             lower --threads, --ring or --mtu, or pass --host-buffers",
        ),
        (
            "reflector --threads 190 --ring 32768 --host-buffers",
            "1,024 MiB: lower --threads, --ring or --mtu\n",
        ),
        (
            "reflector --ring 32768 --mtu 65535",
            "lower --ring or --mtu",
        ),
        (
            "firewall --set counters.len=200000000",
            "lower --set counters.len",
        ),
        (
            "flow-counter --set table.len=18446744073709551615",
            "lower --set table.len",
        ),
        (
            "kv-cache --threads 2 --set misses.len=16777216",
            "lower --threads or --set misses.len",
        ),
        (
            "pools.elf --handler gate --threads 16 --set pool.len=60000",
            "--set pool.len",
        ),
    ] {
        dir.run(&format!("run {args}")).refused(cause);
    }
}

#[test]
fn a_heap_that_fragments_is_bad_input_too() {
    // These blocks would fill the heap exactly, if nothing else lay between them.
    let outcome = Dir::new().run("run reflector --threads 16 --ring 512 --mtu 49152");
    outcome
        .exits(2)
        .says("of 16 threads, so lower --threads")
        .says("in a heap of 1073741824");
}
