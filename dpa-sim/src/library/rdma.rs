//! Queue pairs, and the receive rings that they can share (receive memory pools, or RMPs).

use flexio_sys::*;

use super::Library;
use super::Ptr;
use super::placement::{LOG_BLOCK, LOG_SEGMENT, Placement, heap_address};
use crate::nic::rdma::{QpSpec, QpState, Receives, Route, Transition, Transport};
use crate::nic::{ReceiveSpec, Ring};
use crate::refusal::{Refusal, Result, require};

/// From this release on, libflexio reads a QP's Q_Key.
const VERSION_25_01: u64 = 0x1901_0000;

fn ring(address: u64, log_depth: i32, log_stride: u8) -> Result<Ring> {
    require!(
        (0..32).contains(&log_depth),
        "a depth of 2^{log_depth} is over the device's limit"
    );
    Ok(Ring {
        address,
        log_depth: log_depth as u8,
        log_stride,
    })
}

impl Library {
    pub(crate) fn flexio_rmp_create(
        &mut self,
        process: Ptr<flexio_process>,
        context: Ptr<ibv_context>,
        pointer: Ptr<flexio_wq_attr>,
        out: Ptr<*mut flexio_rmp>,
    ) -> Result {
        let (attr, out) = (pointer.read()?, out.require()?);
        let device = self.queue_device(process, context)?;
        let Placement {
            process,
            pd,
            parents,
        } = self.place(device, pointer.field(attr.pd))?;
        let kind = attr.sq_or_rq.rq().wq_type;
        require!(
            matches!(kind, FLEXIO_WQ_TYPE_LINKED_LIST | FLEXIO_WQ_TYPE_CYCLIC),
            "an RMP is a linked list (0) or cyclic (1)"
        );
        let log_stride = if attr.log_wq_stride == 0 {
            LOG_SEGMENT + 1
        } else {
            attr.log_wq_stride
        };
        let rmp = self.machine.pipeline().create_rmp(ReceiveSpec {
            process,
            pd,
            ring: ring(
                heap_address(attr.wq_ring_qmem)?,
                attr.log_wq_depth.into(),
                log_stride,
            )?,
            record: heap_address(attr.wq_dbr_qmem)?,
            is_linked: kind == FLEXIO_WQ_TYPE_LINKED_LIST,
        })?;
        out.write_handle(self.create::<flexio_rmp>(rmp, &parents))
    }

    pub(crate) fn flexio_rmp_destroy(&mut self, rmp: Ptr<flexio_rmp>) -> Result {
        let Some(rmp) = rmp.non_null() else {
            return Ok(());
        };
        self.destroy_leaf(rmp)
            .map(|(id, _)| self.machine.pipeline().destroy_receive_ring(id))
    }

    pub(crate) fn flexio_rmp_get_wq_num(&mut self, rmp: Ptr<flexio_rmp>) -> Result<u32> {
        Ok(self.get(rmp)?.1)
    }

    pub(crate) fn flexio_qp_create(
        &mut self,
        process: Ptr<flexio_process>,
        context: Ptr<ibv_context>,
        pointer: Ptr<flexio_qp_attr>,
        out: Ptr<*mut flexio_qp>,
    ) -> Result {
        let (attr, out) = (pointer.read()?, out.require()?);
        let device = self.queue_device(process, context)?;
        let mut place = self.place(device, pointer.field(attr.pd))?;
        place
            .parents
            .push(self.uar(place.process, place.pd.device, attr.uar_id)?);
        let transport = match attr.transport_type {
            FLEXIO_QPC_ST_RC => Transport::Reliable,
            FLEXIO_QPC_ST_UC => Transport::Unreliable,
            FLEXIO_QPC_ST_UD => Transport::Datagram,
            other => {
                return Err(Refusal::new(format!(
                    "the transport is RC (0), UC (1) or UD (2), not {other}"
                )));
            }
        };
        // The receive ring comes first in the buffer, and the send ring straight after.
        let mut address = heap_address(attr.qp_wq_buff_qmem)?;
        let (receives, record) = match attr.rq_type {
            FLEXIO_QP_QPC_RQ_TYPE_REGULAR => {
                let own = ring(address, attr.log_rq_depth, LOG_SEGMENT)?;
                address = address.saturating_add(1 << (own.log_depth + LOG_SEGMENT));
                (Receives::Own(own), Some(heap_address(attr.qp_wq_dbr_qmem)?))
            }
            FLEXIO_QP_QPC_RQ_TYPE_SRQ_RMP_XRC_SRQ_XRQ => {
                let rmp = self
                    .objects
                    .find::<flexio_rmp>(|&(_, number)| number == attr.rmpqn);
                let rmp =
                    rmp.ok_or_else(|| Refusal::new(format!("there is no RMP {:#x}", attr.rmpqn)))?;
                place.parents.push(rmp);
                (Receives::Shared(self.lookup::<flexio_rmp>(rmp)?.0), None)
            }
            FLEXIO_QP_QPC_RQ_TYPE_ZERO_SIZE_RQ => (Receives::Nowhere, None),
            other => {
                return Err(Refusal::new(format!(
                    "the type of the receive queue is 0, 1 or 3, not {other}"
                )));
            }
        };
        let (has_sq, has_rq) = (attr.no_sq == 0, !matches!(receives, Receives::Nowhere));
        let spec = QpSpec {
            process: place.process,
            pd: place.pd,
            transport,
            user_index: attr.user_index,
            isolate_vl_tc: attr.isolate_vl_tc != 0,
            send_ring: has_sq
                .then(|| ring(address, attr.log_sq_depth, LOG_BLOCK))
                .transpose()?,
            send_cq: has_sq
                .then(|| self.use_cq(&mut place, attr.sq_cqn))
                .transpose()?,
            receives,
            receive_cq: has_rq
                .then(|| self.use_cq(&mut place, attr.rq_cqn))
                .transpose()?,
            record,
        };
        let id = self.machine.pipeline().create_qp(spec)?;
        out.write_handle(self.create::<flexio_qp>(id, &place.parents))
    }

