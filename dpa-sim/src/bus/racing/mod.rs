//! The bus for harsh runs of a process with several threads. It models weak memory ordering, and
//! detects lost updates.
//!
//! It wraps the plain bus, which makes every access and every other check. A load of shared memory
//! then gets an older value if [`History`](crate::memory::History) allows one. The interpreter is
//! compiled once for each bus, so a run on the plain one pays nothing for this.

mod order;
mod tracker;

use order::UnusedLoad;
pub(crate) use order::{Reordering, ThreadOrder};
use tracker::{LostUpdate, Purpose};

use super::{Stop, ThreadBus};
use crate::cpu::{AfterStore, Atomic, Bus, Class, Counter, Fence, FenceSet, Step};
use crate::finding::Code;
use crate::memory::{self, Cell, Flow, Kind, LineId, Serial, Store};
use crate::report::Report;

/// The size of a thread's store buffer. When it is full, all its stores take effect.
const STORE_BUFFER_SIZE: usize = 1024;

/// What an access reaches.
enum Target {
    /// The thread's own stack: how many words below the top, and which bits.
    Stack(usize, u64),
    /// Constants, and the thread's RTOS context.
    Unshared,
    /// The heap or the image's data.
    Shared(Cell),
    /// A window, the outbox, or an unmapped address, which the plain bus refuses.
    Device,
    /// Another thread's stack, or any memory when the access is misaligned.
    Untracked,
}

pub(crate) struct RacingBus<'a, 'b> {
    bus: &'a mut ThreadBus<'b>,
    order: &'a mut ThreadOrder,
    reordering: &'a mut Reordering,
    /// The access or the fence that is being executed.
    step: Step,
}

impl<'a, 'b> RacingBus<'a, 'b> {
    pub(crate) fn new(
        bus: &'a mut ThreadBus<'b>,
        order: &'a mut ThreadOrder,
        reordering: &'a mut Reordering,
    ) -> Self {
        bus.memory.history.age(bus.counters.now);
        Self {
            bus,
            order,
            reordering,
            step: Step::default(),
        }
    }

    #[inline(always)]
    fn target(&mut self, address: u64, size: usize) -> Target {
        let (stack, is_aligned) = (&self.bus.view.stack, address.is_multiple_of(size as u64));
        if is_aligned && stack.contains(&address) {
            let bits = (u64::MAX >> (64 - 8 * size)) << (address % 8 * 8);
            return Target::Stack(((stack.end - 1 - address) / 8) as usize, bits);
        }
        let line = self.bus.memory.touch(address).unwrap_or(LineId::ABSENT);
        match self.bus.memory.line(line).kind {
            Kind::Absent => Target::Device,
            Kind::ReadOnly | Kind::Context => Target::Unshared,
            _ if !is_aligned || memory::THREADS.contains(&address) => Target::Untracked,
            _ => Target::Shared(Cell::new(line, address, size)),
        }
    }

    #[inline(always)]
    fn word(&self, cell: Cell) -> u64 {
        self.bus.memory.line(cell.line).get::<8>(cell.offset())
    }

    /// The loads that the instruction's address depends on, and those that its stored value does.
    #[inline(always)]
    fn operands(&self) -> (Flow, Flow) {
        let registers = &self.order.tracker.registers;
        self.step.sources().map(|source| registers[source]).into()
    }

    #[inline(always)]
    fn finish_load(&mut self, flow: Flow) {
        self.order.last_load = self.order.last_load.max(flow.ready);
        self.order.tracker.registers[self.step.rd()] = flow;
    }

    /// The flow of a value whose origin is not tracked, so that it may reflect any store so far.
    fn untracked_flow(&mut self) -> Flow {
        let history = &self.bus.memory.history;
        self.order.tracker.note_observed(history.last());
        Flow::at(history.now())
    }

    /// Makes every earlier access take effect in order. This is for accesses that are too rare to
    /// be worth tracking.
    #[cold]
    fn flush_history(&mut self) {
        self.order.unused = None;
        self.bus.memory.history.clear();
    }

