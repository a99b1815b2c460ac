//! The state of a device's port.

use std::fmt;

use flexio_sys::{
    IBV_LINK_LAYER_ETHERNET, IBV_MTU_256, IBV_MTU_4096, IBV_PORT_ACTIVE, Padded, ibv_gid_entry,
    ibv_port_attr,
};

use super::handle::errno;
use crate::error::require_within;
use crate::{Device, Result};

/// Each function of a card has one port.
pub(crate) const PORT: u8 = 1;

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
        let port = self.port(PORT)?;
        Ok(Link {
            // In verbs, an unspecified link layer means InfiniBand.
            layer: match port.link_layer {
                IBV_LINK_LAYER_ETHERNET => LinkLayer::Ethernet,
                _ => LinkLayer::InfiniBand,
            },
            is_active: port.state == IBV_PORT_ACTIVE,
            rdma_mtu: 128 << port.active_mtu.clamp(IBV_MTU_256, IBV_MTU_4096),
            lid: port.lid,
        })
    }

    /// The function's own MAC address, if one of its GIDs holds it. None does on InfiniBand,
    /// with RoCE off, or on a physical function of the Arm cores.
    pub fn mac(&self) -> Result<Option<[u8; 6]>> {
        Ok(self.query_port(PORT)?.1.iter().find_map(mac_in))
    }

    /// Whether its port has any GID. Without one it cannot reach an RDMA peer.
    pub fn has_gids(&self) -> Result<bool> {
        Ok(!self.query_port(PORT)?.1.is_empty())
    }

    pub(crate) fn port(&self, number: u8) -> Result<ibv_port_attr> {
        let (mut port, _guard) = (Padded::<ibv_port_attr>::default(), self.calls().lock());
        // SAFETY: the device is live, and the padding takes whatever fields a newer library adds.
        let code = unsafe { (self.api().ibv_query_port)(self.as_ptr(), number, port.as_mut_ptr()) };
        if code == libc::EINVAL {
            require_within!(
                "port",
                number,
                PORT..=PORT,
                "`{}` has no port {number}",
                self.name()
            );
        }
        errno("ibv_query_port", code).map(|()| *port)
    }

    /// The port's state, and the entries of its GID table that are in use.
    pub(crate) fn query_port(&self, number: u8) -> Result<(ibv_port_attr, Vec<ibv_gid_entry>)> {
        let (port, api, _guard) = (self.port(number)?, self.api(), self.calls().lock());
        let mut gids = Vec::new();
        for index in 0..port.gid_tbl_len.max(0) as u32 {
            let (mut entry, size) = (ibv_gid_entry::default(), size_of::<ibv_gid_entry>());
            // SAFETY: the device is live, and the entry has the size that is passed.
            match unsafe {
                (api._ibv_query_gid_ex)(
                    self.as_ptr(),
                    number.into(),
                    index,
                    &raw mut entry,
                    0,
                    size,
                )
            } {
                0 => gids.push(entry),
                libc::ENODATA => {}
                code => errno("ibv_query_gid_ex", code)?,
            }
        }
        Ok((port, gids))
    }
}

/// Linux makes a port's first GID from its MAC address, by the rule of EUI-64.
pub(crate) fn mac_in(entry: &ibv_gid_entry) -> Option<[u8; 6]> {
    match entry.gid.raw {
        [0xfe, 0x80, .., a, b, c, 0xff, 0xfe, d, e, f] => Some([a ^ 2, b, c, d, e, f]),
        _ => None,
    }
}
