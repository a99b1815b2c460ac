//! The responder, the generator and the VXLAN tunnel.

use std::collections::HashSet;

use dpa_host::Error;
use etherparse::{ArpOperation, ArpPacket, PacketBuilder, SlicedPacket, TransportSlice};
use fastrand::Rng;

use super::frames::*;
use super::*;

const ROUTER_ALERT: &[u8] = &[0x94, 4, 0, 0, 1, 1, 1, 0];

/// Starts an example as the command does, with zeros for the values that `values` leaves out.
fn start(rig: &Rig, name: &str, port: &PortConfig, values: &[(&str, &[u8])]) -> Thread {
    prepare(rig, name, port, values)
        .start()
        .map(take_everything)
        .unwrap()
}

fn prepare(rig: &Rig, name: &str, port: &PortConfig, values: &[(&str, &[u8])]) -> ThreadBuilder {
    let handler = &rig.program.manifest().handlers[0];
    let parameters = handler.inputs().filter(|input| input.name != "port");
    parameters.fold(
        rig.thread(name).port("port", port).unwrap(),
        |thread, parameter| {
            let given = values.iter().find(|(name, _)| *name == parameter.name);
            let bytes = given.map_or(vec![0; parameter.size], |(_, bytes)| bytes.to_vec());
            thread.bind_bytes(&parameter.name, &bytes).unwrap()
        },
    )
}

fn run(name: &str, values: &[(&str, &[u8])], frames: &[Vec<u8>]) -> Vec<Vec<u8>> {
    let rig = Rig::with(name, seeded(1));
    let _thread = start(&rig, name, &PortConfig::default(), values);
    rig.exchange(frames)
}

fn arp(operation: ArpOperation, from: End, to_mac: [u8; 6], target: ([u8; 6], [u8; 4])) -> Vec<u8> {
    let std::net::IpAddr::V4(sender) = from.ip else {
        panic!("ARP is for IPv4")
    };
    let message = ArpPacket::new(
        etherparse::ArpHardwareId::ETHERNET,
        etherparse::EtherType::IPV4,
        operation,
        &from.mac,
        &sender.octets(),
        &target.0,
        &target.1,
    );
    let mut frame = Vec::new();
    let builder = PacketBuilder::ethernet2(from.mac, to_mac).arp(message.unwrap());
    builder.write(&mut frame).unwrap();
    frame
}

fn who_has(address: [u8; 4]) -> Vec<u8> {
    arp(
        ArpOperation::REQUEST,
        Packet::default().from,
        [0xff; 6],
        ([0; 6], address),
    )
}

fn is_at(station: End) -> Vec<u8> {
    let asker = Packet::default().from.mac;
    arp(ArpOperation::REPLY, station, asker, (asker, [192, 0, 2, 2]))
}

fn echo_of(request: Packet) -> Packet {
    let kind = match request.kind {
        Kind::Ping => Kind::Pong,
        kind => kind,
    };
    Packet {
        from: request.to,
        to: request.from,
        kind,
        options: &[],
        ..request
    }
}

fn padded(mut frame: Vec<u8>) -> Vec<u8> {
    frame.resize(frame.len().max(60), 0xee);
    frame
}

fn tagged(frame: &[u8]) -> Vec<u8> {
    [&frame[..12], &[0x81, 0, 0x20, 5], &frame[12..]].concat()
}

#[test]
fn the_responder_answers_with_right_checksums() {
    let (request, reply) = (who_has([192, 0, 2, 1]), is_at(Packet::default().to));
    let mut requests = vec![padded(tagged(&request)), padded(request)];
    let mut replies = vec![tagged(&reply), reply];
    let mut rng = Rng::with_seed(1);
    for kind in [Kind::Ping, Kind::Udp] {
        for (vlan, options) in [
            (None, &[][..]),
            (Some(5), &[]),
            (None, ROUTER_ALERT),
            (Some(9), &[1; 40]),
        ] {
            let packet = Packet {
                kind,
                vlan,
                options,
                ..Packet::default()
            };
            for len in (0..40).chain([1471, 1472]) {
                let payload = noise(&mut rng, len);
                requests.push(padded(packet.carrying(&payload)));
                replies.push(echo_of(packet).carrying(&payload));
            }
        }
    }
    // A compressed completion has no verdict on the checksums, so the handler computes them.
    for compression in [None, Some(MiniFormat::Hash)] {
        let rig = Rig::with("responder", seeded(2));
        let _thread = start(
            &rig,
            "responder",
            &port(|p| p.compression = compression),
            &[],
        );
        assert_same(&rig.exchange(&requests), &replies);
    }
}

