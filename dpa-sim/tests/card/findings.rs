//! Each finding has a program that causes it, and a corrected version that does not.

use std::ffi::CStr;
use std::time::Duration;

use dpa_sim::{Code, Config, Finding};
use flexio_sys::*;

use crate::image::variants;
use crate::rig::{Host, Options, Rig};
use crate::{c, numbered, seeded};

/// What the host does once the handler is set up.
type Script = fn(&Host, &Rig, bool);

fn frames(host: &Host, count: u32) {
    host.exchange(0, (0..count).map(|number| numbered(number, 64)));
}

const ONE_FRAME: Script = |host, _, _| frames(host, 1);
const MANY_FRAMES: Script = |host, _, _| frames(host, 300);

/// Starts the handler and lets it run for a while.
fn begin(host: &Host) {
    host.simulator
        .offer(0, &numbered(0, 64), Duration::ZERO)
        .unwrap();
    host.wait(1000);
}

fn outcome(config: Config, program: &'static CStr, script: Script, faulty: bool) -> Vec<Finding> {
    outcome_on(Host::new(config), program, script, faulty)
}

fn outcome_on(host: Host, program: &'static CStr, script: Script, faulty: bool) -> Vec<Finding> {
    let rig = Rig::start(
        &host,
        program,
        Options {
            faulty,
            ..Options::default()
        },
    );
    script(&host, &rig, faulty);
    host.wait(200_000);
    let findings = host.simulator.findings();
    assert_eq!(
        host.status() != 0,
        findings.iter().any(|finding| finding.fatal)
    );
    findings
}

fn short_watchdog(seed: u64) -> Config {
    let mut config = seeded(seed);
    config.watchdog = Duration::from_millis(100);
    config
}

#[track_caller]
fn check(config: fn(u64) -> Config, code: Code, program: &'static CStr, script: Script) {
    let findings = outcome(config(0), program, script, true);
    assert_eq!(
        findings.first().map(|finding| finding.code),
        Some(code),
        "{findings:#?}"
    );
    for seed in 0..4 {
        assert_eq!(
            outcome(config(seed), program, script, false),
            [],
            "the mended twin, with seed {seed}"
        );
    }
    for (index, image) in variants().iter().enumerate() {
        let host = Host::with_image(config(index as u64), image);
        let findings = outcome_on(host, program, script, false);
        assert_eq!(findings, [], "the mended twin, in variant {index}");
    }
}

macro_rules! twins {
    ($($test:ident: $code:ident $(, in $program:literal)? $(, on $config:ident)? $(, by $script:expr)?;)*) => {
        const TESTED: &[Code] = &[$(Code::$code),*];
        $(
            #[test]
            #[ignore = "needs clang and lld"]
            fn $test() {
                let own_name = CStr::from_bytes_with_nul(concat!(stringify!($test), "\0").as_bytes()).unwrap();
                let configs: &[fn(u64) -> Config] = &[$($config,)? short_watchdog];
                let scripts: &[Script] = &[$($script,)? ONE_FRAME];
                check(configs[0], Code::$code, [$($program,)? own_name][0], scripts[0]);
            }
        )*
    };
}

fn one_unit(seed: u64) -> Config {
    let mut config = seeded(seed);
    config.execution_units = 1;
    config
}

fn latest_release(seed: u64) -> Config {
    let mut config = short_watchdog(seed);
    config.library_version = 0x1a04_0000;
    config
}

