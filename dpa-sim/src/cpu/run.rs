//! The loop over blocks: budget, counts, and why a run ends.

use derive_more::AddAssign;

use super::code::{Block, Code};
use super::execute::{Core, Flow, Stopped};
use super::op::Reg;
use super::{Bus, Hart};

/// What a run did, and why it ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub(crate) struct Outcome<S> {
    pub(crate) counts: Counts,
    pub(crate) exit: Exit<S>,
}

/// Retired instructions. An atomic read-modify-write is both a load and a store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, AddAssign)]
pub(crate) struct Counts {
    pub(crate) instructions: u64,
    pub(crate) loads: u64,
    pub(crate) stores: u64,
    pub(crate) fences: u64,
    /// Taken branches and jumps.
    pub(crate) taken_branches: u64,
}

/// Why a run ended. The hart's `pc` is always that of the first instruction that did not retire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit<S> {
    /// The budget is spent.
    Budget,
    /// A store retired, and the bus asked for a pause.
    Paused,
    /// The `ecall` at `pc` retired. The hart is ready to go on after it.
    Ecall { pc: u64 },
    /// The hart is at an `ebreak`.
    Ebreak,
    /// The hart is at an instruction that the DPA lacks. A compressed one fills the low half.
    Illegal { word: u32 },
    /// The hart's `pc` is odd or outside the text. `from` is the instruction that led there, unless
    /// the run began there.
    BadPc { from: Option<u64> },
    /// The hart is at a breakpoint.
    Breakpoint,
    /// The bus refused the instruction that the hart is at.
    Bus(S),
}

/// Runs `hart` until something stops it, or `budget` instructions have retired.
pub(crate) fn run<B: Bus>(
    code: &mut Code,
    hart: &mut Hart,
    bus: &mut B,
    budget: u64,
) -> Outcome<B::Stop> {
    let mut core = Core {
        regs: [0; Reg::COUNT],
        reservation: &mut hart.reservation,
        bus,
        exit: Exit::Budget,
    };
    core.regs[1..32].copy_from_slice(&hart.regs[1..]);
    let mut pc = hart.pc;
    let mut previous = 0;
    let mut counts = Counts::default();

    let exit = loop {
        let Some(block) = code.block(pc, budget - counts.instructions) else {
            break Exit::BadPc {
                from: (counts.instructions > 0).then_some(previous),
            };
        };
        if block.ops.is_empty() {
            break Exit::Budget;
        }
        let start = pc;
        let (index, flow) = run_block(&mut core, &block, counts.instructions);
        let place = block.places[index];
        previous = place.pc;
        pc = match flow {
            Ok(Flow::Next) => {
                counts += block.counts(index);
                code.record(&mut hart.calls, start, index + 1, false, core.bus);
                place.next()
            }
            Ok(Flow::Jump(target)) => {
                counts += block.counts(index);
                counts.taken_branches += 1;
                core.bus.jumped(place.pc, counts.instructions);
                code.record(&mut hart.calls, start, index + 1, true, core.bus);
                target
            }
            Err(Stopped) => {
                let retires = matches!(core.exit, Exit::Paused | Exit::Ecall { .. });
                let retired = index + usize::from(retires);
                if retired > 0 {
                    counts += block.counts(retired - 1);
                }
                code.record(&mut hart.calls, start, retired, false, core.bus);
                pc = if retires { place.next() } else { place.pc };
                break core.exit;
            }
        };
    };

    hart.regs.copy_from_slice(&core.regs[..32]);
    hart.pc = pc;
    Outcome { counts, exit }
}

/// Runs a block that is not empty. Gives the index of the last operation that was tried, and its
/// result.
#[inline(always)]
fn run_block<B: Bus>(
    core: &mut Core<'_, B>,
    block: &Block<'_>,
    retired: u64,
) -> (usize, Result<Flow, Stopped>) {
    let mut index = 0;
    let flow = loop {
        let retired = || retired + index as u64;
        match core.execute(&block.ops[index], &block.places[index], retired) {
            Ok(Flow::Next) if index + 1 < block.ops.len() => index += 1,
            flow => break flow,
        }
    };
    if block.ops[index].rd == Reg::PendingSp && flow.is_ok() {
        std::hint::cold_path();
        return (index, core.commit_sp(block.places[index].pc).and(flow));
    }
    (index, flow)
}

/// Runs one instruction, even if it has a breakpoint.
#[cfg(test)]
pub(crate) fn step<B: Bus>(code: &mut Code, hart: &mut Hart, bus: &mut B) -> Outcome<B::Stop> {
    let pc = hart.pc;
    let lifted = code.remove_breakpoint(pc);
    let outcome = run(code, hart, bus, 1);
    if lifted {
        code.insert_breakpoint(pc);
    }
    outcome
}
