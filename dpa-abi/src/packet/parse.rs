//! All the headers of a frame at once.

use core::fmt;

use super::network::skip_header;
use super::{
    Arp, Be16, EthernetHeader, Icmp, Ipv4, Ipv4Header, Ipv6, Ipv6Header, Tcp, Udp, VlanTag,
    ether_type, protocol, split,
};

/// Why the parser cannot tell what a frame carries. Such a frame may carry anything, even the
/// traffic that a filter is meant to drop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Opaque {
    /// It is cut short, or its lengths or versions disagree.
    Malformed,
    /// It is one of several pieces of an IP packet.
    Fragment,
    /// It is IPsec's ESP, or MACsec.
    Encrypted,
    /// It lies behind a header that the parser does not follow, such as a second VLAN tag, MPLS, PPPoE,
    /// SNAP, IPComp, an IPv6 route with segments left, or a rarer IPv6 extension header.
    Encapsulated,
}

impl fmt::Display for Opaque {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Malformed => "the packet is malformed",
            Self::Fragment => "the packet is a fragment",
            Self::Encrypted => "the packet is encrypted",
            Self::Encapsulated => "the packet is behind a header that is not followed",
        })
    }
}

impl core::error::Error for Opaque {}

/// The headers of a frame, to read and edit in place.
#[derive(Debug)]
#[non_exhaustive]
pub struct Packet<'a> {
    /// The MAC addresses.
    pub ethernet: &'a mut EthernetHeader,
    /// The 802.1Q tag, if there is one.
    pub vlan: Option<&'a mut VlanTag>,
    /// What the frame carries.
    pub network: Network<'a>,
    /// For IP, what follows its options, extension headers and authentication headers.
    pub transport: Option<Transport<'a>>,
}

