//! Harsh seeds show each outcome that RVWMO allows, and none that it forbids.

use std::sync::atomic::AtomicU32;
use std::time::Duration;

use dpa_host::SharedSlice;
use dpa_tests::{Rig, assert_no_findings, seeded};

const ROUNDS: usize = 256;
const SEEDS: u64 = 12;

/// In how many rounds the test has its weak outcome.
fn weak_rounds(rig: &Rig, name: &str) -> usize {
    let threads: u32 = if name.starts_with("iriw") { 4 } else { 2 };
    let cells = SharedSlice::<AtomicU32>::zeroed(&rig.program, 4 * ROUNDS).unwrap();
    let start = |index: u32| {
        rig.program
            .thread(name)?
            .bind("index", &index)?
            .bind("cells", &cells)?
            .bind("threads", &threads)?
            .start()
    };
    let started: Vec<_> = (0..threads).map(|index| start(index).unwrap()).collect();
    for thread in started {
        thread.join(Duration::from_secs(1)).unwrap();
    }
    assert_no_findings(&rig.sim);
    // In this one, both words keep the value that was stored first.
    let is_weak = |&&[x, y, _, shares]: &&[u32; 4]| {
        shares == threads && (!name.starts_with("two_writes") || [x, y] == [2, 2])
    };
    cells
        .to_vec()
        .unwrap()
        .as_chunks()
        .0
        .iter()
        .filter(is_weak)
        .count()
}

#[track_caller]
fn check(allowed: &[&str], forbidden: &[&str]) {
    let rigs: Vec<_> = (0..=SEEDS)
        .map(|seed| Rig::with("litmus", seeded(seed)))
        .collect();
    for name in allowed.iter().chain(forbidden) {
        let counts: Vec<_> = rigs.iter().map(|rig| weak_rounds(rig, name)).collect();
        println!("{name}: {counts:?}");
        assert_eq!(counts[0], 0, "{name}, on the gentle seed");
        assert_eq!(
            counts.iter().any(|&count| count > 0),
            allowed.contains(name),
            "{name}: {counts:?}"
        );
    }
}

#[test]
fn message_passing_needs_order_on_both_sides() {
    check(
        &[
            "mp",
            "mp_writer_fenced",
            "mp_reader_fenced",
            "mp_rl",
            "mp_aq",
            "mp_branch",
        ],
        &[
            "mp_fenced",
            "mp_tso",
            "mp_rl_aq",
            "mp_reserved",
            "mp_address",
        ],
    );
}

#[test]
fn store_buffering_needs_a_full_fence_or_aq_on_both_sides() {
    check(
        &["sb", "sb_half_fenced", "sb_tso", "sb_rl"],
        &["sb_fenced", "sb_aq"],
    );
}

#[test]
fn a_store_may_pass_a_load_or_another_store() {
    check(
        &["lb", "two_writes"],
        &["lb_fenced", "lb_branch", "two_writes_fenced"],
    );
}

#[test]
fn all_threads_see_one_order_of_stores() {
    check(&["iriw"], &["iriw_fenced", "same_word"]);
}

#[test]
fn a_seed_repeats_its_weak_outcomes() {
    let run = || {
        let rig = Rig::with("litmus", seeded(3));
        (
            weak_rounds(&rig, "mp"),
            weak_rounds(&rig, "sb"),
            rig.sim.now(),
        )
    };
    let first = run();
    assert_ne!(first.0 + first.1, 0);
    assert_eq!(run(), first);
}
