//! What a running thread sees: memory, its outbox, its windows, fences and counters.
//!
//! The bus handles what concerns only the thread and its memory. For the rest, such as a doorbell
//! or a finding, it stops the hart and leaves the matter to the RTOS.

mod access;
mod metered;
mod outbox;
mod probe;
mod racing;
mod taint;
mod unfenced;
mod window;

use std::ops::Range;

use rustc_hash::FxHashSet;

pub(crate) use metered::Metered;
pub(crate) use outbox::Outbox;
pub(crate) use probe::{Wait, waits_for};
pub(crate) use racing::{RacingBus, Reordering, ThreadOrder};
pub(crate) use taint::{Taint, Tracing};
pub(crate) use window::Windows;

use self::unfenced::Unfenced;
use crate::allowance::Allowances;
use crate::clock;
use crate::config::Config;
use crate::cpu::{self, AfterStore, Atomic, Counter, Fence, FenceSet};
use crate::defects::Defect;
use crate::event::Doorbell;
use crate::finding::Code;
use crate::ids::Stamp;
use crate::ids::ThreadId;
use crate::keys::Keys;
use crate::memory::{self, Arrival, Kind, LINE, LineId, Memory, byte_mask};
use crate::report::{Report, Site};
use crate::rng::Rng;

/// The addresses that a thread learns from its context.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout {
    pub(crate) outbox: u64,
    pub(crate) window_config: u64,
    pub(crate) window_config_log_size: u8,
    pub(crate) window_msbs: u8,
    pub(crate) window_log_size: u8,
    /// How many of a thread's two window slots ("entities") work.
    pub(crate) windows: usize,
}

impl Layout {
    /// The values that FlexIO 26.04 compiles into its images.
    pub(crate) fn new(config: &Config) -> Self {
        let published = Self {
            outbox: 0x2_0000_0000,
            window_config: 0x2_0001_0000,
            window_config_log_size: 6,
            window_msbs: 4,
            window_log_size: 61,
            windows: config.windows,
        };
        let moved = Self {
            outbox: 0x3000_1000,
            window_config: 0x3801_0000,
            window_config_log_size: 12,
            window_msbs: 0x10,
            window_log_size: 57,
            ..published
        };
        if config.has(Defect::MovedOutbox) {
            moved
        } else {
            published
        }
    }
}

/// An outbox or a window that a thread has selected, and the address of the system call that did
/// so.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Choice {
    pub(crate) id: u16,
    pub(crate) pc: u64,
}

/// The part of a thread that its loads, stores and fences change.
#[derive(Default)]
pub(crate) struct View {
    pub(crate) unfenced: Unfenced,
    /// The address of the spin lock that the thread holds, until a fence has made it safe to
    /// release; otherwise 0.
    pub(crate) lock: u64,
    /// For each CQ, the last CQE whose ownership bytes were loaded since the last `fence r,r`, and
    /// the address of that load instruction.
    polled: Vec<(Arrival, u64)>,
    /// The stamp of the frame that the thread is working on.
    pub(crate) stamp: Option<Stamp>,
    /// The part of the stack that may be used.
    pub(crate) stack: Range<u64>,
    /// The lowest stack pointer of this activation.
    pub(crate) lowest_sp: u64,
    /// The stack in the heap that a continuable handler runs on.
    pub(crate) heap_stack: Range<u64>,
    pub(crate) outbox: Outbox,
    pub(crate) windows: Windows,
    pub(crate) defect_effects: crate::defects::DefectEffects,
}

impl memory::Stores for View {
    fn lines(&self) -> &[LineId] {
        &self.unfenced.lines
    }

    fn any_to_host(&self) -> bool {
        self.windows.first_dirty().is_some()
    }

    fn to_host(&self, address: u64, len: usize) -> Option<memory::Unpublished> {
        self.windows.dirty_in(address, len)
    }
}

