//! Which device has which IP address, and the path between two devices.

use std::ffi::c_int;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use flexio_sys::*;

use super::manager::{Endpoint, Id, State};
use crate::config::LinkLayer;
use crate::library::{Library, Ptr};
use crate::nic::rdma::{self, GID_TABLE_LEN};
use crate::refusal::{Refusal, Result, require};

const HOP_LIMIT: u8 = 64;
/// The code for a timeout of 4.096 µs × 2^19.
const ACK_TIMEOUT: u8 = 19;

impl Library {
    /// A device's IPv4 address or its IPv6 link-local one. A device without GIDs has neither.
    fn ip_address(&mut self, device: usize, is_ipv4: bool) -> Option<IpAddr> {
        let pipeline = self.machine.pipeline();
        let (link_local, _) = pipeline.gid_entry(device, 0)?;
        Some(match is_ipv4 {
            true => pipeline.ipv4_address(device).into(),
            false => link_local.into(),
        })
    }

    fn device_with(&mut self, ip: IpAddr) -> Option<usize> {
        (0..self.device_names.len())
            .find(|&device| self.ip_address(device, ip.is_ipv4()) == Some(ip))
    }

    pub(super) fn local_endpoint(&mut self, address: SocketAddr) -> Result<Endpoint> {
        let (ip, device) = (address.ip(), self.device_with(address.ip()));
        require!(
            device.is_some() || ip.is_unspecified(),
            EADDRNOTAVAIL,
            "no device has the address {ip}"
        );
        Ok(Endpoint { address, device })
    }

    /// The local and remote endpoints of a connection to `address`, or `None` if no device has that
    /// address. Unless `local` is bound to a device, the source is the first device with an address
    /// other than the destination, or else the destination itself.
    pub(super) fn endpoints(
        &mut self,
        local: Endpoint,
        address: SocketAddr,
    ) -> Option<(Endpoint, Endpoint)> {
        let target = self.device_with(address.ip())?;
        let others = (0..self.device_names.len()).filter(|&device| device != target);
        let mut choices = local.device.into_iter().chain(others).chain([target]);
        let (device, ip) = choices
            .find_map(|device| Some((device, self.ip_address(device, address.is_ipv4())?)))?;
        let end = |address, device| Endpoint {
            address,
            device: Some(device),
        };
        Some((
            end((ip, local.address.port()).into(), device),
            end(address, target),
        ))
    }

    /// An endpoint's GID, and its index in the port's table.
    pub(super) fn gid_of(&mut self, end: Endpoint) -> Option<(ibv_gid, u8)> {
        let (device, pipeline) = (end.device?, self.machine.pipeline());
        (0..GID_TABLE_LEN).find_map(|index| {
            let (raw, kind) = pipeline.gid_entry(device, index)?;
            let is_its = Ipv6Addr::from(raw).to_canonical() == end.address.ip();
            (kind == IBV_GID_TYPE_IB || kind == IBV_GID_TYPE_ROCE_V2 && is_its)
                .then_some((ibv_gid { raw }, index as u8))
        })
    }

    fn path(&mut self, local: Endpoint, remote: Endpoint) -> Option<ibv_ah_attr> {
        let mut path = ibv_ah_attr {
            port_num: 1,
            ..Default::default()
        };
        match self.machine.board.config.link_layer {
            LinkLayer::InfiniBand => path.dlid = rdma::lid(remote.device?),
            LinkLayer::Ethernet => {
                let ports = u32::from(local.address.port()) + u32::from(remote.address.port());
                path.is_global = 1;
                path.grh = ibv_global_route {
                    dgid: self.gid_of(remote)?.0,
                    sgid_index: self.gid_of(local)?.1,
                    // Derived from both ports, so that the two ends agree and connections differ.
                    flow_label: ports * 31 % (1 << 20),
                    hop_limit: HOP_LIMIT,
                    traffic_class: 0,
                };
            }
        }
        Some(path)
    }

