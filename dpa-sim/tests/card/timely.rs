//! A broken rule is reported when it is broken, whoever breaks it, and once.

use std::ffi::CStr;
use std::ptr::null_mut;
use std::time::Duration;

use dpa_sim::{Code, Config, Finding};
use flexio_sys::*;

use crate::rig::{Host, Options, Rig};
use crate::{c, numbered, seeded};

pub(crate) fn start(config: Config, program: &'static CStr, faulty: bool) -> (Host, Rig) {
    let options = Options {
        faulty,
        ..Options::default()
    };
    start_with(config, program, options)
}

fn start_with(config: Config, program: &'static CStr, options: Options) -> (Host, Rig) {
    let host = Host::new(config);
    let rig = Rig::start(&host, program, options);
    (host, rig)
}

pub(crate) fn feed(host: &Host, count: u32) -> Vec<Vec<u8>> {
    host.exchange(0, (0..count).map(|number| numbered(number, 64)))
}

/// Starts the handler and lets it run for a while.
pub(crate) fn begin(host: &Host) {
    let frame = numbered(0, 64);
    host.simulator.offer(0, &frame, Duration::ZERO).unwrap();
    host.wait(1000);
}

pub(crate) fn delivered(host: &Host) -> u64 {
    host.simulator.stats().total.frames_delivered
}

#[track_caller]
fn only(host: &Host, code: Code, words: &str) -> Finding {
    let findings = host.simulator.findings();
    let is_it = |it: &Finding| it.code == code && it.message.contains(words);
    assert!(matches!(&findings[..], [it] if is_it(it)), "{findings:#?}");
    assert_eq!(findings[0].fatal, host.status() != 0);
    findings[0].clone()
}

fn line_of(text: &str) -> Option<u32> {
    let mut lines = include_str!("programs/lax.c").lines();
    Some(lines.position(|line| line.contains(text))? as u32 + 1)
}

#[test]
#[ignore = "needs clang and lld"]
fn a_poller_without_fences_gets_every_frame_and_is_told_of_its_store() {
    for (seed, frames) in (0..6).flat_map(|seed| [(seed, 3), (seed, 1000)]) {
        let (host, _) = start(seeded(seed), c"poll_for_ever", true);
        feed(&host, frames);
        assert_eq!(delivered(&host), u64::from(frames), "seed {seed}");
        let finding = only(&host, Code::UnpublishedRecord, "no `fence w,w`");
        let line = finding.backtrace.last().unwrap().line;
        assert_eq!(line, line_of("that no fence follows"), "{finding}");

        let (host, _) = start(seeded(seed), c"poll_for_ever", false);
        feed(&host, frames);
        host.wait(100_000);
        host.assert_no_findings();
    }
}

#[test]
#[ignore = "needs clang and lld"]
fn a_poller_without_fences_that_never_acknowledges_is_told_of_its_overrun() {
    for ignores_overrun in [true, false] {
        let options = Options {
            ignores_overrun,
            ..Options::default()
        };
        let (host, _) = start_with(seeded(0), c"poll_and_never_acknowledge", options);
        feed(&host, 300);
        assert_eq!(delivered(&host), if ignores_overrun { 300 } else { 128 });
        let codes = Vec::from_iter(host.simulator.findings().iter().map(|it| it.code));
        assert_eq!(codes, [Code::UnpublishedRecord, Code::CqOverrun]);
    }
}

#[test]
#[ignore = "needs clang and lld"]
fn a_poller_that_stores_its_record_while_idle_comes_to_rest() {
    let (host, _) = start(seeded(0), c"poll_and_store_when_idle", true);
    feed(&host, 3);
    only(&host, Code::UnpublishedRecord, "no `fence w,w`");
    assert!(host.simulator.stats().total.instructions < 3_000_000);
}

#[test]
#[ignore = "needs clang and lld"]
fn a_sleeper_without_fences_gets_every_frame_and_one_finding() {
    for seed in 0..6 {
        let (host, _) = start(seeded(seed), c"sleep_unfenced", true);
        feed(&host, 1000);
        assert_eq!(delivered(&host), 1000, "seed {seed}");
        only(&host, Code::UnfencedRecord, "armed");
    }
}

#[test]
#[ignore = "needs clang and lld"]
fn a_fence_may_come_millions_of_instructions_after_the_first_record() {
    for seed in 0..2 {
        let (host, _) = start(seeded(seed), c"slow_batch", false);
        feed(&host, 20);
        host.wait(1_000_000);
        assert!(host.simulator.stats().total.instructions > 4_000_000);
        host.assert_no_findings();
    }
}

#[test]
#[ignore = "needs clang and lld"]
fn an_unfenced_result_reaches_the_host_late() {
    for program in [c"answer_and_spin", c"unpublished_result"] {
        let (host, rig) = start(seeded(0), program, true);
        begin(&host);
        host.wait(100_000);
        assert_eq!(host.read(rig.results), Some(42), "{program:?}");
        host.wait(100_000);
        only(&host, Code::UnpublishedStore, "copy by the host");
    }
}

