//! The plain numbers by which two queue pairs find each other.

use std::net::Ipv6Addr;

use dpa_abi::QueueNumber;

/// The most payload that one packet carries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u8)]
pub enum Mtu {
    /// 256 bytes.
    Bytes256 = 1,
    /// 512 bytes.
    Bytes512,
    /// 1024 bytes, the most that fits a standard Ethernet frame.
    #[default]
    Bytes1024,
    /// 2048 bytes.
    Bytes2048,
    /// 4096 bytes.
    Bytes4096,
}

impl Mtu {
    /// The MTU with this value of verbs' `ibv_mtu`.
    pub fn from_code(code: u32) -> Option<Self> {
        [
            Self::Bytes256,
            Self::Bytes512,
            Self::Bytes1024,
            Self::Bytes2048,
            Self::Bytes4096,
        ]
        .into_iter()
        .find(|&mtu| mtu as u32 == code)
    }

    /// The size.
    pub fn bytes(self) -> usize {
        128 << self as u8
    }
}

/// How to reach a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Address {
    /// The same port, inside the NIC. It needs no cable.
    Loopback,
    /// RoCE v2.
    Roce {
        /// The port's IP address; IPv4 is [mapped](std::net::Ipv4Addr::to_ipv6_mapped).
        gid: Ipv6Addr,
        /// The port's MAC address or, if it is on another subnet, the router's.
        mac: [u8; 6],
    },
    /// InfiniBand.
    InfiniBand {
        /// The port's local identifier.
        lid: u16,
        /// Its global identifier, if packets are to have a routing header.
        gid: Option<Ipv6Addr>,
    },
}

/// What a peer must know of a queue pair to connect to it. That of a verbs program is made of the
/// numbers that such programs usually exchange.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Endpoint {
    /// Its port.
    pub address: Address,
    /// Its number.
    pub queue: QueueNumber,
    /// The 24-bit sequence number of the first packet that it will send.
    pub psn: u32,
    /// The most that it can take. A link uses the smaller of its two ends'.
    pub mtu: Mtu,
    /// What a datagram for it must carry.
    pub q_key: u32,
}

impl Endpoint {
    /// An endpoint with the default MTU and a Q_Key of 0.
    pub fn new(address: Address, queue: QueueNumber, psn: u32) -> Self {
        Self {
            address,
            queue,
            psn,
            mtu: Mtu::default(),
            q_key: 0,
        }
    }

    /// Says which number does not fit its 24 bits, if one does not.
    pub(super) fn check(&self) -> Result<(), &'static str> {
        match (self.queue.0 >> 24, self.psn >> 24) {
            (0, 0) => Ok(()),
            (0, _) => Err("the PSN has more than 24 bits"),
            _ => Err("the queue number has more than 24 bits"),
        }
    }
}
