//! State that takes most of the heap.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use dpa_host::{PortConfig, SharedSlice};
use dpa_tests::{Rig, seeded};

#[test]
fn state_of_768_mib_starts_as_zeros_whatever_was_allocated_first() {
    for seed in 0..3 {
        let rig = Rig::with("large_state", seeded(seed));
        let earlier = SharedSlice::<u32>::from_slice(&rig.program, &[1]).unwrap();
        let thread = rig.serve("tally", &PortConfig::default());
        let frames = [0, 767, 400, 767].map(|index: u16| index.to_be_bytes().repeat(30));
        let counts: Vec<u8> = rig.exchange(frames).iter().map(|sent| sent[2]).collect();
        assert_eq!(counts, [101, 101, 101, 102]);
        assert!(rig.sim.stats().total.instructions < 20_000);
        thread.stop().unwrap();
        drop(earlier);
        rig.finish();
    }
}

#[test]
fn a_thread_that_does_not_fit_is_refused_with_the_numbers() {
    let rig = Rig::new("large_state");
    let _first = rig.serve("tally", &PortConfig::default());
    let error = rig.program.thread("tally").unwrap_err().to_string();
    let numbers = [
        "for 80530",
        "aligned to 1073741824, in a heap of 1073741824 that holds 80",
    ];
    assert!(numbers.iter().all(|words| error.contains(words)), "{error}");
    assert_eq!(rig.exchange([[0; 60]]).len(), 1);
}

#[test]
fn first_values_are_written_fast_enough_for_their_limit() {
    let rig = Rig::new("large_state");
    let last = SharedSlice::<AtomicU64>::zeroed(&rig.program, 1).unwrap();
    let thread = rig.program.thread("filled").unwrap();
    let _thread = thread.bind("last", &last).unwrap().start().unwrap();
    rig.program.wait(Duration::from_secs(1)).unwrap();
    assert_eq!(last.to_vec().unwrap(), [u64::MAX]);
    // These were 8 MiB of the 512 allowed. The watchdog allows 12 s, at 50 ns an instruction.
    let instructions = rig.sim.stats().total.instructions;
    println!("{instructions} instructions for 8 MiB");
    assert!(instructions * 64 < 240_000_000, "{instructions}");
}
