//! How to make a queue pair.

use std::ops::BitOr;

use dpa_abi::rdma::MAX_MESSAGE_BYTES;
use dpa_abi::rdma::descriptor::MAX_WQE_BLOCKS;
use flexio_sys::{
    IBV_ACCESS_LOCAL_WRITE, IBV_ACCESS_REMOTE_ATOMIC, IBV_ACCESS_REMOTE_READ,
    IBV_ACCESS_REMOTE_WRITE,
};

use super::Mtu;
use crate::Result;
use crate::error::{require, require_within};
use crate::objects::link::PORT;
use crate::objects::work_queue::{MAX_DEPTH, log_depth};

/// A smaller receive ring would leave the send ring, which follows it, off its 64-byte alignment.
const MIN_RECEIVE_DEPTH: usize = 4;
/// RoCE v2 sends from this UDP port and those above it.
pub(super) const FIRST_SOURCE_PORT: u16 = 0xc000;

/// What a peer may do to memory. Join rights with `|`. A request needs its right both from the
/// queue pair that it arrives on and from the region that it names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Access(i32);

impl Access {
    /// Nothing.
    pub const NONE: Self = Self(0);
    /// Write.
    pub const WRITE: Self = Self(IBV_ACCESS_REMOTE_WRITE);
    /// Read.
    pub const READ: Self = Self(IBV_ACCESS_REMOTE_READ);
    /// Fetch-and-add, and compare-and-swap.
    pub const ATOMIC: Self = Self(IBV_ACCESS_REMOTE_ATOMIC);
    /// All three.
    pub const ALL: Self = Self(Self::WRITE.0 | Self::READ.0 | Self::ATOMIC.0);

    pub(super) fn flags(self) -> i32 {
        self.0 | IBV_ACCESS_LOCAL_WRITE
    }

    pub(super) fn within(self, most: Self) -> Self {
        Self(self.0 & most.0)
    }
}

impl BitOr for Access {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// How to make a [`QueuePair`](super::QueuePair). Start from the default and change fields.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct QueuePairConfig {
    /// The send ring's 64-byte blocks, of which a request takes one to four: a power of two from
    /// 4, or 0 to only receive. Default: 64.
    pub send_depth: usize,
    /// The most bytes that one request can copy or read. Each block has such a buffer. Default: 1024.
    pub send_buffer: usize,
    /// The number of receive buffers: a power of two from 4, or 0 for none. Default: 64.
    pub receive_depth: usize,
    /// The longest message that it can take. Default: 1024.
    pub receive_buffer: usize,
    /// Whether it shares one receive ring (an RMP) with the others of its
    /// [group](super::Group) that say so. Buffers return to that ring in order, so one
    /// message that is left waiting holds up all. Default: no.
    pub shares_receive: bool,
    /// A 24-bit number that each of its messages shows to the handler. Default: 0.
    pub user_index: u32,
    /// What peers may do through it, to regions that allow the same. Default: everything.
    pub access: Access,
    /// Whether its peers are on the same device, and are reached without a cable. Default: no.
    pub loopback: bool,
    /// The device's port, counting from 1. A function of these cards has only one. Default: 1.
    pub port: u8,
    /// The UDP port that it sends from over RoCE v2, from 49152 up. Switches choose among equal
    /// paths by it. By default each link has its own: the one that RDMA-CM has chosen, or else one
    /// that follows from the queue number.
    pub udp_source_port: Option<u16>,
    /// libflexio's flag of this name, passed on as it is. Default: no.
    pub isolate_vl_tc: bool,
    /// Which of the port's GIDs it uses. By default the first for RoCE v2, with IPv4 before IPv6
    /// and a link-local address last.
    pub gid_index: Option<u8>,
    /// The port's MAC address. By default it is read out of the port's link-local GID.
    pub mac: Option<[u8; 6]>,
    /// Its MTU. By default the port's.
    pub mtu: Option<Mtu>,
    /// The 24-bit sequence number of its first packet. Default: 0.
    pub psn: u32,
    /// What a datagram for it must carry. Default: 0.
    pub q_key: u32,
    /// How often a request is sent again, 4.3 s apart, to a silent peer: at most 7. Default: 7.
    pub retries: u8,
    /// InfiniBand's code for how long a peer waits when no buffer is posted: from 1 (10 µs) to 31
    /// (492 ms), or 0 (655 ms). Default: 12 (0.64 ms).
    pub rnr_timer: u8,
    /// How many reads and atomics it may have under way: a power of two, no more than the peer
    /// serves. Verbs call it `max_rd_atomic`. Default: 1.
    pub reads_in_flight: u8,
    /// How many of the peer's it serves at once: a power of two. Verbs call it `max_dest_rd_atomic`.
    /// By default as many as `reads_in_flight`.
    pub reads_served: Option<u8>,
}

