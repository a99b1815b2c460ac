//! The bus of a thread that has company on harsh hardware: weak ordering, and lost updates.
//!
//! It wraps the plain bus, which makes every access and every other check. A load of what threads
//! may share then gets an older value if [`History`](crate::memory::History) allows one. The hart
//! is compiled once for each bus, so a run on the plain one pays nothing for this.

mod racer;
mod trail;

use racer::UnusedLoad;
pub(crate) use racer::{Disorder, Racer};
use trail::{LostUpdate, Purpose};

use super::{Stop, ThreadBus};
use crate::cpu::{AfterStore, Atomic, Bus, Class, Counter, Fence, FenceSet, Step};
use crate::finding::Code;
use crate::memory::{self, Cell, Flow, Kind, LineId, Serial, Store};
use crate::report::Report;

/// Stores that have not taken effect, of one thread. At this many, all of them do.
const BUFFERED: usize = 1024;

/// What an access reaches.
enum Target {
    /// The thread's own stack: how many words below the top, and which bits.
    Stack(usize, u64),
    /// Constants, and the context.
    Fixed,
    Shared(Cell),
    /// A window or the outbox. Or nothing, in which case the plain bus refuses.
    Device,
    /// Another thread's stack, or any memory when the access is misaligned.
    Odd,
}

pub(crate) struct RacingBus<'a, 'b> {
    bus: &'a mut ThreadBus<'b>,
    racer: &'a mut Racer,
    disorder: &'a mut Disorder,
    /// The access or the fence that is being executed.
    step: Step,
}

impl<'a, 'b> RacingBus<'a, 'b> {
    pub(crate) fn new(
        bus: &'a mut ThreadBus<'b>,
        racer: &'a mut Racer,
        disorder: &'a mut Disorder,
    ) -> Self {
        bus.memory.history.age(bus.counters.now);
        Self {
            bus,
            racer,
            disorder,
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
            Kind::ReadOnly | Kind::Context => Target::Fixed,
            _ if !is_aligned || memory::THREADS.contains(&address) => Target::Odd,
            _ => Target::Shared(Cell::new(line, address, size)),
        }
    }

    #[inline(always)]
    fn word(&self, cell: Cell) -> u64 {
        self.bus.memory.line(cell.line).get::<8>(cell.offset())
    }

    /// The flows of the instruction's address and of the value that it stores.
    #[inline(always)]
    fn operands(&self) -> (Flow, Flow) {
        let registers = &self.racer.trail.registers;
        self.step.sources().map(|source| registers[source]).into()
    }

    #[inline(always)]
    fn finish_load(&mut self, flow: Flow) {
        self.racer.last_load = self.racer.last_load.max(flow.ready);
        self.racer.trail.registers[self.step.rd()] = flow;
    }

    /// The flow of a value that may tell of anything that has happened.
    fn read_unfollowed(&mut self) -> Flow {
        let history = &self.bus.memory.history;
        self.racer.trail.hear(history.last());
        Flow::at(history.now())
    }

    /// Such an access is too rare to follow, so nothing before it is left out of order.
    #[cold]
    fn give_up_disorder(&mut self) {
        self.racer.unused = None;
        self.bus.memory.history.clear();
    }

    #[inline(never)]
    fn load_shared(&mut self, pc: u64, address: u64, size: usize, cell: Cell) -> u64 {
        let (pointer, word) = (self.operands().0, self.word(cell));
        let earliest = self.racer.floor.max(pointer.ready);
        let slots = self.racer.coherence(address, size);
        let earliest = earliest.max(slots[0]).max(slots[slots.len() - 1]);
        let (history, disorder) = (&mut self.bus.memory.history, &mut *self.disorder);
        let reading = history.read(cell, word, self.bus.thread, earliest, |most| {
            disorder.missed(most)
        });
        slots.fill(reading.flow.ready);

        let line = self.bus.memory.line(cell.line);
        // Or the loads of one frame would push all others out of the trail.
        let flow = if (line.holds_frame || line.holds_cqe)
            && !self.bus.memory.history.is_contended(cell, self.bus.thread)
        {
            self.racer.trail.hear(reading.news);
            reading.flow
        } else {
            self.racer.trail.load(pc, cell, &reading, Purpose::Value)
        };
        self.finish_load(flow.join(pointer));
        let step = self.step;
        if step.rd() < 32
            && self
                .racer
                .unused
                .is_none_or(|load| !load.is_passed || load.cell.overlaps(cell))
        {
            let up_to = reading.up_to;
            self.racer.unused = Some(UnusedLoad {
                step,
                pc,
                address,
                size,
                cell,
                up_to,
                is_passed: false,
            });
        } else {
            self.racer.unused.take_if(|load| load.cell.overlaps(cell));
        }
        (reading.word & cell.bits()) >> (address % 8 * 8)
    }