/// Why the bus refused an instruction.
pub(crate) enum Stop {
    /// The instruction breaks a rule. Unless that is fatal, it succeeds when it is tried again.
    Finding(Box<Report>),
    /// The instruction loads bytes that nothing has written.
    Undefined,
    /// The instruction reads the time, and must wait until every other execution unit has reached
    /// that time.
    AheadOfOthers,
}

/// The values of the three counters when a run starts.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Counters {
    pub(crate) now: u64,
    /// The nanoseconds that one instruction takes.
    pub(crate) instruction_ns: u64,
    /// The earliest clock among the other execution units.
    pub(crate) slowest_clock: u64,
    pub(crate) retired: u64,
    /// What each counter read at time zero.
    pub(crate) origin: u64,
    /// Whether the thread has asked for the time.
    pub(crate) was_read: bool,
}

pub(crate) struct ThreadBus<'a> {
    pub(crate) thread: ThreadId,
    pub(crate) view: &'a mut View,
    pub(crate) memory: &'a mut Memory,
    pub(crate) keys: &'a mut Keys,
    pub(crate) layout: Layout,
    /// The findings that instructions have already caused.
    pub(crate) reported: &'a FxHashSet<(Code, u64)>,
    pub(crate) allowances: &'a Allowances,
    /// Present when the hardware is harsh.
    pub(crate) rng: Option<&'a mut Rng>,
    pub(crate) counters: Counters,
    pub(crate) tracing: Tracing<'a>,
    /// Set when the bus pauses the hart: the address of the store instruction, and the doorbell
    /// that it rang.
    pub(crate) doorbell: Option<(u64, Doorbell)>,
    pub(crate) window_accesses: u64,
}

impl ThreadBus<'_> {
    fn site(&self, pc: u64) -> Site {
        Site {
            thread: self.thread,
            pc,
        }
    }

    #[cold]
    fn fault(&self, code: Code, pc: u64, message: String) -> Stop {
        Stop::Finding(Box::new(Report::new(code, message).at(self.site(pc))))
    }

    /// Stops the hart for a finding that is not fatal, the first time that an instruction causes it.
    #[cold]
    fn report_once(
        &self,
        code: Code,
        pc: u64,
        message: impl FnOnce() -> String,
    ) -> Result<(), Stop> {
        self.report_once_with(code, pc, || Report::new(code, message()))
    }

    #[cold]
    fn report_once_with(
        &self,
        code: Code,
        pc: u64,
        report: impl FnOnce() -> Report,
    ) -> Result<(), Stop> {
        if self.allowances.forgive(code) || self.reported.contains(&(code, pc)) {
            Ok(())
        } else {
            Err(Stop::Finding(Box::new(report().at(self.site(pc)))))
        }
    }

    #[inline(always)]
    fn store_heap<const N: usize>(&mut self, pc: u64, id: LineId, offset: usize, value: u64) {
        if self
            .memory
            .store_unpublished::<N>(id, offset, value, self.site(pc), self.view.stamp)
        {
            self.view.unfenced.lines.push(id);
        }
    }

    #[cold]
    fn move_sp(&mut self, pc: u64, sp: u64) -> Result<(), Stop> {
        let Range { start, end } = self.view.stack;
        if (start..end).contains(&sp) {
            let reached = std::mem::replace(&mut self.view.lowest_sp, sp);
            let keeps_contents = self.allowances.has(Code::Uninitialised);
            self.memory.grow_stack(reached, sp, keeps_contents);
            return Ok(());
        }
        // A stack pointer in the heap or the data is taken for a stack that the program set up
        // itself. Of those, only a continuable handler's has known bounds.
        let Range { start, end } = match sp >= memory::HEAP.end {
            true => start..end,
            false => self.view.heap_stack.clone(),
        };
        if sp < start {
            let message = format!(
                "the thread needs {} bytes of stack and has {}",
                end - sp,
                end - start
            );
            return Err(self.fault(Code::StackOverflow, pc, message));
        }
        Ok(())
    }
}

