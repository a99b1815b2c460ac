//! Which frames reach which thread.

use std::collections::{HashMap, HashSet};

use dpa_host::{Dump, ReceiveQueue, Spread, spread};

use super::frames::*;
use super::*;

/// Threads that stamp frames with their index, and as yet get none.
pub(super) fn stampers(rig: &Rig, count: usize) -> Vec<Thread> {
    let config = ring(16);
    let start = |_| {
        rig.thread("stamp")
            .port("port", &config)
            .unwrap()
            .start()
            .unwrap()
    };
    (0..count).map(start).collect()
}

pub(super) fn queue(thread: &Thread) -> &ReceiveQueue {
    thread.receive_queue("port").unwrap()
}

/// The thread that each of `frames`, which all differ, reached.
pub(super) fn takers(rig: &Rig, frames: &[Vec<u8>]) -> Vec<Option<usize>> {
    let sent = rig.exchange(frames);
    let takers: HashMap<_, _> = sent
        .iter()
        .map(|frame| unstamp(frame))
        .map(|(bytes, thread, _)| (bytes, thread))
        .collect();
    assert_eq!(takers.len(), sent.len(), "no frame comes twice");
    frames
        .iter()
        .map(|frame| takers.get(&frame[..]).copied())
        .collect()
}

#[test]
fn each_field_takes_its_own_frames_and_no_others() {
    let (udp, data) = (Packet::default(), [0; 20]);
    let (udp6, tcp) = (udp.over_ipv6(), udp.with(|p| p.kind = Kind::Tcp));
    let swapped = |p: &mut Packet| std::mem::swap(&mut p.from, &mut p.to);
    let packets = [
        ('u', udp),
        ('U', udp6),
        ('t', tcp),
        ('T', tcp.over_ipv6()),
        ('r', udp.with(swapped)),
        ('R', tcp.over_ipv6().with(swapped)),
        ('i', udp.with(|p| p.kind = Kind::Ping)),
        ('5', udp.with(|p| p.vlan = Some(5))),
        ('0', udp.with(|p| p.vlan = Some(0))),
        (
            'o',
            udp.with(|p| p.options = &[1; 8])
                .between("192.0.3.2", "10.0.0.1"),
        ),
        ('O', udp.between("2001:db9::2", "3001:db8::1")),
    ];
    let mut named: Vec<_> = packets
        .iter()
        .map(|(name, packet)| (*name, packet.carrying(&data)))
        .collect();
    named.extend([
        ('f', fragment(udp.carrying(&data), 9)),
        ('n', numbered(0, 60)),
    ]);
    let (names, frames): (Vec<_>, Vec<_>) = named.into_iter().unzip();

    let rig = Rig::with("packet_threads", seeded(1));
    let threads = stampers(&rig, 1);
    for (expression, expected) in [
        ("all", "uUtTrRi50oOfn"),
        ("dst-mac=02:00:00:00:00:02", "rR"),
        ("src-mac=02:00:00:00:00:02", "uUtTi50oOf"),
        ("ether-type=0x88b5", "n"),
        ("ether-type=88b5", "n"),
        ("ether-type=ipv4", "utri50of"),
        ("ether-type=0800", "utri50of"),
        ("vlan=5", "5"),
        ("vlan=0", "0"),
        ("ip-version=6", "UTRO"),
        ("src-ip=192.0.2.1", "r"),
        ("src-ip=192.0.2.0/23", "utri50of"),
        ("src-ip=192.0.2.0/24", "utri50f"),
        ("dst-ip=10.0.0.0/8", "o"),
        ("src-ip=2001:db8::2", "UT"),
        ("src-ip=2001:db8::/31", "UTRO"),
        ("dst-ip=2001:db8::1", "UT"),
        ("dst-ip=2001:db8::/32", "UTR"),
        ("protocol=icmp", "i"),
        ("protocol=udp", "uUr50oOf"),
        ("udp-dport=7", "uU50oO"),
        ("udp-sport=7", "r"),
        ("tcp-dport=7", "tT"),
        ("tcp-sport=7", "R"),
        ("vlan=5,dst-ip=192.0.2.1,udp-dport=7", "5"),
        ("vlan=5,udp-dport=8", ""),
    ] {
        let rule = queue(&threads[0])
            .steer(&expression.parse().unwrap())
            .unwrap();
        let taken = names.iter().zip(takers(&rig, &frames));
        let taken: String = taken
            .filter_map(|(name, taker)| taker.map(|_| name))
            .collect();
        assert_eq!(taken, expected, "{expression}");
        rule.remove();
    }
}

#[test]
fn rules_change_under_traffic_without_losing_a_frame() {
    let rig = Rig::with("packet_threads", seeded(2));
    let threads = stampers(&rig, 2);
    let frames: Vec<_> = (0..4000)
        .map(|n| Packet::default().carrying(&numbered(n, 22)))
        .collect();
    let mut rule = queue(&threads[0])
        .steer(&Match::all().udp_dport(7))
        .unwrap();
    for frame in &frames {
        rig.sim.offer(0, frame, Duration::ZERO).unwrap();
    }
    for turn in 1..=10 {
        rig.program.wait(Duration::from_micros(300)).unwrap();
        let wanted = Match::all().udp_dport(7).priority(2 + turn % 2);
        let new = queue(&threads[usize::from(turn % 2)])
            .steer(&wanted)
            .unwrap();
        std::mem::replace(&mut rule, new).remove();
    }
    assert!(
        rig.sim.stats().frames_in < 4000,
        "the traffic outlasts the changes"
    );

    let sent = rig.exchange(NOTHING);
    let stamped = sent.iter().map(|frame| unstamp(frame));
    let mut takers: Vec<_> = stamped
        .map(|(bytes, thread, _)| (number_of(&bytes[42..]), thread))
        .collect();
    takers.sort_unstable();
    assert!(takers.iter().map(|&(number, _)| number).eq(0..4000));
    assert_eq!(takers.chunk_by(|a, b| a.1 == b.1).count(), 11);

    rule.remove();
    assert!(rig.exchange(&frames[..10]).is_empty());
    assert_eq!(rig.sim.stats().drops.no_rule, 10);
}