#[test]
#[ignore = "needs clang and lld"]
fn a_stale_frame_is_found_in_a_program_with_no_read_fence() {
    for faulty in [false, true] {
        let options = Options {
            faulty,
            log_depth: 2,
            buffers_on_host: true,
            ..Options::default()
        };
        let (host, _) = start_with(seeded(0), c"read_host_frames", options);
        feed(&host, 8);
        match faulty {
            true => _ = only(&host, Code::WindowStale, "before the NIC wrote a frame"),
            false => host.assert_no_findings(),
        }
    }
}

#[test]
#[ignore = "needs clang and lld"]
fn a_cq_that_ignores_overruns_must_still_be_acknowledged() {
    for faulty in [false, true] {
        let options = Options {
            faulty,
            ignores_overrun: true,
            ..Options::default()
        };
        let (host, _) = start_with(seeded(0), c"forget_consumer_index", options);
        feed(&host, 300);
        assert_eq!(delivered(&host), 300);
        match faulty {
            true => assert!(!only(&host, Code::CqOverrun, "overrun_ignore").fatal),
            false => host.assert_no_findings(),
        }
    }
}

#[test]
#[ignore = "needs clang and lld"]
fn an_outbox_or_a_window_must_outlive_the_threads_that_chose_it() {
    let [sleeps, spins, rings, finishes] = [0_u64, 1, 2, 3];
    for (is_outbox, then, expected) in [
        (true, sleeps, Some((Code::StillInUse, "destroys outbox"))),
        (true, spins, Some((Code::StillInUse, "destroys outbox"))),
        (true, rings, Some((Code::BadOutboxAccess, "was destroyed"))),
        (true, finishes, None),
        (false, sleeps, Some((Code::StillInUse, "destroys window"))),
        (false, spins, Some((Code::StillInUse, "destroys window"))),
        (false, finishes, None),
    ] {
        let (host, rig) = start(seeded(0), c"choose", false);
        let (mut outbox, mut window) = (null_mut(), null_mut());
        let pd = c!(host, flexio_process_get_pd(host.process));
        let mut attr = flexio_outbox_attr::default();
        assert_eq!(
            c!(
                host,
                flexio_outbox_create(host.process, &mut attr, &mut outbox)
            ),
            0
        );
        assert_eq!(
            c!(host, flexio_window_create(host.process, pd, &mut window)),
            0
        );
        let choice = match is_outbox {
            true => 2 << 32 | u64::from(c!(host, flexio_outbox_get_id(outbox))),
            false => 3 << 32 | u64::from(c!(host, flexio_window_get_id(window))),
        };
        host.write(
            rig.results - 16,
            [choice, then].map(u64::to_le_bytes).as_flattened(),
        );
        begin(&host);
        host.write(rig.results, &[1]);
        if is_outbox {
            assert_eq!(
                c!(host, flexio_outbox_destroy(std::mem::take(&mut outbox))),
                0
            );
        }
        assert_eq!(c!(host, flexio_window_destroy(window)), 0);
        assert_eq!(c!(host, flexio_outbox_destroy(outbox)), 0);
        match expected {
            Some((code, words)) => assert!(!only(&host, code, words).backtrace.is_empty()),
            None => host.assert_no_findings(),
        }
    }
}

/// A block and a key over `len` bytes from its start, with the block's start posted as the first buffer.
pub(crate) fn post_own_buffer(host: &Host, rig: &Rig, len: usize) -> (u64, *mut flexio_mkey) {
    let (mut daddr, mut key) = (0, null_mut());
    assert_eq!(
        c!(host, flexio_buf_dev_alloc(host.process, 2048, &mut daddr)),
        0
    );
    let mut attr = flexio_mkey_attr {
        pd: c!(host, flexio_process_get_pd(host.process)),
        daddr,
        len,
        access: IBV_ACCESS_LOCAL_WRITE,
    };
    assert_eq!(
        c!(
            host,
            flexio_device_mkey_create(host.process, &mut attr, &mut key)
        ),
        0
    );
    let words = [
        2048 << 32 | u64::from(c!(host, flexio_mkey_get_id(key))),
        daddr,
    ];
    host.write(rig.rq_ring, words.map(u64::to_be_bytes).as_flattened());
    host.assert_no_findings();
    (daddr, key)
}

#[test]
#[ignore = "needs clang and lld"]
fn a_posted_buffer_keeps_its_key_and_its_memory() {
    for (key_len, frees_first, words) in [
        (2048, false, "has buffers posted"),
        (2048, true, "holds a buffer that is posted"),
        (1 << 20, true, "holds a buffer that is posted"),
    ] {
        let (host, rig) = start(seeded(0), c"sample", false);
        let (block, key) = post_own_buffer(&host, &rig, key_len);
        let free = || assert_eq!(c!(host, flexio_buf_dev_free(host.process, block)), 0);
        let destroy = || assert_eq!(c!(host, flexio_device_mkey_destroy(key)), 0);
        let [first, second]: [&dyn Fn(); 2] = match frees_first {
            true => [&free, &destroy],
            false => [&destroy, &free],
        };
        first();
        only(&host, Code::StillInUse, words);
        second();
    }
}