#[test]
fn the_responder_echoes_udp_without_a_checksum() {
    let unchecked = |packet: Packet| {
        let mut frame = packet.carrying(b"hello");
        frame[40..42].fill(0);
        [frame]
    };
    let request = Packet::default();
    assert_same(
        &run("responder", &[], &unchecked(request)),
        &unchecked(echo_of(request)),
    );
}

#[test]
fn the_responder_ignores_what_is_damaged_or_not_for_it() {
    let (udp, data) = (Packet::default(), [7; 32]);
    let ping = udp.with(|p| p.kind = Kind::Ping);
    let mut frames = vec![
        who_has([192, 0, 2, 9]),
        arp(
            ArpOperation::REPLY,
            udp.from,
            udp.to.mac,
            (udp.to.mac, [192, 0, 2, 1]),
        ),
        udp.with(|p| p.to.port = 8).carrying(&data),
        udp.with(|p| p.from.port = 7).carrying(&data),
        udp.with(|p| p.kind = Kind::Tcp).carrying(&data),
        udp.with(|p| p.kind = Kind::Pong).carrying(&data),
        udp.over_ipv6().carrying(&data),
    ];
    for packet in [udp, ping] {
        let frame = packet.carrying(&data);
        frames.extend([
            packet.between("192.0.2.2", "192.0.2.9").carrying(&data),
            packet.with(|p| p.to.mac = [0xff; 6]).carrying(&data),
            fragment(frame.clone(), 0),
            behind(&frame, 51),
            with_ipv4(fragment(frame.clone(), 5), |ip| ip.more_fragments = false),
        ]);
        frames.extend((12..frame.len()).map(|offset| flipped(frame.clone(), offset)));
        frames.extend((0..frame.len()).map(|len| frame[..len].to_vec()));
    }
    frames.push(ping.carrying(&data));
    assert_same(
        &run("responder", &[], &frames),
        &[echo_of(ping).carrying(&data)],
    );
}

#[test]
fn the_responder_takes_other_addresses() {
    let mac = [2, 9, 9, 9, 9, 9];
    let to_old_mac = Packet::default().between("192.0.2.2", "10.1.1.1");
    let request = to_old_mac.with(|p| p.to.mac = mac);
    let frames = [
        who_has([192, 0, 2, 1]),
        who_has([10, 1, 1, 1]),
        to_old_mac.carrying(b"hi"),
        request.carrying(b"hi"),
    ];
    let replies = run(
        "responder",
        &[("address", &[10, 1, 1, 1]), ("mac", &mac)],
        &frames,
    );
    assert_same(
        &replies,
        &[is_at(request.to), echo_of(request).carrying(b"hi")],
    );
}

fn generated(count: u64, size: usize, flows: u64) -> Vec<Vec<u8>> {
    let frame = |number: u64| {
        let mut payload = number.to_be_bytes().to_vec();
        payload.resize(size - 42, 0);
        let port = 49152 + (number % flows) as u16;
        Packet::default()
            .with(|p| p.from.port = port)
            .carrying(&payload)
    };
    (0..count).map(frame).collect()
}

#[test]
fn the_generator_sends_what_it_is_told_and_finishes() {
    let told: [(&str, &[u8]); 3] = [
        ("count", &5000u64.to_le_bytes()),
        ("size", &333u16.to_le_bytes()),
        ("flows", &7u16.to_le_bytes()),
    ];
    for (depth, values, expected) in [
        (1024, &[][..], generated(1000, 64, 1)),
        (4, &told, generated(5000, 333, 7)),
    ] {
        let rig = Rig::with("generator", seeded(3));
        let thread = start(&rig, "generator", &ring(depth), values);
        thread.join(SECOND).unwrap();
        assert_same(&rig.exchange(NOTHING), &expected);
    }
}

#[test]
fn the_generator_says_why_a_size_is_wrong() {
    for (size, cause) in [(53u16, "at least 54"), (4000, "MTU")] {
        let rig = Rig::new("generator");
        let thread = prepare(
            &rig,
            "generator",
            &PortConfig::default(),
            &[("size", &size.to_le_bytes())],
        );
        let outcome = thread.start().and_then(|thread| thread.join(SECOND));
        let Err(Error::Crashed(crash)) = outcome else {
            panic!("{outcome:?}")
        };
        assert!(crash.to_string().contains(cause), "{crash}");
    }
}

