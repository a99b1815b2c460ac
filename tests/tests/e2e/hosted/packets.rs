//! Frames whose flow is known because they were made from it, and frames that have none.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use etherparse::{
    IpHeaders, IpNumber, Ipv4Header, Ipv6Extensions, Ipv6Header, Ipv6RawExtHeader, PacketBuilder,
    VlanId,
};

use crate::packets::frames::behind;

pub(super) const CLIENT_MAC: [u8; 6] = [2, 0, 0, 0, 0, 0xc1];
pub(super) const SERVER_MAC: [u8; 6] = [2, 0, 0, 0, 0, 0x5e];
pub(super) const TCP: u8 = 6;
pub(super) const UDP: u8 = 17;
/// A protocol without ports.
pub(super) const GRE: u8 = 47;

pub(super) struct Dice(fastrand::Rng);

impl Dice {
    pub(super) fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    pub(super) fn below(&mut self, bound: usize) -> usize {
        self.0.usize(..bound)
    }

    pub(super) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// From few enough that flows recur and rules match, yet differing in every part.
    pub(super) fn address(&mut self, is_ipv4: bool) -> IpAddr {
        let mut bit = |place: u32| (self.below(2) as u128) << place;
        if is_ipv4 {
            Ipv4Addr::from_bits((0x0a00_0000 | bit(31) | bit(8) | bit(1) | bit(0)) as u32).into()
        } else {
            Ipv6Addr::from_bits(0x0a00_0000 | bit(127) | bit(64) | bit(63) | bit(0)).into()
        }
    }

