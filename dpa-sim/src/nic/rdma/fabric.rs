//! The addresses of the ports, and which port a packet reaches.

use flexio_sys::{IBV_GID_TYPE_IB, IBV_GID_TYPE_ROCE_V1, IBV_GID_TYPE_ROCE_V2};

use crate::config::LinkLayer;
use crate::nic::Pipeline;

pub(crate) const GID_TABLE_LEN: u32 = 4;

/// The address vector of a QP or a datagram: where its packets go.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Route {
    pub(crate) loopback: bool,
    pub(crate) mac: [u8; 6],
    pub(crate) lid: u16,
    /// Whether an InfiniBand packet carries `gid`. A RoCE packet always does.
    pub(crate) is_routed: bool,
    pub(crate) gid: [u8; 16],
    pub(crate) gid_index: u8,
}

/// A port's InfiniBand local identifier.
pub(crate) fn lid(device: usize) -> u16 {
    0x11 + device as u16
}

impl Pipeline<'_> {
    /// An entry of a port's GID table, with its type. As under Linux, an Ethernet port has its
    /// link-local address and then its IPv4 address, each for RoCE v1 and then for v2. In switchdev
    /// mode a physical function has no GIDs.
    pub(crate) fn gid_entry(&self, device: usize, index: u32) -> Option<([u8; 16], u32)> {
        if self.board.config.is_switchdev() && self.board.config.parent_of(device).is_none() {
            return None;
        }
        let [a, b, c, d, e, f] = self.nic.devices[device].mac;
        let link_local = [
            0xfe,
            0x80,
            0,
            0,
            0,
            0,
            0,
            0,
            a ^ 2,
            b,
            c,
            0xff,
            0xfe,
            d,
            e,
            f,
        ];
        let ipv4 = self.ipv4_address(device).to_ipv6_mapped().octets();
        match (self.board.config.link_layer, index) {
            (LinkLayer::InfiniBand, 0) => Some((link_local, IBV_GID_TYPE_IB)),
            (LinkLayer::Ethernet, 0) => Some((link_local, IBV_GID_TYPE_ROCE_V1)),
            (LinkLayer::Ethernet, 1) => Some((link_local, IBV_GID_TYPE_ROCE_V2)),
            (LinkLayer::Ethernet, 2) => Some((ipv4, IBV_GID_TYPE_ROCE_V1)),
            (LinkLayer::Ethernet, 3) => Some((ipv4, IBV_GID_TYPE_ROCE_V2)),
            _ => None,
        }
    }

    /// Whether what `from` sends along `route` is RoCE v2.
    pub(super) fn is_over_udp(&self, from: usize, route: &Route) -> bool {
        let source = self.gid_entry(from, route.gid_index.into());
        !route.loopback && matches!(source, Some((_, IBV_GID_TYPE_ROCE_V2)))
    }

    /// The address of a port's interface, if the port has GIDs.
    pub(crate) fn ipv4_address(&self, device: usize) -> std::net::Ipv4Addr {
        [192, 0, 2, 1 + self.nic.devices[device].mac[5]].into()
    }

    /// The device that receives a packet which `from` sends along `route`.
    pub(super) fn destination(&self, from: usize, route: &Route) -> Option<usize> {
        if route.loopback && !self.board.config.has(crate::Defect::NoForcedLoopback) {
            return Some(from);
        }
        let source = self.gid_entry(from, route.gid_index.into());
        let has_gid = |device| {
            // The source GID decides the version of RoCE and of IP.
            source.is_some_and(|(source, kind)| {
                let mut table =
                    (0..GID_TABLE_LEN).filter_map(|index| self.gid_entry(device, index));
                source[..8] == route.gid[..8] && table.any(|entry| entry == (route.gid, kind))
            })
        };
        (0..self.nic.devices.len()).find(|&device| match self.board.config.link_layer {
            LinkLayer::Ethernet => self.nic.devices[device].mac == route.mac && has_gid(device),
            LinkLayer::InfiniBand => {
                lid(device) == route.lid && (!route.is_routed || has_gid(device))
            }
        })
    }
}