    pub(crate) fn flexio_qp_modify(
        &mut self,
        qp: Ptr<flexio_qp>,
        pointer: Ptr<flexio_qp_attr>,
        mask: Ptr<flexio_qp_attr_opt_param_mask>,
    ) -> Result {
        let (id, attr, mask) = (self.get(qp)?, pointer.read()?, mask.read()?);
        require!(
            attr.min_rnr_nak_timer < 32 && attr.retry_count < 8,
            "the RNR timer has five bits, and the retry count three"
        );
        let read_depth = |log: u8| {
            let depth = 1_u8.checked_shl(log.into());
            depth.ok_or_else(|| Refusal::new(format!("no QP has 2^{log} reads under way")))
        };
        let change = match attr.next_state {
            FLEXIO_QP_STATE_RST => Transition::Reset,
            FLEXIO_QP_STATE_INIT => {
                require!(attr.vhca_port_num == 1, "the device has only port 1");
                let reads_q_key = self.version.is_none_or(|version| version >= VERSION_25_01);
                Transition::Init {
                    access: attr.qp_access_mask,
                    q_key: if reads_q_key { attr.q_key } else { 0 },
                }
            }
            FLEXIO_QP_STATE_RTR => {
                require!(
                    (1..=5).contains(&attr.path_mtu),
                    "the MTU's code is from 1 to 5"
                );
                let loopback = attr.fl != 0;
                require!(
                    loopback || !attr.dest_mac.is_null(),
                    "`dest_mac` is null outside loopback, which crashes libflexio"
                );
                let route = Route {
                    loopback,
                    mac: if loopback {
                        [0; 6]
                    } else {
                        pointer.field(attr.dest_mac.cast_mut().cast()).read()?
                    },
                    lid: attr.rlid,
                    is_routed: attr.grh != 0,
                    gid: attr.rgid_or_rip.raw,
                    gid_index: attr.gid_table_index,
                };
                Transition::ReadyToReceive {
                    route,
                    peer: attr.remote_qp_num,
                    mtu: 128 << attr.path_mtu,
                    psn: attr.next_rcv_psn,
                    rnr_timer: attr.min_rnr_nak_timer,
                    source_port: attr.udp_sport,
                    reads_served: read_depth(attr.log_rra_max)?,
                }
            }
            FLEXIO_QP_STATE_RTS => Transition::ReadyToSend {
                psn: attr.next_send_psn,
                retries: attr.retry_count,
                reads_in_flight: read_depth(attr.log_sra_max)?,
            },
            FLEXIO_QP_STATE_ERR => Transition::Error,
            other => return Err(Refusal::new(format!("a QP has no state {other}"))),
        };
        self.machine.pipeline().modify_qp(id, change)?;
        if let Transition::ReadyToReceive { .. } | Transition::ReadyToSend { .. } = change {
            let qp = &mut self.machine.nic.rdma.qps[id];
            qp.access = if mask.qp_access_mask {
                attr.qp_access_mask
            } else {
                qp.access
            };
            qp.rnr_timer = if mask.min_rnr_nak_timer {
                attr.min_rnr_nak_timer
            } else {
                qp.rnr_timer
            };
        }
        Ok(())
    }

    pub(crate) fn flexio_qp_destroy(&mut self, qp: Ptr<flexio_qp>) -> Result {
        let Some(qp) = qp.non_null() else {
            return Ok(());
        };
        self.destroy_leaf(qp)
            .map(|id| self.machine.pipeline().destroy_qp(id))
    }

    pub(crate) fn flexio_qp_get_qp_num(&mut self, qp: Ptr<flexio_qp>) -> Result<u32> {
        self.get(qp).map(|id| self.machine.nic.rdma.qps[id].number)
    }

    pub(crate) fn flexio_qp_state_get(&mut self, qp: Ptr<flexio_qp>) -> Result<flexio_qp_state> {
        Ok(
            match self.get(qp).map(|id| self.machine.nic.rdma.qps[id].state)? {
                QpState::Reset => FLEXIO_QP_STATE_RST,
                QpState::Init => FLEXIO_QP_STATE_INIT,
                QpState::ReadyToReceive => FLEXIO_QP_STATE_RTR,
                QpState::ReadyToSend => FLEXIO_QP_STATE_RTS,
                QpState::Error => FLEXIO_QP_STATE_ERR,
            },
        )
    }
}
