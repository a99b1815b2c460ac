//! UDP, TCP, ICMP and VXLAN.

use super::{
    Be16, Be32, EthernetHeader, Ipv4Address, Ipv4Header, Mac, Sum, ether_type, protocol, split,
};

wire_types! {
    /// A UDP header.
    pub struct UdpHeader {
        /// The sender's port.
        pub source: Be16,
        /// The receiver's port.
        pub destination: Be16,
        /// Of the header and the payload.
        pub len: Be16,
        /// Over IPv4, 0 if the sender computed none.
        pub checksum: Be16,
    }

    /// A TCP header, without its options.
    pub struct TcpHeader {
        /// The sender's port.
        pub source: Be16,
        /// The receiver's port.
        pub destination: Be16,
        /// The number of the first byte.
        pub sequence: Be32,
        /// The number of the next byte expected.
        pub acknowledgement: Be32,
        /// In the top four bits, the length with options in units of four bytes.
        pub data_offset: u8,
        /// From bit 0: FIN, SYN, RST, PSH, ACK, URG, ECE, CWR.
        pub flags: u8,
        /// How much the sender can take.
        pub window: Be16,
        /// Of the pseudo-header and the segment.
        pub checksum: Be16,
        /// Where urgent data ends.
        pub urgent: Be16,
    }

    /// An ICMP header.
    pub struct IcmpHeader {
        /// The type and the code, such as [`IcmpHeader::ECHO_REQUEST`].
        pub kind: Be16,
        /// Of the whole message.
        pub checksum: Be16,
        /// For an echo, its identifier and sequence number.
        pub rest: [Be16; 2],
    }

    /// All that comes before the payload in a frame of UDP over IPv4.
    pub struct UdpHeaders {
        /// Without a VLAN tag.
        pub ethernet: EthernetHeader,
        /// Without options.
        pub ip: Ipv4Header,
        /// Without a checksum.
        pub udp: UdpHeader,
    }

    /// What comes before the inner frame in a datagram to [`VxlanHeader::PORT`] (RFC 7348).
    pub struct VxlanHeader {
        /// Only one flag is defined, which says that `vni` is valid.
        pub flags: Be32,
        /// The network's identifier, in the top 24 bits.
        pub vni: Be32,
    }

    /// All that a VXLAN tunnel over IPv4 puts before a frame.
    pub struct VxlanHeaders {
        /// The Ethernet, IP and UDP headers that take the frame to the tunnel's far end.
        pub outer: UdpHeaders,
        /// The VXLAN header, which names the network.
        pub vxlan: VxlanHeader,
    }
}

impl VxlanHeader {
    /// The tunnel's UDP port.
    pub const PORT: Be16 = Be16::new(4789);
    const HAS_VNI: u32 = 0x0800_0000;

    /// The header for the network whose identifier is the low 24 bits of `vni`.
    #[inline(always)]
    pub const fn new(vni: u32) -> Self {
        Self {
            flags: Be32::new(Self::HAS_VNI),
            vni: Be32::new(vni << 8),
        }
    }

    /// The network's identifier; `None` if the flags say that there is none.
    #[inline(always)]
    pub fn vni(&self) -> Option<u32> {
        (self.flags.get() & Self::HAS_VNI != 0).then_some(self.vni.get() >> 8)
    }
}

impl TcpHeader {
    /// The flag that ends one direction.
    pub const FIN: u8 = 1;
    /// The flag that opens one.
    pub const SYN: u8 = 2;
    /// The flag that aborts the connection.
    pub const RST: u8 = 4;
    /// The flag that says that `acknowledgement` is set.
    pub const ACK: u8 = 0x10;
}

impl IcmpHeader {
    /// A ping.
    pub const ECHO_REQUEST: Be16 = Be16::new(0x0800);
    /// Its answer.
    pub const ECHO_REPLY: Be16 = Be16::new(0);
    /// A ping over IPv6.
    pub const ECHO_REQUEST_V6: Be16 = Be16::new(0x8000);
    /// Its answer.
    pub const ECHO_REPLY_V6: Be16 = Be16::new(0x8100);
}

