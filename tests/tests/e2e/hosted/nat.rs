//! `nat` against packets that etherparse builds with the translated addresses.

use std::collections::HashSet;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use dpa_host::packet::Endpoint;
use dpa_host::{Device, Match};
use dpa_tests::{Rig, seeded};
use etherparse::{PacketBuilder, SlicedPacket, TransportSlice};
use host_examples::nat::{Counter, Nat, Settings};

use super::packets::{arp, edited, unreadable};
use crate::packets::frames::behind;

const INSIDE: usize = 0;
const OUTSIDE: usize = 1;
const HOST_MAC: [u8; 6] = [2, 0, 0, 0, 0, 2];
const SERVER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(198, 51, 100, 7), 443);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Udp,
    Syn,
    Data,
    Fin,
    Echo,
}

/// A frame between `client` and the server, as it is on `side`.
fn frame(kind: Kind, client: SocketAddrV4, side: usize, is_reply: bool, payload: &[u8]) -> Vec<u8> {
    let neighbour = [HOST_MAC, Settings::DEFAULT.next_hop.get()][side];
    let has_passed = is_reply == (side == INSIDE);
    let ethernet = match has_passed {
        true => PacketBuilder::ethernet2(Settings::DEFAULT.mac.get(), neighbour),
        false => PacketBuilder::ethernet2(neighbour, Settings::DEFAULT.mac.get()),
    };
    let (from, to) = if is_reply {
        (SERVER, client)
    } else {
        (client, SERVER)
    };
    let ip = ethernet.ipv4(
        from.ip().octets(),
        to.ip().octets(),
        64 - u8::from(has_passed),
    );
    let (mut bytes, from, to) = (Vec::new(), from.port(), to.port());
    match kind {
        Kind::Udp => ip.udp(from, to).write(&mut bytes, payload),
        Kind::Syn => ip.tcp(from, to, 1, 512).syn().write(&mut bytes, payload),
        Kind::Data => ip.tcp(from, to, 2, 512).ack(9).write(&mut bytes, payload),
        Kind::Fin => ip.tcp(from, to, 3, 512).fin().write(&mut bytes, payload),
        Kind::Echo if is_reply => ip.icmpv4_echo_reply(to, 3).write(&mut bytes, payload),
        Kind::Echo => ip.icmpv4_echo_request(from, 3).write(&mut bytes, payload),
    }
    .unwrap();
    // ICMP has two forms of zero, and an update writes the other.
    if kind == Kind::Echo && bytes[36..38] == [0, 0] {
        bytes[36..38].fill(0xff);
    }
    bytes
}

fn sender(frame: &[u8]) -> SocketAddrV4 {
    let packet = SlicedPacket::from_ethernet(frame).unwrap();
    let port = match packet.transport.unwrap() {
        TransportSlice::Udp(udp) => udp.source_port(),
        TransportSlice::Tcp(tcp) => tcp.source_port(),
        _ => u16::from_be_bytes([frame[38], frame[39]]),
    };
    SocketAddrV4::new(
        packet
            .net
            .unwrap()
            .ipv4_ref()
            .unwrap()
            .header()
            .source_addr(),
        port,
    )
}

fn client(number: u32) -> SocketAddrV4 {
    SocketAddrV4::new(
        Ipv4Addr::from_bits(0x0a00_0002 + number / 500),
        40_000 + (number % 500) as u16,
    )
}

pub(super) struct Router {
    pub(super) nat: Nat,
    pub(super) rig: Rig,
}

impl Router {
    pub(super) fn start(seed: u64, settings: Settings, threads: usize, capacity: usize) -> Self {
        let mut config = seeded(seed);
        config.devices = 2;
        let rig = Rig::with("nat", config);
        let outside = Device::open(rig.device.api(), &rig.sim.device_names()[OUTSIDE]).unwrap();
        let nat = Nat::start(
            &rig.program,
            &outside,
            &Match::all(),
            settings,
            threads,
            capacity,
        )
        .unwrap();
        Self { nat, rig }
    }

