//! Changing shared data while threads use it.

use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use dpa_host::{Argument, Changes, Error, Published, SharedSlice, SpinLock, Thread, ThreadBuilder};
use dpa_tests::{Rig, assert_no_findings, seeded};
use test_programs::sharing::{Account, Backend, BackendValue, TotalsValue};

const LIMIT: Duration = Duration::from_secs(10);

type Accounts = SharedSlice<SpinLock<Account>>;

fn with(rig: &Rig, handler: &str, name: &str, argument: &impl Argument) -> ThreadBuilder {
    let thread = rig.program.thread(handler).unwrap();
    thread.bind(name, argument).unwrap()
}

fn start(
    count: usize,
    last: (&str, &impl Argument),
    make: impl Fn() -> ThreadBuilder,
) -> Vec<Thread> {
    let one = |_| make().bind(last.0, last.1).unwrap().start().unwrap();
    (0..count).map(one).collect()
}

fn join(threads: Vec<Thread>) {
    threads.iter().for_each(|it| it.join(LIMIT).unwrap());
}

/// Each call is one activation, and here nothing else runs.
fn calls(rig: &Rig, action: impl FnOnce()) -> u64 {
    let before = rig.sim.stats().total.activations;
    action();
    rig.sim.stats().total.activations - before
}

fn account(visits: u64) -> Account {
    Account {
        visits,
        weight: 0,
        limits: [0; 6],
    }
}

fn backend(number: u8) -> BackendValue {
    BackendValue {
        address: [192, 0, 2, number],
        weight: number.into(),
        factor: 1000,
        totals: TotalsValue {
            weight: 0,
            by_parity: [0; 2],
        },
    }
}

#[test]
fn scattered_elements_of_several_slices_take_one_call() {
    let rig = Rig::with("sharing", seeded(1));
    let accounts = Accounts::zeroed(&rig.program, 9000).unwrap();
    let counters = SharedSlice::<AtomicU32>::zeroed(&rig.program, 5).unwrap();
    let constants = SharedSlice::<u16>::from_slice(&rig.program, &[7, 8, 9]).unwrap();
    let thirds = || (0..9000).step_by(3).rev();
    let values = || thirds().map(|index| (index, account(index as u64 + 1)));

    assert_eq!(calls(&rig, || accounts.set_many(values()).unwrap()), 1);
    let expected = (0..9000).map(|index| account(if index % 3 == 0 { index + 1 } else { 0 }));
    assert_eq!(accounts.to_vec().unwrap(), Vec::from_iter(expected));
    let expected = Vec::from_iter(values().map(|(_, value)| value));
    let read = || assert_eq!(accounts.get_many(thirds()).unwrap(), expected);
    assert_eq!(calls(&rig, read), 1);
    assert_eq!(constants.get_many([2, 0, 2]).unwrap(), [9, 7, 9]);

    let mut changes = Changes::new(&rig.program);
    changes.write(&counters, 1, &[1, 2, 3]).unwrap();
    changes.set(&accounts, 1, account(5)).unwrap();
    changes.set(&counters, 2, 9).unwrap();
    assert_eq!(calls(&rig, || changes.apply().unwrap()), 1);
    assert_eq!(counters.to_vec().unwrap(), [0, 1, 9, 3, 0]);
    assert_eq!(accounts.get(1).unwrap(), account(5));
    assert_eq!(calls(&rig, || accounts.set_many([]).unwrap()), 0);
    drop((accounts, counters, constants));
    rig.finish();
}

#[test]
fn a_list_of_over_a_megabyte_is_cut_into_calls() {
    let rig = Rig::new("sharing");
    let counters = SharedSlice::<AtomicU64>::zeroed(&rig.program, 30_000).unwrap();
    let values = (0..30_000).map(|index| (index, index as u64));
    assert_eq!(calls(&rig, || counters.set_many(values).unwrap()), 2);
    assert_eq!(counters.to_vec().unwrap(), Vec::from_iter(0..30_000));
}

