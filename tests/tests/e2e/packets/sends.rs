//! Every way to edit and send a frame, against a model of the orders that frames carry.

use dpa_host::Payload;
use fastrand::Rng;
use test_programs::packets::{Making, ORDER_OFFSET, ROUNDS, numbered_start, order};

use super::frames::*;
use super::*;

const LEFT: [u8; 6] = [2, 0, 0, 0, 0, 0xa];
const RIGHT: [u8; 6] = [2, 0, 0, 0, 0, 0xb];

fn payload() -> Vec<u8> {
    (0..200).map(|index| index ^ 0xa5).collect()
}

fn ordered(mut frame: Vec<u8>, order: u8, n: usize) -> Vec<u8> {
    let [high, low] = (n as u16).to_be_bytes();
    frame[ORDER_OFFSET..][..3].copy_from_slice(&[order, high, low]);
    frame
}

/// What leaves for `frame`, if anything, and whether it goes onward.
fn model(frame: &[u8], config: &PortConfig) -> Option<(Vec<u8>, bool)> {
    let order = frame[ORDER_OFFSET];
    let n = usize::from(frame[ORDER_OFFSET + 1]) << 8 | usize::from(frame[ORDER_OFFSET + 2]);
    let resized = |bytes: &[u8]| {
        [
            &bytes[..n.min(bytes.len())],
            &vec![0; n.saturating_sub(bytes.len())],
        ]
        .concat()
    };
    let payload = payload();
    let sent = match order & !order::FORWARD {
        _ if frame.len() > config.max_frame => return None,
        order::SEND | order::COPY => frame.to_vec(),
        order::RESIZE if n <= config.max_frame.next_multiple_of(64) => resized(frame),
        order::PUSH if n <= config.headroom => [&payload[..n], frame].concat(),
        order::POP | order::KEEP if n <= frame.len() => frame[n..].to_vec(),
        order::BUILD | order::SERIES => resized(&frame[..24]),
        order::INLINE => [&payload[..n], frame].concat(),
        order::GATHER => [
            &payload[..n],
            b"abc",
            &payload[n..],
            frame,
            b"de",
            &payload[..1],
        ]
        .concat(),
        _ => return None,
    };
    Some((sent, order >= order::FORWARD))
}

/// A frame with a random one of `orders`. What leaves for it is unlike any other frame.
fn random_frame(rng: &mut Rng, number: usize, orders: &[u8], config: &PortConfig) -> Vec<u8> {
    let (order, len) = (
        orders[rng.usize(..orders.len())],
        rng.usize(40..config.max_frame + 8),
    );
    let n = match order & !order::FORWARD {
        order::RESIZE => rng.usize(24..config.max_frame + 80),
        order::PUSH => rng.usize(..=config.headroom + 8),
        order::POP | order::KEEP if rng.u8(..16) == 0 => len + 1,
        order::POP | order::KEEP => rng.usize(..len - 20),
        order::BUILD | order::SERIES => rng.usize(24..=config.max_frame),
        _ => rng.usize(..=128),
    };
    ordered(numbered(number, len), order, n)
}

const IN_PLACE: [u8; 6] = [
    order::SEND,
    order::DISCARD,
    order::RESIZE,
    order::PUSH,
    order::POP,
    order::KEEP,
];
const ONWARD: [u8; 9] = [
    order::FORWARD,
    order::FORWARD | order::RESIZE,
    order::FORWARD | order::PUSH,
    order::FORWARD | order::POP,
    order::COPY,
    order::BUILD,
    order::SERIES,
    order::INLINE,
    order::GATHER,
];

fn start(rig: &Rig, thread: ThreadBuilder, ports: [(&str, &PortConfig); 2]) -> Thread {
    let payload = Payload::new(&rig.program, &payload()).unwrap();
    let thread = thread.bind("payload", &payload).unwrap();
    let thread = ports.iter().fold(thread, |thread, (name, config)| {
        thread.port(name, config).unwrap()
    });
    let thread = thread.start().unwrap();
    for (queue, mac) in thread.receive_queues().zip([LEFT, RIGHT]) {
        queue.steer(&Match::all().dst_mac(mac)).unwrap();
    }
    thread
}

fn addressed(mut frame: Vec<u8>, mac: [u8; 6]) -> Vec<u8> {
    frame[..6].copy_from_slice(&mac);
    frame
}

