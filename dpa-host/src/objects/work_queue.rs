//! Ethernet send and receive queues: the C objects and their rings, without buffers or steering.

use std::ops::RangeInclusive;
use std::sync::Arc;

use dpa_abi::wqe::{BLOCK_BYTES, Data, SEGMENT_BYTES};
use dpa_abi::{DeviceAddress, QueueNumber};
use flexio_sys::{
    FLEXIO_MEMTYPE_DPA, Padded, flexio_qmem, flexio_rq, flexio_sq, flexio_wq_attr,
    flexio_wq_rq_attr, mlx5dv_devx_obj,
};

use super::completion_queue::Cq;
use super::{Borrowed, Handle, Memory, getter, owned};
use crate::error::{require, require_within};
use crate::{CompletionQueue, Device, Footprint, HeapBuffer, Result};

/// The NIC counts WQEs in 16 bits, and a full ring must not look like an empty one.
pub(crate) const MAX_DEPTH: usize = 1 << 15;

/// The base-2 logarithm of `depth`, which is the field `setting` of a `what`.
pub(crate) fn log_depth(
    what: &str,
    setting: &'static str,
    depth: usize,
    allowed: RangeInclusive<usize>,
) -> Result<u8> {
    let (least, most) = (allowed.start(), allowed.end());
    let rule = format_args!("the depth of a {what} is a power of two from {least} to {most}");
    require_within!(setting, depth, allowed, "{rule}, not {depth}");
    require!(depth.is_power_of_two(), "{rule}, not {depth}");
    Ok(depth.ilog2() as u8)
}

pub(super) fn in_heap(address: DeviceAddress) -> flexio_qmem {
    flexio_qmem {
        memtype: FLEXIO_MEMTYPE_DPA,
        daddr: address.0,
        umem_id: 0,
    }
}

/// Creates a queue that completes into `$cq`, by the function for the process's own device or by that
/// for another. The CQ keeps the process and the route alive.
macro_rules! create {
    ($cq:expr, $attr:expr, $on_own_device:ident, $on_other_device:ident, $destroy:ident) => {{
        let (process, context) = ($cq.route().process(), $cq.route().context());
        let (calls, process, number) = (process.calls(), process.as_ptr(), $cq.number().0);
        if context.is_null() {
            owned!(calls, $on_own_device(process, context, number, $attr.as_ptr(); out), $destroy)
        } else {
            owned!(calls, $on_other_device(process, context, number, $attr.as_ptr(); out), $destroy)
        }
    }};
}

pub(crate) struct Sq {
    handle: Handle<flexio_sq>,
    number: QueueNumber,
    pub(crate) ring: DeviceAddress,
    pub(crate) depth: usize,
    _memory: Memory,
    _cq: Arc<Cq>,
}

impl Sq {
    /// What [`new`](Self::new) allocates: the ring.
    pub(crate) fn footprint(depth: usize) -> Footprint {
        Footprint::heap([depth * BLOCK_BYTES])
    }

    pub(crate) fn new(cq: &CompletionQueue, depth: usize) -> Result<Self> {
        let (route, process) = (cq.route(), cq.route().process());
        let log_wq_depth = log_depth("send queue", "depth", depth, 1..=MAX_DEPTH)?;
        let ring = HeapBuffer::<[u8; BLOCK_BYTES]>::zeroed(process, depth)?;
        // A send queue that is rung from the DPA has no doorbell record.
        let attr = Padded::new(flexio_wq_attr {
            log_wq_depth,
            uar_id: route.uar_id(),
            pd: route.protection_domain(),
            wq_ring_qmem: in_heap(ring.address()),
            ..Default::default()
        });
        // SAFETY: the ring is kept.
        let handle = unsafe {
            create!(
                cq,
                attr,
                flexio_sq_create,
                flexio_sq_create_cross_dev,
                flexio_sq_destroy
            )
        }?;
        cq.keep_for_thread([ring.keep()]);
        Ok(Self {
            number: QueueNumber(getter!(handle, flexio_sq_get_wq_num)?),
            handle,
            ring: ring.address(),
            depth,
            _memory: ring.keep(),
            _cq: cq.raw(),
        })
    }

    pub(crate) fn number(&self) -> QueueNumber {
        self.number
    }

    pub(crate) fn as_ptr(&self) -> *mut flexio_sq {
        self.handle.as_ptr()
    }
}

pub(crate) struct Rq {
    handle: Handle<flexio_rq>,
    number: QueueNumber,
    tir: Borrowed<mlx5dv_devx_obj>,
    pub(crate) ring: DeviceAddress,
    pub(crate) record: DeviceAddress,
    pub(crate) depth: usize,
    _memory: [Memory; 2],
    cq: Arc<Cq>,
}

impl Rq {
    /// What [`new`](Self::new) allocates: the ring and the doorbell record.
    pub(crate) fn footprint(depth: usize) -> Footprint {
        Footprint::heap([depth * SEGMENT_BYTES, size_of::<u64>()])
    }

    /// Makes a queue with one entry for each of `buffers`, and posts them all.
    pub(crate) fn new(cq: &CompletionQueue, buffers: &[Data], strip_vlan: bool) -> Result<Self> {
        let (route, process) = (cq.route(), cq.route().process());
        let log_wq_depth = log_depth("receive queue", "depth", buffers.len(), 1..=MAX_DEPTH)?;
        let entries: Vec<[u64; 2]> = buffers.iter().map(|buffer| buffer.encode().0).collect();
        let ring = HeapBuffer::from_slice(process, &entries)?;
        let mut record = HeapBuffer::zeroed(process, 2)?;
        let attr = Padded::new(flexio_wq_attr {
            log_wq_depth,
            pd: route.protection_domain(),
            sq_or_rq: flexio_wq_rq_attr {
                vlan_strip_disable: (!strip_vlan).into(),
                ..Default::default()
            }
            .into(),
            wq_ring_qmem: in_heap(ring.address()),
            wq_dbr_qmem: in_heap(record.address()),
            ..Default::default()
        });
        // SAFETY: the ring and the record are kept.
        let handle = unsafe {
            create!(
                cq,
                attr,
                flexio_rq_create,
                flexio_rq_create_cross_dev,
                flexio_rq_destroy
            )
        }?;
        record.write(0, &[(buffers.len() as u32).to_be()])?;
        cq.keep_for_thread([ring.keep(), record.keep()]);
        Ok(Self {
            number: QueueNumber(getter!(handle, flexio_rq_get_wq_num)?),
            tir: getter!(handle, flexio_rq_get_tir)?,
            handle,
            ring: ring.address(),
            record: record.address(),
            depth: buffers.len(),
            _memory: [ring.keep(), record.keep()],
            cq: cq.raw(),
        })
    }

    pub(crate) fn device(&self) -> &Device {
        self.cq.route.device()
    }

    pub(crate) fn number(&self) -> QueueNumber {
        self.number
    }

    pub(crate) fn as_ptr(&self) -> *mut flexio_rq {
        self.handle.as_ptr()
    }

    pub(crate) fn devx_object(&self) -> Result<*mut mlx5dv_devx_obj> {
        Ok(getter!(self.handle, flexio_rq_get_object)?.as_ptr())
    }

    pub(super) fn tir(&self) -> *mut mlx5dv_devx_obj {
        self.tir.as_ptr()
    }
}
