//! One line about a frame: who sent it to whom, and what it carries.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

/// Describes any bytes, however short or malformed.
pub(super) fn describe(frame: &[u8]) -> String {
    let length = frame.len();
    let Some((header, payload)) = frame.split_first_chunk::<14>() else {
        return format!("{length:>5} B  too short for an Ethernet header");
    };
    let mac = |bytes: &[u8]| {
        bytes
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect::<Vec<_>>()
            .join(":")
    };
    let contents = network(u16::from_be_bytes([header[12], header[13]]), payload);
    let contents = contents.unwrap_or_else(|| "truncated".into());
    format!(
        "{length:>5} B  {} > {}  {contents}",
        mac(&header[6..12]),
        mac(&header[..6])
    )
}

fn array<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

fn be16(bytes: &[u8], at: usize) -> Option<u16> {
    array(bytes, at).map(u16::from_be_bytes)
}

fn network(mut ether_type: u16, mut packet: &[u8]) -> Option<String> {
    let mut tags = String::new();
    for _ in 0..2 {
        if let 0x8100 | 0x88a8 = ether_type {
            tags += &format!("VLAN {} ", be16(packet, 0)? & 0xfff);
            (ether_type, packet) = (be16(packet, 2)?, &packet[4..]);
        }
    }
    let v4 = |at| array::<4>(packet, at).map(Ipv4Addr::from);
    let v6 = |at| array::<16>(packet, at).map(IpAddr::from);
    let contents = match ether_type {
        0x0800 => {
            let is_later_fragment = be16(packet, 6)? & 0x1fff != 0;
            let payload = packet
                .get(usize::from(packet[0] & 0xf) * 4..)
                .filter(|_| !is_later_fragment);
            transport(
                *packet.get(9)?,
                v4(12)?.into(),
                v4(16)?.into(),
                payload.unwrap_or_default(),
            )
        }
        0x86dd => transport(*packet.get(6)?, v6(8)?, v6(24)?, packet.get(40..)?),
        0x0806 if be16(packet, 6)? == 1 => format!("ARP {} asks for {}", v4(14)?, v4(24)?),
        0x0806 => format!("ARP {} answers {}", v4(14)?, v4(24)?),
        other => format!("EtherType {other:#06x}"),
    };
    Some(tags + &contents)
}

fn transport(protocol: u8, from: IpAddr, to: IpAddr, payload: &[u8]) -> String {
    let name = match protocol {
        1 => "ICMP".into(),
        6 => "TCP".into(),
        17 => "UDP".into(),
        58 => "ICMPv6".into(),
        other => format!("IP protocol {other}"),
    };
    match (protocol, be16(payload, 0).zip(be16(payload, 2))) {
        (6 | 17, Some(ports)) => format!(
            "{name} {} > {}",
            SocketAddr::new(from, ports.0),
            SocketAddr::new(to, ports.1)
        ),
        _ => format!("{name} {from} > {to}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_is_described_at_every_length() {
        let ethernet = [2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 0xab, 0x81, 0, 0x20, 5];
        let ipv4 = [
            8, 0, 0x45, 0, 0, 28, 0, 0, 0x40, 0, 64, 17, 0, 0, 10, 0, 0, 1, 192, 0, 2, 1, 1, 0, 0,
            7,
        ];
        let ipv6 = [
            &[0x86, 0xdd, 0x60, 0, 0, 0, 0, 0, 58, 1][..],
            &1u128.to_be_bytes(),
            &2u128.to_be_bytes(),
        ]
        .concat();
        let arp = [&[8, 6, 0, 1, 8, 0, 6, 4, 0, 1][..], &[1; 10], &[2; 10]].concat();
        for (packet, expected) in [
            (&ipv4[..], "UDP 10.0.0.1:256 > 192.0.2.1:7"),
            (&ipv6, "ICMPv6 ::1 > ::2"),
            (&arp, "ARP 1.1.1.1 asks for 2.2.2.2"),
        ] {
            let frame = [&ethernet, packet].concat();
            assert!(describe(&frame).ends_with(&format!(
                "02:00:00:00:00:ab > 02:00:00:00:00:01  VLAN 5 {expected}"
            )));
            (0..frame.len()).for_each(|length| {
                assert!(describe(&frame[..length]).contains(&format!("{length} B")))
            });
        }
    }
}
