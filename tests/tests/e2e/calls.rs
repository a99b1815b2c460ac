//! Typed calls, shared slices and windows.

use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use dpa_host::{HeapBuffer, HostBuffer, SharedSlice, SpinLock, Thread};
use dpa_tests::{Rig, seeded};
use test_programs::calls::{Stripe, Summary};

const LONG: Duration = Duration::from_secs(10);

#[test]
fn arguments_of_any_size_and_sign_arrive() {
    let rig = Rig::new("calls");
    let mix = rig
        .program
        .function::<(u8, i64, [u16; 3], i16), i32>("mix")
        .unwrap();
    assert_eq!(mix.call((200, -70_000, [1, 20, 300], -4)).unwrap(), -69_483);
    assert_eq!(
        rig.program
            .function::<(u64,), u64>("block")
            .unwrap()
            .call((1,))
            .unwrap(),
        u64::MAX - 1
    );
    drop(mix);
    rig.finish();
}

#[test]
fn a_slice_carries_its_length_and_a_struct_comes_back() {
    let rig = Rig::new("calls");
    let summarise = rig
        .program
        .function::<(SharedSlice<u32>,), Summary>("summarise")
        .unwrap();
    let mut buffer =
        HeapBuffer::from_slice(rig.program.process(), &(1..=1001).collect::<Vec<u32>>()).unwrap();
    buffer.write(1000, &[4000]).unwrap();
    assert!(
        buffer
            .write(1000, &[1, 2])
            .unwrap_err()
            .to_string()
            .contains("past the end of 1001")
    );
    let values = SharedSlice::freeze(&rig.program, buffer).unwrap();
    assert_eq!(values.get(999).unwrap(), 1000);

    let expected = Summary {
        sum: 504_500,
        least: 1,
        most: 4000,
        by_remainder: [251, 250, 250, 250],
    };
    assert_eq!(summarise.call((values,)).unwrap(), expected);
    let none = SharedSlice::from_slice(&rig.program, &[]).unwrap();
    assert_eq!(summarise.call((none,)).unwrap().least, u32::MAX);
    drop(summarise);
    rig.finish();
}

#[test]
fn another_signature_or_layout_is_refused_before_any_call() {
    mod reordered {
        #[dpa_abi::plain]
        pub(super) struct Summary {
            sum: u64,
            most: u32,
            least: u32,
            by_remainder: [u16; 4],
        }
    }
    let rig = Rig::new("calls");
    let program = &rig.program;
    for (error, cause) in [
        (
            program.function::<(u64,), u64>("divide").err(),
            "has `divide(a: u64, b: u64) -> u64`",
        ),
        (
            program.function::<(u64, i64), u64>("divide").err(),
            "expects `divide(u64, i64) -> u64`",
        ),
        (
            program.function::<(u64, u64), u32>("divide").err(),
            "-> u32`",
        ),
        (
            program
                .function::<(SharedSlice<AtomicU32>,), Summary>("summarise")
                .err(),
            "[AtomicU32]",
        ),
        (
            program
                .function::<(SharedSlice<u32>,), reordered::Summary>("summarise")
                .err(),
            "Summary { sum: u64, most: u32",
        ),
        (
            program.function::<(), ()>("multiply").err(),
            "divide(a: u64, b: u64) -> u64",
        ),
    ] {
        let error = error.expect(cause).to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(rig.sim.stats().total.instructions, 0);
}

/// Memory of the caller's own, `OFFSET` bytes into a line.
#[repr(align(64))]
struct Own<const OFFSET: usize, const LEN: usize>([u8; 512]);

impl<const OFFSET: usize, const LEN: usize> AsMut<[u8]> for Own<OFFSET, LEN> {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.0[OFFSET..][..LEN]
    }
}

#[test]
fn both_windows_work_at_once_on_any_registered_memory() {
    for seed in 0..4 {
        let rig = Rig::with("calls", seeded(seed));
        let copy = rig
            .program
            .function::<(HostBuffer<u32>, HostBuffer<u32>), ()>("copy_reversed")
            .unwrap();
        let from =
            HostBuffer::from_slice(rig.program.process(), &(0..37).collect::<Vec<u32>>()).unwrap();
        let to = HostBuffer::<u32>::from_memory(rig.program.process(), Own::<64, 192>([1; 512]))
            .unwrap();
        copy.call((from, to.clone())).unwrap();
        assert_eq!(
            to.to_vec(),
            (0..37).rev().chain([0x0101_0101; 11]).collect::<Vec<_>>()
        );
        drop((copy, to));
        rig.finish();
    }
}

#[test]
fn a_mapping_of_huge_pages_serves_as_a_window() {
    const BYTES: usize = 2 << 20;
    let rig = Rig::new("calls");
    // Huge pages must be set aside by the machine's owner. Without them this is any other mapping.
    let mapping = || memmap2::MmapOptions::new().len(BYTES).clone();
    let memory = mapping()
        .huge(None)
        .map_anon()
        .or_else(|_| mapping().map_anon())
        .unwrap();
    let to = HostBuffer::<u32>::from_memory(rig.program.process(), memory).unwrap();
    let from = HostBuffer::from_slice(rig.program.process(), &[1, 2, 3]).unwrap();
    let copy = rig
        .program
        .function::<(HostBuffer<u32>, HostBuffer<u32>), ()>("copy_reversed")
        .unwrap();
    copy.call((from, to.clone())).unwrap();
    assert_eq!(
        (to.len(), &to.to_vec()[..4]),
        (BYTES / 4, &[3, 2, 1, 0][..])
    );
}