#[test]
fn fields_change_together_and_the_threads_counts_survive() {
    for seed in 0..6 {
        let rig = Rig::with("sharing", seeded(seed));
        let accounts = Accounts::zeroed(&rig.program, 2).unwrap();
        let visit = || with(&rig, "visit", "accounts", &accounts);
        let threads = start(3, ("rounds", &2000u32), visit);
        let mut weight = 0u8;
        while !threads[0].is_finished() {
            weight = weight.wrapping_add(1);
            let mut changes = Changes::new(&rig.program);
            (changes.set_field(&accounts, 1, |it| &mut it.weight, weight.into())).unwrap();
            (changes.set_field(&accounts, 1, |it| &mut it.limits[5], weight)).unwrap();
            changes.apply().unwrap();
        }
        join(threads);
        let changed = Account {
            visits: 6000,
            weight: weight.into(),
            limits: [0, 0, 0, 0, 0, weight],
        };
        assert_eq!(accounts.to_vec().unwrap(), [account(6000), changed]);
        assert_ne!(weight, 0);
        assert_no_findings(&rig.sim);
    }
}

#[test]
fn try_with_either_has_the_lock_or_says_so() {
    let mut all_missed = 0;
    for seed in 0..6 {
        let rig = Rig::with("sharing", seeded(seed));
        let accounts = Accounts::zeroed(&rig.program, 1).unwrap();
        let missed = SharedSlice::<AtomicU64>::zeroed(&rig.program, 1).unwrap();
        let thread = || with(&rig, "try_visit", "accounts", &accounts);
        let thread = || thread().bind("missed", &missed).unwrap();
        join(start(4, ("rounds", &1000u32), thread));
        let missed = missed.get(0).unwrap();
        assert_eq!(accounts.get(0).unwrap().visits + missed, 4000);
        all_missed += missed;
        assert_no_findings(&rig.sim);
    }
    assert_ne!(all_missed, 0);
}

#[test]
fn a_struct_has_plain_fields_and_atomics() {
    for seed in 0..4 {
        let rig = Rig::with("sharing", seeded(seed));
        let mut expected = [1, 2, 3].map(backend);
        let backends = SharedSlice::<Backend>::from_slice(&rig.program, &expected).unwrap();
        backends.set_field(1, |it| &mut it.weight, 20).unwrap();
        expected[1].weight = 20;
        let weigh = || with(&rig, "weigh", "backends", &backends);
        join(start(3, ("rounds", &100u32), weigh));
        for backend in &mut expected {
            backend.totals.weight = 300_000 * u64::from(backend.weight);
            backend.totals.by_parity = [200, 100];
        }
        assert_eq!(backends.to_vec().unwrap(), expected);

        (backends.set_field(2, |it| &mut it.totals, backend(3).totals)).unwrap();
        assert_eq!(
            backends.get_many([2, 0]).unwrap(),
            [backend(3), expected[0]]
        );
        drop(backends);
        rig.finish();
    }
}