twins! {
    past_allocation: BadAccess;
    null_pointer: BadAccess;
    store_to_constant: BadAccess;
    store_to_context: BadAccess;
    use_after_free: BadAccess, in c"null_pointer", by |host, rig, faulty| {
        let mut address = 0;
        assert_eq!(c!(host, flexio_buf_dev_alloc(host.process, 64, &mut address)), 0);
        assert_eq!(c!(host, flexio_buf_dev_free(host.process, address)), 0);
        host.write(rig.results - 16, &address.to_le_bytes());
        frames(host, 1);
        assert!(!faulty || host.simulator.findings()[0].message.contains("in the freed heap block of 64 bytes"));
    };
    misaligned: Misaligned;
    across_lines: SplitAccess;
    branch_on_new_heap: Uninitialised;
    keep_stack: Uninitialised;
    send_new_heap: Uninitialised;
    unwritten_checksum_flags: Uninitialised;
    unwritten_inline_bytes: Uninitialised;
    deep_stack: StackOverflow;
    zba_instruction: IllegalInstruction;
    jump_to_data: BadJump;
    returns: HandlerReturned;
    unknown_window: BadSyscall;
    endless_loop: Watchdog;
    never_yields: Starvation, on one_unit, by |host, _, faulty| {
        begin(host);
        assert_eq!(host.call(c"add", [40, 2]), if faulty { Err(-2) } else { Ok(42) });
        assert!(!faulty || host.simulator.findings()[0].message.contains("thread 1 (never_yields) has held one"));
    };
    slow_call: CallTimeout, in c"sample", on seeded, by |host, rig, faulty| {
        assert_eq!(host.call(c"slow_call", [rig.address, 0]), if faulty { Err(-2) } else { Ok(0) });
    };
    unfenced_wqe: UnfencedDoorbell;
    unfenced_frame: UnfencedDoorbell;
    unfenced_host_frame: UnfencedDoorbell;
    unfenced_arm: UnfencedRecord;
    unfenced_posting: UnfencedRecord;
    sleep_on_record: UnpublishedRecord;
    unpublished_result: UnpublishedStore, by |host, rig, faulty| {
        frames(host, 1);
        assert_eq!(host.read(rig.results), Some(if faulty { 0 } else { 42 }));
    };
    announce_early: UnpublishedStore, by |host, rig, faulty| {
        begin(host);
        assert_eq!((rig.host_word(), host.read(rig.results)), (1, Some(if faulty { 0 } else { 42 })));
        host.write(rig.results + 8, &[1]);
    };
    unfenced_cqe: UnfencedRead;
    unfenced_payload: UnfencedRead;
    read_beside_frame: UnfencedRead, by |host, rig, _| {
        let buffer = host.read(rig.rq_ring + 8).unwrap().swap_bytes();
        host.write(rig.rq_ring + 8, &(buffer + 32).to_be_bytes());
        frames(host, 1);
    };
    unfenced_unlock: UnfencedUnlock;
    poll_on_record: UnpublishedRecord;
    poll_on_result: UnpublishedStore, by |host, rig, faulty| {
        begin(host);
        assert_eq!(host.read(rig.results), Some(if faulty { 0 } else { 42 }));
    };
    poll_on_dirty_window: WindowDirty;
    reuse_send_buffer: ChangedInFlight;
    overfill_sq: SqOverrun;
    post_twice: RqOverposted;
    forget_consumer_index: CqOverrun, by MANY_FRAMES;
    index_of_16_bits: BadConsumerIndex, by |host, _, _| frames(host, 70_000);
    unknown_opcode: BadWqe, by |host, rig, faulty| assert_send_completion(host, rig, faulty.then_some(0x02));
    wrong_key: BadKey, by |host, rig, faulty| assert_send_completion(host, rig, faulty.then_some(0x04));
    wrong_receive_key: BadKey, in c"sample", by |host, rig, faulty| {
        if faulty {
            host.write(rig.rq_ring + 4, &[9; 4]);
        }
        frames(host, 3);
        let (syndrome, dropped) = if faulty { (0x04, 3) } else { (0, 0) };
        assert_eq!((host.read(rig.results), host.simulator.stats().drops.queue_error), (Some(syndrome), dropped));
    };
    wrong_queue: UnknownQueue;
    skip_busy_wait: OutboxBusy;
    narrow_outbox_access: BadOutboxAccess;
    wake_by_empty_cqe: EmptyCompletion, on latest_release;
    forget_arm: LostWakeup, by MANY_FRAMES;
    steer_before_run: EventBeforeRun, in c"sample", by |host, _, faulty| {
        let early = Rig::new(host, c"sample", Options::default());
        early.receive(host, 0, &[(6, &[0xff; 2], &[0x88, 0xb5])], None);
        if !faulty {
            early.run(host);
        }
        frames(host, 1);
    };
    forget_posting: ReceiveStall, by MANY_FRAMES;
    keep_window: WindowUnbound;
    past_region: BadWindowAccess;
    use_window_later: BadWindowAccess, by |host, rig, faulty| {
        let (mut window, pd) = (std::ptr::null_mut(), c!(host, flexio_process_get_pd(host.process)));
        assert_eq!(c!(host, flexio_window_create(host.process, pd, &mut window)), 0);
        host.write(rig.results - 16, &c!(host, flexio_window_get_id(window)).to_le_bytes());
        begin(host);
        host.write(rig.results, &[1]);
        host.wait(if faulty { 0 } else { 1000 });
        assert_eq!(c!(host, flexio_window_destroy(window)), 0);
    };
    atomic_on_host: BadWindowAccess;
    unfenced_key: WindowUnfenced;
    poll_cache: WindowStale, by |host, rig, _| {
        begin(host);
        rig.set_host_word(1);
    };
    cached_from_before: WindowStale, by |host, rig, faulty| {
        frames(host, 1);
        rig.set_host_word(7);
        frames(host, 1);
        assert_eq!(host.read(rig.results), Some(if faulty { 0 } else { 7 }));
    };
    forget_write_back: WindowDirty, by |host, rig, faulty| {
        frames(host, 1);
        assert_eq!(rig.host_word(), if faulty { 0 } else { 42 });
    };
    share_line: WindowLineShared, by |host, rig, _| {
        begin(host);
        rig.set_host_word(1);
        host.write(rig.results, &[1]);
    };
    short_ring: BadQueueMemory, in c"sample", by |host, _, faulty| {
        let mut cq = std::ptr::null_mut();
        let attr = flexio_cq_attr {
            log_cq_depth: 2 + u8::from(faulty),
            element_type: FLEXIO_CQ_ELEMENT_TYPE_NON_DPA_CQ,
            uar_id: host.uar_id(),
            cq_ring_qmem: flexio_qmem { daddr: host.allocate(256), ..Default::default() },
            cq_dbr_daddr: host.allocate(8),
            ..Default::default()
        };
        assert_eq!(c!(host, flexio_cq_create(host.process, std::ptr::null_mut(), &attr, &mut cq)), -i32::from(faulty));
        assert_eq!(c!(host, flexio_cq_destroy(cq)), 0);
    };
    destroy_too_early: StillInUse, in c"sample", by |host, rig, faulty| {
        if faulty {
            assert_eq!(c!(host, flexio_cq_destroy(rig.rx_cq)), -1);
            assert_eq!(c!(host, flexio_rq_destroy(rig.rq)), -1);
            assert_eq!(c!(host, flexio_event_handler_destroy(rig.handler)), -1);
            assert_eq!(c!(host, flexio_buf_dev_free(host.process, rig.rq_ring)), -1);
            assert_eq!(c!(host, flexio_process_destroy(host.process)), -1);
            assert_eq!(host.simulator.findings().len(), 5);
        }
    };
    use_after_destroy: BadHandle, in c"sample", by |host, _, faulty| {
        let mut uar = std::ptr::null_mut();
        assert_eq!(c!(host, flexio_uar_create(host.process, &mut uar)), 0);
        assert_eq!(c!(host, flexio_uar_destroy(uar)), 0);
        assert!(!faulty || c!(host, flexio_uar_get_id(uar)) == u32::MAX);
    };
}