/// What an Ethernet frame carries.
#[derive(Debug)]
#[non_exhaustive]
pub enum Network<'a> {
    /// A whole IPv4 packet.
    Ipv4(&'a mut Ipv4Header),
    /// A whole IPv6 packet.
    Ipv6(&'a mut Ipv6Header),
    /// ARP about an IPv4 address.
    Arp(&'a mut Arp),
    /// Something of this type, which is not known to carry IP.
    Other(Be16),
}

/// What an IP packet carries.
#[derive(Debug)]
#[non_exhaustive]
pub enum Transport<'a> {
    /// TCP.
    Tcp(Tcp<'a>),
    /// UDP.
    Udp(Udp<'a>),
    /// ICMP over IPv4.
    Icmp(Icmp<'a>),
    /// ICMP over IPv6.
    Icmpv6(Icmp<'a>),
    /// Another protocol, by its number, and its bytes. Tunnels such as GRE are among them.
    Other(u8, &'a mut [u8]),
}

impl<'a> Packet<'a> {
    /// Finds the headers of an Ethernet frame. It does not look at checksums.
    ///
    /// # Errors
    ///
    /// If it cannot see what the frame carries.
    #[inline(always)]
    pub fn parse(frame: &'a mut [u8]) -> Result<Self, Opaque> {
        let (ethernet, rest) = split::<EthernetHeader>(frame).ok_or(Opaque::Malformed)?;
        let (vlan, kind, payload) = if ethernet.ether_type == ether_type::VLAN {
            let (tag, rest) = split::<VlanTag>(rest).ok_or(Opaque::Malformed)?;
            let kind = tag.ether_type;
            (Some(tag), kind, rest)
        } else {
            (None, ethernet.ether_type, rest)
        };
        let (network, transport) = if kind == ether_type::IPV4 {
            let ip = Ipv4::parse(payload).ok_or(Opaque::Malformed)?;
            let transport = parse_ipv4_payload(ip.header, ip.payload)?;
            (Network::Ipv4(ip.header), Some(transport))
        } else if kind == ether_type::IPV6 {
            // While a routing header has segments left, the IPv6 header's destination is not the
            // final one.
            let is_rerouted = |kind, header: &[u8]| {
                kind == Ipv6::ROUTING && matches!(header, [_, _, _, 1..=255, ..])
            };
            let ip = Ipv6::parse_until(payload, is_rerouted).ok_or(Opaque::Malformed)?;
            (
                Network::Ipv6(ip.header),
                Some(parse_ipv6_payload(ip.protocol, ip.payload)?),
            )
        } else {
            (parse_non_ip(kind, payload)?, None)
        };
        Ok(Self {
            ethernet,
            vlan,
            network,
            transport,
        })
    }
}

#[inline(always)]
fn parse_ipv4_payload<'a>(
    ip: &Ipv4Header,
    mut payload: &'a mut [u8],
) -> Result<Transport<'a>, Opaque> {
    if ip.is_fragment() {
        return Err(Opaque::Fragment);
    }
    let mut protocol = ip.protocol;
    while protocol == protocol::AH {
        core::hint::cold_path();
        (protocol, payload) = skip_header(protocol, payload).ok_or(Opaque::Malformed)?;
    }
    match protocol {
        protocol::ICMP => Icmp::parse(payload)
            .map(Transport::Icmp)
            .ok_or(Opaque::Malformed),
        _ => parse_transport(protocol, payload),
    }
}

#[inline(always)]
fn parse_ipv6_payload(protocol: u8, payload: &mut [u8]) -> Result<Transport<'_>, Opaque> {
    match protocol {
        protocol::ICMPV6 => Icmp::parse(payload)
            .map(Transport::Icmpv6)
            .ok_or(Opaque::Malformed),
        Ipv6::FRAGMENT => Err(Opaque::Fragment),
        // Mobility, HIP, Shim6 and two for experiments: the rest of IANA's extension headers.
        Ipv6::ROUTING | 135 | 139 | 140 | 253 | 254 => Err(Opaque::Encapsulated),
        _ => parse_transport(protocol, payload),
    }
}

#[inline(always)]
fn parse_transport(protocol: u8, payload: &mut [u8]) -> Result<Transport<'_>, Opaque> {
    match protocol {
        protocol::TCP => Tcp::parse(payload).map(Transport::Tcp),
        protocol::UDP => Udp::parse(payload).map(Transport::Udp),
        // 141 is Wrapped ESP.
        protocol::ESP | 141 => return Err(Opaque::Encrypted),
        // IPComp.
        108 => return Err(Opaque::Encapsulated),
        _ => Some(Transport::Other(protocol, payload)),
    }
    .ok_or(Opaque::Malformed)
}

#[inline(always)]
fn parse_non_ip(kind: Be16, payload: &mut [u8]) -> Result<Network<'_>, Opaque> {
    if kind == ether_type::ARP {
        let (&mut arp_kind, _) = split::<[Be16; 3]>(payload).ok_or(Opaque::Malformed)?;
        if arp_kind == Arp::IPV4_OVER_ETHERNET {
            return Ok(Network::Arp(split(payload).ok_or(Opaque::Malformed)?.0));
        }
    }
    why_opaque(kind, payload).map_or(Ok(Network::Other(kind)), Err)
}

/// Why a frame of this EtherType is opaque, if it may carry IP behind a header that is not
/// followed.
#[cold]
fn why_opaque(kind: Be16, payload: &[u8]) -> Option<Opaque> {
    match (kind.get(), payload) {
        (0x88e5, _) => Some(Opaque::Encrypted),
        // VLAN tags of five kinds, and the tags of VN, port extension, redundancy and HSR.
        (0x8100 | 0x88a8 | 0x9100 | 0x9200 | 0x9300 | 0x8926 | 0x893f | 0xf1c1 | 0x892f, _)
        // Provider backbone bridging, MPLS, a PPPoE session, NSH, TRILL, and plain bridging.
        | (0x88e7 | 0x8847 | 0x8848 | 0x8864 | 0x894f | 0x22f3 | 0x6558, _) => Some(Opaque::Encapsulated),
        // A length in place of a type, or the type for long LLC frames, and then SNAP with a type.
        (..=1500 | 0x8870, [0xaa, 0xaa, 3, 0, 0, 0 | 0xf8, ..]) => Some(Opaque::Encapsulated),
        _ => None,
    }
}

impl Transport<'_> {
    /// The protocol's number.
    #[inline(always)]
    pub fn protocol(&self) -> u8 {
        match *self {
            Self::Tcp(_) => protocol::TCP,
            Self::Udp(_) => protocol::UDP,
            Self::Icmp(_) => protocol::ICMP,
            Self::Icmpv6(_) => protocol::ICMPV6,
            Self::Other(protocol, _) => protocol,
        }
    }

    /// The source and destination ports of TCP or UDP.
    #[inline(always)]
    pub fn ports(&self) -> Option<(Be16, Be16)> {
        match self {
            Self::Tcp(Tcp { header, .. }) => Some((header.source, header.destination)),
            Self::Udp(Udp { header, .. }) => Some((header.source, header.destination)),
            _ => None,
        }
    }
}
