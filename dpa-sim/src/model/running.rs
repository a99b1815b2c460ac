//! Charging for each instruction as it retires.

use std::collections::BTreeMap;

use super::caches::{L1, LINE, Level, Shared, Space};
use super::meter::{ThreadWork, read_from};
use super::tally::{Sum, Tally};
use super::{Meter, Model};
use crate::ids::ProcessId;
use crate::stats::Account;

/// A loop that polls more completion queues than this is not seen to be waiting.
const MAX_POLLED_CQS: u32 = 8;

/// A load that may be polling a CQE's ownership bytes, with no store since.
#[derive(Clone)]
pub(super) struct Poll {
    /// The load's `pc`, its address, and the value that it got.
    load: [u64; 3],
    /// The thread's sums just after the first such load.
    before: Tally,
    /// How many other polls have come since this one was last made.
    others_since: u32,
    /// Whether the load has been repeated on a CQE, so that the thread is known to be waiting.
    is_wait: bool,
}

impl Meter {
    /// Begins to charge a thread whose unit's clock reads `clock`.
    pub(crate) fn run(
        &mut self,
        account: Account,
        process: ProcessId,
        unit: usize,
        clock: u64,
    ) -> Running<'_> {
        let far = self.far_memory();
        let window_loads = [far.cached_load, far.dram_load];
        self.l1s[unit].switch_to(process);
        Running {
            model: &self.model,
            window_loads,
            shared: &mut self.shared,
            l1: &mut self.l1s[unit],
            thread: &mut self.threads[account.index()],
            rings: &self.rings,
            process,
            clock,
            extra: 0,
            misses: 0,
            counted: 0,
        }
    }
}

/// The meter for the length of one run. Each method is for an instruction that has retired.
pub(crate) struct Running<'a> {
    model: &'a Model,
    /// The cycles of a load through a window: from the Arm's or the host's cache, and from its
    /// DRAM.
    window_loads: [u32; 2],
    shared: &'a mut Shared,
    l1: &'a mut L1,
    thread: &'a mut ThreadWork,
    rings: &'a BTreeMap<(ProcessId, u64), u64>,
    process: ProcessId,
    clock: u64,
    /// The cycles of this run, beyond those that every instruction takes.
    extra: u64,
    misses: u64,
    /// How many of the run's instructions have been added to `thread`.
    counted: u64,
}

