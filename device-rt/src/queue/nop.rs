//! Signalled NOPs, which make the NIC write a completion and nothing else.

use dpa_abi::wqe::{self, Control, Opcode, Segment};
use dpa_abi::{DeviceAddress, QueueNumber, descriptor};

use super::CompletionRing;
use crate::raw::{self, fence};

/// Posts the NOP with this index on a queue of [`descriptor::NOP_QUEUE_DEPTH`] blocks.
///
/// # Safety
///
/// The caller is the queue's only user, and every earlier NOP has completed.
#[inline]
pub(crate) unsafe fn post_nop(ring: DeviceAddress, queue: QueueNumber, index: u16) {
    let nop = Control {
        flags: Control::SIGNALLED,
        ..Control::new(Opcode::NOP, queue, index, 1)
    };
    let block = ring.offset(usize::from(index) % descriptor::NOP_QUEUE_DEPTH * wqe::BLOCK_BYTES);
    // SAFETY: the block is free, and the fence publishes it.
    unsafe {
        (block.0 as *mut Segment).write(nop.encode());
        fence::publish();
        raw::ring_send(queue, index.wrapping_add(1));
    }
}

impl CompletionRing {
    /// Posts a NOP on `queue`.
    ///
    /// # Safety
    ///
    /// This ring is the CQ of `queue`, and every earlier NOP has been [awaited](Self::await_nop).
    #[inline]
    pub(crate) unsafe fn post_nop(&self, queue: &descriptor::NopQueue) {
        // SAFETY: passed on from the caller.
        unsafe { post_nop(queue.ring, queue.number, self.consumed() as u16) }
    }

    /// Polls until the posted NOP completes, which takes microseconds, and returns its timestamp.
    #[inline]
    pub(crate) fn await_nop(&mut self) -> u64 {
        let cqe = self.head();
        while self.take_send().is_none() {}
        // SAFETY: the NIC writes no entry until the next NOP is posted.
        unsafe { &*cqe }.timestamp()
    }
}
