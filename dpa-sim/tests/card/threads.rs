//! Calls, many threads, and the end of a process.

use std::ffi::CString;
use std::process::Command;

use dpa_sim::Config;
use flexio_sys::*;

use crate::image::image;
use crate::rig::{Host, Options, Rig};
use crate::{c, numbered, seeded};

/// Runs `count_under_lock` on one thread for each affinity, and gives the two counters.
fn count_together(host: &Host, affinities: impl Iterator<Item = flexio_affinity>) -> [u64; 2] {
    let shared = host.upload(&[0; 24]);
    let handlers: Vec<_> = affinities
        .map(|affinity| host.handler(c"count_under_lock", affinity))
        .collect();
    for &handler in &handlers {
        assert_eq!(c!(host, flexio_event_handler_run(handler, shared)), 0);
    }
    host.wait(1000);
    assert_eq!(
        host.simulator.stats().total.activations,
        0,
        "running a handler wakes nobody"
    );
    for handler in handlers {
        host.call(
            c"activate",
            [
                c!(host, flexio_event_handler_get_activation_id(handler)).into(),
                0,
            ],
        )
        .unwrap();
    }
    host.wait(10_000_000);
    let [locked, unlocked] = [8, 16].map(|offset| host.read(shared + offset).unwrap());
    // The second counter has no lock.
    let findings = host.simulator.findings();
    assert!(
        findings
            .iter()
            .all(|finding| finding.code == dpa_sim::Code::LostUpdate),
        "{findings:#?}"
    );
    assert_eq!(findings.len(), usize::from(unlocked < locked));
    [locked, unlocked]
}

#[test]
#[ignore = "needs clang and lld"]
fn harsh_seeds_interleave_threads_and_a_lock_still_holds() {
    let totals = (1..12).map(|seed| {
        count_together(
            &Host::new(seeded(seed)),
            [flexio_affinity::default(); 8].into_iter(),
        )
    });
    let totals: Vec<_> = totals.collect();
    assert!(
        totals.iter().all(|&[locked, _]| locked == 1600),
        "{totals:?}"
    );
    assert!(
        totals.iter().any(|&[_, unlocked]| unlocked < 1600),
        "{totals:?}"
    );
}

#[test]
#[ignore = "needs clang and lld"]
fn threads_keep_to_their_units_and_take_turns_on_one() {
    let mut config = seeded(3);
    config.unit_groups.insert(9, vec![5]);
    let host = Host::new(config);
    let (strict, group) = (
        flexio_affinity {
            r#type: FLEXIO_AFFINITY_STRICT,
            id: 5,
        },
        flexio_affinity {
            r#type: FLEXIO_AFFINITY_GROUP,
            id: 9,
        },
    );
    assert_eq!(
        count_together(&host, [strict, group].into_iter().cycle().take(200)),
        [40_000; 2]
    );
    assert!(
        host.simulator
            .stats()
            .threads
            .iter()
            .all(|thread| thread.unit == Some(5))
    );

    for affinity in [
        flexio_affinity { id: 190, ..strict },
        flexio_affinity { id: 8, ..group },
    ] {
        let mut attr = flexio_event_handler_attr {
            host_stub_func: host.key(c"sample"),
            affinity,
            ..Default::default()
        };
        assert_eq!(
            c!(
                host,
                flexio_event_handler_create(host.process, &mut attr, &mut std::ptr::null_mut())
            ),
            -1
        );
    }
}

#[test]
#[ignore = "needs clang and lld"]
fn copying_padding_is_no_finding() {
    let host = Host::new(Config::default());
    let rig = Rig::start(&host, c"copy_padding", Options::default());
    host.exchange(0, [numbered(0, 64)]);
    assert_eq!(host.read(rig.results), Some(1));
    host.assert_no_findings();
}

#[test]
#[ignore = "needs clang and lld"]
fn an_error_runs_the_error_handler_and_a_clean_end_does_not() {
    for (status, mark) in [(0x99, 0xdead), (0x40, 0)] {
        let host = Host::new(Config::default());
        let set = || {
            c!(
                host,
                flexio_process_error_handler_set(host.process, host.key(c"error_handler"))
            )
        };
        assert_eq!(set(), 0);
        let rig = Rig::start(&host, c"sample", Options::default());
        assert_eq!(set(), -1, "a thread exists");
        let mut alarm = libc::pollfd {
            fd: c!(host, flexio_err_handler_fd(host.process)),
            events: libc::POLLIN,
            revents: 0,
        };
        // SAFETY: one valid entry.
        let mut is_readable = || unsafe { libc::poll(&mut alarm, 1, 0) } == 1;

        assert_eq!(host.call(c"remember", [rig.address, 0]), Ok(0));
        assert_eq!((host.status(), host.wait(10), is_readable()), (0, 0, false));
        assert_eq!(host.call(c"end_process", [status, 0]), Err(-3));
        assert_eq!(
            (host.status(), host.wait(10), is_readable()),
            (status as i32, 1, true)
        );
        assert_eq!(rig.host_word(), mark);
        host.assert_no_findings();
    }
}

#[test]
#[ignore = "needs clang, lld and gdb-multiarch"]
fn a_core_dump_opens_in_gdb() {
    let host = Host::new(Config::default());
    Rig::start(
        &host,
        c"past_allocation",
        Options {
            faulty: true,
            ..Options::default()
        },
    );
    let directory = tempfile::tempdir().unwrap();
    let stem = CString::new(directory.path().join("dump").to_str().unwrap()).unwrap();
    assert_eq!(
        c!(host, flexio_coredump_create(host.process, stem.as_ptr())),
        -1,
        "it is still alive"
    );
    host.exchange(0, [numbered(0, 64)]);
    assert_eq!(
        c!(host, flexio_coredump_create(host.process, stem.as_ptr())),
        0
    );
    assert_eq!(c!(host, flexio_crash_data(host.process, stem.as_ptr())), 0);

    let file = |suffix| {
        directory
            .path()
            .join(format!("dump.{}.{suffix}", std::process::id()))
    };
    assert!(
        std::fs::read_to_string(file("crash"))
            .unwrap()
            .contains("in poke at ")
    );
    std::fs::write(file("elf"), image()).unwrap();
    let gdb = Command::new("gdb-multiarch")
        .args([
            "-batch",
            "-nx",
            "-ex",
            "backtrace",
            "-ex",
            "print data_is_never_empty",
        ])
        .args([file("elf"), file("core")])
        .output()
        .expect("gdb-multiarch is needed");
    let text = String::from_utf8_lossy(&gdb.stdout) + String::from_utf8_lossy(&gdb.stderr);
    assert!(
        text.contains("in poke (")
            && text.contains("in past_allocation (")
            && text.contains("$1 = 1"),
        "{text}"
    );
}