#[test]
fn a_narrow_rule_wins_over_all_until_its_thread_stops() {
    let rig = Rig::new("packet_threads");
    let mut threads = stampers(&rig, 2);
    let frames = [Packet::default().carrying(&[]), numbered(0, 60)];
    queue(&threads[0]).steer(&Match::all()).unwrap();
    queue(&threads[1])
        .steer(&Match::all().udp_dport(7))
        .unwrap();
    assert_eq!(takers(&rig, &frames), [Some(1), Some(0)]);
    threads.pop().unwrap().stop().unwrap();
    assert_eq!(takers(&rig, &frames), [Some(0), Some(0)]);
}

#[test]
fn spreading_keeps_each_flow_on_one_thread_and_loses_nothing() {
    for (by, count) in [
        (Spread::SourceAddress, 4),
        (Spread::DestinationAddress, 7),
        (Spread::SourcePort, 3),
    ] {
        let rig = Rig::with("packet_threads", seeded(3));
        let threads = stampers(&rig, count);
        spread(&Match::all(), by, threads.iter().map(queue)).unwrap();
        let mut used = HashSet::new();
        for (flow, kind) in (0..64).zip([Kind::Udp, Kind::Tcp, Kind::Udp].into_iter().cycle()) {
            let packet = Packet {
                kind,
                ..Packet::default()
            }
            .with(|p| p.from.port = 3 * flow);
            let v4 = packet.between(&format!("10.0.0.{flow}"), &format!("10.1.0.{}", 3 * flow));
            let v6 = packet.between(&format!("fd00::{flow:x}"), &format!("fd01::{:x}", 3 * flow));
            let frames = [
                v4.carrying(b"first"),
                v4.carrying(b"second"),
                v4.with(|p| p.vlan = Some(3)).carrying(b"tagged"),
                fragment(v4.carrying(b"a first piece"), 0),
                fragment(v4.carrying(b"a later piece"), 100),
                v6.carrying(b"first"),
                v6.carrying(b"second"),
                v4.with(|p| p.kind = Kind::Ping).carrying(b"no ports"),
                numbered(flow.into(), 60),
                v4.carrying(b"cut inside its IP header")[..20].to_vec(),
            ];
            let takers: Vec<usize> = takers(&rig, &frames)
                .into_iter()
                .map(Option::unwrap)
                .collect();
            let together = if by == Spread::SourcePort { 4 } else { 5 };
            assert!(
                takers[..together].iter().all(|&taker| taker == takers[0]),
                "{by:?}: {takers:?}"
            );
            assert_eq!(takers[5], takers[6]);
            used.extend([(4, takers[0]), (6, takers[5])]);
        }
        assert_eq!(used.len(), 2 * count, "{by:?}");
    }
}

#[test]
fn spreading_takes_no_more_than_its_match() {
    let rig = Rig::new("packet_threads");
    let threads = stampers(&rig, 4);
    let wanted = "src-ip=10.0.0.0/30,udp-dport=7".parse().unwrap();
    spread(&wanted, Spread::SourceAddress, threads.iter().map(queue)).unwrap();
    let from = |host| Packet::default().between(&format!("10.0.0.{host}"), "192.0.2.1");
    let mut frames: Vec<_> = (0..5).map(|host| from(host).carrying(&[])).collect();
    frames.extend([
        from(1).with(|p| p.to.port = 8).carrying(&[]),
        numbered(0, 60),
    ]);
    assert_eq!(
        takers(&rig, &frames),
        [Some(0), Some(1), Some(2), Some(3), None, None, None]
    );
}

#[test]
fn a_dump_holds_what_lies_within_it() {
    let rig = Rig::new("packet_threads");
    let threads = stampers(&rig, 1);
    let steer = |frames: Match| queue(&threads[0]).steer(&frames).unwrap();
    let rules = [
        steer(Match::all().vlan(1)),
        steer(Match::all().vlan(2)),
        steer(Match::all()),
    ];
    // Each line starts with its kind: 3000 a domain, 3100 a table, 3200 a matcher and
    // 3300 a rule. rdma-core leaves out a root table's, whose rules we add.
    let census = |dump: String| {
        ["3000,", "3100,", "3200,", "3300,", "# root rule,"]
            .map(|kind| dump.lines().filter(|line| line.starts_with(kind)).count())
    };
    let dump = |what| census(rules[0].dump(what).unwrap());
    assert_eq!(dump(Dump::Rule), [1, 1, 0, 0, 1]);
    assert_eq!(dump(Dump::Matcher), [1, 1, 0, 0, 2]);
    assert_eq!(dump(Dump::Table), [1, 1, 0, 0, 3]);
    assert_eq!(dump(Dump::Domain), [1, 1, 0, 0, 3]);
    // The switch has two more tables, which pass the thread's sends to the wire.
    assert_eq!(census(rig.device.dump_steering().unwrap()), [2, 3, 1, 1, 4]);
    queue(&threads[0]).clear_rules();
    assert_eq!(census(rig.device.dump_steering().unwrap()), [1, 2, 1, 1, 1]);
    assert!(rules[0].dump(Dump::Rule).is_err());
}
