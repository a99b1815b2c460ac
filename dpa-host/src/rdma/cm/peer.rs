//! The link attributes that RDMA-CM has negotiated, and applying them to a queue pair.

use flexio_sys::{IBV_QPS_RTR, IBV_QPS_RTS, flexio_qp_attr};

use super::CmError;
use super::error::errno;
use crate::error::require;
use crate::objects::cm::{ConnectionParameters, Event, Id, ReadDepths};
use crate::rdma::config::FIRST_SOURCE_PORT;
use crate::rdma::queue_pair::Path;
use crate::rdma::{Address, Endpoint, Init, Mtu, Overrides, QueuePair, ReadyToReceive, Reliable};
use crate::{Device, Error, LinkLayer, QueueNumber, Result};

const PSN_MASK: u32 = 0xff_ffff;

/// The other end of a link that is being made.
#[derive(Clone, Debug)]
pub struct Peer {
    link_attributes: LinkAttributes,
    private_data: Vec<u8>,
    device: String,
    /// The queue pair that a client has named in its request.
    ours: Option<QueueNumber>,
}

/// The attributes that RDMA-CM decides. They override the [configuration](crate::rdma::QueuePairConfig).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::rdma) struct LinkAttributes {
    peer: Endpoint,
    gid_index: u8,
    flow_label: u32,
    send_psn: u32,
    retries: u8,
    reads: ReadDepths,
    /// Set on a client, which must use the read depths that it is sent. A server can still lower them
    /// in its answer.
    is_final: bool,
}

impl Peer {
    /// Reads what `event`, a request or a response, has told `id`.
    pub(super) fn new(
        id: &Id,
        event: Event,
        device: &Device,
        layer: LinkLayer,
        ours: Option<QueueNumber>,
    ) -> Result<Self, CmError> {
        // The kernel forgets the attributes as soon as the peer gives up.
        let attributes = |state| {
            id.attributes(state).map_err(|error| match errno(&error) {
                Some(libc::EINVAL) => CmError::Closed,
                _ => error.into(),
            })
        };
        let (receiving, sending) = (attributes(IBV_QPS_RTR)?, attributes(IBV_QPS_RTS)?);
        let (path, gid) = (receiving.ah_attr, receiving.ah_attr.grh.dgid.raw.into());
        let address = match layer {
            LinkLayer::Ethernet => Address::Roce {
                gid,
                mac: id.next_hop(path)?,
            },
            LinkLayer::InfiniBand => Address::InfiniBand {
                lid: path.dlid,
                gid: (path.is_global != 0).then_some(gid),
            },
        };
        let unknown = || {
            Error::IncompatiblePeer(format!(
                "the path's MTU has the unknown code {}",
                receiving.path_mtu
            ))
        };
        let peer = Endpoint {
            mtu: Mtu::from_code(receiving.path_mtu).ok_or_else(unknown)?,
            ..Endpoint::new(
                address,
                QueueNumber(receiving.dest_qp_num),
                receiving.rq_psn & PSN_MASK,
            )
        };
        let link_attributes = LinkAttributes {
            peer,
            gid_index: path.grh.sgid_index,
            flow_label: path.grh.flow_label,
            send_psn: sending.sq_psn & PSN_MASK,
            retries: sending.retry_cnt,
            reads: event.reads,
            is_final: ours.is_some(),
        };
        Ok(Self {
            link_attributes,
            private_data: event.private_data,
            device: device.name().into(),
            ours,
        })
    }

    /// Its queue pair, with the MTU of the path.
    pub fn endpoint(&self) -> Endpoint {
        self.link_attributes.peer
    }

    /// What its program has sent along. It may be padded with zeros, so it should hold its own length.
    pub fn private_data(&self) -> &[u8] {
        &self.private_data
    }