impl UdpHeaders {
    /// The headers for `payload_len` bytes from one MAC address, IP address and port to another;
    /// `None` if no packet holds that many.
    #[inline(always)]
    pub fn new(
        source: (Mac, Ipv4Address, u16),
        destination: (Mac, Ipv4Address, u16),
        payload_len: usize,
    ) -> Option<Self> {
        let len = size_of::<UdpHeader>().checked_add(payload_len)?;
        (len <= Ipv4Header::MAX_PAYLOAD).then(|| Self {
            ethernet: EthernetHeader {
                destination: destination.0,
                source: source.0,
                ether_type: ether_type::IPV4,
            },
            ip: Ipv4Header::new(source.1, destination.1, protocol::UDP, len),
            udp: UdpHeader {
                source: Be16::new(source.2),
                destination: Be16::new(destination.2),
                len: Be16::new(len as u16),
                checksum: Be16::new(0),
            },
        })
    }
}

/// A UDP datagram.
#[derive(Debug)]
pub struct Udp<'a> {
    /// The ports.
    pub header: &'a mut UdpHeader,
    /// As many bytes as the header says.
    pub payload: &'a mut [u8],
}

impl<'a> Udp<'a> {
    /// Splits a datagram. It does not look at the checksum.
    #[inline(always)]
    pub fn parse(bytes: &'a mut [u8]) -> Option<Self> {
        let (header, rest) = split::<UdpHeader>(bytes)?;
        // A length that is too short wraps to one that is too long.
        let len = usize::from(header.len.get()).wrapping_sub(size_of::<UdpHeader>());
        Some(Self {
            header,
            payload: rest.get_mut(..len)?,
        })
    }

    /// The length of the header and the payload.
    #[inline(always)]
    pub fn total_len(&self) -> usize {
        size_of::<UdpHeader>() + self.payload.len()
    }

    /// The sum of the whole datagram and its `pseudo_header`.
    #[inline(always)]
    pub fn sum(&self, pseudo_header: Sum) -> Sum {
        pseudo_header.field(self.header).bytes(self.payload)
    }

    /// Whether the checksum is right, or was left out. `ip` is the datagram's IPv4 header.
    #[inline(always)]
    pub fn is_intact(&self, ip: &Ipv4Header) -> bool {
        self.header.checksum == Be16::new(0)
            || self.sum(ip.pseudo_header(self.total_len())).is_valid()
    }
}

/// A TCP segment.
#[derive(Debug)]
pub struct Tcp<'a> {
    /// The fixed part of the header.
    pub header: &'a mut TcpHeader,
    /// The rest of it.
    pub options: &'a mut [u8],
    /// The data.
    pub payload: &'a mut [u8],
}

impl<'a> Tcp<'a> {
    /// Splits a segment. It does not look at the checksum.
    #[inline(always)]
    pub fn parse(bytes: &'a mut [u8]) -> Option<Self> {
        let (header, rest) = split::<TcpHeader>(bytes)?;
        let header_len = usize::from(header.data_offset >> 4) * 4;
        let (options, payload) =
            rest.split_at_mut_checked(header_len.wrapping_sub(size_of::<TcpHeader>()))?;
        Some(Self {
            header,
            options,
            payload,
        })
    }
}

/// An ICMP message, of either IP version.
#[derive(Debug)]
pub struct Icmp<'a> {
    /// The first eight bytes.
    pub header: &'a mut IcmpHeader,
    /// The rest.
    pub payload: &'a mut [u8],
}

impl<'a> Icmp<'a> {
    /// Splits a message. It does not look at the checksum.
    #[inline(always)]
    pub fn parse(bytes: &'a mut [u8]) -> Option<Self> {
        split(bytes).map(|(header, payload)| Self { header, payload })
    }
}
