//! Frames for the tests, built by etherparse or by hand.

use std::net::IpAddr;

use etherparse::{IpHeaders, IpNumber, Ipv4Header, Ipv6Header, PacketBuilder, VlanId};
use fastrand::Rng;

/// One end of a conversation.
#[derive(Clone, Copy, Debug)]
pub(super) struct End {
    pub(super) mac: [u8; 6],
    pub(super) ip: IpAddr,
    pub(super) port: u16,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Kind {
    Udp,
    Tcp,
    Ping,
    Pong,
}

/// An IP packet in a frame, with right checksums.
#[derive(Clone, Copy, Debug)]
pub(super) struct Packet {
    pub(super) from: End,
    pub(super) to: End,
    pub(super) kind: Kind,
    pub(super) vlan: Option<u16>,
    /// For IPv4.
    pub(super) options: &'static [u8],
}

impl Default for Packet {
    /// UDP from 192.0.2.2 to the echo port of 192.0.2.1.
    fn default() -> Self {
        let end = |host, port| End {
            mac: [2, 0, 0, 0, 0, host],
            ip: [192, 0, 2, host].into(),
            port,
        };
        Self {
            from: end(2, 4000),
            to: end(1, 7),
            kind: Kind::Udp,
            vlan: None,
            options: &[],
        }
    }
}

impl Packet {
    pub(super) fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    pub(super) fn between(self, from: &str, to: &str) -> Self {
        self.with(|p| (p.from.ip, p.to.ip) = (from.parse().unwrap(), to.parse().unwrap()))
    }

    pub(super) fn over_ipv6(self) -> Self {
        self.between("2001:db8::2", "2001:db8::1")
    }

    pub(super) fn carrying(self, payload: &[u8]) -> Vec<u8> {
        let ip = match (self.from.ip, self.to.ip) {
            (IpAddr::V4(from), IpAddr::V4(to)) => {
                let mut ip =
                    Ipv4Header::new(0, 64, IpNumber(0), from.octets(), to.octets()).unwrap();
                ip.options = self.options.try_into().unwrap();
                IpHeaders::Ipv4(ip, Default::default())
            }
            (IpAddr::V6(from), IpAddr::V6(to)) => {
                let ip = Ipv6Header {
                    source: from.octets(),
                    destination: to.octets(),
                    hop_limit: 64,
                    ..Default::default()
                };
                IpHeaders::Ipv6(ip, Default::default())
            }
            _ => panic!("{self:?} mixes IP versions"),
        };
        let ethernet = PacketBuilder::ethernet2(self.from.mac, self.to.mac);
        let ip = match self.vlan {
            Some(id) => ethernet.single_vlan(VlanId::try_new(id).unwrap()).ip(ip),
            None => ethernet.ip(ip),
        };
        let (mut frame, from, to) = (Vec::new(), self.from.port, self.to.port);
        match self.kind {
            Kind::Udp => ip.udp(from, to).write(&mut frame, payload),
            Kind::Tcp => ip.tcp(from, to, 1, 512).syn().write(&mut frame, payload),
            Kind::Ping => ip.icmpv4_echo_request(77, 3).write(&mut frame, payload),
            Kind::Pong => ip.icmpv4_echo_reply(77, 3).write(&mut frame, payload),
        }
        .unwrap();
        frame
    }
}

/// Changes the IPv4 header of an untagged frame, and keeps its checksum right.
pub(super) fn with_ipv4(mut frame: Vec<u8>, change: impl FnOnce(&mut Ipv4Header)) -> Vec<u8> {
    let (mut header, _) = Ipv4Header::from_slice(&frame[14..]).unwrap();
    change(&mut header);
    header.write(&mut &mut frame[14..]).unwrap();
    frame
}

/// Makes an untagged IPv4 frame the piece at `offset` times eight bytes, with more to follow.
pub(super) fn fragment(frame: Vec<u8>, offset: u16) -> Vec<u8> {
    with_ipv4(frame, |ip| {
        (ip.dont_fragment, ip.more_fragments) = (false, true);
        ip.fragment_offset = offset.try_into().unwrap();
    })
}

pub(super) fn flipped(mut frame: Vec<u8>, offset: usize) -> Vec<u8> {
    frame[offset] ^= 1;
    frame
}

/// A frame of at least 22 bytes that is not IP. Its number decides all its bytes.
pub(super) fn numbered(number: usize, len: usize) -> Vec<u8> {
    let mut frame = (number as u64 + 1)
        .wrapping_mul(0x9e37_79b9_7f4a_7c15)
        .to_le_bytes()
        .repeat(len.div_ceil(8));
    frame.truncate(len);
    frame[12..14].copy_from_slice(&[0x88, 0xb5]);
    frame[14..22].copy_from_slice(&(number as u64).to_be_bytes());
    frame
}

pub(super) fn number_of(frame: &[u8]) -> usize {
    u64::from_be_bytes(frame[14..22].try_into().unwrap()) as usize
}

/// `count` numbered frames whose lengths vary from 60 bytes to 120.
pub(super) fn traffic(count: usize) -> Vec<Vec<u8>> {
    (0..count).map(|n| numbered(n, 60 + n % 61)).collect()
}

pub(super) fn noise(rng: &mut Rng, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    rng.fill(&mut bytes);
    bytes
}

/// What the reflector makes of `frames`.
pub(super) fn reflected(frames: &[Vec<u8>]) -> Vec<Vec<u8>> {
    frames
        .iter()
        .filter_map(|frame| dpa_tests::reflected(frame))
        .collect()
}

/// Compares long lists, and shows only the first difference.
#[track_caller]
pub(super) fn assert_same(found: &[Vec<u8>], expected: &[Vec<u8>]) {
    for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert_eq!(found, expected, "frame {index}");
    }
    assert_eq!(found.len(), expected.len(), "the number of frames");
}

