//! `alloc` on the device.

use std::time::Duration;

use dpa_host::{Crash, Error, Result};
use dpa_tests::{Rig, image, seeded};

fn call(rig: &Rig, name: &str, argument: u64) -> Result<u64> {
    rig.program.function::<_, u64>(name)?.call((argument,))
}

fn fits(rig: &Rig, bytes: usize) -> bool {
    let fits = rig.program.function::<_, u8>("fits").unwrap();
    fits.call((bytes as u64,)).unwrap() == 1
}

fn crash(outcome: Result<u64>) -> Crash {
    match outcome {
        Err(Error::Crashed(crash)) => *crash,
        other => panic!("{other:?}"),
    }
}

#[test]
fn threads_free_what_others_allocated_and_it_all_comes_back() {
    for seed in 0..6 {
        let rig = Rig::with("allocating", seeded(seed));
        rig.program.size_allocator(32 << 10).unwrap();
        let start = |_| {
            let thread = rig.program.thread("shuffle").unwrap();
            thread.bind("rounds", &200u32).unwrap().start().unwrap()
        };
        for thread in Vec::from_iter((0..4).map(start)) {
            thread.join(Duration::from_secs(10)).unwrap();
        }
        let held = rig.program.allocator_usage().unwrap();
        assert!(held.used > 4000 && held.peak >= held.used, "{held:?}");
        let keys = rig.program.function::<(), u64>("clear").unwrap().call(());
        assert_eq!(keys.unwrap(), 64);
        assert_eq!(rig.program.allocator_usage().unwrap().used, 0);
        assert!(fits(&rig, 30 << 10), "the free blocks have not merged");
        assert_eq!(call(&rig, "aligned_digits", 123_456).unwrap(), 6);
        rig.finish();
    }
}

#[test]
fn the_host_chooses_the_size_and_try_reserve_survives_it() {
    for size in [None, Some(4096), Some(600 << 20)] {
        let rig = Rig::new("allocating");
        size.inspect(|&size| rig.program.size_allocator(size).unwrap());
        let size = size.unwrap_or(1 << 20);
        assert!(fits(&rig, size - 2048) && !fits(&rig, size) && !fits(&rig, 1 << 62));
        let usage = rig.program.allocator_usage().unwrap();
        assert_eq!(
            (usage.size, usage.used, usage.peak, usage.refusals),
            (size, 0, size - 2048, 2)
        );
        assert_eq!(call(&rig, "take", 1000).unwrap(), 1000);
        rig.finish();
    }
}

#[test]
fn running_out_says_so() {
    let rig = Rig::new("allocating");
    rig.program.size_allocator(8192).unwrap();
    let crash = crash(call(&rig, "take", 9000));
    assert_eq!(crash.full_allocator, Some(8192));
    assert_eq!(
        crash.to_string(),
        "the device process died with status 0xff, a panic, in RPC take: memory allocation of 9000 \
         bytes failed, in an allocator of 8192 bytes; `Program::size_allocator` or `--heap` gives it more"
    );
}

#[test]
fn a_program_may_bring_its_own_allocator() {
    let rig = Rig::with("own_allocator", seeded(1));
    assert_eq!(call(&rig, "sum_to", 500).unwrap(), 125_250);
    let crash = crash(call(&rig, "sum_to", 500));
    assert_eq!(crash.full_allocator, None);
    assert!(
        crash
            .to_string()
            .ends_with("memory allocation of 4000 bytes failed")
    );
}

#[test]
fn mistakes_are_named() {
    let (rig, reflector) = (Rig::new("allocating"), Rig::new("reflector"));
    let size = |bytes| rig.program.size_allocator(bytes);
    for (outcome, cause) in [
        (reflector.program.size_allocator(4096), "allocates nothing"),
        (size(100), "at least 4096"),
        (size(2 << 30), "in a heap of"),
        (call(&rig, "take", 1).and_then(|_| size(4096)), "before"),
    ] {
        let error = outcome.expect_err(cause).to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn the_allocator_uses_no_instruction_that_the_build_warns_of() {
    let report = image("allocating").check_for(dpa_host::Chip::default(), &[]);
    let is_about_stack = |text: &str| text.contains("stack");
    assert!(report.passed(), "{report}");
    assert!(
        report.warnings().all(|it| is_about_stack(&it.message)),
        "{report}"
    );
}
