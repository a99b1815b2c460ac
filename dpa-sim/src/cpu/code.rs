//! A program's text, decoded a block at a time as it is first reached.

use std::collections::BTreeSet;

use super::decode::decode;
use super::op::{Class, Kind, Op, Reg};

/// The most instructions in a block. A block's length and counts must each fit a byte.
const MAX_BLOCK: usize = 128;
/// Blocks overlap, so the cache is emptied when it holds this many operations.
const MAX_CACHED: usize = 1 << 22;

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
    /// While profiling, how often the instruction at each halfword has retired.
    executions: Option<Vec<u64>>,
}

/// Where an operation came from, and the counts of its block up to and including it.
#[derive(Clone, Copy, Default)]
pub(super) struct Place {
    /// From the start of the text.
    pub(super) offset: u32,
    pub(super) size: u8,
    pub(super) loads: u8,
    pub(super) stores: u8,
    pub(super) fences: u8,
}

/// Consecutive instructions, entered at the first and left at the last or by a taken branch.
pub(super) struct Block<'a> {
    pub(super) ops: &'a [Op],
    pub(super) places: &'a [Place],
    executions: Option<&'a mut Vec<u64>>,
}

/// How often one instruction retired.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Sample {
    pub(crate) pc: u64,
    pub(crate) class: Class,
    pub(crate) count: u64,
}

impl Code {
    /// The code `text`, loaded at the even address `base`. Only its first 4 GiB can be executed.
    pub(crate) fn new(base: u64, text: &[u8]) -> Self {
        let text = &text[..text.len().min(u32::MAX as usize)];
        Self {
            base,
            text: text.into(),
            blocks: vec![0; text.len() / 2],
            ops: Vec::new(),
            places: Vec::new(),
            breakpoints: BTreeSet::new(),
            executions: None,
        }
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
        self.executions = Some(vec![0; self.blocks.len()]);
    }

    /// Every instruction that has retired since [`Self::start_profile`], by address.
    pub(crate) fn profile(&self) -> impl Iterator<Item = Sample> {
        let counts = self.executions.iter().flatten().enumerate();
        counts
            .filter(|(_, count)| **count > 0)
            .filter_map(|(halfword, &count)| {
                let (op, _) = decode(&self.text[2 * halfword..])?;
                let pc = self.base.wrapping_add(2 * halfword as u64);
                Some(Sample {
                    pc,
                    class: op.kind.class(),
                    count,
                })
            })
    }

    pub(super) fn base(&self) -> u64 {
        self.base
    }

    /// The block at `pc`, cut to `limit` instructions. `None` if no instruction can be there.
    #[inline(always)]
    pub(super) fn block(&mut self, pc: u64, limit: u64) -> Option<Block<'_>> {
        // Rotating takes an odd address far out of range.
        let halfword = usize::try_from(pc.wrapping_sub(self.base).rotate_right(1)).ok()?;
        let entry = match *self.blocks.get(halfword)? {
            0 => self.decode_block(halfword)?,
            entry => entry,
        };
        let first = (entry >> 8) as usize;
        let end = first + u64::from(entry as u8).min(limit) as usize;
        Some(Block {
            ops: &self.ops[first..end],
            places: &self.places[first..end],
            executions: self.executions.as_mut(),
        })
    }

    #[cold]
    fn decode_block(&mut self, halfword: usize) -> Option<u32> {
        if self.ops.len() >= MAX_CACHED {
            self.forget_blocks();
        }
        let first = self.ops.len();
        let mut place = Place {
            offset: 2 * halfword as u32,
            ..Place::default()
        };
        while let Some((op, size)) = decode(&self.text[place.offset as usize..]) {
            let pc = self.base.wrapping_add(place.offset.into());
            let hidden = self.breakpoints.contains(&pc);
            let op = redirect(if hidden {
                Op::bare(Kind::Breakpoint, 0)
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
            place.offset += u32::from(size);

            let last = matches!(class, Class::Jump | Class::Trap) || op.rd == Reg::PendingSp;
            if last || self.ops.len() - first == MAX_BLOCK {
                break;
            }
        }
        let length = self.ops.len() - first;
        (length > 0).then(|| {
            self.blocks[halfword] = (first << 8 | length) as u32;
            self.blocks[halfword]
        })
    }

    fn forget_blocks(&mut self) {
        self.ops.clear();
        for place in self.places.drain(..) {
            self.blocks[place.offset as usize / 2] = 0;
        }
    }
}

impl Block<'_> {
    /// Tells the profile, if there is one, that the first `retired` instructions retired.
    #[inline(always)]
    pub(super) fn record(&mut self, retired: usize) {
        if let Some(executions) = &mut self.executions {
            std::hint::cold_path();
            for place in &self.places[..retired] {
                executions[place.offset as usize / 2] += 1;
            }
        }
    }
}

/// Moves results for `x0` and `sp` aside, so that no other instruction has to test for them.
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