    fn new(seed: u64, threads: usize, capacity: usize) -> Self {
        Self::start(seed, Settings::DEFAULT, threads, capacity)
    }

    /// What leaves by each side.
    fn offer(&self, side: usize, frames: impl IntoIterator<Item = Vec<u8>>) -> [Vec<Vec<u8>>; 2] {
        let mut sent = [Vec::new(), Vec::new()];
        self.rig.sim.pass(side, frames, |frame| {
            sent[frame.device].push(frame.bytes.to_vec())
        });
        dpa_tests::assert_no_findings(&self.rig.sim);
        sent
    }

    /// Sends a frame out, and gives the public end that it got.
    fn send(&self, kind: Kind, from: SocketAddrV4) -> SocketAddrV4 {
        sender(&self.offer(INSIDE, [frame(kind, from, INSIDE, false, b"")])[OUTSIDE][0])
    }

    fn is_reachable(&self, kind: Kind, public: SocketAddrV4) -> bool {
        !self.offer(OUTSIDE, [frame(kind, public, OUTSIDE, true, b"")])[INSIDE].is_empty()
    }

    fn count(&self, counter: Counter) -> u64 {
        self.nat.counters().unwrap()[counter as usize].1
    }

    fn wait(&self, seconds: u64) {
        self.rig.sim.run(Duration::from_secs(seconds));
    }
}

#[test]
fn both_directions_are_translated_with_right_checksums() {
    for seed in 0..200 {
        let router = Router::new(seed, 1 + seed as usize % 4, 64);
        let mut random = fastrand::Rng::with_seed(seed);
        // The payload names the client, since threads change the order.
        let flows = Vec::from_iter((0..30u8).map(|number| {
            let kind = [Kind::Udp, Kind::Data, Kind::Echo][usize::from(number % 3)];
            let payload = Vec::from_iter(
                std::iter::repeat_with(|| random.u8(..))
                    .take(number.into())
                    .chain([number]),
            );
            (
                kind,
                SocketAddrV4::new(random.u32(..).into(), random.u16(..)),
                payload,
            )
        }));
        let requests = flows
            .iter()
            .map(|(kind, from, payload)| frame(*kind, *from, INSIDE, false, payload));
        let [back, mut out] = router.offer(INSIDE, requests);
        assert_eq!((back.len(), out.len()), (0, flows.len()), "seed {seed}");
        out.sort_by_key(|frame| frame.last().copied());
        let (mut replies, mut expected) = (Vec::new(), Vec::new());
        for ((kind, from, payload), sent) in flows.iter().zip(&out) {
            assert_eq!(
                *sent,
                frame(*kind, sender(sent), OUTSIDE, false, payload),
                "seed {seed}"
            );
            replies.push(frame(*kind, sender(sent), OUTSIDE, true, payload));
            expected.push(frame(*kind, *from, INSIDE, true, payload));
        }
        let [mut delivered, _] = router.offer(OUTSIDE, replies);
        delivered.sort_by_key(|frame| frame.last().copied());
        assert_eq!(delivered, expected, "seed {seed}");
    }
}

/// RSS gives each destination to another thread, so they race to make the one mapping.
#[test]
fn threads_that_meet_one_endpoint_at_once_agree_on_its_mapping() {
    for seed in 0..50 {
        let router = Router::new(seed, 8, 16);
        let to_many = |number| {
            let request = frame(Kind::Udp, client(number), INSIDE, false, &[number as u8]);
            (0..16).map(move |port| edited(&request, 36, &[1, port]))
        };
        let [_, out] = router.offer(INSIDE, (0..14).flat_map(to_many));
        let pairs: HashSet<_> = out.iter().map(|frame| (frame[42], sender(frame))).collect();
        assert_eq!(
            (out.len(), pairs.len(), router.count(Counter::Created)),
            (14 * 16, 14, 14),
            "seed {seed}"
        );
    }
}