    /// Says why `qp` could not be connected to it, if it could not. A step that fails uses the
    /// queue pair up, so a server asks this first.
    pub fn check<S>(&self, qp: &QueuePair<Reliable, S>) -> Result<()> {
        let (device, number, mtu) = (device_of(qp)?, qp.number(), self.link_attributes.peer.mtu);
        require!(
            device.name() == self.device,
            WrongOwner,
            "queue pair {number} is on `{}`, and the link on `{}`",
            device.name(),
            self.device
        );
        if let Some(ours) = self.ours {
            require!(
                ours == number,
                WrongOwner,
                "the request was for queue pair {ours}, not {number}"
            );
        }
        require!(
            mtu <= qp.endpoint().mtu,
            IncompatiblePeer,
            "RDMA-CM has set the MTU to {} bytes, and queue pair {number} takes only {}",
            mtu.bytes(),
            qp.endpoint().mtu.bytes()
        );
        Ok(())
    }

    /// Connects `qp` to it, as [`ready_to_receive`](QueuePair::ready_to_receive) does.
    pub fn connect(
        &self,
        qp: QueuePair<Reliable, Init>,
    ) -> Result<QueuePair<Reliable, ReadyToReceive>> {
        self.connect_with(qp, Overrides::default())
    }

    /// As [`connect`](Self::connect), with optional parameters.
    pub fn connect_with(
        &self,
        qp: QueuePair<Reliable, Init>,
        overrides: Overrides,
    ) -> Result<QueuePair<Reliable, ReadyToReceive>> {
        self.check(&qp)?;
        qp.ready_to_receive_on(self.link_attributes, overrides)
    }

    pub(super) fn link_attributes(&self) -> LinkAttributes {
        self.link_attributes
    }
}

pub(super) fn device_of<S>(qp: &QueuePair<Reliable, S>) -> Result<Device> {
    require!(
        qp.endpoint().address != Address::Loopback,
        "RDMA-CM cannot connect a queue pair that is set to `loopback`"
    );
    qp.program().rdma_device()
}

/// What to tell the peer of `qp`. A response stays within what the request has asked.
pub(super) fn connection_parameters<'a, S>(
    qp: &QueuePair<Reliable, S>,
    private_data: &'a [u8],
) -> ConnectionParameters<'a> {
    let config = qp.config();
    let [outgoing, incoming] = config.read_depths();
    let own = ReadDepths { outgoing, incoming };
    let most = qp.link_attributes().map_or(own, |link| link.reads);
    ConnectionParameters {
        queue: qp.number().0,
        reads: ReadDepths {
            outgoing: own.outgoing.min(most.outgoing),
            incoming: own.incoming.min(most.incoming),
        },
        retries: config.retries,
        shares_receive: config.shares_receive,
        private_data,
    }
}

impl LinkAttributes {
    pub(super) fn require_on(self, qp: &QueuePair<Reliable, ReadyToReceive>) -> Result<()> {
        require!(
            qp.link_attributes() == Some(self),
            WrongState,
            "queue pair {} is not connected to this link's peer",
            qp.number()
        );
        Ok(())
    }

    /// Writes them into `attr` for a state transition, and gives the destination MAC address, which is
    /// passed apart.
    pub(in crate::rdma) fn apply(self, attr: &mut flexio_qp_attr) -> [u8; 6] {
        let mac = Path::set_peer(attr, &self.peer);
        (attr.gid_table_index, attr.next_send_psn) = (self.gid_index, self.send_psn);
        attr.retry_count = self.retries;
        // The NIC takes powers of two: no more than the peer serves, and no fewer than it sends.
        let ReadDepths { outgoing, incoming } = self.reads;
        attr.log_sra_max = attr.log_sra_max.min(outgoing.max(1).ilog2() as u8);
        let asked = u16::from(incoming).next_power_of_two().ilog2() as u8;
        attr.log_rra_max = match self.is_final {
            true => asked,
            false => asked.min(attr.log_rra_max),
        };
        mac
    }

    /// The UDP port that the kernel's own packets for this link come from, so that both take one path.
    pub(in crate::rdma) fn source_port(self) -> Option<u16> {
        let label = self.flow_label;
        (label != 0).then_some(FIRST_SOURCE_PORT | (label & 0x3fff ^ label >> 14) as u16)
    }
}
