//! A completion queue.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use dpa_abi::cqe::{Cqe, MiniFormat};
use dpa_abi::{CqNumber, DeviceAddress, descriptor};
use flexio_sys::{
    FLEXIO_CQ_ELEMENT_TYPE_DPA_THREAD, FLEXIO_CQ_ELEMENT_TYPE_NON_DPA_CQ, FLEXIO_CQE_COMP_ENABLE,
    FLEXIO_CQE_COMP_NONE, Padded, flexio_cq, flexio_cq_attr,
};

use super::handler::RawThread;
use super::route::RawRoute;
use super::work_queue::{in_heap, log_depth};
use super::{Handle, Memory, Queue, flexio, getter, owned};
use crate::error::{require, require_within, try_vec};
use crate::{EventHandler, Footprint, HeapBuffer, Process, Result, Route};

const MAX_DEPTH: usize = 1 << 22;

/// How to make a [`CompletionQueue`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CqConfig {
    /// The number of entries: a power of two.
    pub depth: usize,
    /// The thread that completions wake. Without one the queue can only be polled.
    pub wakes: Option<EventHandler>,
    /// Lets the NIC compress receive completions.
    pub compression: Option<MiniFormat>,
    /// Where this queue and the queues that use it are; by default [`Route::home`].
    pub route: Option<Route>,
}

impl CqConfig {
    /// A plain queue of `depth` entries.
    pub fn new(depth: usize, wakes: Option<&EventHandler>) -> Self {
        Self {
            depth,
            wakes: wakes.cloned(),
            compression: None,
            route: None,
        }
    }
}

/// Delays a queue's event, so that one activation finds more work. All zeros is no delay.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Moderation {
    /// The event comes when this many completions wait,
    pub count: u16,
    /// or after this long: at most 4095 whole microseconds.
    pub period: Duration,
    /// Whether the period counts from the latest completion, rather than from the previous event.
    pub from_completion: bool,
}

impl Moderation {
    /// An event after `count` completions or `period`, whichever is first.
    pub fn new(count: u16, period: Duration) -> Self {
        Self {
            count,
            period,
            from_completion: false,
        }
    }
}

/// A completion queue, with its ring and doorbell record. It is created armed.
#[derive(Clone)]
pub struct CompletionQueue(Arc<Inner>);

pub(crate) struct Cq {
    handle: Handle<flexio_cq>,
    _thread: Option<Arc<RawThread>>,
    _memory: [Memory; 2],
    pub(super) route: Arc<RawRoute>,
}

struct Inner {
    raw: Arc<Cq>,
    number: CqNumber,
    config: CqConfig,
    route: Route,
    ring: DeviceAddress,
    record: DeviceAddress,
    /// A parameter of some thread reads it.
    has_reader: AtomicBool,
    /// That reader is a port, which assumes that every completion is from one work queue.
    is_exclusive: AtomicBool,
}

impl CompletionQueue {
    /// Makes the queue.
    pub fn new(process: &Process, config: &CqConfig) -> Result<Self> {
        let route = config.route.clone().unwrap_or_else(|| Route::home(process));
        let own_thread = config
            .wakes
            .iter()
            .all(|handler| handler.process().is(process));
        require!(
            own_thread && route.process().is(process),
            WrongOwner,
            "the thread or the route belongs to another process"
        );
        let log_cq_depth = log_depth("completion queue", "depth", config.depth, 1..=MAX_DEPTH)?;
        let ring = HeapBuffer::from_slice(process, &try_vec(Cqe::EMPTY.0, config.depth)?)?;
        let record = HeapBuffer::<u64>::zeroed(process, 1)?;
        let attr = Padded::new(flexio_cq_attr {
            log_cq_depth,
            element_type: match config.wakes {
                Some(_) => FLEXIO_CQ_ELEMENT_TYPE_DPA_THREAD,
                None => FLEXIO_CQ_ELEMENT_TYPE_NON_DPA_CQ,
            },
            thread: config
                .wakes
                .as_ref()
                .map_or(std::ptr::null_mut(), EventHandler::thread),
            uar_id: route.uar_id(),
            cqe_comp_type: config
                .compression
                .map_or(FLEXIO_CQE_COMP_NONE, |_| FLEXIO_CQE_COMP_ENABLE),
            cqe_comp_format: config.compression.map_or(0, |format| format as _),
            cq_ring_qmem: in_heap(ring.address()),
            cq_dbr_daddr: record.address().0,
            ..Default::default()
        });
        // SAFETY: the thread, the route and the memory are this process's, and are all kept.
        let handle = unsafe {
            owned!(process.calls(), flexio_cq_create(process.as_ptr(), route.context(), attr.as_ptr(); out), flexio_cq_destroy)
        }?;
        let queue = Self(Arc::new(Inner {
            number: CqNumber(getter!(handle, flexio_cq_get_cq_num)?),
            raw: Arc::new(Cq {
                handle,
                _thread: config.wakes.as_ref().map(|handler| handler.raw.clone()),
                _memory: [ring.keep(), record.keep()],
                route: route.raw(),
            }),
            config: config.clone(),
            route,
            ring: ring.address(),
            record: record.address(),
            has_reader: false.into(),
            is_exclusive: false.into(),
        }));
        queue.keep_for_thread([ring.keep(), record.keep()]);
        Ok(queue)
    }

