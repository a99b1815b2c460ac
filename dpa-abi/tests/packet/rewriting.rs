//! Writing headers, and keeping checksums right.

use dpa_abi::packet::*;
use etherparse::PacketBuilder;
use zerocopy::IntoBytes;

#[test]
fn put_writes_its_header_and_nothing_else_at_every_alignment() {
    fn check<const N: usize>() {
        let header: [u8; N] = std::array::from_fn(|index| index as u8 + 1);
        for start in 0..8 {
            let mut words = [0u64; 8];
            let bytes = words.as_mut_bytes();
            assert_eq!(put(&mut bytes[start..start + N - 1], &header), None);
            assert_eq!(put(&mut bytes[start..], &header), Some(()));
            assert_eq!(
                bytes,
                [&[0; 64][..start], &header, &[0; 64][start + N..]].concat()
            );
        }
    }
    check::<1>();
    check::<2>();
    check::<3>();
    check::<4>();
    check::<5>();
    check::<7>();
    check::<8>();
    check::<12>();
    check::<15>();
    check::<50>();
}

/// Every port, so that each checksum takes every value, zero among them.
#[test]
fn a_rewritten_packet_is_the_one_that_etherparse_builds() {
    let frame = |protocol, address, port, time_to_live| {
        let ip =
            PacketBuilder::ethernet2([2; 6], [4; 6]).ipv4(address, [192, 0, 2, 1], time_to_live);
        let mut bytes = Vec::new();
        match protocol {
            protocol::UDP => ip.udp(port, 7).write(&mut bytes, b"odd"),
            protocol::TCP => ip.tcp(port, 7, 1, 2).write(&mut bytes, b"odd"),
            _ => ip.icmpv4_echo_request(port, 1).write(&mut bytes, b"odd"),
        }
        .unwrap();
        bytes
    };
    for protocol in [protocol::UDP, protocol::TCP, protocol::ICMP] {
        for port in 0..=u16::MAX {
            let [high, low] = port.to_be_bytes();
            // The port takes the transport's checksum through every value. ICMP's checksum covers
            // no address, so there the address can do the same for IP's.
            let address = if protocol == protocol::ICMP {
                [10, 0, high, low]
            } else {
                [255; 4]
            };
            let mut bytes = frame(protocol, [low, high, 0, 0], port.rotate_left(3), 9);
            let ip = Ipv4::parse(&mut bytes[14..]).unwrap();
            ip.header.count_hop().unwrap();
            assert!(ip.is_intact() && ip.header.checksum.get() != 0xffff);
            let source = EndpointMut::source(ip).unwrap();
            source
                .route(Ipv4Address::new(address), Be16::new(port))
                .unwrap();
            let mut expected = frame(protocol, address, port, 7);
            if protocol == protocol::ICMP && expected[36..38] == [0, 0] {
                expected[36..38].fill(0xff);
            }
            assert_eq!(bytes, expected);
        }
    }
}

#[test]
fn an_echo_reply_that_becomes_all_zeros_is_valid() {
    let ip = PacketBuilder::ethernet2([2; 6], [4; 6]).ipv4([1; 4], [2; 4], 9);
    let mut bytes = Vec::new();
    ip.icmpv4_echo_reply(40_000, 0)
        .write(&mut bytes, &[])
        .unwrap();
    let receiver = EndpointMut::destination(Ipv4::parse(&mut bytes[14..]).unwrap());
    receiver
        .unwrap()
        .set(Ipv4Address::new([3; 4]), Be16::new(0));
    assert_eq!(bytes[30..], [3, 3, 3, 3, 0, 0, 0xff, 0xff, 0, 0, 0, 0]);
}

#[test]
fn a_reply_has_the_reversed_flow() {
    let flow = |from: u8, to: u8| {
        let (ip, mut bytes) = (
            PacketBuilder::ethernet2([2; 6], [4; 6]).ipv6([from; 16], [to; 16], 9),
            Vec::new(),
        );
        ip.udp(from.into(), to.into())
            .write(&mut bytes, &[])
            .unwrap();
        Flow::of(&mut bytes).unwrap()
    };
    assert_eq!(flow(1, 2).reversed(), flow(2, 1));
}

#[test]
fn udp_without_a_checksum_gets_none() {
    let mut checksum = Be16::new(0);
    Change::replace(&mut Be16::new(1), Be16::new(2)).apply_to_udp(&mut checksum);
    assert_eq!(checksum.get(), 0);
}
