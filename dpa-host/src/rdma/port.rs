//! This side's address.

use std::net::Ipv6Addr;

use flexio_sys::{IBV_GID_TYPE_ROCE_V2, IBV_LINK_LAYER_INFINIBAND, ibv_gid_entry};

use super::{Address, Mtu, QueuePairConfig};
use crate::error::{require, require_within};
use crate::objects::link::mac_in;
use crate::{Device, Error, Result};

/// What a queue pair uses of its port.
#[derive(Clone, Copy, Debug)]
pub(super) struct Port {
    pub(super) address: Address,
    pub(super) gid_index: u8,
    pub(super) mtu: Mtu,
}

impl Port {
    pub(super) fn of(device: &Device, config: &QueuePairConfig) -> Result<Self> {
        if config.loopback {
            device.port(config.port)?;
            return Ok(Self {
                address: Address::Loopback,
                gid_index: 0,
                mtu: config.mtu.unwrap_or_default(),
            });
        }
        let ((port, gids), name) = (device.query_port(config.port)?, device.name());
        require!(
            !gids.is_empty(),
            NoRdmaAddress,
            "{}",
            super::function::no_gids(device)?
        );
        let active = Mtu::from_code(port.active_mtu).unwrap_or_default();
        let mtu = config.mtu.unwrap_or(active);
        require_within!(
            "mtu",
            mtu.bytes(),
            Mtu::Bytes256.bytes()..=active.bytes(),
            "the MTU of `{name}` is {} bytes, which is less than {}",
            active.bytes(),
            mtu.bytes()
        );

        let is_infiniband = port.link_layer == IBV_LINK_LAYER_INFINIBAND;
        let usable = gids
            .iter()
            .filter(|entry| is_infiniband || entry.gid_type == IBV_GID_TYPE_ROCE_V2);
        let usable =
            usable.filter_map(|entry| Some((u8::try_from(entry.gid_index).ok()?, gid_of(entry))));
        let chosen =
            usable.filter(|&(index, _)| config.gid_index.is_none_or(|wanted| wanted == index));
        let best = chosen
            .min_by_key(|(_, gid)| (gid.to_ipv4_mapped().is_none(), gid.is_unicast_link_local()));
        let (gid_index, gid) = best.ok_or_else(|| {
            let place = config
                .gid_index
                .map(|index| format!(" at index {index}"))
                .unwrap_or_default();
            Error::NoRdmaAddress(format!(
                "`{name}` has no GID for RoCE v2 or InfiniBand{place}"
            ))
        })?;

        let address = if is_infiniband {
            Address::InfiniBand {
                lid: port.lid,
                gid: Some(gid),
            }
        } else {
            let mac = config.mac.or_else(|| gids.iter().find_map(mac_in));
            let unknown = || {
                Error::NoRdmaAddress(format!(
                    "no GID of `{name}` holds its MAC address; set `mac`"
                ))
            };
            Address::Roce {
                gid,
                mac: mac.ok_or_else(unknown)?,
            }
        };
        Ok(Self {
            address,
            gid_index,
            mtu,
        })
    }

    /// Says why `peer` cannot be reached from here, if it cannot.
    pub(super) fn check(&self, peer: &Address) -> Result<()> {
        let kind = |address: &Address| match address {
            Address::Loopback => "loopback",
            Address::Roce { gid, .. } if gid.to_ipv4_mapped().is_some() => "RoCE over IPv4",
            Address::Roce { .. } => "RoCE over IPv6",
            Address::InfiniBand { .. } => "InfiniBand",
        };
        let (ours, theirs) = (kind(&self.address), kind(peer));
        require!(
            ours == theirs,
            IncompatiblePeer,
            "the peer's address is for {theirs}, and this queue pair's for {ours}"
        );
        Ok(())
    }
}

fn gid_of(entry: &ibv_gid_entry) -> Ipv6Addr {
    entry.gid.raw.into()
}
