//! A thread's stores to the heap since its last `fence w,w`.

use rustc_hash::FxHashSet;

use crate::memory::{LineId, Memory, Unpublished};

#[derive(Default)]
pub(crate) struct Unfenced {
    /// The lines whose old bytes the NIC and the host still see.
    pub(crate) lines: Vec<LineId>,
    /// Those that have reached them without a fence.
    drained: FxHashSet<LineId>,
    /// The addresses of the doorbell records among the stores.
    pub(crate) records: Vec<u64>,
    /// One of the stores, which a copy by the host has already come too early for.
    pub(crate) missed_by_host: Option<Unpublished>,
    /// How many activations in a row have ended with such a store, or a record, unpublished.
    pub(crate) activations: u32,
    /// The instructions since the fence, or since the thread last changed a record.
    pub(crate) instructions: u64,
    /// How often the thread has run out of time for a fence. No fence resets it.
    pub(crate) lapses: u32,
    /// Whether a finding has blamed the missing fence.
    pub(crate) is_reported: bool,
    /// Whether the thread is known not to fence its records, so that they drain at once.
    pub(crate) drains_records: bool,
}

impl Unfenced {
    /// Does what `fence w,w` does.
    #[inline]
    pub(crate) fn publish(&mut self, memory: &mut Memory) {
        self.lines.drain(..).for_each(|id| memory.publish(id));
        if !self.drained.is_empty() {
            self.drained.drain().for_each(|id| memory.publish(id));
        }
        self.records.clear();
        (self.missed_by_host, self.is_reported) = (None, false);
        (self.activations, self.instructions) = (0, 0);
    }

    /// Lets the NIC and the host see the stores. To every check they stay unpublished.
    pub(crate) fn drain(&mut self, memory: &mut Memory) {
        for id in self.lines.drain(..) {
            memory.drain(id);
            self.drained.insert(id);
        }
    }

    /// Threads that take turns at a line list it each time, so one that never fences needs this.
    pub(crate) fn tidy(&mut self) {
        let lines = &mut self.lines;
        if lines.len() > 1024 && lines.len() > lines.capacity() / 4 * 3 {
            lines.sort_unstable();
            lines.dedup();
            lines.reserve(lines.len());
        }
    }
}
