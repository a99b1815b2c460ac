//! IPv4 and IPv6.

use super::{Be16, Be32, Change, Ipv4Address, Ipv6Address, Sum, split};

/// What an IP packet carries.
pub mod protocol {
    /// ICMP for IPv4.
    pub const ICMP: u8 = 1;
    /// TCP.
    pub const TCP: u8 = 6;
    /// UDP.
    pub const UDP: u8 = 17;
    /// IPsec's encrypted payload.
    pub const ESP: u8 = 50;
    /// IPsec's authentication header, which another protocol follows.
    pub const AH: u8 = 51;
    /// ICMP for IPv6.
    pub const ICMPV6: u8 = 58;
}

wire_types! {
    /// An IPv4 header, without its options.
    pub struct Ipv4Header {
        /// 4, then the length with options in units of four bytes.
        pub version_and_len: u8,
        /// DSCP and ECN.
        pub traffic_class: u8,
        /// Of the header and the payload.
        pub total_len: Be16,
        /// Common to the fragments of one packet.
        pub identification: Be16,
        /// Three flags and the fragment's offset.
        pub fragment: Be16,
        /// How many more routers it may pass.
        pub time_to_live: u8,
        /// One of [`protocol`].
        pub protocol: u8,
        /// Of the header and its options.
        pub checksum: Be16,
        /// The sender.
        pub source: Ipv4Address,
        /// The receiver.
        pub destination: Ipv4Address,
    }

    /// The fixed IPv6 header.
    pub struct Ipv6Header {
        /// 6, then the traffic class and the flow label.
        pub version_and_flow: Be32,
        /// Of all that follows this header.
        pub payload_len: Be16,
        /// One of [`protocol`], or the kind of an extension header.
        pub next_header: u8,
        /// How many more routers it may pass.
        pub hop_limit: u8,
        /// The sender.
        pub source: Ipv6Address,
        /// The receiver.
        pub destination: Ipv6Address,
    }
}

impl Ipv4Header {
    /// The longest payload.
    pub const MAX_PAYLOAD: usize = u16::MAX as usize - size_of::<Self>();

    /// The header of a packet that may not be fragmented, with its checksum. `payload_len` is at
    /// most [`MAX_PAYLOAD`](Self::MAX_PAYLOAD).
    #[inline(always)]
    pub fn new(
        source: Ipv4Address,
        destination: Ipv4Address,
        protocol: u8,
        payload_len: usize,
    ) -> Self {
        let mut header = Self {
            version_and_len: 0x45,
            total_len: Be16::new((size_of::<Self>() + payload_len) as u16),
            fragment: Be16::new(0x4000),
            time_to_live: 64,
            protocol,
            source,
            destination,
            ..Self::default()
        };
        header.checksum = Sum::default().field(&header).checksum();
        header
    }

    /// Whether the packet is one of several pieces. Only the first has the transport header.
    #[inline(always)]
    pub fn is_fragment(&self) -> bool {
        self.fragment.native() & 0x3fffu16.to_be() != 0
    }

    /// Decrements the time to live, and updates the checksum; `None` if the time to live has run
    /// out.
    #[inline(always)]
    #[must_use = "a packet that has run out of hops must be dropped"]
    pub fn count_hop(&mut self) -> Option<()> {
        count_hop(&mut self.time_to_live).map(|hop| hop.apply(&mut self.checksum))
    }

    /// The sum of the pseudo-header, for the checksum of a UDP or TCP packet of `len` bytes.
    #[inline(always)]
    pub fn pseudo_header(&self, len: usize) -> Sum {
        pseudo_header(self.protocol, len)
            .field(&self.source)
            .field(&self.destination)
    }
}

impl Ipv6Header {
    /// The sum of the pseudo-header, for the checksum of a `protocol` packet of `len` bytes.
    #[inline(always)]
    pub fn pseudo_header(&self, protocol: u8, len: usize) -> Sum {
        pseudo_header(protocol, len)
            .field(&self.source)
            .field(&self.destination)
    }
}

