//! Ethernet and ARP.

use zerocopy::IntoBytes;

use super::{Be16, Ipv4Address, Mac, put, split};

/// What an Ethernet frame carries.
pub mod ether_type {
    use super::Be16;

    /// IPv4.
    pub const IPV4: Be16 = Be16::new(0x0800);
    /// ARP.
    pub const ARP: Be16 = Be16::new(0x0806);
    /// An 802.1Q tag.
    pub const VLAN: Be16 = Be16::new(0x8100);
    /// IPv6.
    pub const IPV6: Be16 = Be16::new(0x86dd);
}

wire_types! {
    /// The start of every frame.
    pub struct EthernetHeader {
        /// The receiver.
        pub destination: Mac,
        /// The sender.
        pub source: Mac,
        /// What follows, which may be a VLAN tag.
        pub ether_type: Be16,
    }

    /// What follows an Ethernet header whose type is [`ether_type::VLAN`].
    pub struct VlanTag {
        /// Three bits of priority, one that allows dropping, and the identifier.
        pub control: Be16,
        /// What follows.
        pub ether_type: Be16,
    }

    /// An ARP message about an IPv4 address.
    pub struct Arp {
        /// The kinds and lengths of the addresses: [`Arp::IPV4_OVER_ETHERNET`].
        pub kind: [Be16; 3],
        /// [`Arp::REQUEST`] or [`Arp::REPLY`].
        pub operation: Be16,
        /// The sender's MAC address.
        pub sender_mac: Mac,
        /// The sender's IPv4 address.
        pub sender: Ipv4Address,
        /// In a reply, the MAC address of the host that asked.
        pub target_mac: Mac,
        /// The address asked for; in a reply, the asker's.
        pub target: Ipv4Address,
    }
}

impl EthernetHeader {
    /// Exchanges the source and the destination, with the stores of [`put`].
    #[inline(always)]
    pub fn swap_addresses(&mut self) {
        let swapped = [self.source, self.destination];
        put(self.as_mut_bytes(), &swapped).expect("the header starts with them");
    }
}

impl VlanTag {
    /// The VLAN's identifier.
    #[inline(always)]
    pub fn id(&self) -> u16 {
        self.control.get() & 0xfff
    }
}

impl Arp {
    /// The only `kind` that has this layout.
    pub const IPV4_OVER_ETHERNET: [Be16; 3] = [Be16::new(1), ether_type::IPV4, Be16::new(0x0604)];
    /// Who has `target`?
    pub const REQUEST: Be16 = Be16::new(1);
    /// `sender` is at `sender_mac`.
    pub const REPLY: Be16 = Be16::new(2);

    /// Turns a request and its Ethernet header into the reply that `target` is at `mac`.
    #[inline(always)]
    pub fn answer(&mut self, ethernet: &mut EthernetHeader, mac: Mac) {
        (ethernet.destination, ethernet.source) = (ethernet.source, mac);
        *self = Self {
            operation: Self::REPLY,
            sender_mac: mac,
            sender: self.target,
            target_mac: self.sender_mac,
            target: self.sender,
            ..*self
        };
    }
}

/// A frame with at most one VLAN tag.
#[derive(Debug)]
pub struct Ethernet<'a> {
    /// The addresses.
    pub header: &'a mut EthernetHeader,
    /// The type of the payload.
    pub ether_type: Be16,
    /// Where in the frame the payload starts.
    pub header_len: usize,
    /// The rest, with any padding.
    pub payload: &'a mut [u8],
}

impl<'a> Ethernet<'a> {
    /// Splits `frame` after its header and tag.
    #[inline(always)]
    pub fn parse(frame: &'a mut [u8]) -> Option<Self> {
        let frame_len = frame.len();
        let (header, rest) = split::<EthernetHeader>(frame)?;
        let (ether_type, payload) = if header.ether_type == ether_type::VLAN {
            split::<VlanTag>(rest).map(|(tag, payload)| (tag.ether_type, payload))?
        } else {
            (header.ether_type, rest)
        };
        Some(Self {
            header,
            ether_type,
            header_len: frame_len - payload.len(),
            payload,
        })
    }
}
