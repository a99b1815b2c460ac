//! A program's text, decoded a block at a time as it is first reached.

use std::collections::BTreeSet;

use super::decode::decode;
use super::op::{Class, Kind, Op, Reg};
use super::tally::{Chain, Sample, Tally};
use super::{Bus, Counts};

/// The most instructions in a block. A block's length and counts must each fit a byte.
const MAX_BLOCK: usize = 128;
/// Blocks overlap, so the cache is emptied when it holds this many operations.
const MAX_CACHED: usize = 1 << 20;

/// Immutable machine code. All the harts of a process share one.
pub(crate) struct Code {
    base: u64,
    text: Box<[u8]>,
    /// For each halfword, the block that starts there, as its first index in `ops` times 256 plus
    /// its length; or zero. Plain zeroes take no memory until they are written.
    blocks: Vec<u32>,
    ops: Vec<Op>,
    /// One for each of `ops`.
    places: Vec<Place>,
    breakpoints: BTreeSet<u64>,
    has_zba: bool,
    /// Present while profiling.
    tally: Option<Box<Tally>>,
}

/// Where an operation came from, and the counts of its block up to and including it.
#[derive(Clone, Copy, Default)]
pub(super) struct Place {
    pub(super) pc: u64,
    size: u8,
    loads: u8,
    stores: u8,
    fences: u8,
}

impl Place {
    /// The address of the instruction after this one.
    pub(super) fn next(&self) -> u64 {
        self.pc.wrapping_add(self.size.into())
    }
}

/// Consecutive instructions, entered at the first and left at the last or by a taken branch.
pub(super) struct Block<'a> {
    pub(super) ops: &'a [Op],
    pub(super) places: &'a [Place],
}

impl Block<'_> {
    /// The counts of the instructions from the first to `last`.
    #[inline(always)]
    pub(super) fn counts(&self, last: usize) -> Counts {
        let place = &self.places[last];
        Counts {
            instructions: last as u64 + 1,
            loads: place.loads.into(),
            stores: place.stores.into(),
            fences: place.fences.into(),
            taken_branches: 0,
        }
    }
}

impl Code {
    /// The code `text`, loaded at the even address `base`.
    pub(crate) fn new(base: u64, text: &[u8]) -> Self {
        Self {
            base,
            text: text.into(),
            blocks: vec![0; text.len() / 2],
            ops: Vec::new(),
            places: Vec::new(),
            breakpoints: BTreeSet::new(),
            has_zba: false,
            tally: None,
        }
    }

    /// The same code, on cores that have Zba or lack it.
    pub(crate) fn with_zba(self, has_zba: bool) -> Self {
        Self { has_zba, ..self }
    }

    /// Makes runs stop before the instruction at `pc`. Returns whether the breakpoint is new.
    pub(crate) fn insert_breakpoint(&mut self, pc: u64) -> bool {
        self.forget_blocks();
        self.breakpoints.insert(pc)
    }

    /// Removes a breakpoint, and returns whether there was one.
    pub(crate) fn remove_breakpoint(&mut self, pc: u64) -> bool {
        let removed = self.breakpoints.remove(&pc);
        if removed {
            self.forget_blocks();
        }
        removed
    }

    /// Starts to count, from zero, how often each instruction retires.
    pub(crate) fn start_profile(&mut self) {
        self.tally = Some(Box::default());
    }

    pub(crate) fn is_profiled(&self) -> bool {
        self.tally.is_some()
    }

    /// Every instruction that has retired since [`Self::start_profile`], by address.
    pub(crate) fn profile(&self) -> impl Iterator<Item = Sample> {
        self.tally
            .iter()
            .flat_map(|tally| tally.samples(self.base, &self.text))
    }

    /// The block at `pc`, cut to `limit` instructions. `None` if no instruction can be there.
    #[inline(always)]
    pub(super) fn block(&mut self, pc: u64, limit: u64) -> Option<Block<'_>> {
        let entry = match *self.blocks.get(halfword(self.base, pc))? {
            0 => self.decode_block(pc)?,
            entry => entry,
        };
        let first = (entry >> 8) as usize;
        let end = first + u64::from(entry as u8).min(limit) as usize;
        Some(Block {
            ops: &self.ops[first..end],
            places: &self.places[first..end],
        })
    }

    /// Tells the profile, if there is one, that `count` instructions of the block at `pc` retired.
    #[inline(always)]
    pub(super) fn record(
        &mut self,
        calls: &mut Vec<Chain>,
        pc: u64,
        count: usize,
        is_taken: bool,
        bus: &mut impl Bus,
    ) {
        if let (Some(tally), 1..) = (&mut self.tally, count) {
            std::hint::cold_path();
            let first = (self.blocks[halfword(self.base, pc)] >> 8) as usize;
            let last_pc = self.places[first + count - 1].pc;
            tally.charge(calls, is_taken.then_some(last_pc), bus.charges());
            tally.record(calls, pc, &self.ops[first..][..count], last_pc);
        }
    }

    #[cold]
    fn decode_block(&mut self, pc: u64) -> Option<u32> {
        if self.ops.len() >= MAX_CACHED {
            self.forget_blocks();
        }
        let first = self.ops.len();
        let mut place = Place {
            pc,
            ..Place::default()
        };
        while let Some((op, size)) = decode(&self.text[2 * halfword(self.base, place.pc)..]) {
            let op = redirect(if self.breakpoints.contains(&place.pc) {
                Op::bare(Kind::Breakpoint, 0)
            } else if op.kind.is_zba() && !self.has_zba {
                let word = self.text[2 * halfword(self.base, place.pc)..].first_chunk()?;
                Op::bare(Kind::Illegal, i32::from_le_bytes(*word))
            } else {
                op
            });
            let class = op.kind.class();
            place.size = size;
            place.loads += u8::from(matches!(class, Class::Load | Class::Atomic));
            place.stores += u8::from(matches!(class, Class::Store | Class::Atomic));
            place.fences += u8::from(class == Class::Fence);
            self.ops.push(op);
            self.places.push(place);
            place.pc = place.next();

            let last = matches!(class, Class::Jump | Class::Trap) || op.rd == Reg::PendingSp;
            if last || self.ops.len() - first == MAX_BLOCK {
                break;
            }
        }
        let length = self.ops.len() - first;
        (length > 0).then(|| {
            let entry = (first << 8 | length) as u32;
            self.blocks[halfword(self.base, pc)] = entry;
            entry
        })
    }

    fn forget_blocks(&mut self) {
        self.ops.clear();
        for place in self.places.drain(..) {
            self.blocks[halfword(self.base, place.pc)] = 0;
        }
    }
}

/// The index of the halfword at `pc`. An odd address is rotated far out of range.
fn halfword(base: u64, pc: u64) -> usize {
    usize::try_from(pc.wrapping_sub(base).rotate_right(1)).unwrap_or(usize::MAX)
}

/// Redirects results for `x0` and `sp` to extra registers, so that no other instruction has to test
/// for those two.
fn redirect(op: Op) -> Op {
    match (op.kind, op.rd) {
        (_, Reg::Zero) => Op {
            rd: Reg::Discard,
            ..op
        },
        // Most functions have two of these, so they must not end the block.
        (Kind::Addi, Reg::Sp) => Op {
            kind: Kind::AddiSp,
            ..op
        },
        (_, Reg::Sp) => Op {
            rd: Reg::PendingSp,
            ..op
        },
        _ => op,
    }
}
