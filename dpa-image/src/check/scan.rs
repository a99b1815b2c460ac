//! Reads one function's code for its frame and its calls.
//!
//! One pass in address order, with a rough idea of what each register holds. That is enough for
//! the code that compilers write; where it is not, the function is reported as unbounded.

use std::collections::HashMap;

use super::UnboundedCause;
use super::decode::{self, FP, Instruction, Op, RA, Register, SP, T0, ZERO};
use super::functions::{Function, FunctionId, Functions};
use crate::Image;

const STACK_ALIGNMENT: u64 = 16;

#[derive(Default)]
pub(super) struct Scan {
    pub(super) frame: u64,
    pub(super) calls: Vec<Call>,
    /// Why the function's own stack use has no bound, with each cause once.
    pub(super) unbounded: Vec<UnboundedCause>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Call {
    pub(super) callee: FunctionId,
    /// False for a tail call, where the callee's frame takes the place of the caller's.
    pub(super) keeps_frame: bool,
}

/// Scans every function, in their order.
pub(super) fn scan_all(image: &Image, functions: &Functions<'_>) -> Vec<Scan> {
    let declared = stack_sizes(image);
    let scan = |function: &Function<'_>| {
        Scanner::new(image, functions, function).run(declared.get(&function.start()).copied())
    };
    functions.iter().map(scan).collect()
}

/// The compiler's own frame sizes: pairs of a `u64` address and a ULEB128 size.
fn stack_sizes(image: &Image) -> HashMap<u64, u64> {
    let mut sizes = HashMap::new();
    let mut data = image.section_data(".stack_sizes");
    while let Some((address, rest)) = data.split_first_chunk() {
        let Some(last) = rest.iter().take(9).position(|&byte| byte < 0x80) else {
            break;
        };
        let size = rest[..=last]
            .iter()
            .rfold(0, |size, &byte| size << 7 | u64::from(byte & 0x7F));
        sizes.insert(u64::from_le_bytes(*address), size);
        data = &rest[last + 1..];
    }
    sizes
}

/// What is known of a register's contents.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Value {
    Unknown,
    Constant(u64),
    /// A sum of registers, as in indexing a table, with the table's address if that is known.
    Indexed(Option<u64>),
    /// Loaded from what may be one of this function's jump tables.
    TableEntry,
    /// Loaded from anywhere else but the stack, as a function pointer is.
    Pointer,
}

struct Scanner<'a> {
    image: &'a Image,
    functions: &'a Functions<'a>,
    function: &'a Function<'a>,
    registers: [Value; 32],
    scan: Scan,
    /// The sum of every decrease of `sp`, on all paths.
    allocated: u64,
    /// What rounding `sp` down may cost, which `.stack_sizes` leaves out.
    realignment: u64,
    is_dynamic: bool,
    /// Whether `sp` has been raised since the last jump, as by an epilogue.
    just_released: bool,
    has_jump_table: bool,
    /// Whether a jump through a register was taken for a `match`. Unless the function has a jump
    /// table, that was an indirect tail call.
    needs_jump_table: bool,
}

impl<'a> Scanner<'a> {
    fn new(image: &'a Image, functions: &'a Functions<'a>, function: &'a Function<'a>) -> Self {
        let mut registers = [Value::Unknown; 32];
        registers[ZERO] = Value::Constant(0);
        Self {
            image,
            functions,
            function,
            registers,
            scan: Scan::default(),
            allocated: 0,
            realignment: 0,
            is_dynamic: false,
            just_released: false,
            has_jump_table: false,
            needs_jump_table: false,
        }
    }

    fn run(mut self, declared_frame: Option<u64>) -> Scan {
        let function = self.function;
        let mut previous = Op::Trap;
        for instruction in decode::instructions(function.code, function.start()) {
            self.follow_control(instruction, previous);
            self.follow_data(instruction);
            previous = instruction.op;
        }

        // A label with no size may fall through into the next function.
        let ends = matches!(
            previous,
            Op::Trap | Op::Jump { link: ZERO, .. } | Op::JumpRegister { link: ZERO, .. }
        );
        let next = self
            .functions
            .starting_at(function.start() + function.code.len() as u64);
        if let Some(callee) = next.filter(|_| function.symbol.size == 0 && !ends) {
            self.scan.calls.push(Call {
                callee,
                keeps_frame: true,
            });
        }
        if self.needs_jump_table && !self.has_jump_table {
            self.mark_unbounded(UnboundedCause::IndirectCall);
        }
        if self.is_dynamic && declared_frame.is_none() {
            self.mark_unbounded(UnboundedCause::DynamicFrame);
        }
        self.scan.frame = declared_frame
            .unwrap_or(self.allocated)
            .saturating_add(self.realignment);
        self.scan.calls.sort_unstable();
        self.scan.calls.dedup();
        self.scan
    }

    fn follow_control(&mut self, Instruction { address, op, .. }: Instruction, previous: Op) {
        match op {
            Op::Branch { offset } => self.transfer(ZERO, address.wrapping_add_signed(offset)),
            Op::Jump { link, offset } => self.transfer(link, address.wrapping_add_signed(offset)),
            Op::JumpRegister { link, base, offset } => match (previous, self.registers[base]) {
                // Only an `auipc` just before the jump is trusted. An older constant might be one
                // of several that reach here.
                (Op::AddToPc { rd, .. }, Value::Constant(page)) if rd == base => {
                    self.transfer(link, page.wrapping_add_signed(offset));
                }
                _ if link == ZERO && matches!(base, RA | T0) => {}
                (_, target) if link == ZERO && self.may_be_switch(target) => {
                    self.needs_jump_table = true;
                }
                _ => self.mark_unbounded(UnboundedCause::IndirectCall),
            },
            _ => return,
        }
        self.just_released = false;
    }

