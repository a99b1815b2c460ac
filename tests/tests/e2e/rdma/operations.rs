//! Each operation of a reliable queue pair.

use dpa_host::rdma::Reliable;
use dpa_tests::seeded;
use test_programs::rdma::{flag, op, source};

use super::script::{Do, REGION_BYTES, SILENCE, config, on_cards, on_cards_with};

#[test]
fn sends_arrive_with_their_immediates_and_may_be_empty() {
    for seed in 0..4 {
        on_cards_with(seeded(seed), &[], |cards| {
            let [a, b] = cards.scripts();
            let sends = [
                Do::send("plain"),
                Do::send("both").immediate(0x0102_0304),
                Do::send(""),
                Do::send("").immediate(0),
                Do::send("").inline(),
            ];
            assert_eq!(a.run(sends), SILENCE);
            assert_eq!(
                b.lines(),
                [
                    "0 got `plain`",
                    "0 got `both` with 0x1020304",
                    "0 got ``",
                    "0 got `` with 0x0",
                    "0 got ``"
                ]
            );
        });
    }
}

#[test]
fn inline_data_of_every_length_arrives() {
    on_cards(&[], |cards| {
        let [a, b] = cards.scripts();
        let text: String = ('a'..='z').cycle().take(189).collect();
        for len in 0..=188 {
            assert_eq!(a.run([Do::send(&text[..len]).inline()]), SILENCE);
            assert_eq!(b.lines(), [format!("0 got `{}`", &text[..len])]);
        }
        let too_long = [
            Do::send(&text).inline(),
            Do::send("").using(source::COPY, 0..1025),
            Do::read(b.heap.remote(), 1025),
        ];
        assert_eq!(
            a.run(too_long),
            ["0 refused: the request is too long for the send ring"; 3]
        );
    });
}

#[test]
fn a_send_gathers_from_every_kind_of_memory() {
    on_cards(&[], |cards| {
        let [a, b] = cards.scripts();
        a.heap.write(0, b"heap:a.b.c.d.e.f.g.h.i.j").unwrap();
        a.host.buffer().write(0, b"HOST").unwrap();
        a.post([
            Do::send("copy").using(source::GATHER, 1..4),
            Do::send("").using(source::TWELVE, 0..0),
            Do::send("").using(source::GATHER, 2..2),
        ]);
        assert_eq!(
            b.lines(),
            ["0 got `opyeapOSTayl`", "0 got `ha:.........`", "0 got ``"]
        );
    });
}

#[test]
fn writes_reach_heap_and_host_and_only_an_immediate_tells_the_peer() {
    on_cards(&[], |cards| {
        let [a, b] = cards.scripts();
        a.post([
            Do::write(b.heap.remote(), "quiet"),
            Do::write(b.host.remote(), "host").offset(3).inline(),
        ]);
        assert_eq!(b.lines(), SILENCE);
        assert_eq!(b.heap_text(6), r"quiet\x00");
        assert_eq!(b.host.buffer().to_vec()[2..8], *b"\0host\0");

        // A write of nothing needs no key.
        a.post([
            Do::write(b.heap.remote(), "loud").immediate(7),
            Do::write(Default::default(), "").immediate(8),
        ]);
        assert_eq!(
            b.lines(),
            ["0 got a write of 4 with 0x7", "0 got a write of 0 with 0x8"]
        );
        assert_eq!(b.heap_text(5), "loudt");
    });
}

#[test]
fn whole_regions_move_without_a_copy_in_both_directions() {
    on_cards(&[], |cards| {
        let [a, b] = cards.scripts();
        let (bytes, all) = (
            dpa_tests::numbered_frame(1, REGION_BYTES),
            0..REGION_BYTES as u64,
        );
        a.host.buffer().write(0, &bytes).unwrap();
        let steps = [
            Do::write(b.heap.remote(), "").using(source::HOST, all.clone()),
            Do::read(b.heap.remote(), 0).using(source::HEAP, all),
        ];
        assert_eq!(a.run(steps), SILENCE);
        assert_eq!(a.heap.to_vec().unwrap(), bytes);
    });
}

