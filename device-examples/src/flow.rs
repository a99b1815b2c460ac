//! Who talks to whom: the key by which `firewall` judges frames and `flow-counter` counts them.

use core::fmt;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use crate::packet::{Be16, Ethernet, Ipv4, Ipv6, Tcp, Udp, ether_type, protocol};

/// An IPv4 or IPv6 address as a number, with its high half first.
pub type Address = [u64; 2];

/// The halves of `number`.
#[inline(always)]
pub const fn address(number: u128) -> Address {
    [(number >> 64) as u64, number as u64]
}

/// One direction of a conversation.
#[dpa_abi::plain]
#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Flow {
    /// The sender.
    pub source: Address,
    /// The receiver.
    pub destination: Address,
    /// 0 unless the protocol is TCP or UDP.
    pub source_port: u16,
    /// Likewise.
    pub destination_port: u16,
    /// The IP protocol.
    pub protocol: u16,
    /// 4 or 6.
    pub version: u16,
}

/// Why a frame belongs to no flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoFlow {
    /// It is whole, and carries something else, such as ARP.
    NotIp,
    /// It is cut short, its lengths disagree, it is a fragment, or it has more than one VLAN tag.
    Unreadable,
}

/// What may hide an IP packet behind the one tag that is understood.
const OTHER_TAGS: [Be16; 3] = [ether_type::VLAN, Be16::new(0x88a8), Be16::new(0x9100)];

impl Flow {
    /// The flow of an Ethernet frame. Checksums are left to its receiver.
    #[inline(always)]
    pub fn of(frame: &mut [u8]) -> Result<Self, NoFlow> {
        let ethernet = Ethernet::parse(frame).ok_or(NoFlow::Unreadable)?;
        match ethernet.ether_type {
            ether_type::IPV4 => Self::of_ipv4(ethernet.payload),
            ether_type::IPV6 => Self::of_ipv6(ethernet.payload),
            other if OTHER_TAGS.contains(&other) => None,
            _ => return Err(NoFlow::NotIp),
        }
        .ok_or(NoFlow::Unreadable)
    }

    #[inline(always)]
    fn of_ipv4(packet: &mut [u8]) -> Option<Self> {
        let ip = Ipv4::parse(packet).filter(|ip| !ip.header.is_fragment())?;
        let ends = [ip.header.source, ip.header.destination];
        let ends = ends.map(|end| address(u32::from_be_bytes(end.get()).into()));
        Self::between(4, ends, ip.header.protocol, ip.payload)
    }

    #[inline(always)]
    fn of_ipv6(packet: &mut [u8]) -> Option<Self> {
        let ip = Ipv6::parse(packet).filter(|ip| ip.protocol != Ipv6::FRAGMENT)?;
        let ends = [ip.header.source, ip.header.destination];
        let ends = ends.map(|end| address(u128::from_be_bytes(end.get())));
        Self::between(6, ends, ip.protocol, ip.payload)
    }

    #[inline(always)]
    fn between(version: u16, ends: [Address; 2], protocol: u8, payload: &mut [u8]) -> Option<Self> {
        let (source_port, destination_port) = match protocol {
            protocol::TCP => {
                Tcp::parse(payload).map(|t| (t.header.source, t.header.destination))?
            }
            protocol::UDP => {
                Udp::parse(payload).map(|u| (u.header.source, u.header.destination))?
            }
            _ => Default::default(),
        };
        Some(Self {
            source: ends[0],
            destination: ends[1],
            source_port: source_port.get(),
            destination_port: destination_port.get(),
            protocol: protocol.into(),
            version,
        })
    }
}

/// As in `192.0.2.1:1000 > 192.0.2.2:53, protocol 17`.
impl fmt::Display for Flow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let end = |[high, low]: Address, port| {
            let ip: IpAddr = match self.version {
                4 => Ipv4Addr::from_bits(low as u32).into(),
                _ => Ipv6Addr::from_bits(u128::from(high) << 64 | u128::from(low)).into(),
            };
            SocketAddr::new(ip, port)
        };
        let from = end(self.source, self.source_port);
        let to = end(self.destination, self.destination_port);
        write!(f, "{from} > {to}, protocol {}", self.protocol)
    }
}

/// An entry of `flow-counter`'s table. It is free while it has no frames.
#[dpa_abi::plain]
#[derive(Debug, PartialEq, Eq)]
pub struct FlowCount {
    /// Whose counts these are.
    pub flow: Flow,
    /// How many frames it has had.
    pub frames: u64,
    /// Their length together, with Ethernet headers.
    pub bytes: u64,
}

/// Where `flow-counter` counts the frames that are in no entry.
pub mod uncounted {
    /// Frames of [no flow](super::NoFlow).
    pub const NO_FLOW: usize = 0;
    /// Frames of flows that found no free entry.
    pub const NO_ROOM: usize = 1;
    /// How many counters that makes.
    pub const LEN: usize = 2;
}
