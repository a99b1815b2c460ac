//! How often each instruction retires under each chain of calls.

use rustc_hash::FxHashMap;

use super::decode::decode;
use super::op::{Class, Kind, Op, Reg};

/// More calls than a stack has room for. Only code that links and never returns gets this deep.
const MAX_DEPTH: usize = 1024;

/// Identifies a chain of calls: one more than the index of its innermost call in [`Tally::calls`],
/// or 0 for the empty chain.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Chain(u32);

/// How often one instruction retired under one chain of calls.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Sample {
    pub(crate) pc: u64,
    /// The addresses of the calls that led to it, innermost first.
    pub(crate) calls: Vec<u64>,
    pub(crate) class: Class,
    pub(crate) count: u64,
    /// How often it jumped.
    pub(crate) taken: u64,
    /// The cycles and the L1 misses that the timing model charged for it.
    pub(crate) cycles: u64,
    pub(crate) misses: u64,
}

/// The cycles that a bus charges, for the profile to take after each block.
pub(crate) struct Charges {
    /// The cycles that every instruction takes.
    each: u64,
    /// Further costs, by the address of the instruction.
    more: Vec<(u64, Extra)>,
}

#[derive(Clone, Copy, Default)]
struct Extra {
    taken: u64,
    cycles: u64,
    misses: u64,
}

impl Charges {
    pub(crate) fn new(each: u64) -> Self {
        Self {
            each,
            more: Vec::new(),
        }
    }

    pub(crate) fn add(&mut self, pc: u64, cycles: u64, misses: u64) {
        self.more.push((
            pc,
            Extra {
                taken: 0,
                cycles,
                misses,
            },
        ));
    }
}

#[derive(Default)]
pub(super) struct Tally {
    /// The chain before each call, and the call's address.
    calls: Vec<(Chain, u64)>,
    chains: FxHashMap<(Chain, u64), Chain>,
    /// How often each run of consecutive instructions retired, by its chain, its address and its
    /// length.
    runs: FxHashMap<(Chain, u64, u8), u64>,
    /// By chain and address, the counts that cannot be derived from `runs`.
    extras: FxHashMap<(Chain, u64), Extra>,
    cycles_each: u64,
}

impl Tally {
    /// Takes the bus's charges for a block, and counts its `jump` if it took one. Call it before
    /// [`record`](Self::record), which may change `stack`.
    #[inline(never)]
    pub(super) fn charge(
        &mut self,
        stack: &[Chain],
        jump: Option<u64>,
        charges: Option<&mut Charges>,
    ) {
        let chain = stack.last().copied().unwrap_or_default();
        if let Some(pc) = jump {
            self.extras.entry((chain, pc)).or_default().taken += 1;
        }
        let Some(charges) = charges else { return };
        self.cycles_each = charges.each;
        for (pc, more) in charges.more.drain(..) {
            let extra = self.extras.entry((chain, pc)).or_default();
            extra.cycles += more.cycles;
            extra.misses += more.misses;
        }
    }

    /// Counts `ops`, the last of which is at `last_pc`, and follows a call or a return in `stack`.
    #[inline(never)]
    pub(super) fn record(&mut self, stack: &mut Vec<Chain>, pc: u64, ops: &[Op], last_pc: u64) {
        let chain = stack.last().copied().unwrap_or_default();
        *self.runs.entry((chain, pc, ops.len() as u8)).or_default() += 1;

        // The ISA sets these two registers aside for return addresses.
        let links = |register| matches!(register, Reg::Ra | Reg::T0);
        let Some(jump) = ops.last().filter(|op| op.kind.class() == Class::Jump) else {
            return;
        };
        if links(jump.rd) && stack.len() < MAX_DEPTH {
            stack.push(self.extended(chain, last_pc));
        } else if jump.kind == Kind::Jalr && links(jump.rs1) {
            stack.pop();
        }
    }

    /// `chain` with one more call. A recursive call folds back onto its first occurrence, or chains
    /// would multiply without end.
    fn extended(&mut self, chain: Chain, call: u64) -> Chain {
        if let Some(&known) = self.chains.get(&(chain, call)) {
            return known;
        }
        let earlier = self.walk(chain).find(|&(_, pc)| pc == call);
        let longer = earlier.map(|(earlier, _)| earlier).unwrap_or_else(|| {
            self.calls.push((chain, call));
            Chain(self.calls.len() as u32)
        });
        self.chains.insert((chain, call), longer);
        longer
    }

    /// `chain` and each shorter one, with the address of its last call.
    fn walk(&self, mut chain: Chain) -> impl Iterator<Item = (Chain, u64)> {
        std::iter::from_fn(move || {
            let (before, pc) = self.calls[chain.0.checked_sub(1)? as usize];
            Some((std::mem::replace(&mut chain, before), pc))
        })
    }

    /// The counts for `text`, which is loaded at `base`, in order of address.
    pub(super) fn samples(&self, base: u64, text: &[u8]) -> Vec<Sample> {
        let mut counts = FxHashMap::<_, u64>::default();
        for (&(chain, mut pc, length), count) in &self.runs {
            for _ in 0..length {
                let (op, size) = decode(&text[pc.wrapping_sub(base) as usize..])
                    .expect("the instruction has run");
                *counts.entry((pc, chain, op.kind.class())).or_default() += count;
                pc = pc.wrapping_add(size.into());
            }
        }
        let sample = |((pc, chain, class), count)| {
            let extra = self.extras.get(&(chain, pc)).copied().unwrap_or_default();
            Sample {
                pc,
                calls: self.walk(chain).map(|(_, pc)| pc).collect(),
                class,
                count,
                taken: extra.taken,
                cycles: count * self.cycles_each + extra.cycles,
                misses: extra.misses,
            }
        };
        let mut samples: Vec<_> = counts.into_iter().map(sample).collect();
        samples.sort_by(|a, b| (a.pc, &a.calls).cmp(&(b.pc, &b.calls)));
        samples
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn recursion_folds_and_returns_find_their_callers() {
        // Two `jal ra` and a `ret`, at 0, 4 and 8.
        let words = [0x0000_00ef_u32, 0x0000_00ef, 0x0000_8067];
        let text = words.map(u32::to_le_bytes).concat();
        let (mut tally, mut stack) = (Tally::default(), Vec::new());
        for pc in [0, 4, 4, 4, 8, 8, 8, 8] {
            let (op, _) = decode(&text[pc as usize..]).unwrap();
            tally.record(&mut stack, pc, &[op], pc);
        }
        let samples = tally.samples(0, &text).into_iter();
        assert_eq!(
            Vec::from_iter(samples.map(|it| (it.pc, it.calls, it.count))),
            [
                (0, vec![], 1),
                (4, vec![0], 1),
                (4, vec![4, 0], 2),
                (8, vec![0], 1),
                (8, vec![4, 0], 3),
            ]
        );
        assert_eq!(stack, []);
    }
}
