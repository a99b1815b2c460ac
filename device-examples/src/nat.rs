//! What `nat` shares with its host.

use dpa_abi::packet::{Be16, Ipv4Address, Mac};

/// The addresses and time-outs. A field that is left as zeros gets its value in [`Settings::DEFAULT`].
#[dpa_abi::plain]
#[derive(Debug, PartialEq, Eq)]
pub struct Settings {
    /// The first public address. There is one public address for every [`PORTS`] buckets of the
    /// table.
    pub public: Ipv4Address,
    /// The address by which inside hosts know their router.
    pub gateway: Ipv4Address,
    /// The NAT's own MAC address, on both sides.
    pub mac: Mac,
    /// The outside router's MAC address.
    pub next_hop: Mac,
    /// For how many seconds a mapping outlasts the last frame from its inside host.
    pub idle: u16,
    /// The same, while a TCP connection is open.
    pub tcp_idle: u16,
}

/// What a mapping remembers, besides the inside endpoint that is its key.
#[dpa_abi::plain]
#[derive(Debug, Default)]
pub struct Mapping {
    /// The inside host's MAC address.
    pub mac: Mac,
    /// How many more SYNs the host has sent from this port than FINs and RSTs.
    pub connections: u16,
}

/// Each public address has this many mappings, on the upper half of its ports.
pub const PORTS: usize = 1 << 15;

impl Settings {
    /// The time-outs are those that RFC 4787 advises and RFC 5382 requires.
    pub const DEFAULT: Self = Self {
        public: Ipv4Address::new([203, 0, 113, 1]),
        gateway: Ipv4Address::new([10, 0, 0, 1]),
        mac: Mac::new([2, 0, 0, 0, 0, 1]),
        next_hop: Mac::new([2, 0, 0, 0, 0, 3]),
        idle: 300,
        tcp_idle: 7440,
    };

    /// These, with the defaults filled in.
    #[inline(always)]
    pub fn or_default(self) -> Self {
        use crate::or_default;
        Self {
            public: or_default(self.public, Self::DEFAULT.public),
            gateway: or_default(self.gateway, Self::DEFAULT.gateway),
            mac: or_default(self.mac, Self::DEFAULT.mac),
            next_hop: or_default(self.next_hop, Self::DEFAULT.next_hop),
            idle: or_default(self.idle, Self::DEFAULT.idle),
            tcp_idle: or_default(self.tcp_idle, Self::DEFAULT.tcp_idle),
        }
    }

    /// The public address and port of the mapping at `index` of the table. Deriving them from the
    /// index makes them unique, and lets a reply find its mapping without a search.
    #[inline(always)]
    pub fn public_end(&self, index: usize) -> (Ipv4Address, Be16) {
        let address = u32::from_be_bytes(self.public.get()).wrapping_add((index / PORTS) as u32);
        (
            Ipv4Address::new(address.to_be_bytes()),
            Be16::new((index | PORTS) as u16),
        )
    }

    /// Whether a table of this capacity has mappings at `address`.
    pub fn is_public(&self, address: Ipv4Address, capacity: usize) -> bool {
        self.index_of(address, self.public_end(0).1)
            .is_some_and(|first| first < capacity)
    }

    /// The inverse of [`public_end`](Self::public_end). The index may be past the table's end.
    #[inline(always)]
    pub fn index_of(&self, address: Ipv4Address, port: Be16) -> Option<usize> {
        let nth =
            u32::from_be_bytes(address.get()).wrapping_sub(u32::from_be_bytes(self.public.get()));
        Some(nth as usize * PORTS + usize::from(port.get()).checked_sub(PORTS)?)
    }
}

/// The counters, in the order of their indices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counter {
    /// Frames translated on their way out.
    Outbound,
    /// Frames translated on their way in.
    Inbound,
    /// Mappings made.
    Created,
    /// ARP requests answered.
    Resolved,
    /// Frames dropped because the table had no room for their mapping.
    Full,
    /// Frames from outside that were dropped because they had no mapping.
    Unmapped,
    /// Frames dropped as [opaque](dpa_abi::packet::Opaque), fragments among them.
    Opaque,
    /// Frames dropped for any other reason: another protocol, a VLAN tag, another destination MAC
    /// address, IP options, or an expired time to live.
    Other,
}

impl Counter {
    /// Every counter, in the order of their indices.
    pub const ALL: [Self; 8] = [
        Self::Outbound,
        Self::Inbound,
        Self::Created,
        Self::Resolved,
        Self::Full,
        Self::Unmapped,
        Self::Opaque,
        Self::Other,
    ];
}
