//! Rewriting one end of an IPv4 packet, as a NAT or a load balancer does.

use core::fmt;
use core::net::SocketAddrV4;

use super::network::count_hop;
use super::{Be16, Change, Icmp, IcmpHeader, Ipv4, Ipv4Address, Tcp, Udp, protocol};

/// One end of a flow over IPv4. It is one 64-bit word, so it makes a cheap key.
#[crate::plain]
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Endpoint {
    /// The host.
    pub address: Ipv4Address,
    /// The TCP or UDP port, or the identifier of an ICMP echo.
    pub port: Be16,
    /// The IP protocol.
    pub protocol: u16,
}

/// As in `192.0.2.1:1000, protocol 17`.
impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let socket = SocketAddrV4::new(self.address.get().into(), self.port.get());
        write!(f, "{socket}, protocol {}", self.protocol)
    }
}

/// An [`Endpoint`] where it lies in a packet, with the checksums that cover it.
#[derive(Debug)]
pub struct EndpointMut<'a> {
    address: &'a mut Ipv4Address,
    port: &'a mut Be16,
    time_to_live: &'a mut u8,
    ip_checksum: &'a mut Be16,
    checksum: &'a mut Be16,
    protocol: u8,
    tcp_flags: u8,
}

#[derive(Clone, Copy)]
enum End {
    Source,
    Destination,
}

impl End {
    #[inline(always)]
    fn choose<T>(self, source: T, destination: T) -> T {
        match self {
            Self::Source => source,
            Self::Destination => destination,
        }
    }
}

impl<'a> EndpointMut<'a> {
    /// The source of a TCP segment, a UDP datagram or an echo request. `None` for anything else,
    /// including a fragment, and a packet with an authentication header, which any change would
    /// invalidate.
    #[inline(always)]
    pub fn source(ip: Ipv4<'a>) -> Option<Self> {
        Self::of(ip, End::Source, IcmpHeader::ECHO_REQUEST)
    }

    /// The destination of a TCP segment, a UDP datagram or an echo reply. `None` for anything else,
    /// as for [`source`](Self::source).
    #[inline(always)]
    pub fn destination(ip: Ipv4<'a>) -> Option<Self> {
        Self::of(ip, End::Destination, IcmpHeader::ECHO_REPLY)
    }

    #[inline(always)]
    fn of(
        Ipv4 {
            header: ip,
            payload,
            ..
        }: Ipv4<'a>,
        end: End,
        echo: Be16,
    ) -> Option<Self> {
        if ip.is_fragment() {
            return None;
        }

        let (port, checksum, tcp_flags) = if ip.protocol == protocol::TCP {
            let tcp = Tcp::parse(payload)?.header;
            (
                end.choose(&mut tcp.source, &mut tcp.destination),
                &mut tcp.checksum,
                tcp.flags,
            )
        } else if ip.protocol == protocol::UDP {
            let udp = Udp::parse(payload)?.header;
            (
                end.choose(&mut udp.source, &mut udp.destination),
                &mut udp.checksum,
                0,
            )
        } else {
            let icmp = Icmp::parse(payload)
                .filter(|icmp| ip.protocol == protocol::ICMP && icmp.header.kind == echo)?
                .header;
            (&mut icmp.rest[0], &mut icmp.checksum, 0)
        };
        let address = end.choose(&mut ip.source, &mut ip.destination);
        Some(Self {
            address,
            port,
            time_to_live: &mut ip.time_to_live,
            ip_checksum: &mut ip.checksum,
            checksum,
            protocol: ip.protocol,
            tcp_flags,
        })
    }

    /// The segment's [flags](super::TcpHeader::flags), from which a NAT chooses a mapping's
    /// time-out; 0 unless it is TCP.
    #[inline(always)]
    pub fn tcp_flags(&self) -> u8 {
        self.tcp_flags
    }

    /// The endpoint's address, port and protocol.
    #[inline(always)]
    pub fn get(&self) -> Endpoint {
        Endpoint {
            address: *self.address,
            port: *self.port,
            protocol: self.protocol.into(),
        }
    }

    /// Replaces the address and the port, and updates the checksums.
    #[inline(always)]
    pub fn set(self, address: Ipv4Address, port: Be16) {
        self.rewrite(address, port, Change::default());
    }

    /// As [`set`](Self::set), and decrements the time to live; `None`, with nothing changed, if
    /// that has run out.
    #[inline(always)]
    #[must_use = "a packet that has run out of hops must be dropped"]
    pub fn route(self, address: Ipv4Address, port: Be16) -> Option<()> {
        let hop = count_hop(self.time_to_live)?;
        self.rewrite(address, port, hop);
        Some(())
    }

    #[inline(always)]
    fn rewrite(self, address: Ipv4Address, port: Be16, hop: Change) {
        let address = Change::replace(self.address, address);
        let port = Change::replace(self.port, port);
        (address + hop).apply(self.ip_checksum);
        match self.protocol {
            protocol::UDP => (address + port).apply_to_udp(self.checksum),
            protocol::TCP => (address + port).apply(self.checksum),
            // ICMP's checksum covers no address.
            _ => port.apply_to_icmp(self.checksum),
        }
    }
}