/// Asserts that `found` is all of `streams`, mixed in any way that keeps the order of each.
#[track_caller]
pub(super) fn assert_interleaves(found: &[Vec<u8>], streams: &[Vec<Vec<u8>>]) {
    let mut rests: Vec<&[Vec<u8>]> = streams.iter().map(Vec::as_slice).collect();
    for (index, frame) in found.iter().enumerate() {
        let rest = rests.iter_mut().find(|rest| rest.first() == Some(frame));
        let rest = rest.unwrap_or_else(|| panic!("frame {index} is next in no stream: {frame:?}"));
        *rest = &rest[1..];
    }
    let missing: Vec<usize> = rests.iter().map(|rest| rest.len()).collect();
    assert!(
        missing.iter().all(|&count| count == 0),
        "missing: {missing:?}"
    );
}

/// Puts an extension header of this kind after the IP header of an untagged frame.
pub(crate) fn behind(frame: &[u8], kind: u8) -> Vec<u8> {
    let is_ipv6 = frame[14] >> 4 == 6;
    let (protocol, length, end) = match is_ipv6 {
        true => (20, 18, 54),
        false => (23, 16, 14 + 4 * usize::from(frame[14] & 15)),
    };
    // An authentication header counts its length in other units.
    let mut header = vec![0; if kind == 44 { 8 } else { 16 }];
    (header[0], header[1]) = (
        frame[protocol],
        if kind == 51 {
            2
        } else {
            header.len() as u8 / 8 - 1
        },
    );
    let mut frame = [&frame[..end], &header, &frame[end..]].concat();
    frame[protocol] = kind;
    let len = u16::from_be_bytes([frame[length], frame[length + 1]]) + header.len() as u16;
    frame[length..][..2].copy_from_slice(&len.to_be_bytes());
    if is_ipv6 {
        frame
    } else {
        with_ipv4(frame, |_| ())
    }
}

/// The frames of a capture.
pub(crate) fn captured(path: &std::path::Path) -> Vec<Vec<u8>> {
    let mut reader = dpa_wire::capture::Reader::new(std::fs::File::open(path).unwrap()).unwrap();
    std::iter::from_fn(|| Some(reader.next_frame().unwrap()?.bytes.to_vec())).collect()
}