/// Passes runs of random orders through `two_ports`. Each port sends its own frames in place, and
/// the other's in every other way.
fn check_two_ports(rig: &Rig, rng: &mut Rng, budget: u32, configs: [&PortConfig; 2], count: usize) {
    let thread = rig.thread_with_budget("two_ports", budget);
    let thread = start(rig, thread, [("left", configs[0]), ("right", configs[1])]);
    let (mut frames, mut streams) = (Vec::new(), vec![Vec::new(); 4]);
    let every = [&IN_PLACE[..], &ONWARD].concat();
    while frames.len() < count {
        // Long runs of one order, or at one port, are what could hold a ring for ever.
        let orders = match rng.u8(..4) {
            0 => &every[rng.usize(..every.len())..][..1],
            1 => &IN_PLACE,
            _ => &every[..],
        };
        let sides = [0..1, 1..2, 0..2][rng.usize(..3)].clone();
        for _ in 0..1 << rng.u8(..8) {
            let side = rng.usize(sides.clone());
            let frame = random_frame(rng, frames.len(), orders, configs[side]);
            let frame = addressed(frame, [LEFT, RIGHT][side]);
            if let Some((sent, onward)) = model(&frame, configs[side]) {
                streams[side * 2 + usize::from(onward)].push(sent);
            }
            frames.push(frame);
        }
    }
    assert_interleaves(&rig.exchange(&frames), &streams);
    thread.stop().unwrap();
}

#[test]
fn each_way_onward_keeps_the_order_over_the_end_of_the_ring() {
    for (seed, depth) in [(0, 4), (1, 8), (2, 64)] {
        let (rig, mut rng) = (
            Rig::with("packet_sends", seeded(seed)),
            Rng::with_seed(seed),
        );
        let config = port(|p| (p.depth, p.max_frame) = (depth, 300));
        let _thread = start(
            &rig,
            rig.thread("two_queues"),
            [("from", &config), ("to", &config)],
        );
        let frames: Vec<_> = (0..5000)
            .map(|n| addressed(random_frame(&mut rng, n, &ONWARD, &config), LEFT))
            .collect();
        let expected: Vec<_> = frames
            .iter()
            .filter_map(|frame| Some(model(frame, &config)?.0))
            .collect();
        assert!(expected.len() > 4000);
        assert_same(&rig.exchange(&frames), &expected);
    }
}

#[test]
fn random_rings_budgets_bursts_and_orders_match_the_model() {
    for seed in 0..100 {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let mut config = seeded(if seed % 4 == 0 { 0 } else { seed });
        config.burst = 1 << rng.u8(..8);
        let rig = Rig::with("packet_sends", config);
        let max_frame = rng.usize(60..300);
        let [left, right] = [(); 2].map(|()| {
            port(|p| {
                (p.depth, p.max_frame, p.headroom) =
                    (4 << rng.u8(..6), max_frame, 64 * rng.usize(..3));
                p.compression = FORMATS.get(rng.usize(..10)).copied();
                p.in_host_memory = rng.u8(..4) == 0;
                p.route =
                    (rng.u8(..4) == 0).then(|| Route::own_outbox(rig.program.process()).unwrap());
            })
        });
        let budget = [1, 2, 7, 64, 1000][rng.usize(..5)];
        check_two_ports(&rig, &mut rng, budget, [&left, &right], 1500);
    }
}

/// 150,000 frames take each ring's 16-bit counters past their end.
#[test]
fn mixed_sends_outlast_the_counters() {
    let config = port(|p| (p.depth, p.max_frame) = (16, 100));
    let rig = Rig::with("packet_sends", seeded(7));
    check_two_ports(&rig, &mut Rng::with_seed(7), 256, [&config; 2], 150_000);
}

#[test]
fn jumbo_frames_go_every_way() {
    let config = port(|p| (p.depth, p.max_frame) = (8, 9000));
    let rig = Rig::with("packet_sends", seeded(1));
    let _thread = start(
        &rig,
        rig.thread("two_ports"),
        [("left", &config), ("right", &config)],
    );
    for order in IN_PLACE.into_iter().chain(ONWARD) {
        let (len, n) = match order & !order::FORWARD {
            order::RESIZE | order::BUILD | order::SERIES => (60, 9000),
            _ => (9000, 33),
        };
        let frames: Vec<_> = (0..20)
            .map(|number| addressed(ordered(numbered(number, len), order, n), LEFT))
            .collect();
        let expected: Vec<_> = frames
            .iter()
            .filter_map(|frame| Some(model(frame, &config)?.0))
            .collect();
        assert_eq!(expected.is_empty(), order == order::DISCARD);
        assert_same(&rig.exchange(&frames), &expected);
    }
}

