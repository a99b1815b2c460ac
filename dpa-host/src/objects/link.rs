//! The state of a device's port.

use std::fmt;

use flexio_sys::{
    IBV_LINK_LAYER_ETHERNET, IBV_MTU_256, IBV_MTU_4096, IBV_PORT_ACTIVE, Padded, ibv_gid,
    ibv_port_attr,
};

use super::handle::{errno, last_error};
use crate::{Device, Result};

/// Each function of a card has one port.
const PORT: u8 = 1;

/// What a port speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LinkLayer {
    /// Ethernet, which ports and steering need.
    Ethernet,
    /// InfiniBand.
    InfiniBand,
}

impl fmt::Display for LinkLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// The state of a device's port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Link {
    /// What it speaks.
    pub layer: LinkLayer,
    /// Whether it carries traffic.
    pub is_active: bool,
    /// The most payload in one RDMA packet, in bytes.
    pub rdma_mtu: usize,
    /// Its local identifier, on InfiniBand.
    pub lid: u16,
}

impl Device {
    /// The state of the device's port now.
    pub fn link(&self) -> Result<Link> {
        let mut port = Padded::<ibv_port_attr>::default();
        let _turn = self.calls().turn();
        // SAFETY: the device is live, and the padding takes whatever fields a newer library adds.
        errno("ibv_query_port", unsafe {
            (self.api().ibv_query_port)(self.as_ptr(), PORT, port.as_mut_ptr())
        })?;
        Ok(Link {
            // Verbs take a port that does not say for InfiniBand.
            layer: match port.link_layer {
                IBV_LINK_LAYER_ETHERNET => LinkLayer::Ethernet,
                _ => LinkLayer::InfiniBand,
            },
            is_active: port.state == IBV_PORT_ACTIVE,
            rdma_mtu: 128 << port.active_mtu.clamp(IBV_MTU_256, IBV_MTU_4096),
            lid: port.lid,
        })
    }

    /// The function's own MAC address, from which its first GID is made. `None` if that GID is of
    /// another kind, as on InfiniBand or with RoCE off.
    pub fn mac(&self) -> Result<Option<[u8; 6]>> {
        let mut gid = ibv_gid::default();
        let _turn = self.calls().turn();
        // SAFETY: the device is live.
        if unsafe { (self.api().ibv_query_gid)(self.as_ptr(), PORT, 0, &raw mut gid) } != 0 {
            return Err(last_error("ibv_query_gid"));
        }
        Ok(match gid.raw {
            [0xfe, 0x80, .., a, b, c, 0xff, 0xfe, d, e, f] => Some([a ^ 2, b, c, d, e, f]),
            _ => None,
        })
    }
}