    pub(super) fn packet(&mut self) -> Packet {
        let (is_ipv4, protocol) = (self.below(2) == 0, self.pick(&[TCP, UDP, GRE]));
        let mut end = |ports: &[u16]| {
            let port = if protocol == GRE { 0 } else { self.pick(ports) };
            SocketAddr::new(self.address(is_ipv4), port)
        };
        Packet {
            from: end(&[53, 40_000]),
            to: end(&[52, 53, 54, 65_535]),
            protocol,
            is_tagged: self.below(4) == 0,
            has_options: self.below(4) == 0,
            payload: vec![0xab; self.below(200)],
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Packet {
    pub(super) from: SocketAddr,
    pub(super) to: SocketAddr,
    pub(super) protocol: u8,
    pub(super) is_tagged: bool,
    /// IPv4 options, or an IPv6 extension header.
    pub(super) has_options: bool,
    pub(super) payload: Vec<u8>,
}

impl Packet {
    pub(super) fn udp(from: &str, to: &str, payload: impl Into<Vec<u8>>) -> Self {
        Self {
            from: from.parse().unwrap(),
            to: to.parse().unwrap(),
            protocol: UDP,
            is_tagged: false,
            has_options: false,
            payload: payload.into(),
        }
    }

    fn ip(&self) -> IpHeaders {
        match (self.from.ip(), self.to.ip()) {
            (IpAddr::V4(from), IpAddr::V4(to)) => {
                let mut header =
                    Ipv4Header::new(0, 9, 0.into(), from.octets(), to.octets()).unwrap();
                if self.has_options {
                    header.options = [1; 4].into();
                }
                IpHeaders::Ipv4(header, Default::default())
            }
            (IpAddr::V6(from), IpAddr::V6(to)) => {
                let header = Ipv6Header {
                    source: from.octets(),
                    destination: to.octets(),
                    hop_limit: 9,
                    ..Default::default()
                };
                let padding = Ipv6RawExtHeader::new_raw(0.into(), &[0; 14]).unwrap();
                let extensions = Ipv6Extensions {
                    hop_by_hop_options: self.has_options.then_some(padding),
                    ..Default::default()
                };
                IpHeaders::Ipv6(header, extensions)
            }
            _ => unreachable!("both ends are of one version"),
        }
    }

    pub(super) fn frame(&self) -> Vec<u8> {
        let ethernet = PacketBuilder::ethernet2(CLIENT_MAC, SERVER_MAC);
        let ip = match self.is_tagged {
            true => ethernet
                .single_vlan(VlanId::try_new(7).unwrap())
                .ip(self.ip()),
            false => ethernet.ip(self.ip()),
        };
        let (from, to, mut frame) = (self.from.port(), self.to.port(), Vec::new());
        match self.protocol {
            TCP => ip.tcp(from, to, 1, 512).write(&mut frame, &self.payload),
            UDP => ip.udp(from, to).write(&mut frame, &self.payload),
            other => ip.write(&mut frame, IpNumber(other), &self.payload),
        }
        .unwrap();
        frame
    }
}

pub(super) fn edited(frame: &[u8], offset: usize, bytes: &[u8]) -> Vec<u8> {
    let mut frame = frame.to_vec();
    frame[offset..][..bytes.len()].copy_from_slice(bytes);
    frame
}

/// A frame of UDP over plain IPv4, cut at every length and damaged in every field that has a rule.
pub(super) fn broken_ipv4(good: &[u8]) -> Vec<Vec<u8>> {
    let damage: [(usize, &[u8]); 9] = [
        (14, &[0x44]),
        (14, &[0x4f]),
        (14, &[0x65]),
        (16, &[0, 19]),
        (16, &[0xff, 0xff]),
        (20, &[0x20, 0]),
        (20, &[0, 1]),
        (38, &[0, 7]),
        (38, &[0xff, 0xff]),
    ];
    let damaged = damage.map(|(offset, bytes)| edited(good, offset, bytes));
    let runts = (1..good.len()).map(|len| good[..len].to_vec());
    runts.chain(damaged).collect()
}

/// Frames that are cut short, contradict themselves, are fragments, are encrypted, or hide behind a header.
pub(super) fn unreadable() -> Vec<Vec<u8>> {
    let ipv4 = Packet::udp("10.0.0.1:1", "10.0.0.2:53", "four").frame();
    let mut ipv6 = Packet::udp("[::1]:1", "[::2]:53", "four");
    (ipv6.protocol, ipv6.has_options) = (TCP, true);
    let ipv6 = ipv6.frame();

    let mut frames = broken_ipv4(&ipv4);
    frames.extend((1..ipv6.len()).map(|len| ipv6[..len].to_vec()));
    // The version, a fragment header, the extension's length, and TCP's both too short and too long.
    for (offset, byte) in [(14, 0x40), (54, 44), (55, 200), (82, 0x40), (82, 0xf0)] {
        frames.push(edited(&ipv6, offset, &[byte]));
    }
    let udp = Packet::udp("[::1]:1", "[::2]:53", "four").frame();
    frames.extend([
        behind(&ipv4, 50),
        behind(&udp, 50),
        behind(&udp, 135),
        behind(&behind(&udp, 44), 51),
    ]);
    frames.extend([
        behind(&ipv4, 108),
        behind(&ipv4, 141),
        edited(&behind(&udp, 43), 57, &[1]),
    ]);
    frames.push(edited(&arp(), 14, &[0, 1, 8, 0, 6, 4])[..41].to_vec());
    // MPLS, PPPoE and SNAP.
    for header in [
        &[0x88, 0x47, 0, 0, 1, 9][..],
        &[0x88, 0x64, 0x11, 0, 0, 1, 0, 34, 0, 0x21],
        &[0, 40, 0xaa, 0xaa, 3, 0, 0, 0, 8, 0],
    ] {
        frames.push([&ipv4[..12], header, &ipv4[14..]].concat());
    }
    for outer in [
        [0x81, 0],
        [0x88, 0xa8],
        [0x93, 0],
        [0x89, 0x26],
        [0xf1, 0xc1],
    ] {
        frames.push([&ipv4[..12], &outer, &[0, 1, 0x81, 0, 0, 2], &ipv4[12..]].concat());
    }
    frames
}

pub(super) fn arp() -> Vec<u8> {
    [&SERVER_MAC[..], &CLIENT_MAC, &[8, 6], &[0; 46]].concat()
}