    #[inline(never)]
    fn load_shared(&mut self, pc: u64, address: u64, size: usize, cell: Cell) -> u64 {
        let (pointer, word) = (self.operands().0, self.word(cell));
        let earliest = self.order.load_floor.max(pointer.ready);
        let slots = self.order.coherence(address, size);
        let earliest = earliest.max(slots[0]).max(slots[slots.len() - 1]);
        let (history, reordering) = (&mut self.bus.memory.history, &mut *self.reordering);
        let reading = history.read(cell, word, self.bus.thread, earliest, |most| {
            reordering.missed(most)
        });
        slots.fill(reading.flow.ready);

        let line = self.bus.memory.line(cell.line);
        // Loads of frames and CQEs are not remembered, or one frame's would evict all the others.
        let flow = if (line.holds_frame || line.holds_cqe)
            && !self.bus.memory.history.is_contended(cell, self.bus.thread)
        {
            self.order.tracker.note_observed(reading.observed);
            reading.flow
        } else {
            self.order.tracker.load(pc, cell, &reading, Purpose::Value)
        };
        self.finish_load(flow.join(pointer));
        let step = self.step;
        if step.rd() < 32
            && self
                .order
                .unused
                .is_none_or(|load| !load.has_later_store || load.cell.overlaps(cell))
        {
            let up_to = reading.up_to;
            self.order.unused = Some(UnusedLoad {
                step,
                pc,
                address,
                size,
                cell,
                up_to,
                has_later_store: false,
            });
        } else {
            self.order.unused.take_if(|load| load.cell.overlaps(cell));
        }
        (reading.word & cell.bits()) >> (address % 8 * 8)
    }

    /// Repeats a load whose result is still unused, if another thread has since changed its bytes.
    /// This reorders the load after the thread's later stores.
    #[inline(never)]
    fn load_late(&mut self, load: UnusedLoad, registers: &mut [u64; Step::REGISTERS]) {
        let (step, address, cell) = (load.step, load.address, load.cell);
        let (word, thread) = (self.word(cell), self.bus.thread);
        let is_mapped = self.bus.memory.find(address) == cell.line;
        let history = &mut self.bus.memory.history;
        if !is_mapped
            || history.first_change(cell, load.up_to, thread).is_none()
            || self.reordering.rng.one_in(4)
        {
            return;
        }
        let reading = history.read_latest(cell, word, thread);
        let now = history.now();
        self.order.coherence(address, load.size).fill(now);
        let flow = self
            .order
            .tracker
            .load(load.pc, cell, &reading, Purpose::Value);
        self.step = step;
        self.finish_load(flow.join(Flow::at(now)));
        registers[step.rd()] = step.extend((word & cell.bits()) >> (address % 8 * 8));
    }

    #[inline(never)]
    fn store_shared<const N: usize>(
        &mut self,
        pc: u64,
        address: u64,
        mut value: u64,
        cell: Cell,
    ) -> Result<AfterStore, Stop> {
        let (old, thread) = (self.word(cell), self.bus.thread);
        if address == self.bus.view.lock && self.bus.allowances.has(Code::UnfencedUnlock) {
            self.order.unused = None;
            self.drain();
        }
        self.order.unused = self
            .order
            .unused
            .filter(|load| !load.cell.overlaps(cell))
            .map(|load| UnusedLoad {
                has_later_store: true,
                ..load
            });
        let mut is_overtaken = false;
        if self.bus.memory.history.is_contended(cell, thread) {
            self.check_update(pc, address, cell, value)?;
            is_overtaken = self.bus.memory.history.can_be_overtaken(cell, thread)
                && self.reordering.rng.one_in(4);
        }
        if is_overtaken {
            value = old >> (address % 8 * 8);
        }
        let after = self.bus.store::<N>(pc, address, value)?;
        if is_overtaken {
            // This store takes effect, and the other thread's earlier one straight after it.
            let history = &mut self.bus.memory.history;
            history.read_latest(cell, old, thread);
            self.order.coherence(address, N).fill(history.now());
        } else {
            self.buffer(pc, cell, old, false);
        }
        Ok(after)
    }