#[test]
fn a_hundred_thousand_flows_get_distinct_mappings_and_expire_on_time() {
    const FLOWS: u32 = 100_000;
    let router = Router::new(0, 16, 1 << 17);
    let send = |numbers: std::ops::Range<u32>| {
        let requests = numbers.map(|number| {
            frame(
                Kind::Udp,
                client(number),
                INSIDE,
                false,
                &number.to_be_bytes(),
            )
        });
        let [_, mut out] = router.offer(INSIDE, requests);
        out.sort_by(|a, b| a[42..].cmp(&b[42..]));
        Vec::from_iter(out.iter().map(|frame| sender(frame)))
    };
    let started = router.rig.sim.now();
    let publics = send(0..FLOWS);
    assert_eq!(HashSet::<_>::from_iter(&publics).len(), FLOWS as usize);
    let sending = router.rig.sim.now() - started;

    let listed = router.nat.translations().unwrap();
    let socket = |end: Endpoint| SocketAddrV4::new(end.address.get().into(), end.port.get());
    let listed: HashSet<_> = listed
        .iter()
        .map(|it| (socket(it.inside), it.public))
        .collect();
    assert!(
        listed
            == (0..FLOWS)
                .map(client)
                .zip(publics.iter().copied())
                .collect()
    );

    let run_until = |time: Duration| router.rig.sim.run(started + time - router.rig.sim.now());
    run_until(Duration::from_secs(200));
    assert_eq!(send(0..1000), publics[..1000]);
    run_until(Duration::from_millis(299_990));
    assert!(router.is_reachable(Kind::Udp, publics[1000]));
    run_until(Duration::from_secs(300) + sending);
    let replies = publics
        .iter()
        .map(|&public| frame(Kind::Udp, public, OUTSIDE, true, b""));
    assert_eq!(router.offer(OUTSIDE, replies)[INSIDE].len(), 1000);
    assert_eq!(router.nat.translations().unwrap().len(), 1000);

    // The table's buckets are free again.
    assert_eq!(send(FLOWS..FLOWS + 50_000).len(), 50_000);
    assert_eq!(
        (router.count(Counter::Full), router.count(Counter::Created)),
        (0, 150_000)
    );
}

#[test]
fn only_an_open_tcp_connection_gets_the_long_time_out() {
    use Kind::*;
    let router = Router::new(1, 2, 16);
    let histories: [&[Kind]; 7] = [
        &[Syn, Syn, Fin, Data],
        &[Syn, Data],
        &[Syn, Fin, Syn, Data],
        &[Syn],
        &[Syn, Data, Fin, Data],
        &[Echo],
        &[Data],
    ];
    let ends = Vec::from_iter(histories.iter().zip(0..).map(|(kinds, number)| {
        let publics = Vec::from_iter(kinds.iter().map(|&kind| router.send(kind, client(number))));
        (kinds[0], publics[0])
    }));
    let alive = || {
        Vec::from_iter(
            ends.iter()
                .map(|&(kind, public)| router.is_reachable(kind, public)),
        )
    };
    router.wait(299);
    assert_eq!(alive(), [true; 7]);
    router.wait(2);
    assert_eq!(alive(), [true, true, true, false, false, false, false]);
    router.wait(7140);
    assert_eq!(alive(), [false; 7]);
}

