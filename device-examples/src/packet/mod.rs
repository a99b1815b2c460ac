//! Protocol headers, read and edited where they lie.
//!
//! Each `parse` checks one layer's lengths, and splits it into a header and a payload for the next.
//! Malformed input gives `None`. So does input at an odd address, which no header of a received
//! frame has: the DPA cannot load a misaligned value, and this way it loads two bytes at a time.
//!
//! ```
//! use device_examples::packet::{Be16, Ethernet, Ipv4, Udp, ether_type, protocol};
//!
//! fn is_dns_query(frame: &mut [u8]) -> Option<bool> {
//!     let ethernet = Ethernet::parse(frame).filter(|e| e.ether_type == ether_type::IPV4)?;
//!     let ip = Ipv4::parse(ethernet.payload)?;
//!     if ip.header.protocol != protocol::UDP || ip.header.is_fragment() {
//!         return None;
//!     }
//!     Some(Udp::parse(ip.payload)?.header.destination == Be16::new(53))
//! }
//! ```

/// Declares structs that can be laid over a packet's bytes.
macro_rules! wire_types {
    ($($item:item)*) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable, zerocopy::KnownLayout)]
        #[repr(C)]
        $item
    )*};
}

mod checksum;
mod fields;
mod link;
mod network;
#[cfg(test)]
mod tests;
mod transport;

use zerocopy::{FromBytes, IntoBytes, KnownLayout};

pub use checksum::Sum;
pub use fields::{Be16, Be32, Ipv4Address, Ipv6Address, Mac};
pub use link::{Arp, Ethernet, EthernetHeader, ether_type};
pub use network::{Ipv4, Ipv4Header, Ipv6, Ipv6Header, protocol};
pub use transport::{IcmpHeader, Tcp, TcpHeader, Udp, UdpHeader, UdpHeaders};

/// The header at the start of `bytes`, and what follows it.
#[inline(always)]
pub fn split<H: FromBytes + IntoBytes + KnownLayout>(
    bytes: &mut [u8],
) -> Option<(&mut H, &mut [u8])> {
    H::mut_from_prefix(bytes).ok()
}
