//! Following a thread's values from their loads to their stores, to find lost updates.

use crate::cpu::{Class, Step};
use crate::ids::ThreadId;
use crate::memory::{Cell, Flow, History, Reading, Serial};
use crate::report::Site;

/// How many of a thread's loads are remembered.
const REMEMBERED_LOADS: u64 = 256;

#[derive(Clone, Copy)]
struct Load {
    cell: Cell,
    pc: u64,
    word: u64,
    up_to: Serial,
    /// The latest store by another thread that the loaded value may reflect.
    observed: Serial,
}

/// A store that is about to undo another thread's.
pub(super) struct LostUpdate {
    pub(super) load_pc: u64,
    /// The word as it was loaded.
    pub(super) loaded: u64,
    pub(super) replaced_by: Site,
}

/// What a thread learns from a load.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Value,
    /// Only whether it got a lock.
    Lock,
}

/// For each of a thread's registers and stack words, the loads that its value was computed from.
pub(super) struct LoadTracker {
    /// Indexed by the register numbers of [`Step`].
    pub(super) registers: [Flow; Step::REGISTERS],
    /// For each word of the stack from its top: the flow of the last store to it, and the bits that
    /// were stored.
    stack: Vec<(Flow, u64)>,
    /// The latest loads, as a ring indexed by the load's number.
    loads: Vec<Load>,
    count: u64,
    /// The number of the last load that tried a lock.
    last_lock: u64,
}

impl LoadTracker {
    pub(super) fn new() -> Self {
        let none = Load {
            cell: Cell::NONE,
            pc: 0,
            word: 0,
            up_to: Serial::default(),
            observed: Serial::default(),
        };
        Self {
            registers: [Flow::default(); Step::REGISTERS],
            stack: Vec::new(),
            loads: vec![none; REMEMBERED_LOADS as usize],
            count: 0,
            last_lock: 0,
        }
    }

    pub(super) fn begin_activation(&mut self) {
        self.registers.fill(Flow::default());
        self.stack.clear();
    }

    /// Follows an instruction that does not reach memory.
    #[inline(always)]
    pub(super) fn compute(&mut self, step: Step, values: &[u64; Step::REGISTERS]) {
        let [first, second] = step.sources().map(|source| self.registers[source]);
        self.registers[step.rd()] = match step.class() {
            Class::Arithmetic if step.sources()[1] == 0 => first,
            Class::Arithmetic => match step.picks_first(values) {
                None => first.join(second),
                Some(true) => first.join(Flow::at(second.ready)),
                Some(false) => second.join(Flow::at(first.ready)),
            },
            _ => Flow::default(),
        };
    }

    /// Notes a store to the bits `bits` of the word `depth` below the top of the stack.
    #[inline]
    pub(super) fn spill(&mut self, depth: usize, bits: u64, flow: Flow) {
        if self.stack.len() <= depth {
            self.stack.resize(depth + 1, Default::default());
        }
        let kept = if bits == u64::MAX {
            Flow::default()
        } else {
            Flow::at(self.stack[depth].0.ready)
        };
        self.stack[depth] = (flow.join(kept), bits);
    }

    #[inline]
    pub(super) fn reload(&self, depth: usize, bits: u64) -> Flow {
        let (flow, stored) = self.stack.get(depth).copied().unwrap_or_default();
        if stored & bits == 0 {
            Flow::at(flow.ready)
        } else {
            flow
        }
    }

    /// Notes a load of memory that threads may share, and gives the flow of its value.
    #[inline]
    pub(super) fn load(
        &mut self,
        pc: u64,
        cell: Cell,
        reading: &Reading,
        purpose: Purpose,
    ) -> Flow {
        // Repeated tries of one lock share an entry, or a long wait would evict all the others.
        let last = &self.loads[(self.count % REMEMBERED_LOADS) as usize];
        let is_retry = purpose == Purpose::Lock
            && self.last_lock == self.count
            && last.cell == cell
            && last.observed == Serial::default();
        self.count += u64::from(!is_retry);
        let Reading {
            word,
            flow,
            up_to,
            mut observed,
        } = *reading;
        if purpose == Purpose::Lock {
            (self.last_lock, observed) = (self.count, Serial::default());
        }
        self.loads[(self.count % REMEMBERED_LOADS) as usize] = Load {
            cell,
            pc,
            word,
            up_to,
            observed,
        };
        Flow::of_load(self.count, flow.ready).join(flow)
    }

    /// Notes a load that gets no entry of its own, and whose value may reflect the stores up to
    /// `observed`.
    #[inline]
    pub(super) fn note_observed(&mut self, observed: Serial) {
        let last = &mut self.loads[(self.count % REMEMBERED_LOADS) as usize];
        last.observed = last.observed.max(observed);
    }

    /// Whether a plain store loses another thread's update. It turns the word `current` into `new`,
    /// and its value has this `flow`.
    pub(super) fn loses_update(
        &self,
        history: &History,
        thread: ThreadId,
        cell: Cell,
        flow: Flow,
        (current, new): (u64, u64),
    ) -> Option<LostUpdate> {
        let load = |number| &self.loads[(number % REMEMBERED_LOADS) as usize];
        let mut remembered = flow
            .loads()
            .take_while(|number| number + REMEMBERED_LOADS > self.count);
        let number = remembered.find(|&number| load(number).cell.overlaps(cell))?;
        let origin = load(number);
        let differs = |word: u64| (word ^ origin.word) & cell.bits() & origin.cell.bits() != 0;
        // Outside a lock, storing back just what was loaded is no update: it is a `max` or the like
        // that changed nothing.
        if !differs(current) || !differs(new) && self.last_lock <= number {
            return None;
        }
        let (change, replaced_by) = history.first_change(cell, origin.up_to, thread)?;
        // A thread that has since seen that store or a later one may know that the word is free
        // again, as when it puts an item back into a pool.
        (number..=self.count)
            .all(|later| load(later).observed < change)
            .then_some(LostUpdate {
                load_pc: origin.pc,
                loaded: origin.word,
                replaced_by,
            })
    }
}