#[test]
#[ignore = "needs clang and lld"]
fn what_the_host_writes_to_a_queue_is_checked_before_any_frame() {
    // The words of `struct rig` that hold the addresses.
    let (cq_record, rq_ring, rq_record) = (3, 9, 10);
    for (field, offset, value, code, words) in [
        (rq_record, 0, 129_u32, Code::RqOverposted, "posts 129"),
        (cq_record, 0, 1, Code::BadConsumerIndex, "index 1"),
        (rq_ring, 5 * 16 + 4, 9, Code::BadKey, "WQE 5"),
    ] {
        let (host, rig) = start(seeded(0), c"sample", false);
        let address = host.read(rig.address + 8 * field).unwrap();
        host.write(address + offset, &value.to_be_bytes());
        assert!(!only(&host, code, words).fatal);
    }
}

#[test]
#[ignore = "needs clang and lld"]
fn a_bad_key_is_found_when_a_rule_leads_to_it_and_not_again() {
    let host = Host::new(seeded(0));
    let rig = Rig::new(&host, c"sample", Options::default());
    host.write(rig.rq_ring + 4, &[9; 4]);
    rig.run(&host);
    host.assert_no_findings();
    rig.receive(&host, 15, &[], None);
    only(&host, Code::BadKey, "WQE 0");
    feed(&host, 1);
    only(&host, Code::BadKey, "WQE 0");
}

#[test]
#[ignore = "needs clang and lld"]
fn a_consumer_index_is_checked_at_its_store() {
    let (host, _) = start(seeded(0), c"consume_too_much", true);
    feed(&host, 1);
    let finding = only(&host, Code::BadConsumerIndex, "index 2");
    assert_eq!(finding.backtrace[0].function.as_deref(), Some("consume"));
}

#[test]
#[ignore = "needs clang and lld"]
fn two_queues_must_not_share_a_ring() {
    let (host, rig) = start(seeded(0), c"sample", false);
    let attr = flexio_cq_attr {
        log_cq_depth: 2,
        element_type: FLEXIO_CQ_ELEMENT_TYPE_NON_DPA_CQ,
        uar_id: host.uar_id(),
        cq_ring_qmem: flexio_qmem {
            daddr: rig.rq_ring + 1024,
            ..Default::default()
        },
        cq_dbr_daddr: host.upload(&[0; 8]),
        ..Default::default()
    };
    crate::create!(
        host,
        flexio_cq_create(host.process, null_mut(), &attr),
        flexio_cq_destroy
    );
    only(
        &host,
        Code::BadQueueMemory,
        "overlaps the ring or the record of RQ",
    );
}

#[test]
#[ignore = "needs clang and lld"]
fn a_wild_index_reaches_no_neighbouring_block() {
    for seed in 0..3 {
        for offset in [-4096, -512, 512, 1024, 2048, 4096, 8192, 16_384] {
            let host = Host::new(seeded(seed));
            let blocks: Vec<_> = (0..64).map(|_| host.upload(&[1; 256])).collect();
            let stray = blocks[16].wrapping_add_signed(offset);
            assert_eq!(host.call(c"load_word", [stray, 0]), Err(-3), "{offset}");
            only(&host, Code::BadAccess, "a load");
        }
    }
}

#[test]
#[ignore = "needs clang and lld"]
fn a_stack_can_be_reached_only_where_it_has_a_frame() {
    let (host, rig) = start(seeded(0), c"show_stack", false);
    begin(&host);
    let local = host.read(rig.results).unwrap();
    assert_eq!(host.call(c"load_word", [local, 0]), Ok(7));
    host.assert_no_findings();

    for access in [c"load_word", c"store_word"] {
        let (host, rig) = start(seeded(0), c"show_stack", true);
        begin(&host);
        let local = host.read(rig.results).unwrap();
        assert_eq!(host.call(access, [local, 0]), Err(-3));
        only(&host, Code::BadAccess, "another thread's stack");
    }

    let host = Host::new(seeded(0));
    assert_eq!(host.call(c"store_below_frame", [0, 0]), Err(-3));
    only(&host, Code::BadAccess, "below the thread's stack pointer");

    let host = Host::new(seeded(0));
    let stale = host.call(c"address_of_local", [0, 0]).unwrap();
    assert_eq!(host.call(c"load_word", [stale, 0]), Err(-3));
    only(&host, Code::BadAccess, "a load");
}

#[test]
#[ignore = "needs clang and lld"]
fn one_cause_is_one_finding() {
    for seed in 0..3 {
        let (host, _) = start(seeded(seed), c"reflect_unfenced", false);
        assert_eq!(feed(&host, 300).len(), 300);
        let finding = only(&host, Code::UnfencedRead, "a CQE");
        assert_eq!(
            finding.notes[0].backtrace[0].function.as_deref(),
            Some("peek")
        );
    }

    let (host, _) = start(seeded(0), c"misplaced_struct", true);
    feed(&host, 1);
    let findings = host.simulator.findings();
    let lines = Vec::from_iter(findings.iter().map(|finding| finding.backtrace[0].line));
    assert_eq!(lines, [line_of("fields[0] = 1"), line_of("+ 129")]);
}