/// As the far end sends it.
fn tunnelled(vni: u8, inner: &[u8]) -> (Packet, Vec<u8>) {
    let header = [8, 0, 0, 0, 0, 0, vni, 0];
    (
        Packet::default().with(|p| p.to.port = 4789),
        [&header, inner].concat(),
    )
}

#[test]
fn vxlan_wraps_all_that_is_not_its_own() {
    let (outer, payload) = tunnelled(1, &numbered(0, 60));
    let mut frames = vec![
        outer.between("192.0.2.2", "192.0.2.9").carrying(&payload),
        outer.with(|p| p.to.port = 4790).carrying(&payload),
        outer.over_ipv6().carrying(&payload),
        fragment(
            outer.between("192.0.2.2", "192.0.2.9").carrying(&payload),
            0,
        ),
        who_has([192, 0, 2, 1]),
        numbered(1, 2048),
        numbered(2, 60)[..14].to_vec(),
    ];
    frames.extend(traffic(1000));
    frames.extend((0..10).map(|len| Packet::default().carrying(&vec![len; len.into()])));
    let wrapped = run("vxlan", &[], &frames);

    // The source port is the tunnel's choice.
    let ports: Vec<u16> = wrapped
        .iter()
        .map(|frame| u16::from_be_bytes([frame[34], frame[35]]))
        .collect();
    let expected = frames.iter().zip(&ports).map(|(inner, &port)| {
        let (inward, payload) = tunnelled(1, inner);
        let outward = echo_of(inward).with(|p| (p.from.port, p.to.port) = (port, 4789));
        let mut frame = outward.carrying(&payload);
        frame[40..42].fill(0);
        frame
    });
    assert_same(&wrapped, &expected.collect::<Vec<_>>());
    assert_eq!(wrapped.len(), frames.len());
    assert!(ports.iter().all(|&port| port >= 49152));
    let distinct = |ports: &[u16]| ports.iter().collect::<HashSet<_>>().len();
    assert!(distinct(&ports) > 500, "flows spread");
    assert_eq!(distinct(&ports[ports.len() - 10..]), 1, "a flow does not");
}

#[test]
fn vxlan_unwraps_its_own_network_alone() {
    let inner = traffic(4);
    let wrap = |vni, inner: &[u8], change: fn(&mut Packet)| {
        let (outer, payload) = tunnelled(vni, inner);
        outer.with(change).carrying(&payload)
    };
    let plain = wrap(42, &inner[0], |_| ());
    let mut without_flag = tunnelled(42, &inner[0]);
    without_flag.1[0] = 0;
    let frames = [
        wrap(43, &inner[0], |_| ()),
        wrap(42, &inner[0][..13], |_| ()),
        without_flag.0.carrying(&without_flag.1),
        flipped(plain.clone(), 24),
        flipped(plain.clone(), 70),
        // Each may be the tunnel's own, and must not go back into it.
        fragment(plain.clone(), 0),
        fragment(plain.clone(), 9),
        behind(&plain, 51),
        behind(&plain, 50),
        plain[..80].to_vec(),
        plain,
        wrap(42, &inner[1], |p| p.vlan = Some(5)),
        wrap(42, &inner[2], |p| p.options = ROUTER_ALERT),
        [wrap(42, &inner[3], |_| ()), vec![0xee; 9]].concat(),
    ];
    assert_same(
        &run("vxlan", &[("vni", &42u32.to_le_bytes())], &frames),
        &inner,
    );
}

#[test]
fn two_ends_of_a_tunnel_give_back_what_went_in() {
    let frames = traffic(2000);
    let far_end: [(&str, &[u8]); 2] = [("local", &[192, 0, 2, 2]), ("remote", &[192, 0, 2, 1])];
    assert_same(
        &run("vxlan", &far_end, &run("vxlan", &[], &frames)),
        &frames,
    );
}

