//! Each way in which a reliable link fails, and the way back.

use std::time::Duration;

use dpa_host::MemoryKey;
use dpa_host::rdma::{
    Access, Address, Endpoint, QueuePair, ReadyToSend, Region, Reliable, RemoteRegion, State,
};
use dpa_sim::{Code, Config};
use dpa_tests::seeded;
use test_programs::rdma::{op, source};

use super::script::{
    Cards, Do, REGION_BYTES, SILENCE, Script, bring_up, config, connect, on_cards, on_cards_with,
};

const FLUSHED: &str = "flushed after an earlier error";
const ONLY_FLUSHED: &str = "0 failed: flushed after an earlier error (syndrome 0x05, vendor 0xf9)";

/// Posts `steps`, of which the first has the fault, between two good requests. Checks that the one
/// before succeeds, and that the one after is flushed.
#[track_caller]
fn assert_fails(script: &Script, good: RemoteRegion, steps: &[Do], words: &str, codes: &str) {
    let (before, after) = (Do::write(good, "").tag(1), Do::write(good, "").tag(3));
    let lines = script.run([&[before, steps[0].tag(2)], &steps[1..], &[after]].concat());
    let failed = format!("0 failed: {words} (syndrome {codes})");
    let (states, completions): (Vec<_>, Vec<_>) = lines
        .into_iter()
        .partition(|line| line.starts_with("0 failed"));
    assert_eq!(states, [&*failed]);
    assert_eq!(
        completions,
        [
            "0 tag 1 done".into(),
            format!("0 tag 2: {words}"),
            format!("0 tag 3: {FLUSHED}")
        ]
    );
    assert_eq!(
        script.run([Do::send("")]),
        [failed.replace("failed:", "refused: the queue pair has failed:")]
    );
}

fn states(links: &[QueuePair<Reliable, ReadyToSend>; 2]) -> [State; 2] {
    links.each_ref().map(|link| link.state().unwrap())
}

#[test]
fn a_bad_key_range_or_right_fails_both_ends() {
    let limited =
        |cards: &Cards, access| Region::<u8>::zeroed(&cards.programs[1], 64, access).unwrap();
    for case in 0..8 {
        on_cards(&[Code::RemoteAccess], |cards| {
            let access = if case == 7 {
                Access::WRITE | Access::ATOMIC
            } else {
                Access::ALL
            };
            let ([a, b], links) =
                cards.link([config(|_| ()), config(|config| config.access = access)]);
            let [no_write, no_read, no_atomic] = [
                Access::READ | Access::ATOMIC,
                Access::WRITE | Access::ATOMIC,
                Access::READ | Access::WRITE,
            ]
            .map(|access| limited(cards, access));
            let heap = b.heap.remote();
            let step = [
                Do::write(RemoteRegion::new(heap.address, 0, MemoryKey(5)), "x"),
                Do::write(heap, "xy").offset(REGION_BYTES as u64 - 1),
                Do::read(b.host.remote(), 1).offset(REGION_BYTES as u64),
                // That key is of the other card.
                Do::write(a.heap.remote(), "x"),
                Do::write(no_write.remote(), "x"),
                Do::read(no_read.remote(), 1),
                Do::new(op::FETCH_ADD, 1, 0).at(no_atomic.remote()),
                Do::read(heap, 1),
            ][case];
            assert_fails(
                &a,
                heap,
                &[step],
                "access refused by the peer",
                "0x13, vendor 0x88",
            );
            assert_eq!(
                (b.lines(), states(&links)),
                (vec![ONLY_FLUSHED.into()], [State::Failed; 2])
            );
            assert!(
                [&b.heap, &no_write, &no_atomic].iter().all(|region| region
                    .to_vec()
                    .unwrap()
                    .iter()
                    .all(|&byte| byte == 0))
            );
        });
    }
}

#[test]
fn a_misaligned_atomic_is_an_invalid_request() {
    on_cards(&[], |cards| {
        let [a, b] = cards.scripts();
        let add = Do::new(op::FETCH_ADD, 1, 0).at(b.heap.remote()).offset(4);
        assert_fails(
            &a,
            b.heap.remote(),
            &[add],
            "invalid request at the peer",
            "0x12, vendor 0x8a",
        );
        assert_eq!(b.lines(), [ONLY_FLUSHED]);
    });
}

#[test]
fn a_send_larger_than_the_buffer_fails_both_ends() {
    on_cards(&[], |cards| {
        let ([a, b], links) = cards.link([config(|config| config.receive_buffer = 4); 2]);
        a.post([Do::send("fits")]);
        assert_eq!(b.lines(), ["0 got `fits`"]);
        assert_fails(
            &a,
            b.heap.remote(),
            &[Do::send("large")],
            "invalid request at the peer",
            "0x12, vendor 0x8a",
        );
        assert_eq!(
            b.lines(),
            ["0 failed: local length error (syndrome 0x01, vendor 0x68)"]
        );
        assert_eq!(states(&links), [State::Failed; 2]);
    });
}