#[test]
fn reads_come_with_their_completions() {
    on_cards(&[], |cards| {
        let [a, b] = cards.scripts();
        b.heap.write(0, b"on the card").unwrap();
        b.host.buffer().write(0, b"on the host").unwrap();
        let reads = [
            Do::read(b.heap.remote(), 4).offset(7),
            Do::read(b.host.remote(), 11).tag(9),
            Do::read(b.host.remote(), 0).tag(3),
        ];
        assert_eq!(
            a.run(reads),
            [
                "0 tag 0 read `card`",
                "0 tag 9 read `on the host`",
                "0 tag 3 done"
            ]
        );
        assert_eq!(b.lines(), SILENCE);
    });
}

#[test]
fn atomics_change_the_target_and_return_what_was_there() {
    on_cards(&[], |cards| {
        let [a, b] = cards.scripts();
        for region in [b.heap.remote(), b.host.remote()] {
            let steps = [
                (op::FETCH_ADD, 0x1ff, 0),
                (op::FETCH_ADD, 1, 0),
                (op::COMPARE_SWAP, 7, 1),
                (op::COMPARE_SWAP, 0x200, 0x0102),
            ];
            let lines = a.run(
                steps.map(|(op, first, second)| Do::new(op, first, second).at(region).offset(8)),
            );
            assert_eq!(
                lines,
                ["0x0", "0x1ff", "0x200", "0x200"].map(|found| format!("0 tag 0 found {found}"))
            );
        }
        assert_eq!(b.heap.to_vec().unwrap()[8..16], 0x0102u64.to_le_bytes());
        assert_eq!(b.host.buffer().to_vec()[8..16], 0x0102u64.to_le_bytes());
    });
}

#[test]
fn only_tagged_requests_are_reported_and_a_batch_has_one_doorbell() {
    on_cards(&[], |cards| {
        let [a, b] = cards.scripts();
        let before = cards.sim.stats();
        assert_eq!(a.run([]), SILENCE);
        let waking = cards.sim.stats();
        let steps = (1..=20).map(|number| {
            Do::write(b.heap.remote(), "x").tag(if number % 8 == 0 { number } else { 0 })
        });
        assert_eq!(a.run(steps), ["0 tag 8 done", "0 tag 16 done"]);

        let after = cards.sim.stats();
        assert_eq!((after.rdma.requests, after.rdma.bytes), (20, 20));
        assert_eq!(
            after.threads[0].work.doorbells - waking.threads[0].work.doorbells,
            1
        );
        // The two that are tagged, and the last.
        assert_eq!(
            (after.completions - waking.completions) - (waking.completions - before.completions),
            3
        );
    });
}

#[test]
fn only_a_fence_makes_a_request_wait_for_an_earlier_read() {
    on_cards(&[], |cards| {
        let [a, b] = cards.scripts();
        b.heap.write(0, b"new").unwrap();
        for (flag, sent) in [(0, "0 got `old`"), (flag::FENCED, "0 got `new`")] {
            a.heap.write(0, b"old").unwrap();
            a.post([
                Do::read(b.heap.remote(), 0).using(source::HEAP, 0..3),
                Do::send("").using(source::HEAP, 0..3).flag(flag),
            ]);
            assert_eq!(b.lines(), [sent]);
        }
    });
}

#[test]
fn a_region_in_flight_cannot_be_touched() {
    for place in [source::HEAP, source::HOST] {
        on_cards(&[], |cards| {
            let [a, b] = cards.scripts();
            let touch = Do::new(op::TOUCH, 0, 0).using(place, 0..0);
            assert_eq!(
                a.run([Do::send("").using(place, 8..9), touch]),
                ["0 read Ok(()), wrote Err(InFlight)"]
            );
            assert_eq!(
                a.run([Do::read(b.heap.remote(), 0).using(place, 8..9), touch]),
                ["0 read Err(InFlight), wrote Err(InFlight)"]
            );
            assert_eq!(
                a.run([touch, Do::send("").using(place, 0..1)]),
                ["0 read Ok(()), wrote Ok(())"]
            );
            assert_eq!(b.lines(), [r"0 got `\x00`", "0 got `!`"]);
        });
    }
}

#[test]
fn a_full_ring_refuses_and_loses_nothing() {
    on_cards(&[], |cards| {
        let ([a, b], _) = cards.link::<Reliable>([config(|config| config.send_depth = 4); 2]);
        assert_eq!(
            a.run(["1", "2", "3", "4", "5"].map(Do::send)),
            ["0 refused: the send ring is full"]
        );
        assert_eq!(a.run([Do::send("6")]), SILENCE);
        assert_eq!(
            b.lines(),
            [1, 2, 3, 4, 6].map(|number| format!("0 got `{number}`"))
        );
    });
}
