//! Panics, exits and calls that never come back: each reaches the host as an error, in bounded time.

use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use dpa_host::{Crash, Error, HostBuffer, SharedSlice, SpinLock};
use dpa_sim::{Code, Config};
use dpa_tests::Rig;
use test_programs::calls::Stripe;

const SOURCE: &str = include_str!("../../device/src/bin/calls.rs");

fn line_of(code: &str) -> u32 {
    SOURCE.lines().position(|line| line.contains(code)).unwrap() as u32 + 1
}

#[track_caller]
fn crash<T>(result: Result<T, Error>) -> Crash {
    match result.err() {
        Some(Error::Crashed(crash)) => *crash,
        other => panic!("no crash, but {other:?}"),
    }
}

fn crash_of_thread(rig: &Rig, index: u64) -> Crash {
    let values = SharedSlice::<u32>::from_slice(&rig.program, &[41, 13]).unwrap();
    let _first = rig.program.thread("doomed").unwrap();
    let thread = rig
        .program
        .thread("doomed")
        .unwrap()
        .bind("index", &index)
        .unwrap();
    crash(
        thread
            .bind("values", &values)
            .unwrap()
            .start()
            .and_then(|_thread| rig.program.wait(Duration::from_secs(1))),
    )
}

#[test]
fn a_panic_gives_its_thread_message_and_line() {
    let rig = Rig::new("calls");
    let crash = crash_of_thread(&rig, 1);
    assert_eq!(
        (crash.status.0, crash.thread.as_deref()),
        (0xff, Some("thread 1 (doomed)"))
    );
    let panic = crash.panic.as_ref().unwrap();
    assert_eq!(panic.message, r"unlucky \u{1b}[2J41");
    assert!(panic.file.ends_with("bin/calls.rs"), "{}", panic.file);
    assert_eq!(panic.line, line_of("values[index as usize] != 13"));

    // Everything that could wait for the dead process says the same instead.
    assert_eq!(self::crash(rig.program.check()), crash);
    assert_eq!(
        self::crash(SharedSlice::<AtomicU64>::zeroed(&rig.program, 1)),
        crash
    );
    assert_eq!(self::crash(rig.program.thread("doomed")), crash);
    assert_eq!(
        self::crash(
            rig.program
                .function::<(u64, u64), u64>("divide")
                .unwrap()
                .call((1, 1))
        ),
        crash
    );
    rig.finish();
}

#[test]
fn an_index_past_a_shared_slice_is_a_panic() {
    let crash = crash_of_thread(&Rig::new("calls"), 2);
    assert!(
        crash
            .to_string()
            .contains("the len is 2 but the index is 2"),
        "{crash}"
    );
}

#[test]
fn a_panic_in_a_call_names_the_function() {
    let rig = Rig::new("calls");
    let divide = rig.program.function::<(u64, u64), u64>("divide").unwrap();
    assert_eq!(divide.call((84, 2)).unwrap(), 42);
    let text = crash(divide.call((1, 0))).to_string();
    assert!(text.contains("in RPC divide at "), "{text}");
    assert!(
        text.contains(&format!(
            "calls.rs:{}:5: attempt to divide by zero",
            line_of("a / b")
        )),
        "{text}"
    );
}

#[test]
fn an_exit_code_is_in_the_users_range_and_leaves_a_core_dump() {
    let rig = Rig::new("calls");
    let crash = crash(
        rig.program
            .function::<(u8,), ()>("quit")
            .unwrap()
            .call((9,)),
    );
    assert_eq!(
        (crash.status.0, crash.status.exit_code(), &crash.panic),
        (137, Some(9), &None)
    );

    let directory = tempfile::tempdir().unwrap();
    let stem = directory.path().join("after.death");
    let core = std::fs::read(rig.program.process().core_dump(&stem).unwrap()).unwrap();
    const ET_CORE: u8 = 4;
    assert_eq!((&core[..4], core[16]), (&b"\x7fELF"[..], ET_CORE));
    let text = std::fs::read_to_string(rig.program.process().crash_data(&stem).unwrap()).unwrap();
    assert!(text.contains("0x89"), "{text}");
    rig.finish();
}

fn one_unit() -> Config {
    let mut config = Config::default();
    config.execution_units = 1;
    config
}

#[test]
fn a_polling_handler_that_returns_starves_no_call() {
    let rig = Rig::with("calls", one_unit());
    let stripes = SharedSlice::<SpinLock<Stripe>>::zeroed(&rig.program, 4).unwrap();
    let torn = SharedSlice::<AtomicU32>::zeroed(&rig.program, 1).unwrap();
    let thread = rig
        .program
        .thread("churn")
        .unwrap()
        .bind("stripes", &stripes)
        .unwrap();
    let thread = thread.bind("torn", &torn).unwrap().start().unwrap();
    rig.program.wait(Duration::from_millis(1)).unwrap();
    assert!(stripes.get(3).unwrap()[0] > 0);
    thread.stop().unwrap();
    drop((stripes, torn));
    rig.finish();
}

#[test]
fn a_handler_that_never_returns_makes_a_call_time_out_and_is_named() {
    let rig = Rig::with("calls", one_unit());
    let release = HostBuffer::<u64>::zeroed(rig.program.process(), 1).unwrap();
    let thread = rig
        .program
        .thread("hog")
        .unwrap()
        .bind("release", &release)
        .unwrap()
        .start()
        .unwrap();
    rig.program.wait(Duration::from_millis(1)).unwrap();
    let divide = rig.program.function::<(u64, u64), u64>("divide").unwrap();
    assert!(matches!(divide.call((6, 3)), Err(Error::Timeout(_))));
    let findings = rig.sim.findings();
    assert!(
        findings
            .iter()
            .any(|f| f.code == Code::Starvation && f.to_string().contains("hog")),
        "{findings:#?}"
    );

    release.set(0, 1).unwrap();
    thread.join(Duration::from_secs(1)).unwrap();
    assert_eq!(divide.call((6, 3)).unwrap(), 2);
}

#[test]
fn what_a_call_that_timed_out_was_given_stays_registered() {
    let rig = Rig::new("calls");
    let regions = || {
        rig.sim
            .live()
            .objects
            .iter()
            .filter(|&&object| object == "ibv_mr")
            .count()
    };
    let wait = rig
        .program
        .function::<(HostBuffer<u64>,), ()>("wait_for_host")
        .unwrap();
    wait.call((HostBuffer::from_slice(rig.program.process(), &[1]).unwrap(),))
        .unwrap();
    let before = regions();
    let error = wait
        .call((HostBuffer::zeroed(rig.program.process(), 1).unwrap(),))
        .unwrap_err();
    assert_eq!(
        error.to_string(),
        "timed out waiting for the call of `wait_for_host`"
    );
    assert_eq!(regions(), before + 1);

    let Rig {
        program,
        device,
        sim,
    } = rig;
    drop((wait, program, device));
    assert!(sim.live().is_empty(), "{:?}", sim.live());
}