#[test]
fn a_bad_receive_key_fails_both_ends_once_a_message_comes() {
    on_cards(&[Code::BadKey], |cards| {
        let ([a, b], links) = cards.link::<Reliable>(Default::default());
        let first_receive_wqe = links[1].send_ring().0 - 64 * 16;
        assert_eq!(
            b.run([Do::new(op::POKE, first_receive_wqe, 64 << 32 | 5)]),
            SILENCE
        );
        assert_fails(
            &a,
            b.heap.remote(),
            &[Do::send("x")],
            "operation failed at the peer",
            "0x14, vendor 0x89",
        );
        assert_eq!(
            b.lines(),
            ["0 failed: local protection error (syndrome 0x04, vendor 0x30)"]
        );
    });
}

#[test]
fn a_bad_local_key_or_a_malformed_wqe_fails_only_this_end() {
    // Each changes one word of the second WQE: its data segment's length and key, or its first.
    for (is_read, offset, word, finding, words, codes) in [
        (
            false,
            32,
            1 << 32 | 5,
            Code::BadKey,
            "local protection error",
            "0x04, vendor 0x53",
        ),
        (
            true,
            32,
            1 << 32 | 5,
            Code::BadKey,
            "local protection error",
            "0x04, vendor 0x32",
        ),
        (
            false,
            32,
            5,
            Code::BadWqe,
            "local length error",
            "0x01, vendor 0x68",
        ),
        (
            false,
            0,
            1 << 40 | 0x7f << 32 | 3,
            Code::BadWqe,
            "malformed work request",
            "0x02, vendor 0x68",
        ),
    ] {
        on_cards(&[finding], |cards| {
            let ([a, b], links) = cards.link(Default::default());
            let step = if is_read {
                Do::read(b.heap.remote(), 1)
            } else {
                Do::write(b.heap.remote(), "x")
            };
            let word = if offset == 0 {
                word | u64::from(links[0].number().0) << 8
            } else {
                word
            };
            let poke = Do::new(op::POKE, links[0].send_ring().0 + 64 + offset, word);
            assert_fails(&a, b.heap.remote(), &[step, poke], words, codes);
            assert_eq!(
                (b.lines(), states(&links)),
                (vec![], [State::Failed, State::ReadyToSend])
            );
        });
    }
}

#[test]
fn a_receiver_without_buffers_makes_the_sender_wait_for_ever() {
    on_cards(&[], |cards| {
        let ([a, b], _) = cards.link::<Reliable>([config(|config| config.receive_depth = 4); 2]);
        b.post([Do::pause(true)]);
        let steps = [
            Do::send("1"),
            Do::send("2"),
            Do::send("3"),
            Do::send("4").tag(4),
            Do::write(b.heap.remote(), "5").immediate(5).tag(5),
        ];
        assert_eq!(a.run(steps), ["0 tag 4 done"]);
        assert_eq!(
            (b.lines(), cards.sim.stats().rdma.receiver_not_ready),
            (vec![], 1)
        );

        assert_eq!(
            b.run([Do::pause(false)]),
            [
                "0 got `1`",
                "0 got `2`",
                "0 got `3`",
                "0 got `4`",
                "0 got a write of 1 with 0x5"
            ]
        );
        assert_eq!(a.lines(), ["0 tag 5 done"]);
    });
}

#[test]
fn limited_rnr_retries_run_out() {
    let mut settings = Config::default();
    settings.rnr_retries = 3;
    on_cards_with(settings, &[], |cards| {
        let ([a, b], links) = cards.link([config(|config| config.receive_depth = 4); 2]);
        b.post([Do::pause(true)]);
        assert_eq!(a.run([Do::send(""); 4]), SILENCE);
        assert_fails(
            &a,
            b.heap.remote(),
            &[Do::send("")],
            "receiver-not-ready retries used up",
            "0x16, vendor 0x87",
        );
        assert_eq!(
            (b.lines(), states(&links)),
            (vec![], [State::Failed, State::ReadyToSend])
        );
    });
}

const RETRIES: [&str; 3] = [
    "0 failed: transport retries used up (syndrome 0x15, vendor 0x81)",
    "0 tag 1: transport retries used up",
    "0 tag 2: flushed after an earlier error",
];

#[test]
fn a_peer_that_has_failed_or_gone_uses_up_the_retries() {
    for has_gone in [false, true] {
        on_cards(&[], |cards| {
            let ([a, b], links) = cards.link::<Reliable>([config(|config| config.retries = 2); 2]);
            if has_gone {
                drop((b, links));
            } else {
                links[1].fail().unwrap();
                assert_eq!(b.lines(), [ONLY_FLUSHED]);
            }
            // Three tries, 4.3 s apart.
            a.post([Do::send("").tag(1), Do::send("").tag(2)]);
            assert_eq!(a.lines_after(Duration::from_secs(12)), SILENCE);
            assert_eq!(a.lines_after(Duration::from_secs(1)), RETRIES);
        });
    }
}