    /// Puts into the store buffer the store that has just replaced the word `old`.
    fn buffer(&mut self, pc: u64, cell: Cell, old: u64, is_atomic: bool) -> Serial {
        if self.order.buffered.len() == STORE_BUFFER_SIZE {
            self.drain();
        }
        let (pointer, value) = self.operands();
        let store = Store {
            site: self.bus.site(pc),
            cell,
            old,
            changes: self.word(cell) != old,
            is_atomic,
            flow: value.join(Flow::at(pointer.ready)),
        };
        let serial = self.bus.memory.history.push(store);
        self.order.buffered.push(serial);
        serial
    }

    /// Makes every buffered store take effect.
    fn drain(&mut self) {
        for serial in self.order.buffered.drain(..) {
            self.bus.memory.history.commit(serial);
        }
        if std::mem::take(&mut self.order.buffers_atomic) {
            self.order.last_load = self.bus.memory.history.now();
        }
    }

    /// Reports a store of `value` that would lose another thread's update. The store succeeds when
    /// it is tried again.
    fn check_update(&self, pc: u64, address: u64, cell: Cell, value: u64) -> Result<(), Stop> {
        let (shift, current) = (address % 8 * 8, self.word(cell));
        let (history, thread) = (&self.bus.memory.history, self.bus.thread);
        let lost = self.order.tracker.loses_update(
            history,
            thread,
            cell,
            self.operands().1,
            (current, value << shift),
        );
        let Some(LostUpdate {
            load_pc,
            loaded,
            replaced_by,
        }) = lost.filter(|_| !self.bus.reported.contains(&(Code::LostUpdate, pc)))
        else {
            return Ok(());
        };
        let [loaded, current, new] =
            [loaded, current, value << shift].map(|word| (word & cell.bits()) >> shift);
        let message = format!(
            "a store of {new} at {address:#x}, {}, is made from the {loaded} that was there, \
             which has since become {current}",
            self.bus.memory.describe(address)
        );
        let report = Report::new(Code::LostUpdate, message)
            .at(self.bus.site(pc))
            .note("loaded it", self.bus.site(load_pc))
            .note("replaced it", replaced_by);
        Err(Stop::Finding(Box::new(report)))
    }

    /// Enters in the history an `lr`, an `sc` or an atomic that has just run, and found the word
    /// `old`.
    fn order_atomic(&mut self, pc: u64, address: u64, size: usize, cell: Cell, old: u64) {
        let step = self.step;
        if step.releases() {
            self.drain();
        }
        let new = self.word(cell);
        if step.class() == Class::Atomic && step.discards_result() && !step.acquires() {
            // No instruction depends on this atomic, so it may take effect as late as a plain
            // store.
            self.buffer(pc, cell, old, true);
            self.order.buffers_atomic = true;
            return;
        }

        let reading = self
            .bus
            .memory
            .history
            .read_latest(cell, old, self.bus.thread);
        // A thread that spins on a lock changes nothing, and must not fill the history.
        if new != old {
            let serial = self.buffer(pc, cell, old, true);
            self.bus.memory.history.commit(serial);
        }
        let now = self.bus.memory.history.now();
        self.order.coherence(address, size).fill(now);
        if step.acquires() {
            self.order.load_floor = now;
        }
        let mut flow = Flow::at(now);
        if step.class() != Class::Store && !step.discards_result() {
            let is_lock = step.is_swap() && step.acquires() && new & cell.bits() != 0;
            let purpose = if is_lock {
                Purpose::Lock
            } else {
                Purpose::Value
            };
            flow = flow.join(self.order.tracker.load(pc, cell, &reading, purpose));
        }
        self.finish_load(flow);
    }
}

impl Bus for RacingBus<'_, '_> {
    type Stop = Stop;

    const FOLLOWS_VALUES: bool = true;