    pub(crate) fn rdma_init_qp_attr(
        &mut self,
        id: Ptr<rdma_cm_id>,
        out: Ptr<ibv_qp_attr>,
        mask: Ptr<c_int>,
    ) -> Result {
        let (key, qp_state) = (self.get(id)?, out.read()?.qp_state);
        let Id {
            local,
            remote,
            ours,
            theirs,
            ..
        } = self.cm.manager.ids[key];
        require!(local.device.is_some(), "the identifier has no device yet");
        let mut attr = ibv_qp_attr {
            qp_state,
            ..Default::default()
        };
        if qp_state != IBV_QPS_INIT {
            use State::*;
            self.cm
                .manager
                .expect(key, &[Requested, Accepted, Responded, Established])?;
        }
        let filled = match (qp_state, theirs, self.path(local, remote)) {
            (IBV_QPS_INIT, ..) => {
                attr.port_num = 1;
                if let Some(theirs) = theirs {
                    let reads = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
                    let reads = if theirs.initiator_depth > 0 { reads } else { 0 };
                    attr.qp_access_flags = (IBV_ACCESS_REMOTE_WRITE | reads) as u32;
                }
                IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | IBV_QP_PORT
            }
            (IBV_QPS_RTR, Some(theirs), Some(path)) => {
                (attr.ah_attr, attr.path_mtu, attr.dest_qp_num) =
                    (path, self.active_mtu(), theirs.queue);
                (attr.rq_psn, attr.max_dest_rd_atomic) = (ours.psn, theirs.initiator_depth);
                IBV_QP_AV
                    | IBV_QP_PATH_MTU
                    | IBV_QP_DEST_QPN
                    | IBV_QP_RQ_PSN
                    | IBV_QP_MAX_DEST_RD_ATOMIC
                    | IBV_QP_MIN_RNR_TIMER
            }
            (IBV_QPS_RTS, Some(theirs), _) => {
                (attr.sq_psn, attr.max_rd_atomic) =
                    (theirs.psn & 0xff_ffff, theirs.responder_resources);
                (attr.timeout, attr.retry_cnt, attr.rnr_retry) =
                    (ACK_TIMEOUT, ours.retry_count, theirs.rnr_retry_count);
                IBV_QP_SQ_PSN
                    | IBV_QP_MAX_QP_RD_ATOMIC
                    | IBV_QP_TIMEOUT
                    | IBV_QP_RETRY_CNT
                    | IBV_QP_RNR_RETRY
            }
            _ => {
                return Err(Refusal::new(format!(
                    "there are no attributes for the state {qp_state}"
                )));
            }
        };
        mask.write(IBV_QP_STATE | filled)?;
        out.write(attr)
    }

    pub(crate) fn ibv_resolve_eth_l2_from_gid(
        &mut self,
        context: Ptr<ibv_context>,
        path: Ptr<ibv_ah_attr>,
        mac: Ptr<u8>,
        vlan: Ptr<u16>,
    ) -> Result {
        const NO_VLAN: u16 = 0xffff;
        let (device, route) = (self.get(context)?, path.read()?.grh);
        let source = self
            .machine
            .pipeline()
            .gid_entry(device, route.sgid_index.into());
        require!(
            source.is_some_and(|(_, kind)| kind != IBV_GID_TYPE_IB),
            "the source GID is not one of RoCE"
        );
        let ip = Ipv6Addr::from(route.dgid.raw).to_canonical();
        let peer = self.device_with(ip);
        let peer = peer.ok_or_else(|| {
            Refusal::new(format!("no neighbour has {ip}")).errno(libc::EHOSTUNREACH)
        })?;
        vlan.non_null()
            .map(|vlan| vlan.write(NO_VLAN))
            .transpose()?;
        mac.write_bytes(&self.machine.nic.devices[peer].mac)
    }
}