#[test]
fn any_wrong_number_in_an_endpoint_leaves_the_peer_silent() {
    let mistakes: [fn(&mut Endpoint); 4] = [
        |peer| peer.queue.0 ^= 0x100,
        |peer| peer.psn += 1,
        |peer| {
            if let Address::Roce { mac, .. } = &mut peer.address {
                mac[3] ^= 1
            }
        },
        |peer| {
            if let Address::Roce { gid, .. } = &mut peer.address {
                *gid = (gid.to_bits() ^ 8).into()
            }
        },
    ];
    for mistake in mistakes {
        on_cards(&[], |cards| {
            let [(a, mut first), (b, mut second)] =
                [0, 1].map(|card| cards.start::<Reliable>(card, &[config(|_| ())]));
            let (mut wrong, right) = (first[0].endpoint(), second[0].endpoint());
            mistake(&mut wrong);
            bring_up(first.remove(0), &right);
            bring_up(second.remove(0), &wrong);
            assert_eq!(a.run([Do::send("").tag(1), Do::send("").tag(2)]), RETRIES);
            assert_eq!(b.lines(), SILENCE);
        });
    }
}

#[test]
fn a_failed_link_is_reset_and_used_again_while_its_threads_run() {
    for seed in 0..6 {
        on_cards_with(seeded(seed), &[Code::RemoteAccess], |cards| {
            let ([a, b], mut links) = cards.link::<Reliable>(
                [config(|config| (config.send_depth, config.receive_depth) = (8, 4)); 2],
            );
            for _ in 0..3 {
                a.post(["1", "2", "3", "4", "5"].map(Do::send));
                assert_eq!(b.lines().len(), 5);
                assert_fails(
                    &a,
                    b.heap.remote(),
                    &[Do::read(Default::default(), 1)],
                    "access refused by the peer",
                    "0x13, vendor 0x88",
                );
                assert_eq!(b.lines(), [ONLY_FLUSHED]);

                let [first, second] = links.map(|link| link.reset().unwrap());
                assert_eq!(first.state().unwrap(), State::Reset);
                assert_eq!(
                    a.run([Do::send("")]),
                    ["0 refused: the queue pair is not ready to send"]
                );
                links = connect(first, second);
                assert_eq!(b.run([Do::send("back").tag(7)]), ["0 tag 7 done"]);
                assert_eq!(a.lines(), ["0 got `back`"]);
            }
        });
    }
}

#[test]
fn a_reset_flushes_what_is_outstanding_and_keeps_what_has_arrived() {
    on_cards(&[], |cards| {
        let ([a, b], links) =
            cards.link::<Reliable>([config(|config| config.receive_depth = 4); 2]);
        b.post([Do::pause(true)]);
        let stuck = Do::send("").using(source::HEAP, 0..1).tag(5);
        assert_eq!(
            a.run(
                ["1", "2", "3", "4"]
                    .map(Do::send)
                    .into_iter()
                    .chain([stuck])
            ),
            SILENCE
        );

        let [first, second] = links.map(|link| link.reset().unwrap());
        assert_eq!(a.lines().last(), Some(&format!("0 tag 5: {FLUSHED}")));
        connect(first, second);
        assert_eq!(
            a.run([Do::new(op::TOUCH, 0, 0), Do::send("6")]),
            ["0 read Ok(()), wrote Ok(())"]
        );
        assert_eq!(
            b.run([Do::pause(false)]),
            [1, 2, 3, 4, 6].map(|number| format!("0 got `{number}`"))
        );
    });
}

/// There a raw doorbell needs no route, since the queue pairs are on the process's own function.
fn host_side() -> dpa_sim::Config {
    let mut config = dpa_sim::Config::default();
    config.side = dpa_sim::Side::Host;
    config
}

#[test]
fn a_doorbell_needs_its_record() {
    on_cards_with(host_side(), &[Code::StaleSendCounter], |cards| {
        let ([a, _b], [link, _]) = cards.link::<Reliable>(Default::default());
        let nop = Do::new(
            op::POKE,
            link.send_ring().0,
            u64::from(link.number().0) << 8 | 1,
        );
        assert_eq!(a.run([nop, Do::new(op::RING, 1, 0)]), SILENCE);
    });
}

#[test]
fn a_doorbell_before_the_last_state_is_fatal() {
    on_cards_with(host_side(), &[Code::QpNotReady], |cards| {
        let (a, _links) = cards.start::<Reliable>(0, &[config(|_| ())]);
        let outcome = a.try_post([Do::new(op::RING, 1, 0)]);
        assert!(
            outcome
                .and_then(|()| cards.programs[0].wait(Duration::from_secs(1)))
                .is_err()
        );
    });
}