#[test]
fn what_cannot_be_translated_is_dropped_and_counted() {
    let router = Router::new(2, 2, 4);
    let good = frame(Kind::Udp, client(0), INSIDE, false, b"");
    let others = [
        arp(),
        edited(&good, 0, &[0xff; 6]),
        edited(&good, 5, &[0x99]),
        edited(&good, 22, &[1]),
        behind(&good, 51),
        edited(&good, 23, &[47]),
        [&good[..12], &[0x81, 0, 0, 5], &good[12..]].concat(),
        edited(&frame(Kind::Echo, client(0), INSIDE, false, b""), 34, &[3]),
    ];
    let nothing = [const { Vec::<Vec<u8>>::new() }; 2];
    assert_eq!(
        router.offer(INSIDE, others.clone().into_iter().chain(unreadable())),
        nothing
    );
    assert_eq!(
        [Counter::Other, Counter::Opaque].map(|it| router.count(it) as usize),
        [others.len(), unreadable().len()]
    );

    let requests = (0..6).map(|number| frame(Kind::Udp, client(number), INSIDE, false, b""));
    let [_, out] = router.offer(INSIDE, requests);
    assert_eq!((out.len(), router.count(Counter::Full)), (4, 2));
    let public = sender(&out[0]);
    let strangers = [
        frame(Kind::Data, public, OUTSIDE, true, b""),
        frame(
            Kind::Udp,
            SocketAddrV4::new(*public.ip(), public.port() - 0x8000),
            OUTSIDE,
            true,
            b"",
        ),
        frame(
            Kind::Udp,
            SocketAddrV4::new(*SERVER.ip(), public.port()),
            OUTSIDE,
            true,
            b"",
        ),
    ];
    assert_eq!(router.offer(OUTSIDE, strangers), nothing);
    assert_eq!(
        [Counter::Unmapped, Counter::Outbound].map(|it| router.count(it)),
        [3, 4]
    );
}

#[test]
fn replies_follow_a_host_to_its_new_mac_and_the_gateways_packets_stay_inside() {
    let router = Router::new(3, 2, 4);
    let (public, request) = (
        router.send(Kind::Udp, client(0)),
        frame(Kind::Udp, client(0), INSIDE, false, b""),
    );
    let [_, out] = router.offer(
        INSIDE,
        [
            edited(&request, 6, &[6; 6]),
            edited(&request, 30, &[10, 0, 0, 1]),
        ],
    );
    let [replies, _] = router.offer(OUTSIDE, [frame(Kind::Udp, public, OUTSIDE, true, b"")]);
    assert_eq!((out.len(), &replies[0][..6]), (1, &[6; 6][..]));
}

#[test]
fn each_side_answers_arp_for_its_own_addresses() {
    let router = Router::new(4, 2, 1 << 16);
    let asked = [
        [10, 0, 0, 1],
        [203, 0, 113, 0],
        [203, 0, 113, 1],
        [203, 0, 113, 2],
        [203, 0, 113, 3],
    ];
    for (side, own) in [(INSIDE, &asked[..1]), (OUTSIDE, &asked[2..4])] {
        let request =
            |address: &[u8; 4]| edited(&edited(&arp(), 14, &[0, 1, 8, 0, 6, 4, 0, 1]), 38, address);
        let sent = router.offer(side, asked.iter().map(request));
        let expected = own
            .iter()
            .map(|address| [&[0, 2], &Settings::DEFAULT.mac.get()[..], address].concat());
        assert!(
            sent[side]
                .iter()
                .map(|reply| reply[20..32].to_vec())
                .eq(expected)
        );
    }
}

#[test]
fn an_established_flow_costs_at_most_200_instructions_a_frame() {
    let mut dearest = 0;
    for kind in [Kind::Udp, Kind::Data, Kind::Echo] {
        let router = Router::new(0, 1, 1 << 16);
        let public = router.send(if kind == Kind::Data { Kind::Syn } else { kind }, client(0));
        for (side, end) in [(INSIDE, client(0)), (OUTSIDE, public)] {
            let before = router.rig.sim.stats().total;
            let sent = router.offer(
                side,
                vec![frame(kind, end, side, side == OUTSIDE, &[0; 22]); 3200],
            );
            let after = router.rig.sim.stats().total;
            let (each, stores) = (
                (after.instructions - before.instructions) / 3200,
                (after.stores - before.stores) / 3200,
            );
            println!("{kind:?} from side {side}: {each} instructions and {stores} stores a frame");
            assert_eq!(sent[1 - side].len(), 3200);
            dearest = dearest.max(each);
        }
    }
    assert!(dearest <= 200);
}

#[test]
fn the_handler_has_at_most_150_lines() {
    let lines = include_str!("../../../../device-examples/src/bin/nat.rs")
        .lines()
        .count();
    assert!(lines <= 150, "{lines}");
}