fn assert_send_completion(host: &Host, rig: &Rig, syndrome: Option<u64>) {
    frames(host, 1);
    let expected = syndrome.map_or([0, 0], |syndrome| [13, syndrome]);
    assert_eq!(
        [host.read(rig.results), host.read(rig.results + 8)],
        expected.map(Some)
    );
}

#[test]
#[ignore = "needs clang and lld"]
fn copy_from_a_dead_process() {
    let host = Host::new(Config::default());
    let word = host.upload(&[0; 8]);
    assert_eq!(host.read(word), Some(0));
    assert_eq!(host.call(c"end_process", [0x80, 0]), Err(-3));
    host.assert_no_findings();
    assert_eq!(host.read(word), None);
    assert_eq!(host.simulator.findings()[0].code, Code::DeadProcessCopy);
}

#[test]
#[ignore = "needs clang and lld"]
fn a_finding_names_the_thread_the_allocation_and_the_lines() {
    let [finding] = &outcome(Config::default(), c"past_allocation", ONE_FRAME, true)[..] else {
        panic!()
    };
    let source = include_str!("programs/faulty.c");
    let line_of = |text| {
        source
            .lines()
            .position(|line| line.contains(text))
            .map(|index| index as u32 + 1)
    };
    let places: Vec<_> = finding
        .backtrace
        .iter()
        .map(|place| (place.function.as_deref(), place.line))
        .collect();
    assert_eq!(
        places,
        [
            (Some("poke"), line_of("The overrun")),
            (Some("past_allocation"), line_of("FAULTY ? 32 : 31);"))
        ]
    );
    assert_eq!(
        finding.thread.as_deref(),
        Some("thread 1 (past_allocation)")
    );
    assert!(
        finding
            .message
            .contains("0 bytes past the end of the heap block of 256 bytes"),
        "{finding}"
    );
}

#[test]
#[ignore = "needs clang and lld"]
fn correct_programs_get_no_finding_however_they_are_built() {
    let images = variants()
        .iter()
        .map(Vec::as_slice)
        .chain([crate::image::image()]);
    for (image, seed) in images.flat_map(|image| (0..4).map(move |seed| (image, seed))) {
        for program in [c"sample", c"poller", c"odd_habits"] {
            let host = Host::with_image(seeded(seed), image);
            Rig::start(&host, program, Options::default());
            let frames = || (0..200).map(|number| numbered(number, 14 + number as usize));
            let sent = host.exchange(0, frames());
            host.assert_no_findings();
            assert!(
                sent.into_iter().eq(frames().map(crate::reflected)),
                "{program:?}"
            );
        }
    }
}

/// The codes that `check` does not cover. The first has a test above. The others need queue pairs
/// or threads that share memory, and are tested with those.
const TESTED_APART: [Code; 7] = [
    Code::DeadProcessCopy,
    Code::UnacknowledgedEvent,
    Code::QpNotReady,
    Code::StaleSendCounter,
    Code::RemoteAccess,
    Code::LostUpdate,
    Code::Deadlock,
];

#[test]
fn every_code_is_tested_and_explained() {
    let manual =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/findings.md"))
            .unwrap();
    for &code in Code::ALL {
        assert!(
            TESTED.contains(&code) || TESTED_APART.contains(&code),
            "{code} has no test"
        );
        assert!(
            manual.contains(&format!("`{code}`")),
            "{code} is not in the manual"
        );
    }
}
