//! `Packet::parse` against etherparse, on generated, damaged and captured frames.

use std::collections::BTreeMap;
use std::path::Path;

use dpa_abi::packet::{Flow, Network, Opaque, Packet, Transport};
use etherparse::{
    IpNumber, Ipv6ExtensionSlice, LinkExtSlice, NetSlice, SlicedPacket, TransportSlice,
};
use fastrand::Rng;

use super::frames::{self, Kind};

/// The flow and the payload, or `None` if it is not IP.
type Reading = Option<(Flow, Vec<u8>)>;

fn ours(frame: &[u8]) -> Result<Reading, Opaque> {
    let mut frame = frame.to_vec();
    let packet = Packet::parse(&mut frame)?;
    let flow = packet.flow();
    assert_eq!(
        flow.is_some(),
        matches!(packet.network, Network::Ipv4(_) | Network::Ipv6(_))
    );
    let payload = packet.transport.map(|transport| match transport {
        Transport::Tcp(tcp) => tcp.payload.to_vec(),
        Transport::Udp(udp) => udp.payload.to_vec(),
        Transport::Other(_, bytes) => bytes.to_vec(),
        _ => Vec::new(),
    });
    Ok(flow.zip(payload))
}

fn theirs(packet: &SlicedPacket<'_>) -> Reading {
    let halves = |number: u128| [(number >> 64) as u64, number as u64];
    let (version, source, destination) = match packet.net.as_ref()? {
        NetSlice::Ipv4(ip) => (
            4,
            ip.header().source_addr().to_bits().into(),
            ip.header().destination_addr().to_bits().into(),
        ),
        NetSlice::Ipv6(ip) => (
            6,
            ip.header().source_addr().to_bits(),
            ip.header().destination_addr().to_bits(),
        ),
        NetSlice::Arp(_) => return None,
    };
    let carried = packet.ip_payload()?;
    let (source_port, destination_port, payload) = match &packet.transport {
        Some(TransportSlice::Tcp(tcp)) => {
            (tcp.source_port(), tcp.destination_port(), tcp.payload())
        }
        Some(TransportSlice::Udp(udp)) => {
            (udp.source_port(), udp.destination_port(), udp.payload())
        }
        _ if matches!(
            (version, carried.ip_number),
            (4, IpNumber::ICMP) | (6, IpNumber::IPV6_ICMP)
        ) =>
        {
            (0, 0, &[][..])
        }
        _ => (0, 0, carried.payload),
    };
    let (source, destination, protocol) = (
        halves(source),
        halves(destination),
        carried.ip_number.0.into(),
    );
    Some((
        Flow {
            source,
            destination,
            source_port,
            destination_port,
            protocol,
            version,
        },
        payload.to_vec(),
    ))
}

