//! Compressed completions, from the NIC and from literal bytes.

use std::sync::atomic::AtomicU64;

use dpa_abi::zerocopy::FromZeros;
use dpa_host::{
    CompletionQueue, CqConfig, Error, HostBuffer, ReceiveQueue, SendQueue, SharedSlice,
};
use test_programs::packets::{ABSENT, Entry, RawQueues, Seen};

use super::frames::*;
use super::*;

#[test]
fn every_format_gives_the_same_300_000_frames_as_none() {
    let frames = traffic(300_000);
    let expected = reflected(&frames);
    for compression in [None].into_iter().chain(FORMATS.map(Some)) {
        let rig = Rig::new("reflector");
        let _thread = rig.serve("reflector", &port(|p| p.compression = compression));
        assert_same(&rig.exchange(&frames), &expected);
        let minis = rig.sim.stats().mini_cqes;
        let plausible = compression.map_or(0..1, |_| 200_000..300_000);
        assert!(plausible.contains(&minis), "{compression:?}: {minis} minis");
    }
}

/// A CQ is twice as deep as its ring, so 20,000 frames are at least 600 laps.
#[test]
fn arrays_cross_the_end_of_small_rings_while_the_validity_count_wraps() {
    let frames = traffic(20_000);
    let expected = reflected(&frames);
    for (seed, format) in (0..).zip(FORMATS) {
        for (depth, budget) in [(4, 256), (8, 1), (16, 5)] {
            let rig = Rig::with("reflector", seeded(seed));
            let config = port(|p| (p.depth, p.compression) = (depth, Some(format)));
            let thread = rig
                .thread_with_budget("reflector", budget)
                .port("port", &config);
            let _thread = take_everything(thread.unwrap().start().unwrap());
            assert_same(&rig.exchange(&frames), &expected);
            assert!(rig.sim.stats().mini_cqes > 10_000);
        }
    }
}

/// 70,000 frames also wrap the 16-bit WQE counter, which a mini takes from its title.
#[test]
fn queues_made_by_hand_work_with_and_without_compression() {
    let frames = traffic(70_000);
    for (seed, compression, budget) in [
        (0, None, 256),
        (1, Some(MiniFormat::Hash), 3),
        (2, Some(MiniFormat::FlowTag), 256),
    ] {
        let rig = Rig::with("packet_completions", seeded(seed));
        let thread = rig.thread_with_budget("raw_echo", budget);
        let cq = |compression| {
            let mut config = CqConfig::new(32, Some(thread.event_handler()));
            config.compression = compression;
            CompletionQueue::new(rig.program.process(), &config).unwrap()
        };
        let (received, sent, config) = (cq(compression), cq(None), ring(16));
        let rq = ReceiveQueue::new(&received, &config).unwrap();
        let sq = SendQueue::new(&sent, &config).unwrap();
        let queues = RawQueues {
            receive_record: rq.record(),
            send_ring: sq.ring(),
            first_buffer: rq.buffers().address(0),
            stride: rq.buffers().stride() as u64,
            depth: 16,
            key: rq.buffers().key(),
            send_queue: sq.number(),
            receive_cq: received.number(),
        };
        let thread = thread
            .bind("received", &received)
            .unwrap()
            .bind("sent", &sent)
            .unwrap();
        let _thread = thread.bind("queues", &queues).unwrap().start().unwrap();
        rq.steer(&Match::all()).unwrap();
        assert_same(&rig.exchange(&frames), &frames);
        assert_eq!(rig.sim.stats().mini_cqes > 35_000, compression.is_some());
    }
}

fn entry(slot: u64, fields: &[(usize, &[u8])]) -> Entry {
    let mut bytes = [0; 64];
    for (offset, field) in fields {
        bytes[*offset..][..field.len()].copy_from_slice(field);
    }
    Entry { slot, bytes }
}

/// A good UDP frame of 100 bytes over IPv4, as the NIC's `counter`-th completion in a ring of 8.
fn title(counter: u16) -> (Entry, Seen) {
    let lap = (counter / 8) as u8;
    let fields: [(usize, &[u8]); 8] = [
        (12, &[0xde, 0xad, 0xbe, 0xef]),
        (20, &[0xfb, 0xcc]),
        (28, &[0x07, 0x29, 0x00, 0x05]),
        (44, &[0, 0, 0, 100]),
        (48, &[0, 0, 0, 1, 0, 0, 0, 2]),
        (56, &[0, 0x77, 0x88, 0x99]),
        (60, &counter.to_be_bytes()),
        (62, &[lap, 0x20 | lap & 1]),
    ];
    let seen = Seen {
        len: 100,
        wqe_counter: counter.into(),
        compressed: 0,
        checks: 7,
        l3: 2,
        l4: 2,
        fragment: 0,
        hash: 0xdead_beef,
        checksum: 0xfbcc,
        flow_tag: 0x77_8899,
        stripped_vlan: 5,
        timestamp: 0x1_0000_0002,
    };
    (entry((counter % 8).into(), &fields), seen)
}