/// The optional parameters of a step to [`ReadyToReceive`](super::ReadyToReceive) or
/// [`ReadyToSend`](super::ReadyToSend). Each replaces the field of [`QueuePairConfig`] of its name,
/// until a reset.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Overrides {
    /// What peers may do.
    pub access: Option<Access>,
    /// How long a peer waits when no buffer is posted.
    pub rnr_timer: Option<u8>,
}

impl Overrides {
    pub(super) fn applied_to(self, config: &QueuePairConfig) -> Result<QueuePairConfig> {
        let config = QueuePairConfig {
            access: self.access.unwrap_or(config.access),
            rnr_timer: self.rnr_timer.unwrap_or(config.rnr_timer),
            ..*config
        };
        config.validate().map(|()| config)
    }
}

impl Default for QueuePairConfig {
    fn default() -> Self {
        Self {
            send_depth: 64,
            send_buffer: 1024,
            receive_depth: 64,
            receive_buffer: 1024,
            shares_receive: false,
            user_index: 0,
            access: Access::ALL,
            loopback: false,
            port: PORT,
            udp_source_port: None,
            isolate_vl_tc: false,
            gid_index: None,
            mac: None,
            mtu: None,
            psn: 0,
            q_key: 0,
            retries: 7,
            rnr_timer: 12,
            reads_in_flight: 1,
            reads_served: None,
        }
    }
}

impl QueuePairConfig {
    pub(super) fn read_depths(&self) -> [u8; 2] {
        let served = self.reads_served.unwrap_or(self.reads_in_flight);
        [self.reads_in_flight, served]
    }

    pub(super) fn validate(&self) -> Result<()> {
        let Self {
            send_depth,
            receive_depth,
            receive_buffer,
            ..
        } = *self;
        require!(
            send_depth != 0 || receive_depth != 0,
            "a queue pair needs a send ring or a receive ring"
        );
        if send_depth != 0 {
            log_depth(
                "send ring",
                "send_depth",
                send_depth,
                MAX_WQE_BLOCKS..=MAX_DEPTH,
            )?;
        }
        if receive_depth != 0 || self.shares_receive {
            log_depth(
                "receive ring",
                "receive_depth",
                receive_depth,
                MIN_RECEIVE_DEPTH..=MAX_DEPTH,
            )?;
            require_within!(
                "receive_buffer",
                receive_buffer,
                1..=MAX_MESSAGE_BYTES,
                "a receive buffer has at least one byte, and a queue pair's `receive_buffer` is at most {MAX_MESSAGE_BYTES}, not {receive_buffer}"
            );
        }
        for (name, value, most) in [
            ("send_buffer", self.send_buffer, MAX_MESSAGE_BYTES),
            ("receive_buffer", receive_buffer, MAX_MESSAGE_BYTES),
            ("user_index", self.user_index as usize, 0xff_ffff),
            ("psn", self.psn as usize, 0xff_ffff),
            ("retries", self.retries.into(), 7),
            ("rnr_timer", self.rnr_timer.into(), 31),
        ] {
            require_within!(
                name,
                value,
                0..=most,
                "a queue pair's `{name}` is at most {most}, not {value}"
            );
        }
        let names = ["reads_in_flight", "reads_served"];
        for (name, reads) in names.into_iter().zip(self.read_depths()) {
            require!(
                reads.is_power_of_two(),
                "a queue pair's `{name}` is a power of two, not {reads}"
            );
        }
        let source_port = self.udp_source_port.unwrap_or(FIRST_SOURCE_PORT);
        require_within!(
            "udp_source_port",
            source_port,
            FIRST_SOURCE_PORT..=u16::MAX,
            "a queue pair's `udp_source_port` is at least {FIRST_SOURCE_PORT}, not {source_port}"
        );
        Ok(())
    }
}
