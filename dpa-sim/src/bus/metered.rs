//! A bus that wraps another, and charges the timing model for each instruction that retires.

use super::{Layout, Stop};
use crate::cpu::{AfterStore, Atomic, Bus, Charges, Counter, Fence, FenceSet, Step};
use crate::memory::{CODE, LINE, THREADS};
use crate::model::Running;

/// The offset in a CQE of its last two bytes, which hold the validity count and the owner bit.
const OWNERSHIP: u64 = 62;

/// The inner bus must be set to 1 ns an instruction: when it reads a counter, it is passed the
/// elapsed nanoseconds in place of the number of retired instructions.
pub(crate) struct Metered<'a, 'm, B> {
    pub(crate) inner: &'a mut B,
    pub(crate) meter: &'a mut Running<'m>,
    pub(crate) layout: Layout,
    /// What the cycle counter read at time zero.
    pub(crate) origin: u64,
    /// Present while profiling.
    pub(crate) charges: Option<Charges>,
}

impl<'m, B> Metered<'_, 'm, B> {
    #[inline(always)]
    fn charge(&mut self, pc: u64, event: impl FnOnce(&mut Running<'m>)) {
        let before = self.meter.spent();
        event(self.meter);
        if let Some(charges) = &mut self.charges {
            std::hint::cold_path();
            let after = self.meter.spent();
            charges.add(pc, after.0 - before.0, after.1 - before.1);
        }
    }
}

/// Whether an address is neither the outbox's nor a window's.
#[inline(always)]
fn is_memory(address: u64) -> bool {
    (CODE.start..THREADS.end).contains(&address)
}

impl<B: Bus<Stop = Stop>> Bus for Metered<'_, '_, B> {
    type Stop = Stop;

    const FOLLOWS_VALUES: bool = B::FOLLOWS_VALUES;

    #[inline(always)]
    fn begin(&mut self, step: Step, registers: &mut [u64; Step::REGISTERS]) {
        self.inner.begin(step, registers);
    }

    #[inline(always)]
    fn load<const N: usize>(&mut self, pc: u64, address: u64) -> Result<u64, Stop> {
        let value = self.inner.load::<N>(pc, address)?;
        if is_memory(address) {
            self.charge(pc, |meter| meter.load(address));
            if N < 8 && address % LINE + N as u64 > OWNERSHIP {
                self.meter.poll(pc, address, value);
            }
        } else if let Some((_, host)) = self.layout.window_target(address) {
            self.charge(pc, |meter| meter.load_window(host));
        } else {
            self.charge(pc, Running::load_register);
        }
        Ok(value)
    }

    #[inline(always)]
    fn store<const N: usize>(
        &mut self,
        pc: u64,
        address: u64,
        value: u64,
    ) -> Result<AfterStore, Stop> {
        let after = self.inner.store::<N>(pc, address, value)?;
        // The inner bus pauses only after a store to a doorbell record or to the outbox.
        let is_for_nic = after == AfterStore::Pause;
        if is_memory(address) {
            self.charge(pc, |meter| meter.store(address, is_for_nic));
        } else if let Some((_, host)) = self.layout.window_target(address) {
            self.charge(pc, |meter| meter.store_window(host));
        } else if is_for_nic {
            self.charge(pc, Running::store_outbox);
        } else {
            self.charge(pc, Running::store_register);
        }
        Ok(after)
    }

    #[inline(never)]
    fn atomic<const N: usize>(&mut self, pc: u64, address: u64, op: Atomic) -> Result<u64, Stop> {
        let old = self.inner.atomic::<N>(pc, address, op)?;
        self.charge(pc, |meter| match op {
            Atomic::LoadReserved => meter.load(address),
            Atomic::Update { .. } | Atomic::FailedStore => meter.atomic(address),
        });
        Ok(old)
    }

    #[inline(never)]
    fn fence(&mut self, pc: u64, fence: Fence) -> Result<(), Stop> {
        self.inner.fence(pc, fence)?;
        self.charge(pc, |meter| {
            if fence.orders(FenceSet::O) {
                meter.write_windows_back();
            }
            if fence.orders(FenceSet::I) {
                meter.invalidate_windows();
            }
            if fence.orders(FenceSet::W) {
                meter.publish();
            }
            if fence.orders(FenceSet::R) {
                meter.acquire();
            }
        });
        Ok(())
    }

    fn counter(&mut self, pc: u64, counter: Counter, retired: u64) -> Result<u64, Stop> {
        if counter == Counter::Instret {
            return self.inner.counter(pc, counter, retired);
        }
        let elapsed = self.meter.elapsed(retired);
        let value = self.inner.counter(pc, counter, elapsed)?;
        Ok(match counter {
            Counter::Cycle => self.origin.wrapping_add(self.meter.cycle(retired)),
            _ => value,
        })
    }

    #[inline(always)]
    fn set_sp(&mut self, pc: u64, sp: u64) -> Result<(), Stop> {
        self.inner.set_sp(pc, sp)
    }

    #[inline(always)]
    fn jumped(&mut self, pc: u64, retired: u64) {
        self.charge(pc, |meter| meter.jump(retired));
    }

    #[inline(always)]
    fn multiplied(&mut self, pc: u64, divides: bool) {
        self.charge(pc, |meter| meter.multiply(divides));
    }

    fn charges(&mut self) -> Option<&mut Charges> {
        self.charges.as_mut()
    }
}