    #[inline(always)]
    fn begin(&mut self, step: Step, registers: &mut [u64; Step::REGISTERS]) {
        if let Some(load) = self.order.unused.take_if(|load| load.is_due(step))
            && load.has_later_store
        {
            self.load_late(load, registers);
        }
        match step.class() {
            Class::Load | Class::Store | Class::Atomic | Class::Fence => self.step = step,
            Class::Branch => {}
            _ => self.order.tracker.compute(step, registers),
        }
    }

    #[inline(never)]
    fn load<const N: usize>(&mut self, pc: u64, address: u64) -> Result<u64, Stop> {
        let value = self.bus.load::<N>(pc, address)?;
        let flow = match self.target(address, N) {
            Target::Shared(cell) => return Ok(self.load_shared(pc, address, N, cell)),
            Target::Stack(depth, bits) => self.order.tracker.reload(depth, bits),
            Target::Unshared => Flow::default(),
            Target::Device if self.bus.outbox_offset(address).is_some() => {
                Flow::at(self.bus.memory.history.now())
            }
            Target::Device => self.untracked_flow(),
            Target::Untracked => {
                self.flush_history();
                self.untracked_flow()
            }
        };
        self.finish_load(flow.join(self.operands().0));
        Ok(value)
    }

    #[inline(never)]
    fn store<const N: usize>(
        &mut self,
        pc: u64,
        address: u64,
        value: u64,
    ) -> Result<AfterStore, Stop> {
        let (pointer, flow) = self.operands();
        let flow = flow.join(Flow::at(pointer.ready));
        match self.target(address, N) {
            Target::Shared(cell) => return self.store_shared::<N>(pc, address, value, cell),
            Target::Stack(depth, bits) => self.order.tracker.spill(depth, bits, flow),
            // The value may be read back from the context as a pointer, so later loads must not
            // take effect before it is known.
            Target::Unshared => self.order.load_floor = self.order.load_floor.max(flow.ready),
            Target::Device => {}
            Target::Untracked => self.flush_history(),
        }
        self.bus.store::<N>(pc, address, value)
    }

    #[inline(never)]
    fn atomic<const N: usize>(&mut self, pc: u64, address: u64, op: Atomic) -> Result<u64, Stop> {
        // Some compilers emit an atomic store as a swap whose result is discarded.
        if self.step.is_swap()
            && self.step.discards_result()
            && let Target::Shared(cell) = self.target(address, N)
            && let Some(value) = op.stored::<N>(0)
        {
            self.check_update(pc, address, cell, value)?;
        }
        self.order.unused = None;
        let Target::Shared(cell) = self.target(address, N) else {
            let value = self.bus.atomic::<N>(pc, address, op)?;
            self.flush_history();
            let flow = self.untracked_flow();
            self.finish_load(flow);
            return Ok(value);
        };
        let old = self.word(cell);
        let value = self.bus.atomic::<N>(pc, address, op)?;
        self.order_atomic(pc, address, N, cell, old);
        Ok(value)
    }

    #[inline(never)]
    fn fence(&mut self, pc: u64, fence: Fence) -> Result<(), Stop> {
        self.bus.fence(pc, fence)?;
        let after = |kind| fence.pred.contains(kind);
        if after(FenceSet::W) || after(FenceSet::R) && self.order.buffers_atomic {
            self.drain();
        }
        if fence.succ.contains(FenceSet::R) {
            if after(FenceSet::W) && !self.step.is_tso() || after(FenceSet::O) {
                self.order.load_floor = self.bus.memory.history.now();
            } else if after(FenceSet::R) || after(FenceSet::I) {
                self.order.load_floor = self.order.load_floor.max(self.order.last_load);
            }
        }
        Ok(())
    }

    fn counter(&mut self, pc: u64, counter: Counter, retired: u64) -> Result<u64, Stop> {
        self.bus.counter(pc, counter, retired)
    }

    #[inline(always)]
    fn set_sp(&mut self, pc: u64, sp: u64) -> Result<(), Stop> {
        self.bus.set_sp(pc, sp)
    }
}