/// A slot of the ring must not pass one frame's offload on to the next that uses it.
#[test]
fn the_nic_fills_in_only_the_checksums_that_were_asked_for() {
    let config = ring(8);
    let (rig, mut rng) = (Rig::with("packet_sends", seeded(1)), Rng::with_seed(1));
    let _thread = start(
        &rig,
        rig.thread("two_ports"),
        [("left", &config), ("right", &config)],
    );
    for order in [order::OFFLOAD, order::OFFLOAD | order::FORWARD] {
        let case = |number| {
            let (kind, l4_checksum) = [(Kind::Udp, 40), (Kind::Tcp, 50)][rng.usize(..2)];
            let layers = rng.usize(..6).saturating_sub(3);
            let packet = Packet {
                kind,
                ..Packet::default()
            }
            .carrying(&numbered(number, 22 + number % 9));
            let right = addressed(ordered(packet, order, layers), LEFT);
            let damaged = |offsets: &[usize]| offsets.iter().copied().fold(right.clone(), flipped);
            (
                damaged(&[24, l4_checksum]),
                damaged(&[24, l4_checksum][layers..]),
            )
        };
        let (frames, expected): (Vec<_>, Vec<_>) = (0..500).map(case).unzip();
        assert_same(&rig.exchange(&frames), &expected);
    }
}

#[test]
fn a_full_queue_refuses_and_then_wakes_its_thread() {
    for depth in [4, 16] {
        let rig = Rig::new("packet_sends");
        let thread = rig
            .thread("flood")
            .port("port", &ring(depth))
            .unwrap()
            .start()
            .unwrap();
        thread.join(SECOND).unwrap();
        let frame = |number: u8| [&[number / depth as u8][..], &[number; 59]].concat();
        assert_same(
            &rig.exchange(NOTHING),
            &(0..100).map(frame).collect::<Vec<_>>(),
        );
    }
}

/// A series reuses the WQEs and the zeros of its last lap, and must know when it cannot.
#[test]
fn a_series_sends_nothing_of_the_frames_before_it() {
    let frame = |making, number, len| {
        let mut frame = numbered_start(number as u32).to_vec();
        match making {
            Making::Long => {}
            Making::Offloaded => frame[24..26].copy_from_slice(&(!0x4514u16).to_be_bytes()),
            Making::Short => frame.truncate(5),
            Making::Dirty => frame = vec![0xee; len],
        }
        frame.resize(len, 0);
        frame
    };
    let round = |(making, count, len)| (0..count).map(move |number| frame(making, number, len));
    let expected: Vec<_> = ROUNDS.into_iter().flat_map(round).collect();
    for (seed, depth, in_host_memory) in [(0, 512, false), (1, 4, false), (2, 64, true)] {
        let rig = Rig::with("packet_sends", seeded(seed));
        let config = port(|p| (p.depth, p.in_host_memory) = (depth, in_host_memory));
        let thread = rig.thread("series").port("port", &config).unwrap();
        let thread = thread.start().unwrap();
        thread.join(10 * SECOND).unwrap();
        assert_same(&rig.exchange(NOTHING), &expected);
    }
}

/// The simulator reports every misaligned access.
#[test]
fn accessors_are_right_at_every_offset_and_stop_at_the_end() {
    let rig = Rig::new("packet_sends");
    let _thread = rig.serve("increment", &PortConfig::default());
    let (mut frames, mut expected) = (Vec::new(), Vec::new());
    for (width, offset) in [1, 2, 4, 8]
        .into_iter()
        .flat_map(|width| (0..140).map(move |offset| (width, offset)))
    {
        // All ones carry the increment through every byte of the number, and no further.
        for mut frame in [numbered(offset, 133), vec![0xff; 133]] {
            frame = ordered(frame, width as u8, offset);
            frames.push(frame.clone());
            if let Some(number) = frame.get_mut(offset..offset + width) {
                number.iter_mut().any(|byte| {
                    *byte = byte.wrapping_add(1);
                    *byte != 0
                });
                expected.push(frame);
            }
        }
    }
    assert_same(&rig.exchange(&frames), &expected);
}