#[test]
fn memory_that_is_not_whole_lines_is_refused_with_the_numbers() {
    let rig = Rig::new("calls");
    let process = rig.program.process();
    let short = HostBuffer::<u8>::from_memory(process, Own::<0, 100>([0; 512])).unwrap_err();
    assert!(
        short
            .to_string()
            .contains("64-byte lines, but this memory is 100 bytes at 0x"),
        "{short}"
    );
    assert!(HostBuffer::<u8>::from_memory(process, Own::<8, 128>([0; 512])).is_err());
    assert_eq!(
        HostBuffer::<u8>::zeroed(process, 100).unwrap().address() % 64,
        0
    );
    rig.finish();
}

/// The handler never returns between rounds, so only its own fences can carry each value.
#[test]
fn a_window_is_invalidated_before_reads_and_written_back_after_writes() {
    for seed in 0..4 {
        let rig = Rig::with("calls", seeded(seed));
        let [question, answer] =
            [(); 2].map(|()| HostBuffer::<u64>::zeroed(rig.program.process(), 1).unwrap());
        let thread = rig
            .program
            .thread("square")
            .unwrap()
            .bind("rounds", &20u64)
            .unwrap();
        let thread = thread
            .bind("question", &question)
            .unwrap()
            .bind("answer", &answer)
            .unwrap()
            .start()
            .unwrap();
        for round in 1..=20 {
            question.set(0, round).unwrap();
            let answered = || Ok((answer.get(0)? == round * round).then_some(()));
            rig.program
                .wait_for("the answer", Duration::from_millis(10), answered)
                .unwrap();
        }
        thread.join(LONG).unwrap();
        drop((thread, question, answer));
        rig.finish();
    }
}

#[test]
fn sixty_four_threads_sum_into_one_table_exactly() {
    const LEN: usize = (256 << 10) / 8;
    let rig = Rig::with("calls", seeded(1));
    let table = SharedSlice::<AtomicU64>::zeroed(&rig.program, LEN).unwrap();
    let builder = |weight: u64| {
        rig.program
            .thread("accumulate")?
            .bind("table", &table)?
            .bind("weight", &weight)
    };
    let builders: Vec<_> = (1..=64).map(|weight| builder(weight).unwrap()).collect();
    let threads: Vec<Thread> = builders
        .into_iter()
        .map(|builder| builder.start().unwrap())
        .collect();
    threads.iter().for_each(|thread| thread.join(LONG).unwrap());

    let expected: Vec<u64> = (0..LEN as u64).map(|index| 2080 * index + 64).collect();
    assert!(table.to_vec().unwrap() == expected);
    drop((threads, table));
    rig.finish();
}

#[test]
fn locked_values_are_never_torn_or_stale_while_threads_change_them() {
    for seed in 1..4 {
        let rig = Rig::with("calls", seeded(seed));
        let stripes =
            SharedSlice::<SpinLock<Stripe>>::from_slice(&rig.program, &[[5; 8], [9; 8]]).unwrap();
        let torn = SharedSlice::<AtomicU32>::zeroed(&rig.program, 1).unwrap();
        let start = |_| {
            rig.program
                .thread("churn")?
                .bind("stripes", &stripes)?
                .bind("torn", &torn)?
                .start()
        };
        let threads: Vec<Thread> = (0..3).map(start).collect::<Result<_, _>>().unwrap();
        for round in 1..=30 {
            let floor = round << 32;
            stripes.set(1, [floor; 8]).unwrap();
            let [first, second] = stripes.to_vec().unwrap()[..] else {
                panic!("two stripes")
            };
            assert_eq!((first, second), ([first[0]; 8], [second[0]; 8]));
            assert!(
                first[0] > 5 && second[0] >> 32 == round,
                "{first:?} {second:?}"
            );
        }
        assert_eq!(torn.get(0).unwrap(), 0);
        torn.set(0, 77).unwrap();
        assert_eq!(torn.get(0).unwrap(), 77);
        threads
            .into_iter()
            .for_each(|thread| thread.stop().unwrap());
        drop((stripes, torn));
        rig.finish();
    }
}

#[test]
fn state_is_built_in_place_and_outlasts_activations() {
    let rig = Rig::with("calls", seeded(1));
    let sum = SharedSlice::<AtomicU64>::zeroed(&rig.program, 1).unwrap();
    let thread = rig
        .program
        .thread("big_state")
        .unwrap()
        .bind("sum", &sum)
        .unwrap()
        .start()
        .unwrap();
    for activations in 1..=3 {
        rig.program.wait(Duration::from_millis(100)).unwrap();
        assert_eq!(sum.get(0).unwrap(), 140_000 + activations);
        thread.waker().wake().unwrap();
    }
    drop((thread, sum));
    rig.finish();
}
