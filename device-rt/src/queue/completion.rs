//! A completion queue on its own.

use dpa_abi::cqe::{CompletionError, Cqe, Opcode};
use dpa_abi::manifest::{Kind, Need};
use dpa_abi::{CqNumber, QueueNumber, descriptor};

use super::CompletionRing;
use crate::Metadata;
use crate::entry::slot::{Exclusive, Slot};
use crate::thread::Thread;

/// The completions of queues that the handler drives itself, through [`raw`](crate::raw).
///
/// The runtime frees the entries and arms the queue. Compressed completions come out one by one,
/// like plain ones. One activation gets at most half the ring, so a CQ of twice the depth of its
/// queues cannot overrun.
///
/// ```
/// use device_rt::{CompletionQueue, Next, event_handler};
///
/// #[event_handler]
/// fn reap(cq: &mut CompletionQueue, #[state] failures: &mut u32) -> Next {
///     while let Some(completion) = cq.poll() {
///         *failures += u32::from(completion.error().is_some());
///     }
///     Next::Sleep
/// }
/// ```
#[repr(C)]
pub struct CompletionQueue {
    descriptor: descriptor::CompletionQueue,
    ring: CompletionRing,
    budget: u32,
    /// What remains of `budget` in this activation.
    left: u32,
    /// A compressed CQE carries no WQE counter. Its counter follows from the latest plain CQE,
    /// which an earlier activation may have taken.
    next_wqe_counter: u16,
}

impl CompletionQueue {
    /// The queue's number.
    pub fn number(&self) -> CqNumber {
        self.ring.number()
    }

    /// The next completion, if one is ready and the activation's budget is not spent.
    #[inline]
    pub fn poll(&mut self) -> Option<Completion<'_>> {
        let left = self.left.checked_sub(1)?;
        // SAFETY: the entry is freed only after the handler has returned.
        let cqe = unsafe { &*self.ring.take(self.next_wqe_counter)? };
        self.left = left;
        self.next_wqe_counter = cqe.wqe_counter().wrapping_add(1);
        Some(Completion(Metadata::new(cqe, self.ring.mini_of(cqe))))
    }
}

/// One completion.
#[derive(Clone, Copy, Debug)]
pub struct Completion<'q>(Metadata<'q>);

impl<'q> Completion<'q> {
    /// What completed.
    #[inline]
    pub fn opcode(&self) -> Opcode {
        self.0.cqe().opcode()
    }

    /// Why it failed, if it did.
    #[inline]
    pub fn error(&self) -> Option<CompletionError> {
        self.0.cqe().error()
    }

    /// The index of the completed WQE.
    #[inline]
    pub fn wqe_counter(&self) -> u16 {
        self.0.cqe().wqe_counter()
    }

    /// The length of what was received.
    #[inline]
    pub fn byte_count(&self) -> u32 {
        self.0.cqe().byte_count()
    }

    /// The send queue or queue pair that completed; `None` for a compressed completion.
    #[inline]
    pub fn queue(&self) -> Option<QueueNumber> {
        self.entry().map(Cqe::queue)
    }

    /// What the NIC found in a received Ethernet frame.
    #[inline]
    pub fn metadata(&self) -> Metadata<'q> {
        self.0
    }

    /// The entry as the NIC wrote it; `None` for a compressed completion.
    #[inline]
    pub fn entry(&self) -> Option<&'q Cqe> {
        self.0.plain()
    }
}

impl Slot for CompletionQueue {
    const NEED: Need = Need::of(Kind::COMPLETION_QUEUE);

    fn start(&mut self, thread: &Thread) {
        self.ring = CompletionRing::new(&self.descriptor);
        // CQEs are freed only after the handler has returned, but the handler may repost buffers as
        // it goes. Taking at most half the ring leaves room for their completions.
        let half = (1 << self.descriptor.log_depth) / 2;
        self.budget = thread.descriptor().budget.min(half).max(1);
    }

    #[inline(always)]
    fn begin(&mut self) {
        self.left = self.budget;
    }

    #[inline(always)]
    fn release(&mut self) {
        self.ring.release();
    }

    #[inline(always)]
    fn arm(&mut self, _short_of_buffers: bool) {
        self.ring.arm();
    }

    #[inline(always)]
    fn has_work(&self) -> bool {
        self.ring.is_ready()
    }
}

impl Exclusive for CompletionQueue {
    type Slot = Self;

    #[inline(always)]
    fn lend(slot: &mut Self) -> &mut Self {
        slot
    }
}
