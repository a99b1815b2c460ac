//! Lost updates and deadlocks are found, with each thread's line, and correct sharing is left alone.

use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use dpa_host::{Error, Match, SharedSlice, SpinLock, Thread, ThreadBuilder};
use dpa_sim::{Code, Config, Finding, Location};
use dpa_tests::{Rig, assert_no_findings, ring, seeded};

const SOURCE: &str = include_str!("../../device/src/bin/races.rs");
const SEEDS: u64 = 30;
const FRAMES: usize = 400;
const LONG: Duration = Duration::from_secs(1);

/// A rig, and a slice for each parameter that the handlers have.
struct Shared {
    rig: Rig,
    locks: SharedSlice<SpinLock<u32>>,
    narrow: SharedSlice<AtomicU32>,
    wide: SharedSlice<AtomicU64>,
}

impl Shared {
    fn new(config: Config) -> Self {
        let rig = Rig::with("races", config);
        Self {
            locks: SharedSlice::zeroed(&rig.program, 4).unwrap(),
            narrow: SharedSlice::zeroed(&rig.program, 4).unwrap(),
            wide: SharedSlice::zeroed(&rig.program, 4).unwrap(),
            rig,
        }
    }

    fn thread(&self, handler: &str) -> ThreadBuilder {
        let signature = SOURCE.split_once(&format!("fn {handler}(")).unwrap().1;
        let takes = |name: &str| signature.split_once('{').unwrap().0.contains(name);
        let mut thread = self.rig.program.thread(handler).unwrap();
        if takes("locks:") {
            thread = thread.bind("locks", &self.locks).unwrap();
        }
        if takes("narrow:") {
            thread = thread.bind("narrow", &self.narrow).unwrap();
        }
        if takes("wide:") {
            thread = thread.bind("wide", &self.wide).unwrap();
        }
        thread
    }

    /// Deals frames to `count` threads. Gives the threads, and the numbers in the frames sent.
    fn serve(&self, handler: &str, count: u16) -> (Vec<Thread>, Vec<u32>) {
        let ether_type = |index| 0x9000 + index;
        let start = |index| {
            let thread = self.thread(handler).port("port", &ring(32))?.start()?;
            thread
                .receive_queue("port")?
                .steer(&Match::all().ether_type(ether_type(index)))?;
            Ok::<_, Error>(thread)
        };
        let threads = (0..count).map(|index| start(index).unwrap()).collect();
        let frame = |index| [&[2; 12][..], &u16::to_be_bytes(ether_type(index)), &[0; 50]].concat();
        let mut numbers = Vec::new();
        self.rig
            .sim
            .pass(0, (0..count).cycle().take(FRAMES).map(frame), |frame| {
                numbers.push(u32::from_le_bytes(*frame.bytes.first_chunk().unwrap()))
            });
        (threads, numbers)
    }

    /// Lets `time` pass, unless the process dies first.
    fn wait(&self, time: Duration) {
        let outcome = self.rig.program.wait(time);
        assert!(matches!(outcome, Ok(()) | Err(Error::Crashed(_))));
    }

    #[track_caller]
    fn only_finding(&self, code: Code) -> Finding {
        let findings = self.rig.sim.findings();
        assert_eq!(
            Vec::from_iter(findings.iter().map(|it| it.code)),
            [code],
            "{findings:#?}"
        );
        findings[0].clone()
    }
}

fn are_distinct(mut numbers: Vec<u32>) -> bool {
    numbers.sort_unstable();
    numbers.dedup();
    numbers.len() == FRAMES
}

/// The innermost line of the test program must have `text`.
#[track_caller]
fn assert_at(backtrace: &[Location], text: &str) {
    let is_ours = |at: &&Location| {
        at.file
            .as_ref()
            .is_some_and(|file| file.ends_with("races.rs"))
    };
    let line = backtrace
        .iter()
        .find(is_ours)
        .and_then(|at| at.line)
        .unwrap();
    let line = SOURCE.lines().nth(line as usize - 1).unwrap();
    assert!(line.contains(text), "{line}");
}

#[test]
fn a_lost_update_names_the_load_and_both_stores() {
    for (handler, load, store) in [
        ("allocate_by_store", "NEXT_PORT.load", "NEXT_PORT.store"),
        ("allocate_between_locks", "let copy", "copy + 1"),
        ("count_by_detour", "let mut sum", "store(sum"),
    ] {
        let mut found = 0;
        for seed in 1..=SEEDS {
            let shared = Shared::new(seeded(seed));
            let (_threads, numbers) = shared.serve(handler, 4);
            if are_distinct(numbers) {
                assert_no_findings(&shared.rig.sim);
                continue;
            }
            assert_ne!(shared.rig.sim.findings(), [], "{handler}, seed {seed}");
            found += 1;
            let finding = shared.only_finding(Code::LostUpdate);
            let [loaded, replaced] = &finding.notes[..] else {
                panic!("{finding}")
            };
            assert_at(&finding.backtrace, store);
            assert_at(&loaded.backtrace, load);
            assert_at(&replaced.backtrace, store);
            let thread = finding.thread.unwrap();
            assert!(loaded.message.starts_with(&thread) && !replaced.message.starts_with(&thread));
            shared.rig.program.check().unwrap();
        }
        assert!(found >= SEEDS / 4, "{handler} goes wrong on {found} seeds");
    }
}