/// Good frames, cut, extended and overwritten. Half get a right IP checksum again, so that the
/// damage reaches the layers behind it.
fn malformed(seed: u64) -> Vec<Vec<u8>> {
    let (tunnel, payload) = tunnelled(1, &Packet::default().carrying(b"inner"));
    let originals = [
        who_has([192, 0, 2, 1]),
        tunnel.carrying(&payload),
        Packet::default().carrying(&[1; 20]),
        Packet::default().over_ipv6().carrying(&[1; 20]),
        Packet::default()
            .with(|p| (p.kind, p.options) = (Kind::Ping, ROUTER_ALERT))
            .carrying(&[1; 20]),
    ];
    let mut rng = Rng::with_seed(seed);
    let mut damage = |original: &Vec<u8>| {
        let mut frame = original.clone();
        for _ in 0..rng.usize(..4) {
            let offset = rng.usize(12..frame.len().min(58));
            frame[offset] =
                [rng.u8(..), rng.u8(..32), 0x40 | rng.u8(..16), 0, 0xff][rng.usize(..5)];
        }
        if rng.bool() && etherparse::Ipv4Header::from_slice(&frame[14..]).is_ok() {
            frame = with_ipv4(frame, |_| ());
        }
        if rng.u8(..4) == 0 {
            frame = tagged(&frame);
        }
        if rng.u8(..3) == 0 {
            frame.resize(rng.usize(..frame.len() + 20), rng.u8(..));
        }
        frame
    };
    originals
        .iter()
        .cycle()
        .take(30_000)
        .map(&mut damage)
        .collect()
}

#[test]
fn malformed_frames_never_stop_an_example() {
    for name in ["reflector", "responder", "vxlan"] {
        let rig = Rig::with(name, seeded(4));
        let _thread = start(&rig, name, &PortConfig::default(), &[]);
        let good = [Packet::default().carrying(b"still there?")];
        let answer = rig.exchange(&good);
        let sent = rig.exchange(malformed(5));
        assert!(
            (1000..30_000).contains(&sent.len()),
            "{name}: {}",
            sent.len()
        );
        assert_eq!((answer.len(), rig.exchange(&good)), (1, answer), "{name}");
        if name == "responder" {
            sent.iter().for_each(|reply| assert_is_well_formed(reply));
        }
    }
}

fn assert_is_well_formed(frame: &[u8]) {
    let packet = SlicedPacket::from_ethernet(frame).unwrap();
    let Some(ip) = packet.net.as_ref().unwrap().ipv4_ref() else {
        return;
    };
    let ip = ip.header().to_header();
    assert_eq!(ip.header_checksum, ip.calc_header_checksum());
    match packet.transport.unwrap() {
        TransportSlice::Udp(udp) => {
            let right = udp
                .to_header()
                .calc_checksum_ipv4(&ip, udp.payload())
                .unwrap();
            assert!([0, right].contains(&udp.checksum()), "{frame:?}");
        }
        TransportSlice::Icmpv4(icmp) => {
            assert_eq!(
                icmp.checksum(),
                icmp.icmp_type().calc_checksum(icmp.payload())
            );
        }
        other => panic!("{other:?}"),
    }
}

/// The limits are a few per cent over what each takes, in bursts of 32 and with all overheads.
#[test]
fn the_examples_stay_within_their_instructions_and_stores_for_a_frame() {
    let (udp, data) = (Packet::default(), [0; 56]);
    let (tunnel, payload) = tunnelled(1, &numbered(0, 64));
    let mut unchecked = tunnel.carrying(&payload);
    unchecked[40..42].fill(0);
    for (name, frame, instructions, stores) in [
        ("responder", Some(who_has([192, 0, 2, 1])), 195, 42.0),
        ("responder", Some(udp.carrying(&data)), 135, 15.5),
        (
            "responder",
            Some(udp.with(|p| p.kind = Kind::Ping).carrying(&data)),
            365,
            32.0,
        ),
        ("vxlan", Some(udp.carrying(&data)), 121, 12.5),
        ("vxlan", Some(unchecked), 118, 5.5),
        ("generator", None, 43, 10.5),
    ] {
        let rig = Rig::new(name);
        let thread = start(
            &rig,
            name,
            &PortConfig::default(),
            &[("count", &4096u64.to_le_bytes())],
        );
        if frame.is_none() {
            thread.join(SECOND).unwrap();
        }
        assert_eq!(rig.exchange(frame.iter().cycle().take(4096)).len(), 4096);
        let total = rig.sim.stats().total;
        let each = (total.instructions / 4096, total.stores as f64 / 4096.0);
        println!("{name}: {each:.1?} instructions and stores a frame");
        assert!(each.0 <= instructions && each.1 <= stores);
    }
}
