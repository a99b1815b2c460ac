//! Queue pairs and shared receive rings: the C objects.

use std::sync::Arc;

use dpa_abi::{DeviceAddress, QueueNumber};
use flexio_sys::{
    FLEXIO_WQ_TYPE_CYCLIC, Padded, flexio_qp, flexio_qp_attr, flexio_qp_attr_opt_param_mask,
    flexio_qp_state, flexio_rmp, flexio_wq_attr, flexio_wq_rq_attr,
};

use super::completion_queue::Cq;
use super::route::RawRoute;
use super::work_queue::in_heap;
use super::{Handle, Memory, flexio, getter, owned};
use crate::{CompletionQueue, Result, Route};

pub(crate) struct Qp {
    handle: Handle<flexio_qp>,
    pub(crate) number: QueueNumber,
    _shared_ring: Option<Arc<Rmp>>,
    _memory: Vec<Memory>,
    _cq: Arc<Cq>,
}

/// Where a queue's entries and its doorbell record are.
#[derive(Clone, Copy)]
pub(crate) struct QueueMemory {
    pub(crate) ring: DeviceAddress,
    pub(crate) record: DeviceAddress,
}

impl Qp {
    /// Makes a queue pair that completes into `cq`. `keep` keeps its memory.
    pub(crate) fn new(
        cq: &CompletionQueue,
        attr: flexio_qp_attr,
        memory: QueueMemory,
        keep: Vec<Memory>,
        shared_ring: Option<Arc<Rmp>>,
    ) -> Result<Self> {
        let (route, process) = (cq.route(), cq.route().process());
        let mut attr = Padded::new(flexio_qp_attr {
            uar_id: route.uar_id(),
            pd: route.protection_domain(),
            sq_cqn: cq.number().0,
            rq_cqn: cq.number().0,
            qp_wq_buff_qmem: in_heap(memory.ring),
            qp_wq_dbr_qmem: in_heap(memory.record),
            dest_mac: std::ptr::null(),
            ..attr
        });
        // SAFETY: the CQ is kept, and keeps the process and the route.
        let handle = unsafe {
            owned!(process.calls(), flexio_qp_create(process.as_ptr(), route.context(), attr.as_mut_ptr(); out), flexio_qp_destroy)
        }?;
        Ok(Self {
            number: QueueNumber(getter!(handle, flexio_qp_get_qp_num)?),
            handle,
            _shared_ring: shared_ring,
            _memory: keep,
            _cq: cq.raw(),
        })
    }

    /// Goes to `attr.next_state`. The library reads a MAC address even on InfiniBand.
    pub(crate) fn modify(
        &self,
        attr: flexio_qp_attr,
        mac: [u8; 6],
        optional: flexio_qp_attr_opt_param_mask,
    ) -> Result<()> {
        let mut attr = Padded::new(flexio_qp_attr {
            dest_mac: mac.as_ptr(),
            ..attr
        });
        let mut mask = Padded::new(optional);
        // SAFETY: the queue pair is live, and the address outlasts the call.
        unsafe {
            flexio!(
                self.handle.calls,
                flexio_qp_modify(self.as_ptr(), attr.as_mut_ptr(), mask.as_mut_ptr())
            )
        }
    }

    pub(crate) fn state(&self) -> flexio_qp_state {
        let _guard = self.handle.calls.lock();
        self.handle.get(|api| api.flexio_qp_state_get)
    }

    pub(crate) fn as_ptr(&self) -> *mut flexio_qp {
        self.handle.as_ptr()
    }
}

/// A cyclic ring of single data segments, for several queue pairs.
pub(crate) struct Rmp {
    _handle: Handle<flexio_rmp>,
    pub(crate) number: QueueNumber,
    _memory: Vec<Memory>,
    _route: Arc<RawRoute>,
}

impl Rmp {
    /// `keep` keeps `memory`.
    pub(crate) fn new(
        route: &Route,
        log_wq_depth: u8,
        memory: QueueMemory,
        keep: Vec<Memory>,
    ) -> Result<Self> {
        let process = route.process();
        let attr = Padded::new(flexio_wq_attr {
            log_wq_depth,
            log_wq_stride: dpa_abi::wqe::SEGMENT_BYTES.ilog2() as u8,
            uar_id: route.uar_id(),
            pd: route.protection_domain(),
            sq_or_rq: flexio_wq_rq_attr {
                wq_type: FLEXIO_WQ_TYPE_CYCLIC,
                ..Default::default()
            }
            .into(),
            wq_ring_qmem: in_heap(memory.ring),
            wq_dbr_qmem: in_heap(memory.record),
            ..Default::default()
        });
        // SAFETY: the memory and the route are kept.
        let handle = unsafe {
            owned!(process.calls(), flexio_rmp_create(process.as_ptr(), route.context(), attr.as_ptr(); out), flexio_rmp_destroy)
        }?;
        Ok(Self {
            number: QueueNumber(getter!(handle, flexio_rmp_get_wq_num)?),
            _handle: handle,
            _memory: keep,
            _route: route.raw(),
        })
    }
}