#[test]
fn mistakes_are_named_and_change_nothing() {
    mod other {
        use super::*;
        /// The same but for which field is atomic.
        #[dpa_abi::shared]
        pub(super) struct Backend {
            address: [u8; 4],
            weight: u32,
            factor: AtomicU64,
            totals: test_programs::sharing::Totals,
        }
    }
    let (rig, elsewhere) = (Rig::new("sharing"), Rig::new("sharing"));
    let accounts = Accounts::zeroed(&rig.program, 2).unwrap();
    let backends = SharedSlice::<Backend>::zeroed(&rig.program, 1).unwrap();
    let unlike = SharedSlice::<other::Backend>::zeroed(&rig.program, 1).unwrap();
    let constants = SharedSlice::<u32>::zeroed(&rig.program, 1).unwrap();
    let weigh = rig.program.thread("weigh").unwrap();
    let foreign = Changes::new(&elsewhere.program).set(&accounts, 0, account(1));
    for (outcome, cause) in [
        (
            accounts.set_many([(0, account(1)), (2, account(1))]),
            "past the end of 2",
        ),
        (
            accounts.get_many([usize::MAX]).map(drop),
            "past the end of 2",
        ),
        (
            accounts.set_field(0, |_| Box::leak(Box::new(0u8)), 1),
            "must point at a field",
        ),
        (
            backends.set_field(0, |it| &mut it.factor, 1),
            "without a lock",
        ),
        (backends.set_field(0, |it| it, backend(1)), "without a lock"),
        (constants.set_field(0, |it| it, 1), "without a lock"),
        (foreign, "another process"),
        (
            weigh.bind("backends", &unlike).map(drop),
            "weight: AtomicU32",
        ),
    ] {
        let error = outcome.expect_err(cause).to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(accounts.get(0).unwrap(), account(0));
    assert_eq!(backends.get(0).unwrap().weight, 0);
}

#[test]
fn readers_see_whole_versions_in_order_and_none_that_is_retired() {
    for seed in 0..8 {
        let rig = Rig::with("sharing", seeded(seed));
        let table = Published::new(&rig.program, &[0u64]).unwrap();
        let floor = SharedSlice::<AtomicU64>::zeroed(&rig.program, 1).unwrap();
        let threads = start(4, ("floor", &floor), || {
            with(&rig, "follow", "table", &table)
        });
        let blocks = rig.sim.live().heap_blocks;
        for version in 1..=40 {
            let rows = vec![version; version as usize % 7 + 1];
            assert_eq!(table.replace(&rows).unwrap(), version);
            floor.set(0, version).unwrap();
        }
        assert_eq!(rig.sim.live().heap_blocks, blocks);
        // The threads keep rows that came after they started.
        drop(table);
        rig.program.wait(Duration::from_millis(1)).unwrap();
        drop((threads, floor));
        rig.finish();
    }
}

/// A reader that the host overlooks meets freed rows, which is a finding.
#[test]
fn no_reader_slips_in_behind_a_replacement() {
    for seed in 1..13 {
        let rig = Rig::with("sharing", seeded(seed));
        let table = Published::new(&rig.program, &[7u64]).unwrap();
        let glance = || rig.program.thread("glance").unwrap();
        let _threads = start(2, ("table", &table), glance);
        for _ in 0..150 {
            table.replace(&[7]).unwrap();
        }
        assert_no_findings(&rig.sim);
    }
}

#[test]
fn readers_wait_for_nobody_and_a_slow_one_keeps_its_version() {
    let rig = Rig::new("sharing");
    let table = Published::new(&rig.program, &[1u64, 2]).unwrap();
    let cells = SharedSlice::<AtomicU64>::zeroed(&rig.program, 3).unwrap();
    let threads = start(2, ("cells", &cells), || {
        with(&rig, "dwell", "table", &table)
    });
    let sum = rig.program.function::<_, u64>("sum").unwrap();
    assert_eq!(sum.call((table.clone(),)).unwrap(), 3);
    assert_eq!(cells.get(0).unwrap(), 2, "both are inside at once");

    let error = table.replace(&[100]).unwrap_err();
    assert!(matches!(error, Error::Timeout(_)), "{error}");
    let error = table.replace(&[200]).unwrap_err().to_string();
    assert!(error.contains("nothing was replaced"), "{error}");
    assert_eq!(sum.call((table.clone(),)).unwrap(), 100);
    cells.set(1, 1).unwrap();
    assert_eq!(table.replace(&[]).unwrap(), 2);
    join(threads);
    assert_eq!(cells.get(2).unwrap(), 6);
    assert_eq!(sum.call((table,)).unwrap(), 0);
    drop((sum, cells));
    rig.finish();
}

#[test]
fn a_replacement_that_fails_at_any_point_can_be_tried_again() {
    let rig = Rig::new("sharing");
    let table = Published::new(&rig.program, &[0u64]).unwrap();
    let sum = rig.program.function::<_, u64>("sum").unwrap();
    for successes in 0.. {
        rig.sim.fail_call_after(successes);
        if table.replace(&[1]).is_ok() {
            assert!(successes > 2);
            break;
        }
        table.replace(&[successes as u64, 7]).unwrap();
        assert_eq!(sum.call((table.clone(),)).unwrap(), successes as u64 + 7);
    }
    assert_no_findings(&rig.sim);
}