    /// Has a load take effect now instead, if another thread has changed its bytes since.
    #[inline(never)]
    fn load_late(&mut self, load: UnusedLoad, registers: &mut [u64; Step::REGISTERS]) {
        let UnusedLoad {
            step,
            pc,
            address,
            size,
            cell,
            up_to,
            ..
        } = load;
        let (word, thread) = (self.word(cell), self.bus.thread);
        let is_mapped = self.bus.memory.find(address) == cell.line;
        let history = &mut self.bus.memory.history;
        if !is_mapped
            || history.first_change(cell, up_to, thread).is_none()
            || self.disorder.rng.one_in(4)
        {
            return;
        }
        let reading = history.read_latest(cell, word, thread);
        let now = history.now();
        self.racer.coherence(address, size).fill(now);
        let flow = self.racer.trail.load(pc, cell, &reading, Purpose::Value);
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
            self.racer.unused = None;
            self.drain();
        }
        self.racer.unused = self
            .racer
            .unused
            .filter(|load| !load.cell.overlaps(cell))
            .map(|load| UnusedLoad {
                is_passed: true,
                ..load
            });
        let mut is_overtaken = false;
        if self.bus.memory.history.is_contended(cell, thread) {
            self.check_update(pc, address, cell, value)?;
            is_overtaken = self.bus.memory.history.can_be_overtaken(cell, thread)
                && self.disorder.rng.one_in(4);
        }
        if is_overtaken {
            value = old >> (address % 8 * 8);
        }
        let after = self.bus.store::<N>(pc, address, value)?;
        if is_overtaken {
            // This store takes effect, and the other thread's earlier one straight after it.
            let history = &mut self.bus.memory.history;
            history.read_latest(cell, old, thread);
            self.racer.coherence(address, N).fill(history.now());
        } else {
            self.buffer(pc, cell, old, false);
        }
        Ok(after)
    }

    /// Notes the store that has just replaced the word `old`.
    fn buffer(&mut self, pc: u64, cell: Cell, old: u64, is_atomic: bool) -> Serial {
        if self.racer.buffered.len() == BUFFERED {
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
        self.racer.buffered.push(serial);
        serial
    }

    fn drain(&mut self) {
        for serial in self.racer.buffered.drain(..) {
            self.bus.memory.history.commit(serial);
        }
        if std::mem::take(&mut self.racer.buffers_atomic) {
            self.racer.last_load = self.bus.memory.history.now();
        }
    }

    /// Refuses, once, a store of `value` that would lose another thread's update.
    fn check_update(&self, pc: u64, address: u64, cell: Cell, value: u64) -> Result<(), Stop> {
        let (shift, current) = (address % 8 * 8, self.word(cell));
        let (history, thread) = (&self.bus.memory.history, self.bus.thread);
        let lost = self.racer.trail.loses_update(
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

    /// Enters in the history an `lr`, an `sc` or an atomic that has just run, and found the word `old`.
    fn order_atomic(&mut self, pc: u64, address: u64, size: usize, cell: Cell, old: u64) {
        let step = self.step;
        if step.releases() {
            self.drain();
        }
        let new = self.word(cell);
        if step.class() == Class::Atomic && step.discards_result() && !step.acquires() {
            // Nothing waits for it, so it may take effect as late as a store.
            self.buffer(pc, cell, old, true);
            self.racer.buffers_atomic = true;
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
        self.racer.coherence(address, size).fill(now);
        if step.acquires() {
            self.racer.floor = now;
        }
        let mut flow = Flow::at(now);
        if step.class() != Class::Store && !step.discards_result() {
            let is_lock = step.is_swap() && step.acquires() && new & cell.bits() != 0;
            let purpose = if is_lock {
                Purpose::Lock
            } else {
                Purpose::Value
            };
            flow = flow.join(self.racer.trail.load(pc, cell, &reading, purpose));
        }
        self.finish_load(flow);
    }
}

impl Bus for RacingBus<'_, '_> {
    type Stop = Stop;

    const FOLLOWS_VALUES: bool = true;

    #[inline(always)]
    fn begin(&mut self, step: Step, registers: &mut [u64; Step::REGISTERS]) {
        if let Some(load) = self.racer.unused.take_if(|load| load.is_due(step))
            && load.is_passed
        {
            self.load_late(load, registers);
        }
        match step.class() {
            Class::Load | Class::Store | Class::Atomic | Class::Fence => self.step = step,
            Class::Branch => {}
            _ => self.racer.trail.compute(step, registers),
        }
    }

    #[inline(never)]
    fn load<const N: usize>(&mut self, pc: u64, address: u64) -> Result<u64, Stop> {
        let value = self.bus.load::<N>(pc, address)?;
        let flow = match self.target(address, N) {
            Target::Shared(cell) => return Ok(self.load_shared(pc, address, N, cell)),
            Target::Stack(depth, bits) => self.racer.trail.reload(depth, bits),
            Target::Fixed => Flow::default(),
            Target::Device if self.bus.outbox_offset(address).is_some() => {
                Flow::at(self.bus.memory.history.now())
            }
            Target::Device => self.read_unfollowed(),
            Target::Odd => {
                self.give_up_disorder();
                self.read_unfollowed()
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
            Target::Stack(depth, bits) => self.racer.trail.spill(depth, bits, flow),
            // A load through what is read back from the context must wait for this value.
            Target::Fixed => self.racer.floor = self.racer.floor.max(flow.ready),
            Target::Device => {}
            Target::Odd => self.give_up_disorder(),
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
        self.racer.unused = None;
        let Target::Shared(cell) = self.target(address, N) else {
            let value = self.bus.atomic::<N>(pc, address, op)?;
            self.give_up_disorder();
            let flow = self.read_unfollowed();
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
        if after(FenceSet::W) || after(FenceSet::R) && self.racer.buffers_atomic {
            self.drain();
        }
        if fence.succ.contains(FenceSet::R) {
            if after(FenceSet::W) && !self.step.is_tso() || after(FenceSet::O) {
                self.racer.floor = self.bus.memory.history.now();
            } else if after(FenceSet::R) || after(FenceSet::I) {
                self.racer.floor = self.racer.floor.max(self.racer.last_load);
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