/// Gives our outcome's name.
fn compare(frame: &[u8]) -> String {
    let ours = ours(frame);
    let Ok(packet) = SlicedPacket::from_ethernet(frame) else {
        // etherparse also checks ARP, the order of extension headers, and what some protocols carry.
        let has_ports = matches!(&ours, Ok(Some((flow, _))) if flow.version == 4 && [6, 17].contains(&flow.protocol));
        assert!(
            !has_ports || frame[23] == 51 || frame[27] == 51,
            "{frame:02x?}"
        );
        return "refused by etherparse".into();
    };
    let carried = packet.ip_payload();
    let is_udp_of_no_length =
        matches!(&packet.transport, Some(TransportSlice::Udp(udp)) if udp.length() == 0);
    let ipv6 = packet.net.as_ref().and_then(NetSlice::ipv6_ref);
    // A length of 0 is "the rest" to etherparse, as in a jumbogram, and nothing to us.
    if is_udp_of_no_length || ipv6.is_some_and(|ip| ip.header().payload_length() == 0) {
        return "of no length".into();
    }
    let extensions = || ipv6.into_iter().flat_map(|ip| ip.extensions().clone());
    // It follows only one authentication header.
    let is_unfinished = carried.is_some_and(|it| it.ip_number == IpNumber::AUTHENTICATION_HEADER);
    let agrees = is_unfinished || match &ours {
        Ok(reading) => *reading == theirs(&packet),
        Err(Opaque::Fragment) => {
            carried.is_some_and(|it| it.fragmented)
                || extensions().any(|it| matches!(it, Ipv6ExtensionSlice::Fragment(_)))
        }
        Err(Opaque::Encrypted) => {
            carried.is_some_and(|it| [50, 141].contains(&it.ip_number.0))
                || packet
                    .link_exts
                    .iter()
                    .any(|it| matches!(it, LinkExtSlice::Macsec(_)))
        }
        Err(Opaque::Encapsulated) => packet.net.is_none()
            || carried.is_some_and(|it| it.ip_number.0 == 108)
            || extensions().any(
                |it| matches!(it, Ipv6ExtensionSlice::Routing(header) if header.payload()[1] != 0),
            )
            || packet.link_exts.len() > 1
            || frame[12..14] != [0x81, 0] && !packet.link_exts.is_empty()
            || ipv6.is_some() && packet.transport.is_none(),
        Err(_) => false,
    };
    assert!(agrees, "{ours:?} for {packet:?}");
    match ours {
        Ok(Some((flow, _))) if packet.transport.is_some() => {
            format!("IPv{} {}", flow.version, flow.protocol)
        }
        Ok(_) => "other".into(),
        Err(opaque) => format!("{opaque:?}"),
    }
}

fn tally(frames: impl IntoIterator<Item = Vec<u8>>) -> BTreeMap<String, usize> {
    let mut outcomes = BTreeMap::new();
    frames
        .into_iter()
        .for_each(|frame| *outcomes.entry(compare(&frame)).or_default() += 1);
    outcomes
}

#[test]
fn generated_and_damaged_frames_read_as_etherparse_reads_them() {
    let mut rng = Rng::with_seed(7);
    let generate = move || {
        let packet = frames::Packet {
            kind: [Kind::Udp, Kind::Tcp, Kind::Ping][rng.usize(..3)],
            options: [&[][..], &[1; 8]][rng.usize(..2)],
            ..Default::default()
        };
        let (len, is_ipv6) = (rng.usize(..40), rng.bool());
        let mut frame = if is_ipv6 { packet.over_ipv6() } else { packet }
            .carrying(&frames::noise(&mut rng, len));
        for _ in 0..rng.usize(..3) {
            frame = frames::behind(&frame, [0, 43, 44, 50, 51, 51, 60, 135][rng.usize(..8)]);
        }
        for _ in 0..rng.usize(..3) / 2 {
            let offset = rng.usize(12..frame.len());
            frame[offset] = [rng.u8(..), rng.u8(..32), 0, 0xff][rng.usize(..4)];
        }
        for _ in 0..rng.usize(..7) / 3 {
            frame.splice(12..12, [0x81, 0, 0, 5]);
        }
        if rng.u8(..8) == 0 {
            frame.resize(rng.usize(..frame.len() + 20), 0xee);
        }
        frame
    };
    let outcomes = tally(std::iter::repeat_with(generate).take(100_000));
    for outcome in [
        "IPv4 1",
        "IPv4 6",
        "IPv4 17",
        "IPv6 6",
        "IPv6 17",
        "other",
        "Fragment",
        "Encrypted",
        "Encapsulated",
    ] {
        assert!(
            outcomes.get(outcome) > Some(&500),
            "{outcome}: {outcomes:?}"
        );
    }
}

#[test]
#[ignore = "needs ../shared"]
fn captured_frames_read_as_etherparse_reads_them() {
    let mut frames = Vec::new();
    for entry in Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../../shared/captures")
        .read_dir()
        .unwrap()
    {
        let path = entry.unwrap().path();
        if path.extension().is_some_and(|it| it != "json") {
            frames.extend(frames::captured(&path));
        }
    }
    let outcomes = tally(frames);
    for outcome in ["IPv4 6", "IPv4 17", "other", "Encapsulated"] {
        assert!(outcomes.contains_key(outcome), "{outcome}: {outcomes:?}");
    }
}