/// The offset of an access in its line, if it is aligned.
#[inline(always)]
fn aligned_offset<const N: usize>(address: u64) -> Option<usize> {
    address
        .is_multiple_of(N as u64)
        .then_some((address & (LINE - N as u64)) as usize)
}

impl cpu::Bus for ThreadBus<'_> {
    type Stop = Stop;

    #[inline(always)]
    fn load<const N: usize>(&mut self, pc: u64, address: u64) -> Result<u64, Stop> {
        if let Some(offset) = aligned_offset::<N>(address) {
            let line = self.memory.line(self.memory.find(address));
            if line.defined & byte_mask(offset, N) != 0 && line.arrival.is_none() {
                return Ok(line.get::<N>(offset));
            }
        }
        self.load_checked::<N>(pc, address)
    }

    #[inline(always)]
    fn store<const N: usize>(
        &mut self,
        pc: u64,
        address: u64,
        value: u64,
    ) -> Result<AfterStore, Stop> {
        if let Some(offset) = aligned_offset::<N>(address)
            && address != self.view.lock
        {
            let id = self.memory.find(address);
            match self.memory.line(id).kind {
                Kind::Private => self.memory.line_mut(id).set::<N>(offset, value),
                Kind::Heap => self.store_heap::<N>(pc, id, offset, value),
                _ => return self.store_checked::<N>(pc, address, value),
            }
            return Ok(AfterStore::Continue);
        }
        self.store_checked::<N>(pc, address, value)
    }

    #[inline(never)]
    fn atomic<const N: usize>(&mut self, pc: u64, address: u64, op: Atomic) -> Result<u64, Stop> {
        self.check_atomic::<N>(pc, address)?;
        if let Atomic::FailedStore = op {
            return Ok(0);
        }
        let old = self.load::<N>(pc, address)?;
        let Some(new) = op.stored::<N>(old) else {
            return Ok(old);
        };
        // An atomic that releases a lock carries its own ordering.
        if address == self.view.lock {
            self.view.lock = 0;
        }
        if N != 8 || !self.view.defect_effects.loses_wide_atomics {
            self.store_checked::<N>(pc, address, new)?;
        }
        if old == 0 && new != 0 {
            self.note_lock(pc, address, N);
        }
        Ok(old)
    }

    #[inline(never)]
    fn fence(&mut self, pc: u64, fence: Fence) -> Result<(), Stop> {
        if fence.orders(FenceSet::O) {
            self.write_windows_back(pc)?;
        }
        if fence.orders(FenceSet::I) {
            self.invalidate_windows(pc)?;
        }
        if fence.succ.contains(FenceSet::W) {
            self.view.lock = 0;
        }
        if fence.orders(FenceSet::W) {
            self.view.unfenced.publish(self.memory);
        }
        if fence.orders(FenceSet::R) && !self.view.polled.is_empty() {
            self.view
                .polled
                .drain(..)
                .for_each(|(arrival, _)| self.memory.acquire(arrival));
            self.view.windows.note_completion();
        }
        Ok(())
    }

    fn counter(&mut self, _: u64, counter: Counter, retired: u64) -> Result<u64, Stop> {
        let now = self.counters.now + retired * self.counters.instruction_ns;
        // Otherwise this thread could pass another a timestamp that is still in the other's future.
        if now > self.counters.slowest_clock && counter != Counter::Instret {
            return Err(Stop::AheadOfOthers);
        }
        self.counters.was_read = true;
        Ok(self.counters.origin.wrapping_add(match counter {
            Counter::Cycle => clock::cycles(now),
            Counter::Time => now / clock::MICROSECOND,
            Counter::Instret => self.counters.retired + retired,
        }))
    }

    #[inline(always)]
    fn set_sp(&mut self, pc: u64, sp: u64) -> Result<(), Stop> {
        if sp >= self.view.lowest_sp {
            Ok(())
        } else {
            self.move_sp(pc, sp)
        }
    }
}
