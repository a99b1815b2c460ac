//! With a rule allowed, the card forgives its breach, and counts it.

use std::ffi::CStr;
use std::time::Duration;

use dpa_sim::{Code, Config, Simulator};

use crate::rig::{Host, Options, Rig};
use crate::timely::{begin, delivered, feed, start};
use crate::{c, numbered, seeded};

fn allowing(seed: u64, codes: &[Code]) -> Config {
    let mut config = seeded(seed);
    config.allow = codes.to_vec();
    config
}

#[track_caller]
fn forgiven(host: &Host, code: Code) -> u64 {
    host.assert_no_findings();
    assert_eq!(host.status(), 0);
    host.simulator.stats().allowed[&code]
}

/// Drives a program from the host, and asserts any result that only a card that allows the mistake
/// would give.
type Script = fn(&Host, &Rig);

const ONE_FRAME: Script = |host, _| _ = feed(host, 1);
const ALL_FRAMES: Script = |host, _| {
    feed(host, 1000);
    assert_eq!(delivered(host), 1000);
};

const FORGIVEN: &[(Code, &CStr, Script)] = &[
    (Code::Misaligned, c"misplaced_struct", |host, _| {
        feed(host, 1);
        assert_eq!(forgiven(host, Code::Misaligned), 6);
    }),
    (Code::Uninitialised, c"send_new_heap", |host, _| {
        assert_eq!(feed(host, 1)[0][15..], [2, 0]);
    }),
    (Code::UnfencedDoorbell, c"unfenced_frame", |host, _| {
        assert_eq!(feed(host, 1)[0][13..], [2, 1]);
        assert_eq!(host.simulator.stats().total.doorbells, 1);
    }),
    (Code::UnfencedDoorbell, c"unfenced_host_frame", |host, _| {
        assert_eq!(feed(host, 1)[0][..2], [1, 0]);
    }),
    (Code::UnfencedRecord, c"sleep_unfenced", ALL_FRAMES),
    (Code::UnpublishedRecord, c"poll_for_ever", ALL_FRAMES),
    (
        Code::UnpublishedStore,
        c"unpublished_result",
        |host, rig| {
            feed(host, 1);
            assert_eq!(host.read(rig.results), Some(42));
        },
    ),
    (Code::UnfencedRead, c"unfenced_cqe", ONE_FRAME),
    (Code::UnfencedUnlock, c"unfenced_unlock", ONE_FRAME),
    (Code::ChangedInFlight, c"reuse_send_buffer", |host, _| {
        assert_eq!(feed(host, 1), [[2; 16]]);
    }),
    (Code::OutboxBusy, c"skip_busy_wait", ONE_FRAME),
    (Code::WindowUnfenced, c"unfenced_key", ONE_FRAME),
    (Code::WindowStale, c"cached_from_before", |host, rig| {
        feed(host, 1);
        rig.set_host_word(7);
        feed(host, 1);
        assert_eq!(host.read(rig.results), Some(7));
    }),
    (Code::WindowDirty, c"forget_write_back", |host, rig| {
        feed(host, 1);
        assert_eq!(rig.host_word(), 42);
    }),
    (Code::WindowLineShared, c"share_line", |host, rig| {
        begin(host);
        rig.set_host_word(5);
        host.write(rig.results, &[1]);
        host.wait(1000);
        assert_eq!(rig.host_word(), 5);
    }),
];

#[test]
#[ignore = "needs clang and lld"]
fn the_card_forgives_and_counts() {
    for &(code, program, script) in FORGIVEN {
        // On harsh hardware, some of these mistakes do not always show.
        let counts = (0..4).map(|seed| {
            let (host, rig) = start(allowing(seed, &[code]), program, true);
            script(&host, &rig);
            forgiven(&host, code)
        });
        assert_ne!(Vec::from_iter(counts)[0], 0, "{code}");
    }
}

#[test]
#[ignore = "needs clang and lld"]
fn a_reflector_with_no_fence_at_all_runs_once_each_rule_is_allowed() {
    let codes = [
        Code::UnfencedRead,
        Code::UnfencedDoorbell,
        Code::UnfencedRecord,
    ];
    for seed in 0..6 {
        let (host, _) = start(allowing(seed, &codes), c"reflect_unfenced", true);
        let frames = (0..500).map(|number| numbered(number, 64));
        assert!(feed(&host, 500).into_iter().eq(frames), "seed {seed}");
        assert_eq!(forgiven(&host, Code::UnfencedDoorbell), 500);
    }
    let (host, _) = start(allowing(0, &codes[..1]), c"reflect_unfenced", true);
    feed(&host, 1);
    assert_eq!(host.simulator.findings()[0].code, Code::UnfencedDoorbell);
}

