//! Flow tables against a map on the host.

use std::collections::HashMap;
use std::time::Duration;

use dpa_host::{FlowTable, Instant};
use dpa_tests::{Rig, seeded};

type Key = [u8; 11];
type Table = FlowTable<Key, u32>;

#[test]
fn a_table_behaves_as_a_map_whose_entries_expire() {
    for (seed, capacity) in [(0, 1), (1, 4), (2, 13), (3, 64)] {
        let rig = Rig::with("flows", seeded(seed));
        let table = Table::new(&rig.program, capacity).unwrap();
        let count = rig
            .program
            .function::<(Table, Key, Instant, u64), u32>("count")
            .unwrap();
        let remove = rig
            .program
            .function::<(Table, Key, Instant), u32>("remove")
            .unwrap();
        let (mut rng, mut model) = (
            fastrand::Rng::with_seed(seed),
            HashMap::<Key, (u32, u64)>::new(),
        );
        let mut refusals = 0;
        for now in 1..3000 {
            let mut key = [0; 11];
            key[rng.usize(..11)] = rng.u8(..=capacity as u8 / 4 + 1);
            model.retain(|_, &mut (_, expires)| expires > now);
            let instant = Instant::from_nanos(now);
            if rng.u8(..10) == 0 {
                let expected = model.remove(&key).map_or(0, |(count, _)| count);
                assert_eq!(
                    remove.call((table.clone(), key, instant)).unwrap(),
                    expected
                );
                continue;
            }
            let idle = rng.u64(1..6 * capacity as u64);
            let mut expected = 0;
            if model.len() < table.capacity() || model.contains_key(&key) {
                expected = model.get(&key).map_or(1, |(count, _)| count + 1);
                model.insert(key, (expected, now + idle));
            }
            refusals += u32::from(expected == 0);
            assert_eq!(
                count.call((table.clone(), key, instant, idle)).unwrap(),
                expected,
                "at {now}"
            );
        }
        assert!(refusals > 0);
        drop((table, count, remove));
        rig.finish();
    }
}

#[test]
fn regular_keys_fill_three_quarters_of_a_table() {
    let rig = Rig::new("flows");
    let fill = rig
        .program
        .function::<(FlowTable<u64, ()>, u64, u64), u64>("fill")
        .unwrap();
    for step in [
        1,
        256,
        1 << 16,
        1 << 24,
        1 << 32,
        1 << 40,
        1 << 50,
        0x1_0001,
        1000,
    ] {
        let table = FlowTable::new(&rig.program, 1 << 14).unwrap();
        assert_eq!(
            fill.call((table.clone(), 3 << 12, step)).unwrap(),
            0,
            "{step:#x}"
        );
        assert_eq!(table.entries().unwrap().len(), 3 << 12);
    }
}

#[test]
fn the_host_lists_what_has_not_expired_by_the_cards_clock() {
    for seed in 0..6 {
        let rig = Rig::with("flows", seeded(seed));
        let table = Table::new(&rig.program, 5000).unwrap();
        let count = rig
            .program
            .function::<(Table, Key, Instant, u64), u32>("count")
            .unwrap();
        let now = rig.program.now().unwrap();
        for seconds in [1, 3] {
            count
                .call((
                    table.clone(),
                    [seconds; 11],
                    now,
                    u64::from(seconds) * 1_000_000_000,
                ))
                .unwrap();
        }
        assert_eq!(table.entries().unwrap().len(), 2);
        rig.program.wait(Duration::from_secs(2)).unwrap();
        let listed = Vec::from_iter(
            table
                .entries()
                .unwrap()
                .iter()
                .map(|it| (it.key, it.value, it.expires - now)),
        );
        assert_eq!(listed, [([3; 11], 1, Duration::from_secs(3))]);
        drop((table, count));
        rig.finish();
    }
}

#[test]
fn a_senseless_table_is_refused() {
    let rig = Rig::new("flows");
    let refusal = |capacity| Table::new(&rig.program, capacity).unwrap_err().to_string();
    assert_eq!(Table::new(&rig.program, 0).unwrap().capacity(), 1);
    assert!(refusal(usize::MAX).contains("more than any memory holds"));
    let other = rig
        .program
        .function::<(FlowTable<u64, u8>, u64, u64), u64>("fill");
    assert!(
        other
            .unwrap_err()
            .to_string()
            .contains("key: u64, value: ()")
    );
}
