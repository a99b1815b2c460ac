//! The slot of the queue pairs that share a CQ.
//!
//! The CQ is emptied before the handler runs, and each CQE is recorded in the queue pair that it
//! belongs to. So a handler may leave one queue pair's work waiting and still see the completions
//! of the others.

use core::marker::PhantomData;

use dpa_abi::cqe::Cqe;
use dpa_abi::manifest::Need;
use dpa_abi::rdma::{Transport, descriptor};

use super::QueuePair;
use super::member::Member;
use crate::crash;
use crate::entry::slot::{Exclusive, Slot};
use crate::queue::CompletionRing;
use crate::raw::fence;
use crate::thread::Thread;

/// `MANY` says whether the handler takes a slice. If not, the host gives exactly one member.
#[repr(C)]
pub struct Group<T, const MANY: bool> {
    descriptor: descriptor::Group,
    completions: CompletionRing,
    budget: u32,
    transport: PhantomData<T>,
}

impl<T, const MANY: bool> Group<T, MANY> {
    #[inline(always)]
    fn len(&self) -> usize {
        if MANY {
            self.descriptor.members.len as usize
        } else {
            1
        }
    }

    #[inline(always)]
    fn members(&self) -> &'static [Member] {
        // SAFETY: the host made them for this slot and keeps them as long as the thread. A
        // `Member` is not `Sync`, so no reference to one can leave the thread.
        unsafe { core::slice::from_raw_parts(self.descriptor.members.address.0 as _, self.len()) }
    }

    /// The `QueuePair`s that the handler is lent. It may reorder or swap them, so the runtime
    /// itself uses `members` instead.
    #[inline(always)]
    fn handles(&self) -> *mut QueuePair<T> {
        self.descriptor.handles.0 as _
    }

    /// Finds the queue pair that `cqe` belongs to. The search starts at `latest`, the previous
    /// match, since completions come in runs.
    #[inline(always)]
    fn owner_of(&self, cqe: &Cqe, latest: &mut usize) -> &'static Member {
        let members = self.members();
        for _ in 0..members.len() {
            match members.get(*latest) {
                Some(member) if member.number() == cqe.queue() => return member,
                _ => {
                    *latest = if *latest + 1 == members.len() {
                        0
                    } else {
                        *latest + 1
                    }
                }
            }
        }
        crash::queue_failed(cqe)
    }
}

impl<T: Transport, const MANY: bool> Slot for Group<T, MANY> {
    const NEED: Need = Need::of(T::KINDS[MANY as usize]);

    fn start(&mut self, thread: &Thread) {
        self.completions = CompletionRing::new(&self.descriptor.cq);
        self.budget = thread.descriptor().budget;
        for (index, member) in self.members().iter().enumerate() {
            // SAFETY: the host made room for a handle to each member.
            unsafe { self.handles().add(index).write(QueuePair::new(member)) };
        }
    }

    #[inline]
    fn begin(&mut self) {
        // Read the phases before the CQ: once a reset has been seen, the CQ holds every completion
        // from before it.
        if self
            .members()
            .iter()
            .fold(false, |any, member| any | member.read_phase())
        {
            fence::acquire();
        }
        let mut latest = 0;
        // This loop ends, because the NIC gets no new WQE until the handler has returned.
        while let Some(cqe) = self.completions.take(0) {
            // SAFETY: the entry is freed only after the handler has returned.
            let cqe = unsafe { &*cqe };
            self.owner_of(cqe, &mut latest).complete(cqe);
        }
        self.members()
            .iter()
            .for_each(|member| member.begin(self.budget));
    }

    #[inline(always)]
    fn release(&mut self) {
        self.completions.release();
        self.members()
            .iter()
            .for_each(|member| member.send().signal_last());
    }

    #[inline]
    fn post(&mut self) -> bool {
        self.members()
            .iter()
            .for_each(|member| member.post(self.completions.route()));
        false
    }

    #[inline(always)]
    fn arm(&mut self, _short_of_buffers: bool) {
        self.completions.arm();
    }

    #[inline]
    fn has_work(&self) -> bool {
        self.completions.is_ready() || self.members().iter().any(Member::has_work)
    }

    #[inline]
    fn is_sending(&self) -> bool {
        self.members()
            .iter()
            .any(|member| member.send().is_sending())
    }
}

impl<T: Transport> Exclusive for QueuePair<T> {
    type Slot = Group<T, false>;

    #[inline(always)]
    fn lend(slot: &mut Self::Slot) -> &mut Self {
        // SAFETY: `start` wrote the handle, and only this slot leads to it.
        unsafe { &mut *slot.handles() }
    }
}

impl<T: Transport> Exclusive for [QueuePair<T>] {
    type Slot = Group<T, true>;

    #[inline(always)]
    fn lend(slot: &mut Self::Slot) -> &mut Self {
        // SAFETY: `start` wrote the handles, and only this slot leads to them.
        unsafe { core::slice::from_raw_parts_mut(slot.handles(), slot.len()) }
    }
}