/// One mini of `0x500 + low` bytes.
fn mini(format: MiniFormat, counter: u16, low: u8) -> ([u8; 8], Seen) {
    let bare = Seen {
        len: 0x500 + u64::from(low),
        wqe_counter: counter.into(),
        compressed: 1,
        checks: ABSENT,
        l3: ABSENT,
        l4: ABSENT,
        fragment: ABSENT,
        hash: ABSENT,
        checksum: ABSENT,
        flow_tag: ABSENT,
        stripped_vlan: ABSENT,
        timestamp: ABSENT,
    };
    match format {
        MiniFormat::Hash => (
            [0x12, 0x34, 0x56, 0x78, 0, 0, 5, low],
            Seen {
                hash: 0x1234_5678,
                ..bare
            },
        ),
        MiniFormat::Checksum => (
            [0x12, 0x34, 0, 0, 0, 0, 5, low],
            Seen {
                checksum: 0x1234,
                ..bare
            },
        ),
        MiniFormat::FlowTag => (
            [0x12, 0x34, 0, 9, 0xab, 0, 5, low],
            Seen {
                flow_tag: 0xab_1234,
                ..bare
            },
        ),
        MiniFormat::ChecksumStride => (
            [0x12, 0x34, 0, 9, 0, 0, 5, low],
            Seen {
                checksum: 0x1234,
                ..bare
            },
        ),
        _ => (
            [0x94, 0xff, 0, 9, 0, 0, 5, low],
            Seen {
                l3: 1,
                l4: 1,
                fragment: 1,
                ..bare
            },
        ),
    }
}

/// The entries that a NIC would write for `shape`, in which 0 is a plain entry and any other
/// number an array of that many, and the completions that they stand for.
fn script(format: MiniFormat, shape: &[u8]) -> (Vec<Entry>, Vec<Seen>) {
    let (mut entries, mut completions) = (Vec::new(), Vec::new());
    for &count in shape {
        let counter = completions.len() as u16;
        if count == 0 {
            let (entry, seen) = title(counter);
            entries.push(entry);
            completions.push(seen);
        } else {
            let (minis, seen): (Vec<_>, Vec<_>) = (0..count)
                .map(|i| mini(format, counter + u16::from(i), i))
                .unzip();
            let tail = [(counter / 8) as u8, (count - 1) << 4 | 0x0c];
            entries.push(entry(
                (counter % 8).into(),
                &[(0, minis.as_flattened()), (62, &tail)],
            ));
            completions.extend(seen);
        }
    }
    (entries, completions)
}

/// Asserts that both kinds of queue, with a CQ of 8, make `completions` of `entries` and no more.
fn assert_replays(format: MiniFormat, entries: &[Entry], completions: &[Seen]) {
    let begin = |handler| {
        let rig = Rig::new("packet_completions");
        let reports =
            HostBuffer::<Seen>::zeroed(rig.program.process(), completions.len() + 1).unwrap();
        let script = SharedSlice::<Entry>::from_slice(&rig.program, entries).unwrap();
        let thread = rig
            .thread_with_budget(handler, 10_000)
            .bind("script", &script)
            .unwrap();
        (thread.bind("reports", &reports).unwrap(), reports, rig)
    };
    let check = |reports: HostBuffer<Seen>, view: fn(&Seen) -> Seen| {
        let expected = completions.iter().map(view).chain([Seen::new_zeroed()]);
        for (index, (found, expected)) in reports.to_vec().into_iter().zip(expected).enumerate() {
            assert_eq!(found, expected, "{format:?}, completion {index}");
        }
    };

    let (thread, reports, rig) = begin("replay_to_a_completion_queue");
    let mut config = CqConfig::new(8, Some(thread.event_handler()));
    config.compression = Some(format);
    let cq = CompletionQueue::new(rig.program.process(), &config).unwrap();
    let thread = thread
        .bind("cq", &cq)
        .unwrap()
        .bind("ring", &cq.ring().0)
        .unwrap();
    thread.start().unwrap().join(SECOND).unwrap();
    // The handler consumes entries that it has forged, and the NIC knows of none.
    let mut codes = Vec::from_iter(rig.sim.findings().iter().map(|it| it.code));
    codes.dedup();
    assert_eq!(codes, [dpa_sim::Code::BadConsumerIndex]);
    check(reports, |seen| *seen);

    let (thread, reports, rig) = begin("replay_to_a_receive_queue");
    let ring = SharedSlice::<AtomicU64>::zeroed(&rig.program, 1).unwrap();
    let config = port(|p| (p.depth, p.compression) = (4, Some(format)));
    let thread = thread
        .bind("ring", &ring)
        .unwrap()
        .port("port", &config)
        .unwrap()
        .start()
        .unwrap();
    let cq = thread.receive_queue("port").unwrap().completion_queue();
    let outcome = (ring.set(0, cq.ring().0))
        .and_then(|()| thread.waker().wake())
        .and_then(|()| thread.join(SECOND));
    assert!(
        matches!(&outcome, Err(Error::Crashed(crash)) if crash.status.exit_code() == Some(0)),
        "{outcome:?}"
    );
    check(reports, |seen| Seen {
        wqe_counter: ABSENT,
        ..*seen
    });
}

#[test]
fn literal_arrays_cross_the_end_and_share_a_title() {
    for format in FORMATS {
        let (entries, completions) = script(format, &[0, 0, 0, 0, 0, 0, 4, 7, 1, 0, 2]);
        let Entry { slot, bytes } = entries[6];
        assert_eq!((slot, bytes[62], bytes[63]), (6, 0x00, 0x3c));
        let Entry { slot, bytes } = entries[7];
        assert_eq!((slot, bytes[62], bytes[63]), (2, 0x01, 0x6c));
        assert_replays(format, &entries, &completions);
    }
}

/// The NIC writes slot 2 on the first lap and then skips it, so that 256 laps later its old
/// validity count is the current one.
#[test]
fn a_slot_that_was_skipped_for_255_laps_does_not_look_ready() {
    let shape = [&[0; 8][..], &[0, 7].repeat(255), &[0, 0]].concat();
    let (entries, completions) = script(MiniFormat::Hash, &shape);
    assert_replays(MiniFormat::Hash, &entries, &completions);
}
