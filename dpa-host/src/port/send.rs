//! A send queue with its buffers, and the switch rules that pass its frames to the wire.

use std::fmt;
use std::sync::Arc;

use dpa_abi::{DeviceAddress, QueueNumber, descriptor};
use flexio_sys::flexio_sq;

use super::{Domains, Placement};
use crate::objects::work_queue::Sq;
use crate::objects::{Queue, flow};
use crate::steering::switch;
use crate::{
    CompletionQueue, EventHandler, Footprint, HeapBuffer, PacketBuffers, PortConfig, Result,
};

/// An Ethernet send queue whose frames go out on the wire, with a buffer for each block.
#[derive(Clone)]
pub struct SendQueue(Arc<Inner>);

struct Inner {
    _to_wire: Vec<flow::Rule>,
    queue: Arc<Sq>,
    buffers: PacketBuffers,
    cq: CompletionQueue,
}

impl SendQueue {
    /// Makes a queue that completes into `cq`, whose route it takes. On the Arm cores, which manage
    /// the card's switch, it also adds the rules that pass this queue's frames to the wire.
    pub fn new(cq: &CompletionQueue, config: &PortConfig) -> Result<Self> {
        Self::placed(cq, config, &mut Placement::default())
    }

    pub(crate) fn placed(
        cq: &CompletionQueue,
        config: &PortConfig,
        placement: &mut Placement,
    ) -> Result<Self> {
        let buffers = PacketBuffers::new(cq, config, 0, placement)?;
        let queue = Arc::new(Sq::new(cq, config.depth)?);
        let to_wire = switch::pass_to_wire(cq.route().device(), queue.number(), config)?;
        Ok(Self(Arc::new(Inner {
            _to_wire: to_wire,
            queue,
            buffers,
            cq: cq.clone(),
        })))
    }

    /// The queue's number.
    pub fn number(&self) -> QueueNumber {
        self.0.queue.number()
    }

    /// The number of 64-byte blocks.
    pub fn depth(&self) -> usize {
        self.0.queue.depth
    }

    /// Where the blocks are. They start as zeros.
    pub fn ring(&self) -> DeviceAddress {
        self.0.queue.ring
    }

    /// Where frames can be built.
    pub fn buffers(&self) -> &PacketBuffers {
        &self.0.buffers
    }

    /// Where it completes.
    pub fn completion_queue(&self) -> &CompletionQueue {
        &self.0.cq
    }

    /// The C object, for as long as this handle lives.
    pub fn as_ptr(&self) -> *mut flexio_sq {
        self.0.queue.as_ptr()
    }

    pub(crate) fn keep(&self) -> Queue {
        Queue::Send(self.0.queue.clone())
    }

    /// What the queue and its [`attach`](Self::attach) allocate, without the buffers and the CQ.
    pub(crate) fn footprint(depth: usize) -> Footprint {
        Sq::footprint(depth) + Footprint::heap([depth * descriptor::SEND_SCRATCH])
    }

    /// Describes the queue to the thread that will use it.
    pub(crate) fn attach(
        &self,
        thread: &EventHandler,
        domains: &Domains,
    ) -> Result<descriptor::SendQueue> {
        let scratch =
            HeapBuffer::<[u8; descriptor::SEND_SCRATCH]>::zeroed(thread.process(), self.depth())?;
        thread.keep([scratch.keep()]);
        self.completion_queue().make_exclusive();
        Ok(descriptor::SendQueue {
            cq: self.completion_queue().attach(thread)?,
            buffers: domains.describe(self.buffers()),
            ring: self.ring(),
            scratch: scratch.address(),
            number: self.number(),
            depth: self.depth() as u32,
        })
    }
}

impl fmt::Debug for SendQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SendQueue").field(&self.number()).finish()
    }
}