impl Running<'_> {
    /// The cycles that every instruction takes.
    pub(crate) fn base(&self) -> u64 {
        self.model.instruction.into()
    }

    /// The cycles of this run so far beyond those that every instruction takes, and its misses in
    /// L1.
    #[inline(always)]
    pub(crate) fn spent(&self) -> (u64, u64) {
        (self.extra, self.misses)
    }

    #[inline(always)]
    fn charge(&mut self, cause: Sum, cycles: u32) {
        self.thread.current[cause] += u64::from(cycles);
        self.extra += u64::from(cycles);
    }

    #[inline(always)]
    fn count(&mut self, what: Sum) {
        self.thread.current[what] += 1;
    }

    fn count_unmeasured(&mut self, what: Sum, cycles: Option<u32>) {
        self.count(what);
        self.charge(Sum::OtherCycles, cycles.unwrap_or(0));
    }

    #[inline(always)]
    fn count_instructions(&mut self, retired: u64) {
        self.thread.current[Sum::Instructions] += retired - self.counted;
        self.counted = retired;
    }

    /// `retired` is how many instructions the run has retired with this one.
    #[inline(always)]
    pub(crate) fn jump(&mut self, retired: u64) {
        self.count_instructions(retired);
        let cycles = self.model.taken_branch - self.model.instruction;
        self.charge(Sum::BranchCycles, cycles);
    }

    #[inline(always)]
    pub(crate) fn multiply(&mut self, divides: bool) {
        let model = self.model;
        let cycles = [model.multiply, model.divide][usize::from(divides)];
        self.charge(Sum::MultiplyCycles, cycles - model.instruction);
    }

    /// A load that needs no cache, as of the outbox.
    #[inline(always)]
    pub(crate) fn load_register(&mut self) {
        self.charge(Sum::LoadCycles, self.model.load - self.model.instruction);
    }

    #[inline(always)]
    pub(crate) fn load(&mut self, address: u64) {
        self.load_register();
        let space = Space::Device(self.process);
        if let Some(level) = self.l1.access(self.shared, space, address / LINE) {
            let cycles = match level {
                Level::L2 => self.model.l2_load,
                Level::L3 => self.model.l3_load,
                Level::Dram => self.model.dram_load,
                _ => self.model.far_load,
            };
            self.miss(read_from(level), cycles);
        }
    }

    pub(crate) fn load_window(&mut self, address: u64) {
        self.load_register();
        if let Some(level) = self.l1.access(self.shared, Space::Far, address / LINE) {
            let cycles = self.window_loads[usize::from(level == Level::Dram)];
            self.miss(Sum::WindowReads, cycles);
        }
    }

    #[inline(always)]
    fn miss(&mut self, kind: Sum, cycles: u32) {
        self.count(kind);
        self.misses += 1;
        self.charge(Sum::MissCycles, cycles - self.model.load);
    }

    /// Follows a load at the offset where a CQE has its ownership bytes.
    ///
    /// A thread that repeats such a load, and stores nothing, is waiting for the NIC. How long the
    /// simulator's NIC takes says nothing of a card, so the iterations of that loop are taken out
    /// of the sums.
    #[inline(never)]
    pub(crate) fn poll(&mut self, pc: u64, address: u64, value: u64) {
        let (load, thread) = ([pc, address, value], &mut *self.thread);
        let is_cqe = || {
            let mut rings = self
                .rings
                .range((self.process, 0)..=(self.process, address));
            rings.next_back().is_some_and(|(_, &end)| address < end)
        };
        match &mut thread.poll {
            Some(poll) if poll.load == load && (poll.is_wait || is_cqe()) => {
                poll.before[Sum::Waits] += u64::from(!poll.is_wait);
                (poll.is_wait, poll.others_since) = (true, 0);
                thread.current = poll.before;
            }
            Some(poll) if poll.others_since < MAX_POLLED_CQS => poll.others_since += 1,
            poll => {
                *poll = Some(Poll {
                    load,
                    before: thread.current,
                    others_since: 0,
                    is_wait: false,
                });
            }
        }
    }

    /// A store that needs no cache, as of a window's key.
    #[inline(always)]
    pub(crate) fn store_register(&mut self) {
        self.thread.poll = None;
        self.count(Sum::Stores);
        self.charge(Sum::StoreCycles, self.model.store - self.model.instruction);
    }

    pub(crate) fn store_outbox(&mut self) {
        self.store_register();
        self.count(Sum::Doorbells);
        self.charge(Sum::FenceAndDoorbellCycles, self.model.doorbell);
    }

    #[inline(always)]
    pub(crate) fn store(&mut self, address: u64, is_record: bool) {
        self.store_register();
        self.thread.has_stored = true;
        let space = Space::Device(self.process);
        let level = self.l1.access(self.shared, space, address / LINE);
        if level.is_some() || is_record && self.model.records_miss {
            self.miss_store();
            if level.is_some_and(|level| read_from(level) == Sum::DramReads) {
                self.count(Sum::DramWrites);
            }
        }
    }

    pub(crate) fn store_window(&mut self, address: u64) {
        self.store_register();
        self.count(Sum::WindowStores);
        self.thread.has_stored_far = true;
        let level = self.l1.access(self.shared, Space::Far, address / LINE);
        if level.is_some() {
            self.miss_store();
            self.count(Sum::WindowWrites);
        }
    }

    /// A store does not wait for far memory, so every miss costs the same.
    #[inline(always)]
    fn miss_store(&mut self) {
        self.count(Sum::StoreMisses);
        self.misses += 1;
        self.charge(Sum::MissCycles, self.model.store_miss);
    }

    pub(crate) fn atomic(&mut self, address: u64) {
        self.load(address);
        self.store(address, false);
        self.count_unmeasured(Sum::Atomics, self.model.atomic);
    }

    /// `fence w,w`.
    pub(crate) fn publish(&mut self) {
        if std::mem::take(&mut self.thread.has_stored) {
            self.count(Sum::WriteFences);
            self.charge(Sum::FenceAndDoorbellCycles, self.model.write_fence);
        }
    }

    /// `fence r,r`.
    pub(crate) fn acquire(&mut self) {
        self.count_unmeasured(Sum::ReadFences, self.model.read_fence);
    }

    /// `fence o,o`.
    pub(crate) fn write_windows_back(&mut self) {
        if std::mem::take(&mut self.thread.has_stored_far) {
            self.charge(Sum::OtherCycles, self.model.window_fence);
        }
    }

    /// `fence i,i`.
    pub(crate) fn invalidate_windows(&mut self) {
        if self.l1.drop_window_lines() {
            self.count_unmeasured(Sum::WindowInvalidations, self.model.window_invalidation);
        }
    }

    /// A system call that returns to the thread.
    pub(crate) fn system_call(&mut self) {
        self.count_unmeasured(Sum::SystemCalls, self.model.system_call);
    }

    /// In thousandths of a cycle, how far the thread is ahead of its clock after `retired` instructions.
    fn ahead(&self, retired: u64) -> u64 {
        self.thread.carry + (self.extra + retired * self.base()) * 1000
    }

    /// The nanoseconds that the run has taken for its first `retired` instructions.
    pub(crate) fn elapsed(&self, retired: u64) -> u64 {
        self.ahead(retired) / u64::from(self.model.clock_mhz)
    }

    /// The cycles since time zero, at the same point.
    pub(crate) fn cycle(&self, retired: u64) -> u64 {
        let start = u128::from(self.clock) * u128::from(self.model.clock_mhz);
        ((start + u128::from(self.ahead(retired))) / 1000) as u64
    }

    /// Ends the run, and gives the nanoseconds that it took.
    pub(crate) fn finish(mut self, retired: u64) -> u64 {
        self.count_instructions(retired);
        let (ahead, mhz) = (self.ahead(retired), u64::from(self.model.clock_mhz));
        self.thread.carry = ahead % mhz;
        ahead / mhz
    }
}