    /// What [`new`](Self::new) allocates: the ring and the doorbell record.
    pub(crate) fn footprint(depth: usize) -> Footprint {
        Footprint::heap([depth * size_of::<Cqe>(), size_of::<u64>()])
    }

    /// The queue's number.
    pub fn number(&self) -> CqNumber {
        self.0.number
    }

    /// The number of entries.
    pub fn depth(&self) -> usize {
        self.0.config.depth
    }

    /// Where the entries are.
    pub fn ring(&self) -> DeviceAddress {
        self.0.ring
    }

    /// Where the doorbell record is.
    pub fn record(&self) -> DeviceAddress {
        self.0.record
    }

    /// Changes the moderation, also while traffic runs.
    pub fn set_moderation(&self, moderation: Moderation) -> Result<()> {
        let Moderation {
            count,
            period,
            from_completion,
        } = moderation;
        require_within!(
            "period",
            period.as_micros(),
            0..=4095,
            "a moderation period is at most 4095 µs, not {period:?}"
        );
        let (period, mode) = (period.as_micros() as u16, from_completion.into());
        // SAFETY: the queue is live.
        unsafe {
            flexio!(
                self.0.raw.handle.calls,
                flexio_cq_modify_moderation(self.as_ptr(), count, period, mode)
            )
        }
    }

    /// The moderation that the device has now.
    pub fn moderation(&self) -> Result<Moderation> {
        let (mut count, mut period, mut mode) = (0, 0, 0);
        // SAFETY: the queue is live.
        unsafe {
            flexio!(
                self.0.raw.handle.calls,
                flexio_cq_query_moderation(
                    self.as_ptr(),
                    &raw mut count,
                    &raw mut period,
                    &raw mut mode
                )
            )
        }?;
        Ok(Moderation {
            count,
            period: Duration::from_micros(period.into()),
            from_completion: mode != 0,
        })
    }

    /// The C object, for as long as this handle lives.
    pub fn as_ptr(&self) -> *mut flexio_cq {
        self.0.raw.handle.as_ptr()
    }

    /// Its firmware object, for DevX commands of your own. It lasts as long as this handle, and
    /// must not be destroyed.
    pub fn devx_object(&self) -> Result<*mut flexio_sys::mlx5dv_devx_obj> {
        Ok(getter!(self.0.raw.handle, flexio_cq_get_obj)?.as_ptr())
    }

    pub(crate) fn route(&self) -> &Route {
        &self.0.route
    }

    /// Keeps `memory` until the thread that this queue wakes has been destroyed.
    pub(crate) fn keep_for_thread(&self, memory: impl IntoIterator<Item = Memory>) {
        if let Some(handler) = &self.0.config.wakes {
            handler.keep(memory);
        }
    }

    pub(super) fn raw(&self) -> Arc<Cq> {
        self.0.raw.clone()
    }

    pub(crate) fn keep(&self) -> Queue {
        Queue::Completion(self.raw())
    }

    /// Lets no further work queue complete into this CQ.
    pub(crate) fn make_exclusive(&self) {
        self.0.is_exclusive.store(true, Ordering::Relaxed);
    }

    pub(crate) fn require_shareable(&self) -> Result<()> {
        require!(
            !self.0.is_exclusive.load(Ordering::Relaxed),
            WrongState,
            "CQ {} belongs to a port, and can serve no other queue",
            self.number()
        );
        Ok(())
    }

    /// Describes the queue to its one reader, a parameter of the thread that it wakes.
    pub(crate) fn attach(&self, reader: &EventHandler) -> Result<descriptor::CompletionQueue> {
        let config = &self.0.config;
        let number = self.number();
        require!(
            config.wakes.as_ref().is_some_and(|woken| woken.is(reader)),
            WrongOwner,
            "CQ {number} does not wake this thread"
        );
        require!(
            !self.0.has_reader.swap(true, Ordering::Relaxed),
            WrongState,
            "CQ {number} already has a reader"
        );
        Ok(self.descriptor())
    }

    pub(crate) fn descriptor(&self) -> descriptor::CompletionQueue {
        let config = &self.0.config;
        descriptor::CompletionQueue {
            ring: self.ring(),
            record: self.record(),
            route: self.route().descriptor(),
            number: self.number(),
            log_depth: config.depth.ilog2() as u16,
            compressed: config.compression.is_some().into(),
            mini_format: config.compression.map_or(0, |format| format as u8),
        }
    }
}

impl fmt::Debug for CompletionQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CompletionQueue")
            .field(&self.number())
            .finish()
    }
}