#[test]
#[ignore = "needs clang and lld"]
fn an_early_event_is_kept() {
    let host = Host::new(allowing(0, &[Code::EventBeforeRun]));
    let rig = Rig::new(&host, c"count_activations", Options::default());
    rig.receive(&host, 15, &[], None);
    feed(&host, 1);
    rig.run(&host);
    host.wait(1000);
    assert_eq!(host.read(rig.results), Some(1));
    assert_eq!(forgiven(&host, Code::EventBeforeRun), 1);
}

#[test]
#[ignore = "needs clang and lld"]
fn what_a_card_itself_refuses_stays_a_finding() {
    for ignores_overrun in [true, false] {
        let host = Host::new(allowing(0, &[Code::CqOverrun]));
        let options = Options {
            faulty: true,
            ignores_overrun,
            ..Options::default()
        };
        Rig::start(&host, c"forget_consumer_index", options);
        feed(&host, 300);
        match ignores_overrun {
            true => assert_eq!(forgiven(&host, Code::CqOverrun), 300 - 128),
            false => assert!(host.simulator.findings()[0].fatal),
        }
    }

    let (host, rig) = start(allowing(0, &[Code::StillInUse]), c"sample", false);
    assert_eq!(c!(host, flexio_cq_destroy(rig.rx_cq)), -1);
    assert_eq!(host.simulator.findings()[0].code, Code::StillInUse);
}

#[test]
#[ignore = "needs clang and lld"]
fn a_thread_outlives_a_watchdog_that_is_allowed_or_off() {
    let limit = Duration::from_millis(5);
    for (allow, watchdog, dies, count) in [
        (&[][..], limit, true, None),
        (&[Code::Watchdog], limit, false, Some(1)),
        (&[], Duration::MAX, false, None),
    ] {
        let mut config = allowing(0, allow);
        config.watchdog = watchdog;
        let (host, _) = start(config, c"poll_for_ever", false);
        begin(&host);
        host.wait(20_000);
        feed(&host, 300);
        assert_eq!((host.status() != 0, delivered(&host) == 301), (dies, !dies));
        let allowed = host.simulator.stats().allowed;
        assert_eq!(allowed.get(&Code::Watchdog).copied(), count);
    }
}

#[test]
fn a_code_that_cannot_be_allowed_is_refused_by_name() {
    let error = Simulator::new(allowing(0, &[Code::Misaligned, Code::BadAccess])).unwrap_err();
    assert!(
        error
            .to_string()
            .starts_with("`bad-access` cannot be forgiven")
    );
    let error = Config::parse_allow("misalined").unwrap_err().to_string();
    assert!(
        error.starts_with("`misalined` is no finding's code"),
        "{error}"
    );
    assert!(error.contains("misaligned, "), "{error}");
    for text in ["0", "-1", "nan", "1e30", "12s", ""] {
        assert!(Config::parse_watchdog(text).is_err(), "{text}");
    }
}

#[test]
fn the_manual_weighs_the_evidence_for_each_finding() {
    let manual = include_str!("../../../docs/findings.md");
    let (_, section) = manual.split_once("## Evidence").unwrap();
    let (section, _) = section.split_once("\n## ").unwrap();
    let missing = Code::ALL
        .iter()
        .filter(|code| !section.contains(&format!("`{code}`")));
    assert_eq!(Vec::from_iter(missing), [&Code::Watchdog; 0]);
}

#[test]
#[ignore = "needs clang and lld"]
fn a_key_that_was_forgiven_for_going_early_still_fails_its_frame() {
    let (host, rig) = start(allowing(0, &[Code::StillInUse]), c"sample", false);
    let (block, key) = crate::timely::post_own_buffer(&host, &rig, 2048);
    assert_eq!(c!(host, flexio_device_mkey_destroy(key)), 0);
    assert_eq!(forgiven(&host, Code::StillInUse), 1);
    feed(&host, 1);
    assert_eq!(host.simulator.findings()[0].code, Code::BadKey);
    assert_eq!(c!(host, flexio_buf_dev_free(host.process, block)), 0);
}

#[test]
fn the_manual_says_what_each_allowance_does() {
    let manual = include_str!("../../../docs/findings.md");
    let (_, section) = manual.split_once("## Allowing a finding").unwrap();
    let rows = section.lines().take_while(|line| !line.starts_with("## "));
    let codes = String::from_iter(rows.filter_map(|row| row.split('|').nth(1)));
    for code in Code::ALL {
        assert_eq!(
            codes.contains(&format!("`{code}`")),
            code.can_be_allowed(),
            "{code}"
        );
    }
}