    /// Whether a jump through a register may be a `match`, rather than an indirect tail call. A
    /// tail call comes after the frame has been released.
    fn may_be_switch(&self, target: Value) -> bool {
        match target {
            _ if self.just_released => false,
            Value::TableEntry => true,
            Value::Pointer | Value::Constant(_) => false,
            // An entry that is relative to its table, or was loaded before a loop.
            Value::Indexed(_) => true,
            Value::Unknown => self.allocated > 0,
        }
    }

    fn transfer(&mut self, link: Register, target: u64) {
        if link == ZERO && self.function.contains(target) {
            return;
        }
        let keeps_frame = link != ZERO || (self.allocated > 0 && !self.just_released);
        match self.functions.containing(target) {
            Some(callee) => self.scan.calls.push(Call {
                callee,
                keeps_frame,
            }),
            None => self.mark_unbounded(UnboundedCause::UnknownCallee),
        }
    }

    fn mark_unbounded(&mut self, cause: UnboundedCause) {
        if !self.scan.unbounded.contains(&cause) {
            self.scan.unbounded.push(cause);
        }
    }

    fn follow_data(&mut self, instruction: Instruction) {
        match self.result_of(instruction) {
            (ZERO, _) => {}
            (SP, _) => self.move_stack_pointer(instruction.op),
            (rd, value) => self.registers[rd] = value,
        }
        if let Op::Jump { link: RA, .. } | Op::JumpRegister { link: RA, .. } = instruction.op {
            for caller_saved in [5..=7, 10..=17, 28..=31] {
                self.registers[caller_saved].fill(Value::Unknown);
            }
        }
    }

    fn result_of(&mut self, Instruction { address, op, .. }: Instruction) -> (Register, Value) {
        match op {
            Op::AddToPc { rd, value } => (rd, Value::Constant(address.wrapping_add_signed(value))),
            Op::AddImmediate { rd, rs, value } => match self.registers[rs] {
                Value::Constant(base) => {
                    let sum = base.wrapping_add_signed(value);
                    self.has_jump_table |= self.is_jump_table(sum);
                    (rd, Value::Constant(sum))
                }
                copied if value == 0 => (rd, copied),
                _ => (rd, Value::Unknown),
            },
            Op::Add { rd, a, b } => (rd, Value::Indexed(self.constant(a).or(self.constant(b)))),
            Op::ShiftAdd { rd, base: ZERO } => (rd, Value::Unknown),
            Op::ShiftAdd { rd, base } => (rd, Value::Indexed(self.constant(base))),
            Op::ShiftLeft { rd, rs, amount } => (
                rd,
                self.constant(rs)
                    .map_or(Value::Unknown, |v| Value::Constant(v << amount)),
            ),
            Op::Load { rd, base: SP, .. } => (rd, Value::Unknown),
            Op::Load { rd, base, offset } => match self.registers[base] {
                Value::Indexed(None) if offset == 0 => (rd, Value::TableEntry),
                Value::Indexed(Some(table))
                    if self.is_jump_table(table.wrapping_add_signed(offset)) =>
                {
                    self.has_jump_table = true;
                    (rd, Value::TableEntry)
                }
                _ => (rd, Value::Pointer),
            },
            Op::Subtract { rd, .. }
            | Op::AndImmediate { rd, .. }
            | Op::Reservation { rd }
            | Op::Other { rd }
            | Op::Jump { link: rd, .. }
            | Op::JumpRegister { link: rd, .. } => (rd, Value::Unknown),
            Op::Branch { .. } | Op::Trap | Op::Custom | Op::Lacking(_) => (ZERO, Value::Unknown),
        }
    }

    fn constant(&self, register: Register) -> Option<u64> {
        match self.registers[register] {
            Value::Constant(value) => Some(value),
            _ => None,
        }
    }

    /// Whether the entry at `address`, absolute or relative, leads into this function's body.
    fn is_jump_table(&self, address: u64) -> bool {
        let Some(&[a, b, c, d]) = self.image.loaded_bytes(address, 4) else {
            return false;
        };
        let entry = i32::from_le_bytes([a, b, c, d]).into();
        let targets = [entry as u64, address.wrapping_add_signed(entry)];
        let body =
            self.function.start() + 1..=self.function.start() + self.function.code.len() as u64;
        !self.function.contains(address) && entry != 0 && targets.iter().any(|t| body.contains(t))
    }

    fn move_stack_pointer(&mut self, op: Op) {
        let change = match op {
            Op::AddImmediate { rs: SP, value, .. } => Some(value),
            Op::Add { a: SP, b, .. } => self.constant(b).map(|size| size as i64),
            Op::Subtract { a: SP, b, .. } => {
                self.constant(b).map(|size| size.wrapping_neg() as i64)
            }
            // An epilogue that restores it from the frame pointer.
            Op::AddImmediate { rs: FP, .. } | Op::Subtract { a: FP, .. } => Some(0),
            Op::AndImmediate { mask, .. } if mask < 0 => return self.realign(mask.unsigned_abs()),
            Op::ShiftLeft { amount, .. } => return self.realign(1 << amount),
            _ => None,
        };
        match change {
            Some(0..) => self.just_released = true,
            Some(change) => {
                self.allocated = self.allocated.saturating_add(change.unsigned_abs());
                self.just_released = false;
            }
            None => self.is_dynamic = true,
        }
    }

    fn realign(&mut self, alignment: u64) {
        self.realignment = self
            .realignment
            .max(alignment.saturating_sub(STACK_ALIGNMENT));
    }
}
