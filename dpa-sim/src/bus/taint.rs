//! Taint tracking of uninitialised bytes, from their load to their use.
//!
//! Correct programs load such bytes, as when they copy a struct with padding. So a load only starts
//! a trace: the hart single-steps, and each register is marked as tainted or not. A finding comes
//! when a tainted value decides a branch or an address. In doubt, a value counts as initialised.

use rustc_hash::FxHashMap;

use super::Stop;
use crate::cpu::{Class, Hart, Operands};
use crate::memory::{LINE, LineId, Memory, byte_mask};

/// How many instructions a value is followed for.
const TRACE_STEPS: u32 = 200;
/// How often one load starts a trace. Beyond that it is taken for a harmless copy.
const TRACES_PER_LOAD: u32 = 64;

/// The bus's part in a trace.
pub(crate) struct Tracing<'a> {
    /// How many traces each load has started.
    started: &'a mut FxHashMap<u64, u32>,
    is_stepping: bool,
    /// The address of the unwritten bytes that this step loaded.
    pub(crate) loaded: Option<u64>,
}

impl<'a> Tracing<'a> {
    pub(crate) fn new(started: &'a mut FxHashMap<u64, u32>, is_stepping: bool) -> Self {
        Self {
            started,
            is_stepping,
            loaded: None,
        }
    }

    #[cold]
    pub(super) fn load_undefined(&mut self, pc: u64, address: u64) -> Result<(), Stop> {
        let started = self.started.entry(pc).or_default();
        if *started == TRACES_PER_LOAD {
            return Ok(());
        } else if !self.is_stepping {
            return Err(Stop::Undefined);
        }
        *started += 1;
        self.loaded = Some(address);
        Ok(())
    }
}

/// Where an unwritten value came from.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Origin {
    pub(crate) address: u64,
    /// Whether the value is still just what was loaded.
    is_copy: bool,
}

/// A trace in progress.
#[derive(Debug, Default)]
pub(crate) struct Taint {
    registers: [Option<Origin>; 32],
    steps_left: u32,
}

impl Taint {
    /// The tainted value that decides the next instruction's branch or address, if any.
    pub(crate) fn decides(&self, next: Operands) -> Option<Origin> {
        let (first, second) = (
            self.registers[next.rs1 as usize],
            self.registers[next.rs2 as usize],
        );
        match next.class {
            Class::Branch => first.or(second),
            Class::Jump | Class::Load | Class::Store | Class::Atomic => first,
            _ => None,
        }
    }

    /// Follows an instruction that has retired. Returns whether the trace goes on.
    pub(crate) fn follow(
        &mut self,
        done: Operands,
        loaded: Option<u64>,
        hart: &Hart,
        memory: &mut Memory,
    ) -> bool {
        let (first, second) = (
            self.registers[done.rs1 as usize],
            self.registers[done.rs2 as usize],
        );
        let result = match done.class {
            Class::Load | Class::Atomic => loaded.map(|address| Origin {
                address,
                is_copy: true,
            }),
            Class::Arithmetic if !done.masks => first.or(second).map(|origin| Origin {
                is_copy: false,
                ..origin
            }),
            _ => None,
        };
        if let Some((offset, size)) = done
            .store
            .filter(|_| second.is_some_and(|origin| origin.is_copy))
        {
            let address = hart.regs[done.rs1 as usize].wrapping_add_signed(offset.into());
            let id = memory.find(address);
            if id != LineId::ABSENT {
                memory.line_mut(id).defined &= !byte_mask((address % LINE) as usize, size);
            }
        }
        self.registers[done.rd as usize] = result.filter(|_| done.rd != 0);
        self.steps_left = if loaded.is_some() {
            TRACE_STEPS
        } else {
            self.steps_left.saturating_sub(1)
        };
        self.steps_left > 0
            && done.class != Class::Trap
            && self.registers.iter().any(Option::is_some)
    }
}