#[test]
fn correct_sharing_has_no_finding() {
    for (handler, threads, allocates) in [
        ("allocate_by_add", 4, true),
        ("allocate_by_exchange", 4, true),
        ("allocate_under_lock", 4, true),
        ("borrow_from_pool", 4, true),
        ("count_alone", 4, false),
        ("stamp_last_seen", 4, false),
        ("pass_on_fenced", 2, false),
        ("lock_in_order", 4, false),
    ] {
        for seed in 0..=SEEDS {
            let shared = Shared::new(seeded(seed));
            let (_threads, numbers) = shared.serve(handler, threads);
            assert_no_findings(&shared.rig.sim);
            assert_eq!(numbers.len(), FRAMES, "{handler}, seed {seed}");
            assert!(
                !allocates || are_distinct(numbers),
                "{handler}, seed {seed}"
            );
        }
    }
}

#[test]
fn a_ring_with_no_fence_goes_wrong_on_harsh_seeds() {
    let fails = |seed| {
        let shared = Shared::new(seeded(seed));
        let _threads = shared.serve("pass_on_unfenced", 2);
        let error = shared.rig.program.check().err();
        error
            .inspect(|error| assert!(error.to_string().contains("out of turn"), "{error}"))
            .is_some()
    };
    assert!(!fails(0));
    assert!((1..=SEEDS).filter(|&seed| fails(seed)).count() as u64 >= SEEDS / 2);
}

#[test]
fn threads_that_hold_each_others_locks_are_a_deadlock() {
    let stuck = |seed| {
        let shared = Shared::new(seeded(seed));
        let (_threads, numbers) = shared.serve("lock_in_any_order", 4);
        shared.wait(LONG);
        (numbers.len() < FRAMES).then(|| shared.only_finding(Code::Deadlock))
    };
    let (seed, finding) = (1..=SEEDS)
        .find_map(|seed| Some((seed, stuck(seed)?)))
        .unwrap();
    assert!(
        finding.fatal && finding.message.starts_with("2 threads"),
        "{finding}"
    );
    let [other_took, other_waits, took] = &finding.notes[..] else {
        panic!("{finding}")
    };
    assert_at(&finding.backtrace, "to.with");
    assert_at(&other_took.backtrace, "from.with");
    assert_at(&other_waits.backtrace, "to.with");
    assert_at(&took.backtrace, "from.with");
    let thread = finding.thread.as_ref().unwrap();
    assert!(took.message.starts_with(thread) && !other_took.message.starts_with(thread));
    assert_eq!(stuck(seed), Some(finding));
}

#[test]
fn so_is_a_thread_that_takes_its_own_lock() {
    for (seed, threads) in [(0, 1), (1, 2)] {
        let shared = Shared::new(seeded(seed));
        let _threads = shared.serve("lock_twice", threads);
        shared.wait(LONG);
        let finding = shared.only_finding(Code::Deadlock);
        assert!(finding.message.contains("holds itself"), "{finding}");
        assert_at(&finding.backtrace, "to.with");
        assert_at(&finding.notes[0].backtrace, "from.with");
        assert!(matches!(shared.rig.program.check(), Err(Error::Crashed(_))));
    }
}

#[test]
fn a_loop_that_counts_its_tries_is_a_deadlock_only_at_the_watchdogs_limit() {
    for counts_tries in [0u32, 1] {
        let mut config = seeded(0);
        config.watchdog = Duration::from_millis(400);
        let shared = Shared::new(config);
        let thread = shared
            .thread("exchange_twice")
            .bind("counts_tries", &counts_tries);
        let _thread = thread.unwrap().start().unwrap();
        shared.wait(Duration::from_millis(300));
        assert_eq!(shared.rig.sim.findings().is_empty(), counts_tries == 1);
        shared.wait(LONG);
        shared.only_finding(Code::Deadlock);
    }
}

#[test]
fn a_loop_that_keeps_freeing_its_lock_is_no_deadlock() {
    for micros in 5000..5005 {
        let mut config = seeded(0);
        config.watchdog = Duration::from_micros(micros);
        let shared = Shared::new(config);
        let _thread = shared.thread("relock").start();
        shared.wait(LONG);
        shared.only_finding(Code::Watchdog);
    }
}

#[test]
fn a_long_wait_that_can_end_is_no_deadlock() {
    for handlers in [&["ask_and_wait"][..], &["hold", "hold"]] {
        let shared = Shared::new(seeded(0));
        let start = |handler: &&str| shared.thread(handler).start().unwrap();
        let threads: Vec<_> = handlers.iter().map(start).collect();
        shared.wait(Duration::from_millis(300));
        shared.narrow.write(0, &[0, 1]).unwrap();
        threads.iter().for_each(|thread| thread.join(LONG).unwrap());
        assert_no_findings(&shared.rig.sim);
    }
}

#[test]
fn the_watchdog_names_the_holder_of_a_lock_that_is_never_released() {
    let mut config = seeded(0);
    config.watchdog = Duration::from_millis(50);
    let shared = Shared::new(config);
    let waiter = shared.thread("take_later").start().unwrap();
    shared.wait(Duration::from_millis(1));
    let _holder = shared.thread("hold").start().unwrap();
    shared.wait(Duration::from_millis(1));
    shared.narrow.set(0, 1).unwrap();
    assert!(waiter.join(LONG).is_err());
    let finding = shared.only_finding(Code::Watchdog);
    assert_at(&finding.notes[0].backtrace, "locks[0].with(|_| while");
    assert!(
        finding.notes[0].message.contains("(hold) took"),
        "{finding}"
    );
}
