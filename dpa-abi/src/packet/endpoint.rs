//! Rewriting one end of an IPv4 packet, as a NAT or a load balancer does.

use core::fmt;
use core::net::SocketAddrV4;

use super::{
    Be16, Change, Icmp, IcmpHeader, Ipv4Address, Ipv4Header, Tcp, Transport, Udp, protocol,
};

/// One end of a conversation over IPv4. It is one word, so it makes a cheap key.
#[crate::plain]
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Endpoint {
    /// The host.
    pub address: Ipv4Address,
    /// The port or, for whoever pings, the identifier of the echoes.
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
    ip_checksum: &'a mut Be16,
    checksum: &'a mut Be16,
    protocol: u8,
}

impl<'a> EndpointMut<'a> {
    /// The sender of TCP, UDP or an echo request. `None` for anything else, and for an authenticated
    /// packet, which no change would leave valid.
    #[inline(always)]
    pub fn source(ip: &'a mut Ipv4Header, transport: Transport<'a>) -> Option<Self> {
        let (port, checksum) = match transport {
            _ if ip.protocol == protocol::AH => return None,
            Transport::Tcp(Tcp { header, .. }) => (&mut header.source, &mut header.checksum),
            Transport::Udp(Udp { header, .. }) => (&mut header.source, &mut header.checksum),
            Transport::Icmp(icmp) => echo(icmp, IcmpHeader::ECHO_REQUEST)?,
            _ => return None,
        };
        Some(Self {
            address: &mut ip.source,
            port,
            ip_checksum: &mut ip.checksum,
            checksum,
            protocol: ip.protocol,
        })
    }

    /// The receiver of TCP, UDP or an echo reply, likewise.
    #[inline(always)]
    pub fn destination(ip: &'a mut Ipv4Header, transport: Transport<'a>) -> Option<Self> {
        let (port, checksum) = match transport {
            _ if ip.protocol == protocol::AH => return None,
            Transport::Tcp(Tcp { header, .. }) => (&mut header.destination, &mut header.checksum),
            Transport::Udp(Udp { header, .. }) => (&mut header.destination, &mut header.checksum),
            Transport::Icmp(icmp) => echo(icmp, IcmpHeader::ECHO_REPLY)?,
            _ => return None,
        };
        Some(Self {
            address: &mut ip.destination,
            port,
            ip_checksum: &mut ip.checksum,
            checksum,
            protocol: ip.protocol,
        })
    }

    /// Who it is.
    #[inline(always)]
    pub fn get(&self) -> Endpoint {
        Endpoint {
            address: *self.address,
            port: *self.port,
            protocol: self.protocol.into(),
        }
    }

    /// Makes it another, and updates the checksums.
    #[inline(always)]
    pub fn set(self, address: Ipv4Address, port: Be16) {
        let address = Change::replace(self.address, address);
        let port = Change::replace(self.port, port);
        address.apply(self.ip_checksum);
        match self.protocol {
            protocol::UDP => (address + port).apply_to_udp(self.checksum),
            protocol::TCP => (address + port).apply(self.checksum),
            // ICMP's checksum covers no address.
            _ => port.apply(self.checksum),
        }
    }
}

#[inline(always)]
fn echo(Icmp { header, .. }: Icmp<'_>, kind: Be16) -> Option<(&mut Be16, &mut Be16)> {
    (header.kind == kind).then_some((&mut header.rest[0], &mut header.checksum))
}
