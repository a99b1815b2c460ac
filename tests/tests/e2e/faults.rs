//! A fault in Rust code reaches the host as an error, and the simulator says where it was.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use dpa_host::{CompletionQueue, CqConfig, Error, SendQueue, SharedSlice};
use dpa_sim::{Code, Config, Finding};
use dpa_tests::{Rig, assert_no_findings, ring};

const SOURCE: &str = include_str!("../../device/src/bin/faults.rs");
const LONG: Duration = Duration::from_secs(1);

/// The process died of one finding, whose backtrace passes the line that has `text`.
#[track_caller]
fn died_of<T>(rig: &Rig, result: Result<T, Error>, code: Code, text: &str) -> Finding {
    let Some(Error::Crashed(crash)) = result.err() else {
        panic!("the process lives")
    };
    assert!(
        crash
            .to_string()
            .contains("a fault that the RTOS or the firmware caught"),
        "{crash}"
    );
    let [finding] = &rig.sim.findings()[..] else {
        panic!("{:#?}", rig.sim.findings())
    };
    assert_eq!(finding.code, code);
    let line = SOURCE.lines().position(|line| line.contains(text)).unwrap();
    assert!(
        finding
            .to_string()
            .contains(&format!("faults.rs:{}", line + 1)),
        "{finding}"
    );
    finding.clone()
}

#[test]
fn a_wild_store_names_its_allocation_and_runs_the_error_handler() {
    let rig = Rig::new("faults");
    rig.program
        .logs()
        .set_level(log::LevelFilter::Error)
        .unwrap();
    let words = SharedSlice::<AtomicU64>::zeroed(&rig.program, 8).unwrap();
    let poke = rig
        .program
        .function::<(SharedSlice<AtomicU64>, u64), u64>("poke")
        .unwrap();
    assert_eq!(poke.call((words.clone(), 7)).unwrap(), 0);
    let finding = died_of(
        &rig,
        poke.call((words, 8)),
        Code::BadAccess,
        "write_volatile(1)",
    );
    assert!(
        finding
            .message
            .contains("past the end of the heap block of 64 bytes"),
        "{finding}"
    );

    let directory = tempfile::tempdir().unwrap();
    let core = std::fs::read(
        rig.program
            .process()
            .core_dump(directory.path().join("core"))
            .unwrap(),
    )
    .unwrap();
    let last_words = (2 * 0x0123_4567_89ab_cdef_u64).to_le_bytes();
    assert!(core.windows(8).any(|bytes| bytes == last_words));
}

#[test]
fn an_endless_loop_meets_the_watchdog() {
    let mut config = Config::default();
    config.watchdog = Duration::from_millis(50);
    let rig = Rig::with("faults", config);
    let flag = SharedSlice::<AtomicU64>::zeroed(&rig.program, 1).unwrap();
    let thread = rig
        .program
        .thread("spin")
        .unwrap()
        .bind("flag", &flag)
        .unwrap()
        .start()
        .unwrap();
    let finding = died_of(&rig, thread.join(LONG), Code::Watchdog, "while flag[0]");
    assert!(finding.thread.unwrap().contains("spin"));
}

#[test]
fn a_doorbell_needs_its_fence() {
    let ring_once = |rig: &Rig, fenced: bool| {
        let thread = rig.program.thread("ring")?;
        let cq = CompletionQueue::new(
            rig.program.process(),
            &CqConfig::new(8, Some(thread.event_handler())),
        )?;
        let sq = SendQueue::new(&cq, &ring(4))?;
        let thread = thread
            .bind("cq", &cq)?
            .bind("block", &sq.ring())?
            .bind("queue", &sq.number())?;
        thread
            .bind("fenced", &u8::from(fenced))?
            .start()?
            .join(LONG)
    };
    let rig = Rig::new("faults");
    ring_once(&rig, true).unwrap();
    assert_no_findings(&rig.sim);
    died_of(
        &rig,
        ring_once(&rig, false),
        Code::UnfencedDoorbell,
        "raw::ring_send",
    );
}
