//! A receive queue with its buffers.

use std::fmt;
use std::sync::Arc;

use dpa_abi::wqe::Data;
use dpa_abi::{DeviceAddress, QueueNumber, descriptor};
use flexio_sys::{flexio_rq, mlx5dv_devx_obj};

use zerocopy::IntoBytes;

use super::{Domains, Placement};
use crate::error::require_within;
use crate::objects::Queue;
use crate::objects::work_queue::Rq;
use crate::steering::Rules;
use crate::{
    CompletionQueue, EventHandler, Footprint, HeapBuffer, Match, PacketBuffers, PortConfig, Result,
    Rule,
};

/// An Ethernet receive queue with every buffer posted. It gets the frames that are
/// [steered](Self::steer) to it.
#[derive(Clone)]
pub struct ReceiveQueue(Arc<Inner>);

struct Inner {
    rules: Arc<Rules>,
    queue: Arc<Rq>,
    buffers: PacketBuffers,
    buffer_count: usize,
    cq: CompletionQueue,
}

impl Drop for Inner {
    fn drop(&mut self) {
        // A `Rule` may outlive this, but must not go on filling buffers that are being freed.
        self.rules.clear();
    }
}

impl ReceiveQueue {
    /// Makes a queue that completes into `cq`, whose compression and route it takes.
    pub fn new(cq: &CompletionQueue, config: &PortConfig) -> Result<Self> {
        Self::placed(cq, config, 0, &mut Placement::default())
    }

    /// The queue gets `pool_len` more buffers than it has entries.
    pub(crate) fn placed(
        cq: &CompletionQueue,
        config: &PortConfig,
        pool_len: usize,
        placement: &mut Placement,
    ) -> Result<Self> {
        let buffers = PacketBuffers::new(cq, config, pool_len, placement)?;
        require_within!(
            "depth",
            config.depth,
            0..=cq.depth(),
            "{} frames could overrun a CQ of {}",
            config.depth,
            cq.depth()
        );
        let entry = |index| Data {
            len: config.max_frame as u32,
            key: buffers.key(),
            address: buffers.address(index),
        };
        let entries: Vec<Data> = (0..config.depth).map(entry).collect();
        let queue = Arc::new(Rq::new(cq, &entries, config.strip_vlan)?);
        Ok(Self(Arc::new(Inner {
            rules: Arc::default(),
            queue,
            buffers,
            buffer_count: config.depth + pool_len,
            cq: cq.clone(),
        })))
    }

    /// Sends the frames that match to this queue, from now until the rule is
    /// [removed](Rule::remove) or the thread stops. The kernel no longer sees them.
    ///
    /// To change a queue's rules without a gap, add the new ones and then remove the old.
    pub fn steer(&self, frames: &Match) -> Result<Rule> {
        let patterns = frames.patterns()?;
        Rule::install(
            frames,
            patterns
                .iter()
                .map(|pattern| (self, pattern, frames.effective_priority())),
        )
    }

    /// Removes every rule that steers to this queue.
    pub fn clear_rules(&self) {
        self.0.rules.clear();
    }

    /// The queue's number.
    pub fn number(&self) -> QueueNumber {
        self.0.queue.number()
    }

    /// The number of entries.
    pub fn depth(&self) -> usize {
        self.0.queue.depth
    }

    /// Where the entries are: one data segment each.
    pub fn ring(&self) -> DeviceAddress {
        self.0.queue.ring
    }

    /// Where the doorbell record is.
    pub fn record(&self) -> DeviceAddress {
        self.0.queue.record
    }

    /// Where frames arrive.
    pub fn buffers(&self) -> &PacketBuffers {
        &self.0.buffers
    }

    /// Where it completes; for moderation, say.
    pub fn completion_queue(&self) -> &CompletionQueue {
        &self.0.cq
    }

    /// The C object, for as long as this handle lives.
    pub fn as_ptr(&self) -> *mut flexio_rq {
        self.0.queue.as_ptr()
    }

    /// Its firmware object, for DevX commands of your own. It lasts as long as this handle, and
    /// must not be destroyed.
    pub fn devx_object(&self) -> Result<*mut mlx5dv_devx_obj> {
        self.0.queue.devx_object()
    }

    pub(crate) fn keep(&self) -> Queue {
        Queue::Receive(self.0.queue.clone())
    }

    pub(crate) fn steering(&self) -> (&Arc<Rq>, &Arc<Rules>) {
        (&self.0.queue, &self.0.rules)
    }

    /// Describes the queue's buffers to a pool, which keeps `record_size` bytes about each.
    pub(crate) fn attach_pool(
        &self,
        thread: &EventHandler,
        record_size: usize,
    ) -> Result<descriptor::Pool> {
        let count = self.0.buffer_count;
        let records = HeapBuffer::<u8>::zeroed(thread.process(), count * record_size)?;
        thread.keep([records.keep()]);
        Ok(descriptor::Pool {
            ring: self.ring(),
            records: descriptor::Slice {
                address: records.address(),
                len: count as u64,
            },
        })
    }

    /// What the queue and its [`attach`](Self::attach) allocate, without the buffers and the CQ.
    pub(crate) fn footprint(depth: usize, pool_len: usize) -> Footprint {
        // The keys of up to two domains come first.
        let scratch = size_of::<u64>() + (depth + pool_len) * descriptor::RECEIVE_SCRATCH;
        Rq::footprint(depth) + Footprint::heap([scratch])
    }

    /// Describes the queue to the thread that will use it.
    pub(crate) fn attach(
        &self,
        thread: &EventHandler,
        domains: &Domains,
    ) -> Result<descriptor::ReceiveQueue> {
        // The keys are padded to a multiple of 8 bytes, which aligns the per-buffer marks that follow them.
        let mut keys = vec![dpa_abi::MemoryKey::default(); domains.0.len() % 2];
        for route in domains.0.iter().rev() {
            let (key, memory) = self.buffers().key_on(route)?;
            keys.push(key);
            thread.keep(memory);
        }
        let (keys, marks) = (
            keys.as_bytes(),
            self.0.buffer_count * descriptor::RECEIVE_SCRATCH,
        );
        let mut scratch = HeapBuffer::<u8>::zeroed(thread.process(), keys.len() + marks)?;
        scratch.write(0, keys)?;
        thread.keep([scratch.keep()]);
        self.completion_queue().make_exclusive();
        Ok(descriptor::ReceiveQueue {
            cq: self.completion_queue().attach(thread)?,
            buffers: domains.describe(self.buffers()),
            record: self.record(),
            scratch: scratch.address().offset(keys.len()),
            depth: self.depth() as u64,
        })
    }
}

impl fmt::Debug for ReceiveQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ReceiveQueue").field(&self.number()).finish()
    }
}
