//! Running a hart with a flat time for each instruction, or under the timing model.

use crate::bus::{Layout, Metered, Stop, ThreadBus};
use crate::clock;
use crate::cpu::{self, Bus, Charges, Code, Exit, Hart, Outcome};
use crate::ids::ProcessId;
use crate::model::{Meter, Running};
use crate::stats::Account;

/// What the instructions of one run take.
pub(super) enum Policy<'a> {
    Flat { instruction_ns: u64 },
    Modelled(Modelled<'a>),
}

pub(super) struct Modelled<'a> {
    meter: Running<'a>,
    layout: Layout,
    /// What the unit's counters read at time zero.
    origin: u64,
    /// Above 1 for a long-running activation that has been slowed.
    slowdown: u64,
}

impl<'a> Policy<'a> {
    #[inline(always)]
    pub(super) fn modelled(
        meter: &'a mut Meter,
        bus: &mut ThreadBus<'_>,
        (account, process, unit): (Account, ProcessId, usize),
    ) -> Self {
        Self::Modelled(Modelled {
            meter: meter.run(account, process, unit, bus.counters.now),
            layout: bus.layout,
            origin: bus.counters.origin,
            slowdown: std::mem::replace(&mut bus.counters.instruction_ns, 1)
                / clock::MODELLED_INSTRUCTION,
        })
    }

    /// As [`cpu::run`], and also gives the nanoseconds that it took.
    #[inline(always)]
    pub(super) fn run(
        self,
        code: &mut Code,
        hart: &mut Hart,
        bus: &mut impl Bus<Stop = Stop>,
        budget: u64,
    ) -> (Outcome<Stop>, u64) {
        match self {
            Self::Flat { instruction_ns } => {
                let outcome = cpu::run(code, hart, bus, budget);
                let time = outcome.counts.instructions * instruction_ns;
                (outcome, time)
            }
            Self::Modelled(modelled) => modelled.run(code, hart, bus, budget),
        }
    }
}

impl Modelled<'_> {
    #[inline(never)]
    fn run(
        mut self,
        code: &mut Code,
        hart: &mut Hart,
        inner: &mut impl Bus<Stop = Stop>,
        budget: u64,
    ) -> (Outcome<Stop>, u64) {
        let mut bus = Metered {
            inner,
            layout: self.layout,
            origin: self.origin,
            charges: code.is_profiled().then(|| Charges::new(self.meter.base())),
            meter: &mut self.meter,
        };
        let outcome = cpu::run(code, hart, &mut bus, budget);
        if matches!(outcome.exit, Exit::Ecall { .. })
            && hart.regs[Hart::A7] != super::syscall::HANDLER_RETURN
        {
            self.meter.system_call();
        }
        let time = self.meter.finish(outcome.counts.instructions);
        (outcome, time * self.slowdown)
    }
}
