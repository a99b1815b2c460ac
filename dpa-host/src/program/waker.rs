//! Waking threads.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use dpa_abi::descriptor::{self, Control};
use dpa_abi::manifest::{Kind, Need};

use super::Program;
use super::argument::{Sealed, Supply};
use crate::error::require;
use crate::objects::Queue;
use crate::objects::work_queue::Sq;
use crate::{DeviceAddress, EventHandler, HeapBuffer, Result};

/// Wakes one thread. The host can use it, or give it to other threads and to calls.
#[derive(Clone)]
pub struct Waker {
    /// A NOP on this queue wakes the thread. It keeps the thread, and so its block.
    queue: Arc<Sq>,
    block: DeviceAddress,
    started: Arc<AtomicBool>,
    program: Program,
}

impl Waker {
    /// Makes the thread's wake queue, and describes it in `thread`.
    pub(super) fn new(
        program: &Program,
        handler: &EventHandler,
        block: &HeapBuffer<u8>,
        thread: &mut descriptor::Thread,
    ) -> Result<Self> {
        let (queue, nops) = super::time::nop_queue(handler, None)?;
        (thread.wake_cq, thread.wake_ring, thread.wake_queue) = (nops.cq, nops.ring, nops.number);
        thread.wake_depth = descriptor::NOP_QUEUE_DEPTH as u32;
        Ok(Self {
            queue,
            block: block.address(),
            started: Arc::default(),
            program: program.clone(),
        })
    }

    /// Has the thread's handler run at least once more. This is a call on the device, so it takes
    /// as long as one. A thread that has not started, or has finished, is left alone.
    pub fn wake(&self) -> Result<()> {
        self.signal(Control::WAKE)
    }

    pub(super) fn has_started(&self) -> bool {
        self.started.load(Ordering::SeqCst)
    }

    pub(super) fn signal(&self, operation: u64) -> Result<()> {
        self.started
            .fetch_or(operation == Control::START, Ordering::SeqCst);
        let request = Control {
            operation,
            target: self.block,
            ..Control::default()
        };
        self.program.control(request, self.keep().into())
    }

    pub(super) fn keep(&self) -> Queue {
        Queue::Send(self.queue.clone())
    }

    pub(super) fn program(&self) -> &Program {
        &self.program
    }
}

impl Sealed for Waker {
    const NEED: Need = Need::of(Kind::WAKER);

    fn supply(&self, to: &mut Supply<'_>) -> Result<()> {
        to.owners.queues.push(self.keep());
        to.describe(self.program.process(), self.block, [])
    }
}

impl fmt::Debug for Waker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Waker").field(&self.block).finish()
    }
}

/// Wakers for an entry point that takes `&[Waker]`.
#[derive(Clone, Debug)]
pub struct Wakers {
    blocks: Arc<HeapBuffer<DeviceAddress>>,
    wakers: Arc<[Waker]>,
}

impl Wakers {
    /// Puts the list into the heap.
    pub fn new(program: &Program, wakers: impl IntoIterator<Item = Waker>) -> Result<Self> {
        let wakers: Arc<[Waker]> = wakers.into_iter().collect();
        let process = program.process();
        require!(
            wakers
                .iter()
                .all(|waker| waker.program.process().is(process)),
            WrongOwner,
            "a waker belongs to another process"
        );
        let blocks: Vec<DeviceAddress> = wakers.iter().map(|waker| waker.block).collect();
        Ok(Self {
            blocks: Arc::new(program.explain(HeapBuffer::from_slice(process, &blocks))?),
            wakers,
        })
    }
}

impl Sealed for Wakers {
    const NEED: Need = Need::of(Kind::WAKERS);

    fn supply(&self, to: &mut Supply<'_>) -> Result<()> {
        self.wakers.iter().try_for_each(|waker| waker.supply(to))?;
        let slice = descriptor::Slice {
            address: self.blocks.address(),
            len: self.blocks.len() as u64,
        };
        to.describe(self.blocks.process(), slice, [self.blocks.keep()])
    }
}
