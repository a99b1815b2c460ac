//! What harsh seeds do, and the gentle one does not.

use dpa_sim::Code;
use flexio_sys::*;

use crate::rig::{Host, Options, Rig};
use crate::{c, numbered, seeded};

#[track_caller]
fn assert_only_harsh(happens: impl Fn(&Host) -> bool) {
    assert!(!happens(&Host::new(seeded(0))));
    assert!((1..30).any(|seed| happens(&Host::new(seeded(seed)))));
}

fn feed(host: &Host, frames: u32) {
    host.exchange(0, (0..frames).map(|number| numbered(number, 64)));
}

#[test]
#[ignore = "needs clang and lld"]
fn frames_arrive_between_poll_and_arm_and_the_outbox_is_busy() {
    for result in [0, 8] {
        assert_only_harsh(|host| {
            let rig = Rig::start(host, c"watch_the_gap", Options::default());
            feed(host, 2000);
            host.assert_no_findings();
            host.read(rig.results + result) != Some(0)
        });
    }
}

#[test]
#[ignore = "needs clang and lld"]
fn a_frame_lands_on_a_buffer_that_was_posted_before_its_send_completed() {
    let options = Options {
        log_depth: 2,
        ..Options::default()
    };
    assert_only_harsh(|host| {
        Rig::start(
            host,
            c"repost_early",
            Options {
                faulty: true,
                ..options
            },
        );
        feed(host, 200);
        host.simulator
            .findings()
            .iter()
            .any(|finding| finding.code == Code::ChangedInFlight)
    });
    for seed in 0..10 {
        let host = Host::new(seeded(seed));
        Rig::start(&host, c"repost_early", options);
        feed(&host, 50);
        host.assert_no_findings();
    }
}

#[test]
#[ignore = "needs clang and lld"]
fn identifiers_and_counters_start_near_their_ends() {
    assert_only_harsh(|host| Rig::new(host, c"sample", Options::default()).sq_number > 0xff_ff00);
    assert_only_harsh(|host| host.call(c"cycles", [0, 0]).unwrap() > 0xfff0_0000);
}

#[test]
#[ignore = "needs clang and lld"]
fn a_copy_of_two_lines_is_not_atomic() {
    assert_only_harsh(|host| {
        let (address, handler) = (
            host.upload(&[0; 128]),
            host.handler(c"count_in_two_lines", flexio_affinity::default()),
        );
        assert_eq!(c!(host, flexio_event_handler_run(handler, address)), 0);
        host.call(
            c"activate",
            [
                c!(host, flexio_event_handler_get_activation_id(handler)).into(),
                0,
            ],
        )
        .unwrap();
        host.wait(1000);
        let words: [u64; 9] = host.read_words(address).unwrap();
        assert!(words[0] > 0);
        words[0] != words[8]
    });
}

#[test]
#[ignore = "needs clang and lld"]
fn the_wire_is_not_drained_while_a_thread_works_on_what_it_consumed() {
    for seed in 0..6 {
        let host = Host::new(seeded(seed));
        Rig::start(&host, c"send_late", Options::default());
        assert_eq!(host.exchange(0, [numbered(1, 64)]), [numbered(1, 64)]);
    }
}