#[inline(always)]
pub(super) fn count_hop(time_to_live: &mut u8) -> Option<Change> {
    *time_to_live = Some(*time_to_live).filter(|&hops| hops > 1)? - 1;
    // The checksum's change depends only on the difference, which is 1 in the high byte of a word.
    Some(Change::replace(&mut Be16::new(0x100), Be16::new(0)))
}

#[inline(always)]
fn pseudo_header(protocol: u8, len: usize) -> Sum {
    Sum::default().field(&[Be16::new(protocol.into()), Be16::new(len as u16)])
}

/// An IPv4 packet.
#[derive(Debug)]
pub struct Ipv4<'a> {
    /// The fixed part of the header.
    pub header: &'a mut Ipv4Header,
    /// The rest of it.
    pub options: &'a mut [u8],
    /// What the header says follows, so without the frame's padding.
    pub payload: &'a mut [u8],
}

impl<'a> Ipv4<'a> {
    /// Splits a packet. It does not look at the checksum.
    #[inline(always)]
    pub fn parse(bytes: &'a mut [u8]) -> Option<Self> {
        let (header, rest) = split::<Ipv4Header>(bytes)?;
        // A length that is too short wraps to one that is too long.
        let rest_len = usize::from(header.total_len.get()).wrapping_sub(size_of::<Ipv4Header>());
        let option_words = usize::from(header.version_and_len).wrapping_sub(0x45);
        if option_words > 10 {
            return None;
        }
        let (options, payload) = rest
            .get_mut(..rest_len)?
            .split_at_mut_checked(option_words * 4)?;
        Some(Self {
            header,
            options,
            payload,
        })
    }

    /// Whether the header's checksum is right.
    #[inline(always)]
    pub fn is_intact(&self) -> bool {
        let sum = Sum::default().field(self.header);
        match self.options {
            [] => sum.is_valid(),
            _ => sum.bytes(self.options).is_valid(),
        }
    }
}

/// An IPv6 packet.
#[derive(Debug)]
pub struct Ipv6<'a> {
    /// The fixed header.
    pub header: &'a mut Ipv6Header,
    /// What the payload is: one of [`protocol`], [`Ipv6::FRAGMENT`], or a rarer extension header.
    pub protocol: u8,
    /// What follows the hop-by-hop, routing, destination and authentication headers, without the
    /// frame's padding.
    pub payload: &'a mut [u8],
}

impl<'a> Ipv6<'a> {
    /// The `protocol` of a fragment.
    pub const FRAGMENT: u8 = 44;
    pub(super) const ROUTING: u8 = 43;
    /// Hop-by-hop options, routing, destination options, and authentication.
    const SKIPPED: [u8; 4] = [0, Self::ROUTING, 60, protocol::AH];

    /// Splits a packet.
    #[inline(always)]
    pub fn parse(bytes: &'a mut [u8]) -> Option<Self> {
        Self::parse_until(bytes, |_, _| false)
    }

    /// As [`parse`](Self::parse), but it stops at the first extension header for which `stops` is
    /// true. That header then starts the payload.
    #[inline(always)]
    pub(super) fn parse_until(
        bytes: &'a mut [u8],
        stops: impl Fn(u8, &[u8]) -> bool,
    ) -> Option<Self> {
        let (header, rest) = split::<Ipv6Header>(bytes)?;
        if header.version_and_flow.get() >> 28 != 6 {
            return None;
        }
        let mut payload = rest.get_mut(..header.payload_len.get().into())?;
        let mut protocol = header.next_header;
        while Self::SKIPPED.contains(&protocol) && !stops(protocol, payload) {
            (protocol, payload) = skip_header(protocol, payload)?;
        }
        Some(Self {
            header,
            protocol,
            payload,
        })
    }
}

/// Skips an extension header of this `kind`. Returns the next protocol and the bytes that follow.
#[inline(always)]
pub(super) fn skip_header(kind: u8, bytes: &mut [u8]) -> Option<(u8, &mut [u8])> {
    let &[next, units] = bytes.first_chunk()?;
    let unit = if kind == protocol::AH { 4 } else { 8 };
    Some((next, bytes.get_mut(8 + usize::from(units) * unit..)?))
}
