//! What a handler learns of a frame, and of the time.

use dpa_abi::zerocopy::FromBytes;
use etherparse::checksum::Sum16BitWords;
use test_programs::packets::{ABSENT, Seen};

use super::frames::*;
use super::*;

const TAG: u32 = 0xab_cdef;

/// Frames, and what a plain completion says of each, but for its time.
fn cases(strip_vlan: bool) -> Vec<(Vec<u8>, Seen)> {
    let (udp, data) = (Packet::default(), [0x5a; 41]);
    let tcp = udp.with(|p| p.kind = Kind::Tcp);
    let case = |frame: Vec<u8>, checks, l3, l4| {
        let seen = Seen {
            len: frame.len() as u64,
            wqe_counter: ABSENT,
            compressed: 0,
            checks,
            l3,
            l4,
            fragment: 0,
            hash: 0,
            checksum: (!Sum16BitWords::new()
                .add_slice(&frame[14..])
                .ones_complement()
                .to_be())
            .into(),
            flow_tag: TAG.into(),
            stripped_vlan: ABSENT,
            timestamp: 0,
        };
        (frame, seen)
    };
    let (piece, seen) = case(fragment(udp.carrying(&data), 3), 0b011, 2, 0);
    let tagged = udp.with(|p| p.vlan = Some(77)).carrying(&data);
    let (_, stripped) = case(udp.carrying(&data), 0b111, 2, 2);
    vec![
        case(udp.carrying(&data), 0b111, 2, 2),
        case(tcp.carrying(&data), 0b111, 2, 1),
        case(udp.over_ipv6().carrying(&data), 0b111, 1, 2),
        case(tcp.over_ipv6().carrying(&data), 0b111, 1, 1),
        case(flipped(udp.carrying(&data), 60), 0b011, 2, 2),
        case(flipped(udp.carrying(&data), 24), 0b101, 2, 2),
        case(numbered(1, 70), 0b001, 0, 0),
        (
            piece,
            Seen {
                fragment: 1,
                ..seen
            },
        ),
        match strip_vlan {
            true => (
                tagged,
                Seen {
                    stripped_vlan: 77,
                    ..stripped
                },
            ),
            false => case(tagged, 0b111, 2, 2),
        },
    ]
}

/// Offers each case twenty times running, and gives what was seen beside what is true.
fn describe(config: &PortConfig) -> Vec<(Seen, Seen)> {
    let rig = Rig::with("packet_completions", seeded(1));
    let thread = rig.thread("describe").port("from", config).unwrap();
    let thread = thread
        .port("to", &PortConfig::default())
        .unwrap()
        .start()
        .unwrap();
    thread
        .receive_queue("from")
        .unwrap()
        .steer(&Match::all().tag(TAG))
        .unwrap();

    let mut truths = Vec::new();
    for (frame, seen) in cases(config.strip_vlan) {
        for _ in 0..20 {
            let timestamp = 5_000_000_000 + truths.len() as u64;
            rig.sim
                .offer(0, &frame, Duration::from_nanos(timestamp))
                .unwrap();
            truths.push(Seen { timestamp, ..seen });
        }
    }
    let reports = rig.exchange(NOTHING);
    assert_eq!(reports.len(), truths.len());
    let reports = reports
        .iter()
        .map(|report| Seen::read_from_bytes(report).unwrap());
    reports.zip(truths).collect()
}

#[test]
fn plain_completions_describe_each_frame() {
    for strip_vlan in [false, true] {
        for (seen, truth) in describe(&port(|p| p.strip_vlan = strip_vlan)) {
            assert_eq!(seen, truth);
        }
    }
}

#[test]
fn what_a_mini_does_not_carry_is_none() {
    for format in FORMATS {
        let reports = describe(&port(|p| p.compression = Some(format)));
        let minis = reports
            .iter()
            .filter(|(seen, _)| seen.compressed == 1)
            .count();
        assert!((90..180).contains(&minis), "{minis} minis");
        for (seen, truth) in reports {
            let only_in = |formats: &[MiniFormat], value| {
                let carried = seen.compressed == 0 || formats.contains(&format);
                if carried { value } else { ABSENT }
            };
            let expected = Seen {
                compressed: seen.compressed,
                checks: only_in(&[], truth.checks),
                timestamp: only_in(&[], truth.timestamp),
                l3: only_in(&[MiniFormat::L3L4], truth.l3),
                l4: only_in(&[MiniFormat::L3L4], truth.l4),
                fragment: only_in(&[MiniFormat::L3L4], truth.fragment),
                hash: only_in(&[MiniFormat::Hash], truth.hash),
                checksum: only_in(
                    &[MiniFormat::Checksum, MiniFormat::ChecksumStride],
                    truth.checksum,
                ),
                flow_tag: only_in(&[MiniFormat::FlowTag], truth.flow_tag),
                ..truth
            };
            assert_eq!(seen, expected, "{format:?}");
        }
    }
}

#[test]
fn the_counters_agree_with_the_simulator_and_with_each_other() {
    let rig = Rig::new("packet_threads");
    let measure = rig.program.function::<(u32,), [u64; 3]>("measure").unwrap();
    let before = rig.sim.stats().total.instructions;
    let [instructions, cycles, micros] = measure.call((100_000,)).unwrap();
    let retired = rig.sim.stats().total.instructions - before;
    assert!(instructions > 200_000 && (instructions..instructions + 1000).contains(&retired));
    // An instruction takes 50 ns of virtual time, and the clock runs at 1.8 GHz.
    assert!(micros.abs_diff(instructions / 20) <= 1, "{micros} µs");
    assert!((cycles / 1800).abs_diff(micros) <= 1, "{cycles} cycles");
}
