//! The queue pairs behind one parameter of a handler, with their CQ.

use std::sync::atomic::AtomicU32;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use dpa_abi::descriptor::Slice;
use dpa_abi::rdma::descriptor::{self, QUEUE_PAIR_BYTES};
use dpa_abi::rdma::{ROUTING_HEADER_BYTES, Service};
use flexio_sys::{
    FLEXIO_QP_QPC_RQ_TYPE_REGULAR, FLEXIO_QP_QPC_RQ_TYPE_SRQ_RMP_XRC_SRQ_XRQ,
    FLEXIO_QP_QPC_RQ_TYPE_ZERO_SIZE_RQ, FLEXIO_QPC_ST_RC, FLEXIO_QPC_ST_UC, FLEXIO_QPC_ST_UD,
    flexio_qp_attr, flexio_qp_attr_opt_param_mask,
};
use zerocopy::IntoBytes;

use super::port::Port;
use super::rings::{Rings, Size};
use super::{Access, Overrides, QueuePairConfig};
use crate::error::require;
use crate::objects::Queue;
use crate::objects::queue_pair::{Qp, Rmp};
use crate::program::{Supply, Watch};
use crate::{
    CompletionQueue, CqConfig, DeviceAddress, HeapBuffer, Program, Result, SharedSlice,
    ThreadBuilder, lock,
};

/// Far longer than one activation takes.
const PHASE_LIMIT: Duration = Duration::from_secs(1);

pub(super) struct Members {
    pub(super) members: Vec<Member>,
    cq: CompletionQueue,
    thread: Watch,
}

pub(super) struct Member {
    pub(super) qp: Arc<Qp>,
    pub(super) config: QueuePairConfig,
    pub(super) port: Port,
    /// The attributes given at creation, which every state transition must repeat.
    attr: QpKind,
    pub(super) descriptor: descriptor::QueuePair,
    phase: SharedSlice<AtomicU32>,
    record: Mutex<HeapBuffer<u64>>,
}

/// The part of `flexio_qp_attr` that says what a queue pair is.
#[derive(Clone, Copy)]
struct QpKind {
    service: Service,
    rq_type: i32,
    rmpqn: u32,
}

struct SharedRing {
    rmp: Arc<Rmp>,
    size: Size,
    descriptor: DeviceAddress,
}

fn receive_size(service: Service, config: &QueuePairConfig) -> Size {
    let header = if service == Service::Datagram {
        ROUTING_HEADER_BYTES
    } else {
        0
    };
    Size {
        depth: config.receive_depth,
        capacity: header + config.receive_buffer,
    }
}

impl Members {
    pub(super) fn new(
        thread: &ThreadBuilder,
        service: Service,
        configs: &[QueuePairConfig],
    ) -> Result<Self> {
        require!(!configs.is_empty(), "a group has at least one queue pair");
        configs.iter().try_for_each(QueuePairConfig::validate)?;
        let (watch, handler) = (thread.watch(), thread.event_handler());
        let route = match configs.iter().all(|config| config.loopback) {
            true => watch.program().rdma_route(),
            false => watch.program().route_to_peers(),
        }?;

        let shared_size = configs
            .iter()
            .find(|config| config.shares_receive)
            .map(|config| receive_size(service, config));
        let own_entries = |config: &QueuePairConfig| {
            config.send_depth
                + if config.shares_receive {
                    0
                } else {
                    config.receive_depth
                }
        };
        let entries = shared_size.map_or(0, |size| size.depth)
            + configs.iter().map(own_entries).sum::<usize>();
        let cq = CompletionQueue::new(
            handler.process(),
            &CqConfig {
                route: Some(route.clone()),
                ..CqConfig::new(entries.next_power_of_two(), Some(handler))
            },
        )?;

        let share = |size: Size| -> Result<SharedRing> {
            let rings = Rings::new(&route, size, Size::default())?;
            handler.keep(rings.keep.clone());
            let rmp = Rmp::new(&route, size.depth.ilog2() as u8, rings.memory, rings.keep)?;
            Ok(SharedRing {
                rmp: Arc::new(rmp),
                size,
                descriptor: rings.receive,
            })
        };
        let shared = shared_size.map(share).transpose()?;
        let member = |config| Member::new(watch.program(), &cq, service, config, shared.as_ref());
        Ok(Self {
            members: configs.iter().map(member).collect::<Result<_>>()?,
            cq,
            thread: watch,
        })
    }

    pub(super) fn program(&self) -> &Program {
        self.thread.program()
    }

    pub(super) fn supply(&self, to: &mut Supply<'_>) -> Result<()> {
        let (cq, process) = (self.cq.attach(to.thread()?)?, self.program().process());
        let mut members = vec![[0; QUEUE_PAIR_BYTES]; self.members.len()];
        for (bytes, member) in members.iter_mut().zip(&self.members) {
            bytes[..size_of_val(&member.descriptor)].copy_from_slice(member.descriptor.as_bytes());
        }
        let members = HeapBuffer::from_slice(process, &members)?;
        let handles = HeapBuffer::<u64>::zeroed(process, members.len())?;
        let slice = Slice {
            address: members.address(),
            len: members.len() as u64,
        };
        to.owners.queues.extend(
            self.members
                .iter()
                .map(|member| Queue::Pair(member.qp.clone())),
        );
        to.describe(
            process,
            descriptor::Group {
                cq,
                members: slice,
                handles: handles.address(),
            },
            [members.keep(), handles.keep()],
        )
    }

