//! The flow that a packet belongs to: a key for rules and tables.

use core::fmt;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use super::{Ipv4Address, Ipv6Address, Network, Packet};

/// One direction of a conversation: its addresses, ports and protocol.
#[crate::plain]
#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Flow {
    /// The sender's address as a number, with its high half first.
    pub source: [u64; 2],
    /// The receiver's address, in the same form.
    pub destination: [u64; 2],
    /// 0 unless the protocol is TCP or UDP.
    pub source_port: u16,
    /// 0 unless the protocol is TCP or UDP.
    pub destination_port: u16,
    /// The IP protocol.
    pub protocol: u16,
    /// 4 or 6.
    pub version: u16,
}

/// Why a frame belongs to no flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoFlow {
    /// It is well formed, but carries something other than IP, such as ARP.
    NotIp,
    /// It is [opaque](super::Opaque).
    Unreadable,
}

impl Flow {
    /// The flow of an Ethernet frame. Checksums are not verified.
    #[inline(always)]
    pub fn of(frame: &mut [u8]) -> Result<Self, NoFlow> {
        let packet = Packet::parse(frame).map_err(|_| NoFlow::Unreadable)?;
        packet.flow().ok_or(NoFlow::NotIp)
    }

    /// The flow of the replies.
    #[inline(always)]
    #[must_use]
    pub fn reversed(self) -> Self {
        Self {
            source: self.destination,
            destination: self.source,
            source_port: self.destination_port,
            destination_port: self.source_port,
            ..self
        }
    }
}

impl Packet<'_> {
    /// The packet's flow; `None` if it is not IP.
    #[inline(always)]
    pub fn flow(&self) -> Option<Flow> {
        let narrow = |end: Ipv4Address| [0, u32::from_be_bytes(end.get()).into()];
        let wide = |end: Ipv6Address| {
            let number = u128::from_be_bytes(end.get());
            [(number >> 64) as u64, number as u64]
        };
        let (version, source, destination) = match &self.network {
            Network::Ipv4(ip) => (4, narrow(ip.source), narrow(ip.destination)),
            Network::Ipv6(ip) => (6, wide(ip.source), wide(ip.destination)),
            _ => return None,
        };
        let transport = self.transport.as_ref()?;
        let (source_port, destination_port) = transport.ports().unwrap_or_default();
        Some(Flow {
            source,
            destination,
            source_port: source_port.get(),
            destination_port: destination_port.get(),
            protocol: transport.protocol().into(),
            version,
        })
    }
}

/// As in `192.0.2.1:1000 > 192.0.2.2:53, protocol 17`.
impl fmt::Display for Flow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let end = |[high, low]: [u64; 2], port| {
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
