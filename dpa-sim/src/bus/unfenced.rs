//! A thread's stores to the heap since its last `fence w,w`.
//!
//! That fence *publishes* them to the NIC and the host. A store that waits too long *drains*: it
//! becomes visible, but the checks still count it as unpublished.

use rustc_hash::FxHashSet;

use crate::memory::{LineId, Memory, Unpublished};

#[derive(Default)]
pub(crate) struct Unfenced {
    /// The lines whose old bytes the NIC and the host still see.
    pub(crate) lines: Vec<LineId>,
    /// The lines that have drained.
    drained: FxHashSet<LineId>,
    /// The addresses of the doorbell records among the stores.
    pub(crate) records: Vec<u64>,
    /// A store that the host has copied from the heap before it was published.
    pub(crate) missed_by_host: Option<Unpublished>,
    /// How many activations in a row have ended with that store, or a doorbell record, unpublished.
    pub(crate) activations: u32,
    /// The instructions since the fence, or since the thread last changed a record.
    pub(crate) instructions: u64,
    /// How often a fence has been overdue. No fence resets this count.
    pub(crate) overdue_fences: u32,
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

    /// Bounds the list of lines for a thread that never fences. A line is listed again each time
    /// another thread has stored to it in between.
    pub(crate) fn dedup_lines(&mut self) {
        let lines = &mut self.lines;
        if lines.len() > 1024 && lines.len() > lines.capacity() / 4 * 3 {
            lines.sort_unstable();
            lines.dedup();
            lines.reserve(lines.len());
        }
    }
}
