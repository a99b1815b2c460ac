//! Several queue pairs on one thread and one CQ.

use dpa_host::rdma::{QueuePairConfig, Reliable};
use dpa_tests::seeded;
use test_programs::rdma::{op, source};

use super::script::{Cards, Do, SILENCE, Script, config, connect, on_cards, on_cards_with};

/// A script on each card, with a link for each pair of configs.
fn linked(cards: &Cards, first: &[QueuePairConfig], second: &[QueuePairConfig]) -> [Script; 2] {
    let ((a, first), (b, second)) = (cards.start::<Reliable>(0, first), cards.start(1, second));
    first
        .into_iter()
        .zip(second)
        .for_each(|(first, second)| drop(connect(first, second)));
    [a, b]
}

fn sorted(mut lines: Vec<String>) -> Vec<String> {
    lines.sort_by_key(|line| line.as_bytes()[0]);
    lines
}

#[test]
fn one_cq_serves_several_queue_pairs_in_both_directions() {
    on_cards(&[dpa_sim::Code::RemoteAccess], |cards| {
        let configs = [0, 0xab_cdef, 2].map(|index| config(|config| config.user_index = index));
        let [a, b] = linked(cards, &configs, &configs);
        b.post([Do::send("up").on(1)]);
        let lines = a.run([
            Do::send("x").on(2).tag(1),
            Do::send("y").tag(2),
            Do::read(Default::default(), 1).on(2).tag(3),
        ]);
        let failed = "2 failed: access refused by the peer (syndrome 0x13, vendor 0x88)";
        assert_eq!(
            sorted(lines),
            [
                "0 tag 2 done",
                "1 got `up` at index 0xabcdef",
                failed,
                "2 tag 1 done",
                "2 tag 3: access refused by the peer"
            ]
        );
        assert!(b.lines().contains(&"2 got `x` at index 0x2".into()));

        // The failure of one leaves the others working.
        assert_eq!(a.run([Do::send("").on(1).tag(4)]), ["1 tag 4 done"]);
    });
}

#[test]
fn a_message_is_written_onwards_from_its_buffer_and_waits_for_room() {
    for seed in 0..6 {
        on_cards_with(seeded(seed), &[], |cards| {
            let small = config(|config| {
                (config.send_depth, config.receive_depth, config.send_buffer) = (4, 4, 0)
            });
            let [a, b] = linked(
                cards,
                &[config(|_| ()), config(|config| config.receive_depth = 4)],
                &[small; 2],
            );
            // With no send buffers, the gateway cannot be copying. Its writes stall after four.
            b.post([Do::new(op::FORWARD, 1, 0).at(a.heap.remote())]);
            a.post(
                [Do::pause(true).on(1)]
                    .into_iter()
                    .chain(('a'..='z').map(|letter| Do::send(&format!("{letter}-")))),
            );
            assert_eq!(
                (a.lines(), a.heap_text(9)),
                (vec![], r"A-B-C-D-\x00".into())
            );

            assert_eq!(
                a.run([Do::pause(false).on(1)]),
                ["1 got a write of 2 with 0x0"; 26]
            );
            assert_eq!(
                a.heap_text(52),
                ('A'..='Z')
                    .map(|letter| format!("{letter}-"))
                    .collect::<String>()
            );
        });
    }
}

#[test]
fn a_region_stays_in_flight_until_every_queue_pair_is_done_with_it() {
    on_cards(&[], |cards| {
        let configs = [config(|config| config.receive_depth = 4); 2];
        let [a, b] = linked(cards, &configs, &configs);
        let (from_region, touch) = (
            Do::send("").using(source::HEAP, 1..2),
            Do::new(op::TOUCH, 0, 0),
        );
        b.post([Do::pause(true)]);
        assert_eq!(
            a.run(
                [from_region; 5]
                    .into_iter()
                    .chain([from_region.on(1).tag(1)])
            ),
            ["1 tag 1 done"]
        );
        assert_eq!(a.run([touch]), ["0 read Ok(()), wrote Err(InFlight)"]);
        assert_eq!(b.run([Do::pause(false)]).len(), 6);
        assert_eq!(a.run([touch]), ["0 read Ok(()), wrote Ok(())"]);
    });
}

#[test]
fn queue_pairs_share_a_receive_ring() {
    for seed in 0..4 {
        on_cards_with(seeded(seed), &[], |cards| {
            let shared = config(|config| (config.shares_receive, config.receive_depth) = (true, 4));
            let [a, b] = linked(
                cards,
                &[config(|config| config.receive_depth = 0); 3],
                &[shared, shared, config(|_| ())],
            );
            a.post((0..60).map(|number| Do::send(&number.to_string()).on(number % 3)));
            let expected = sorted(
                (0..60)
                    .map(|number| format!("{} got `{number}`", number % 3))
                    .collect(),
            );
            assert_eq!(sorted(b.lines()), expected);
            assert_eq!(
                b.run([Do::write(a.heap.remote(), "reply").on(1).tag(1)]),
                ["1 tag 1 done"]
            );

            // Four waiting messages of one take every buffer of the other, and none of the third.
            b.post([Do::pause(true)]);
            assert_eq!(a.run([Do::send(""); 4]), SILENCE);
            assert_eq!(
                a.run([Do::send("").on(1).tag(1), Do::send("").on(2).tag(2)]),
                ["2 tag 2 done"]
            );
            b.post([Do::pause(false)]);
            assert_eq!(a.lines(), ["1 tag 1 done"]);
        });
    }
}

#[test]
fn a_shared_ring_outlasts_the_failure_and_reset_of_a_member() {
    on_cards(&[], |cards| {
        let shared = config(|config| {
            (
                config.shares_receive,
                config.receive_depth,
                config.receive_buffer,
            ) = (true, 4, 4)
        });
        let ((a, first), (b, second)) = (
            cards.start::<Reliable>(0, &[config(|_| ()); 2]),
            cards.start(1, &[shared; 2]),
        );
        let mut links: Vec<_> = first
            .into_iter()
            .zip(second)
            .map(|(first, second)| connect(first, second))
            .collect();
        a.run([Do::send("too long")]);
        assert_eq!(
            b.lines(),
            ["0 failed: local length error (syndrome 0x01, vendor 0x68)"]
        );
        a.post([Do::send("").on(1); 9]);
        assert_eq!(b.lines(), ["1 got ``"; 9]);

        let [first, second] = links.remove(0).map(|link| link.reset().unwrap());
        connect(first, second);
        a.post([Do::send("back"); 9]);
        assert_eq!(b.lines(), ["0 got `back`"; 9]);
    });
}
