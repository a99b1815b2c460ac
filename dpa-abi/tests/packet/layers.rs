//! Each layer's parser and checksum.

use etherparse::checksum::Sum16BitWords;
use etherparse::{IpHeaders, IpNumber, Ipv6Extensions, Ipv6RawExtHeader, PacketBuilder, VlanId};

use dpa_abi::packet::*;
use zerocopy::IntoBytes;

const NEAR: ([u8; 6], [u8; 4]) = ([2, 0, 0, 0, 0, 1], [192, 0, 2, 1]);
const FAR: ([u8; 6], [u8; 4]) = ([2, 0, 0, 0, 0, 2], [198, 51, 100, 7]);

/// A receive buffer. What follows the frame stands for padding.
#[repr(align(64))]
struct Buffer([u8; 256]);

impl Buffer {
    fn holding(frame: &[u8]) -> Self {
        let mut bytes = [0xee; 256];
        bytes[..frame.len()].copy_from_slice(frame);
        Self(bytes)
    }
}

fn tagged_udp_with_options() -> Vec<u8> {
    let mut ip = etherparse::Ipv4Header::new(0, 9, IpNumber::UDP, FAR.1, NEAR.1).unwrap();
    ip.options = [1, 1, 1, 1, 0x94, 4, 0, 0].into();
    let mut frame = Vec::new();
    PacketBuilder::ethernet2(FAR.0, NEAR.0)
        .single_vlan(VlanId::try_new(5).unwrap())
        .ip(IpHeaders::Ipv4(ip, Default::default()))
        .udp(4000, 7)
        .write(&mut frame, b"hello")
        .unwrap();
    frame
}

fn tcp_over_ipv6_with_options() -> Vec<u8> {
    let ip = etherparse::Ipv6Header {
        source: [0x20; 16],
        destination: [0xfd; 16],
        ..Default::default()
    };
    let extensions = Ipv6Extensions {
        hop_by_hop_options: Some(Ipv6RawExtHeader::new_raw(IpNumber::TCP, &[0; 14]).unwrap()),
        ..Default::default()
    };
    let mut frame = Vec::new();
    PacketBuilder::ethernet2(FAR.0, NEAR.0)
        .ip(IpHeaders::Ipv6(ip, extensions))
        .tcp(4000, 80, 0x0102_0304, 512)
        .syn()
        .options_raw(&[2, 4, 5, 0xb4])
        .unwrap()
        .write(&mut frame, b"hello")
        .unwrap();
    frame
}

/// The payload of an intact datagram.
fn udp_payload(frame: &mut [u8]) -> Option<&[u8]> {
    let ip = Ipv4::parse(Ethernet::parse(frame)?.payload).filter(Ipv4::is_intact)?;
    let udp = Udp::parse(ip.payload).filter(|udp| udp.is_intact(ip.header))?;
    Some(udp.payload)
}

#[test]
fn sums_agree_at_every_alignment_and_length() {
    let varied = Buffer(core::array::from_fn(|i| (i * 167 + 13) as u8));
    for buffer in [varied, Buffer([0xff; 256]), Buffer([0; 256])] {
        for (start, len) in (0..8).flat_map(|start| (0..100).map(move |len| (start, len))) {
            let bytes = &buffer.0[start..start + len];
            let expected = Sum16BitWords::new().add_slice(bytes).ones_complement();
            let checksum = Sum::default().bytes(bytes).checksum();
            assert_eq!(checksum.get(), expected.to_be(), "{len} bytes at {start}");
        }
    }
}

#[test]
fn udp_is_found_behind_a_tag_and_options_and_before_padding() {
    let mut buffer = Buffer::holding(&tagged_udp_with_options());
    assert_eq!(udp_payload(&mut buffer.0), Some(&b"hello"[..]));
    let ethernet = Ethernet::parse(&mut buffer.0).unwrap();
    assert_eq!(ethernet.header.source.get(), FAR.0);
    assert_eq!(ethernet.header_len, 18);
    assert_eq!(ethernet.ether_type, ether_type::IPV4);
    let ip = Ipv4::parse(ethernet.payload).unwrap();
    assert_eq!(ip.header.destination.get(), NEAR.1);
    assert_eq!((ip.options.len(), ip.header.is_fragment()), (8, false));
    assert_eq!(Udp::parse(ip.payload).unwrap().header.source.get(), 4000);
}

#[test]
fn a_cut_or_damaged_datagram_is_refused() {
    let frame = tagged_udp_with_options();
    for len in 0..frame.len() {
        assert_eq!(udp_payload(&mut Buffer::holding(&frame).0[..len]), None);
    }
    for bit in 18 * 8..frame.len() * 8 {
        let mut buffer = Buffer::holding(&frame);
        buffer.0[bit / 8] ^= 1 << (bit % 8);
        assert_eq!(udp_payload(&mut buffer.0), None, "bit {bit}");
    }
}

#[test]
fn tcp_is_found_behind_ipv6_options() {
    let frame = tcp_over_ipv6_with_options();
    for len in 14..frame.len() {
        assert!(Ipv6::parse(&mut Buffer::holding(&frame).0[14..len]).is_none());
    }
    let mut buffer = Buffer::holding(&frame);
    let ip = Ipv6::parse(&mut buffer.0[14..]).unwrap();
    assert_eq!(ip.protocol, protocol::TCP);
    let pseudo_header = ip.header.pseudo_header(ip.protocol, ip.payload.len());
    assert!(pseudo_header.bytes(ip.payload).is_valid());
    assert!(Tcp::parse(&mut ip.payload[..23]).is_none());
    let tcp = Tcp::parse(ip.payload).unwrap();
    assert_eq!(tcp.header.sequence.get(), 0x0102_0304);
    assert_eq!((tcp.header.flags, tcp.options.len()), (2, 4));
    assert_eq!(tcp.payload, b"hello");
}

#[test]
fn new_headers_are_those_that_etherparse_builds() {
    let end = |(mac, address), port| (Mac::new(mac), Ipv4Address::new(address), port);
    let new = |len| UdpHeaders::new(end(NEAR, 1), end(FAR, 2), len);
    let mut expected = Vec::new();
    PacketBuilder::ethernet2(NEAR.0, FAR.0)
        .ipv4(NEAR.1, FAR.1, 64)
        .udp(1, 2)
        .write(&mut expected, &[0; 300])
        .unwrap();
    expected[40..42].fill(0);
    assert_eq!(new(300).unwrap().as_bytes(), &expected[..42]);
    assert!(new(65_507).is_some() && new(65_508).is_none());
}