    /// Tells the thread the new [phase](descriptor::phase) of `member` and, if it is running, waits for
    /// its acknowledgement.
    pub(super) fn enter_phase(&self, member: &Member, phase: u32) -> Result<()> {
        member.phase.set(0, phase)?;
        if !self.thread.is_running() {
            return Ok(());
        }
        self.thread.waker().wake()?;
        let what = format!(
            "the thread to see the new state of queue pair {}",
            member.descriptor.number
        );
        self.program().wait_for(&what, PHASE_LIMIT, || {
            Ok((member.phase.get(1)? == phase || !self.thread.is_running()).then_some(()))
        })
    }
}

impl Member {
    fn new(
        program: &Program,
        cq: &CompletionQueue,
        service: Service,
        config: &QueuePairConfig,
        shared: Option<&SharedRing>,
    ) -> Result<Self> {
        let port = Port::of(cq.route().device(), config)?;
        let (shared, receive) = (
            shared.filter(|_| config.shares_receive),
            receive_size(service, config),
        );
        require!(
            shared.is_none_or(|shared| shared.size == receive),
            "queue pairs that share a receive ring must agree on `receive_depth` and `receive_buffer`"
        );
        let send = Size {
            depth: config.send_depth,
            capacity: config.send_buffer,
        };
        let rings = Rings::new(
            cq.route(),
            if shared.is_some() {
                Size::default()
            } else {
                receive
            },
            send,
        )?;
        let phase = SharedSlice::zeroed(program, 2)?;
        cq.keep_for_thread(rings.keep.iter().cloned().chain([phase.heap().keep()]));

        let rq_type = match (shared, receive.depth) {
            (Some(_), _) => FLEXIO_QP_QPC_RQ_TYPE_SRQ_RMP_XRC_SRQ_XRQ,
            (None, 0) => FLEXIO_QP_QPC_RQ_TYPE_ZERO_SIZE_RQ,
            (None, _) => FLEXIO_QP_QPC_RQ_TYPE_REGULAR,
        };
        let attr = QpKind {
            service,
            rq_type,
            rmpqn: shared.map_or(0, |shared| shared.rmp.number.0),
        };
        let rmp = shared.map(|shared| shared.rmp.clone());
        let qp = Arc::new(Qp::new(
            cq,
            attr.with(config, port),
            rings.memory,
            rings.keep,
            rmp,
        )?);
        let descriptor = descriptor::QueuePair {
            phase: phase.heap().address(),
            receive: shared.map_or(rings.receive, |shared| shared.descriptor),
            send: rings.send,
            number: qp.number,
            shares_receive: shared.is_some().into(),
        };
        Ok(Self {
            qp,
            config: *config,
            port,
            attr,
            descriptor,
            phase,
            record: Mutex::new(rings.record),
        })
    }

    /// The attributes for a state transition, without the peer and the next state, and the mask of the
    /// optional ones that are set.
    pub(super) fn attr(
        &self,
        overrides: Overrides,
    ) -> Result<(flexio_qp_attr, flexio_qp_attr_opt_param_mask)> {
        let (service, config) = (self.attr.service, overrides.applied_to(&self.config)?);
        let optional = flexio_qp_attr_opt_param_mask {
            qp_access_mask: overrides.access.is_some(),
            min_rnr_nak_timer: overrides.rnr_timer.is_some(),
        };
        require!(
            !optional.min_rnr_nak_timer || service == Service::Reliable,
            "only a reliable queue pair has an `rnr_timer`"
        );
        require!(
            !optional.qp_access_mask || service != Service::Datagram,
            "a datagram queue pair grants no `access`"
        );
        Ok((self.attr.with(&config, self.port), optional))
    }

    /// Sets both counters to 0, as the NIC's are after a reset.
    pub(super) fn clear_record(&self) -> Result<()> {
        lock(&self.record).write(0, &[0])
    }
}

impl QpKind {
    fn with(self, config: &QueuePairConfig, port: Port) -> flexio_qp_attr {
        let (transport_type, rights) = match self.service {
            Service::Reliable => (FLEXIO_QPC_ST_RC, Access::ALL),
            Service::Unreliable => (FLEXIO_QPC_ST_UC, Access::WRITE),
            Service::Datagram => (FLEXIO_QPC_ST_UD, Access::NONE),
        };
        let log = |depth: usize| depth.checked_ilog2().unwrap_or(0) as i32;
        let [log_sra_max, log_rra_max] = config.read_depths().map(|depth| depth.ilog2() as u8);
        flexio_qp_attr {
            transport_type,
            user_index: config.user_index,
            qp_access_mask: config.access.within(rights).flags(),
            log_sq_depth: log(config.send_depth),
            no_sq: (config.send_depth == 0).into(),
            log_rq_depth: if config.shares_receive {
                0
            } else {
                log(config.receive_depth)
            },
            rq_type: self.rq_type,
            rmpqn: self.rmpqn,
            gid_table_index: port.gid_index,
            fl: config.loopback.into(),
            path_mtu: port.mtu as _,
            min_rnr_nak_timer: config.rnr_timer.into(),
            retry_count: config.retries,
            next_send_psn: config.psn,
            log_rra_max,
            log_sra_max,
            vhca_port_num: config.port,
            isolate_vl_tc: config.isolate_vl_tc.into(),
            q_key: config.q_key,
            ..Default::default()
        }
    }
}
