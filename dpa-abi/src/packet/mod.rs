//! Protocol headers, read and edited where they lie.
//!
//! [`Packet::parse`] finds every header of a frame, or says why it [cannot](Opaque).
//!
//! ```
//! use dpa_abi::packet::{Opaque, Packet, Transport};
//!
//! fn is_dns_query(frame: &mut [u8]) -> Result<bool, Opaque> {
//!     Ok(match Packet::parse(frame)?.transport {
//!         Some(Transport::Udp(udp)) => udp.header.destination.get() == 53,
//!         _ => false,
//!     })
//! }
//! ```
//!
//! Below it, [`Ethernet`], [`Ipv4`] and the like each check one layer's lengths, and split it into a
//! header and a payload. They give `None` for malformed input, and leave fragments to the caller.
//!
//! The DPA cannot load a misaligned value. So fields are aligned to two bytes, as every header of a
//! received frame is, and input at an odd address counts as malformed. A store costs a card more than
//! three other instructions: [`put`] writes a whole header in words, and a [`Change`] updates a
//! checksum once for many fields.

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
mod endpoint;
mod fields;
mod flow;
mod layout;
mod link;
mod network;
mod parse;
mod transport;
mod words;

use zerocopy::{FromBytes, IntoBytes, KnownLayout};

pub use checksum::{Change, Sum};
pub use endpoint::{Endpoint, EndpointMut};
pub use fields::{Be16, Be32, Ipv4Address, Ipv6Address, Mac};
pub use flow::{Flow, NoFlow};
pub use layout::favour_ipv4;
pub use link::{Arp, Ethernet, EthernetHeader, VlanTag, ether_type};
pub use network::{Ipv4, Ipv4Header, Ipv6, Ipv6Header, protocol};
pub use parse::{Network, Opaque, Packet, Transport};
pub use transport::{
    Icmp, IcmpHeader, Tcp, TcpHeader, Udp, UdpHeader, UdpHeaders, VxlanHeader, VxlanHeaders,
};
pub use words::{put, set};

/// The header at the start of `bytes`, and what follows it.
#[inline(always)]
pub fn split<H: FromBytes + IntoBytes + KnownLayout>(
    bytes: &mut [u8],
) -> Option<(&mut H, &mut [u8])> {
    H::mut_from_prefix(bytes).ok()
}
