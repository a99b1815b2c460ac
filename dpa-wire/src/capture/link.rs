//! Link types, and the Ethernet header that stands in for the others'.

use std::fmt;

use super::Error;
use crate::generator::{CLIENT_MAC, SERVER_MAC};

/// A link layer whose packets can go on an Ethernet wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    /// Needs no change.
    Ethernet,
    /// What `tcpdump -i any` writes.
    Cooked,
    /// Its newer form.
    CookedV2,
    /// BSD and macOS: an address family, in a byte order and a numbering that vary by system.
    Loopback,
    /// IPv4 or IPv6 with no header before it.
    RawIp,
}

impl Link {
    pub(super) fn from_number(number: u16) -> Result<Self, Error> {
        match number {
            1 => Ok(Self::Ethernet),
            113 => Ok(Self::Cooked),
            276 => Ok(Self::CookedV2),
            0 | 108 => Ok(Self::Loopback),
            12 | 14 | 101 | 228 | 229 => Ok(Self::RawIp),
            _ => Err(Error::LinkType(number)),
        }
    }

    /// Replaces `frame` by `packet` with an Ethernet header in place of its own.
    pub(super) fn to_ethernet(self, packet: &[u8], frame: &mut Vec<u8>) {
        let header_length = match self {
            Self::Ethernet => return packet.clone_into(frame),
            Self::Cooked => 16,
            Self::CookedV2 => 20,
            Self::Loopback => 4,
            Self::RawIp => 0,
        };
        frame.clear();
        // A packet cut inside its link header has nothing to carry, and stays an empty frame.
        let Some((header, payload)) = packet.split_at_checked(header_length) else {
            return;
        };
        let (sender, ether_type) = match self {
            Self::Cooked => (
                (header[4..6] == [0, 6]).then(|| &header[6..12]),
                [header[14], header[15]],
            ),
            Self::CookedV2 => (
                (header[11] == 6).then(|| &header[12..18]),
                [header[0], header[1]],
            ),
            _ if payload.first().is_some_and(|first| first >> 4 == 6) => (None, [0x86, 0xdd]),
            _ => (None, [0x08, 0x00]),
        };
        frame.extend(SERVER_MAC);
        frame.extend(sender.filter(|mac| mac != &[0; 6]).unwrap_or(&CLIENT_MAC));
        frame.extend(ether_type);
        frame.extend(payload);
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ethernet => "Ethernet",
            Self::Cooked => "Linux cooked (SLL)",
            Self::CookedV2 => "Linux cooked (SLL2)",
            Self::Loopback => "loopback",
            Self::RawIp => "raw IP",
        })
    }
}

/// A name in brackets for the link types that people are likely to try.
pub(super) fn name_of_unsupported(number: u16) -> &'static str {
    match number {
        9 | 50 | 51 => " (PPP)",
        104 => " (Cisco HDLC)",
        105 | 119 | 127 | 163 => " (802.11 Wi-Fi)",
        187 | 201 | 251 => " (Bluetooth)",
        189 | 220 | 249 => " (USB)",
        197 => " (ERF)",
        227 => " (CAN)",
        239 => " (netfilter log)",
        247 => " (InfiniBand)",
        253 => " (netlink)",
        _ => "",
    }
}
