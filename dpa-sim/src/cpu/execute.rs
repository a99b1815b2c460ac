//! What each instruction does.

use super::code::Place;
use super::op::{Kind::*, Op, Reg};
use super::{AfterStore, Atomic, Bus, Counter, Exit, FenceSet, Reservation};

/// A hart for the length of a run.
pub(super) struct Core<'a, B: Bus> {
    pub(super) regs: [u64; Reg::COUNT],
    pub(super) reservation: &'a mut Option<Reservation>,
    pub(super) bus: &'a mut B,
    /// Why the run ended. Passing this back from each instruction would slow them all down.
    pub(super) exit: Exit<B::Stop>,
}

/// What follows an instruction that retired.
pub(super) enum Flow {
    Next,
    Jump(u64),
}

/// An instruction ended the run, for the reason in [`Core::exit`].
pub(super) struct Stopped;

type Result<T> = std::result::Result<T, Stopped>;

impl<B: Bus> Core<'_, B> {
    /// Executes `op`, which comes from `place` and follows `retired` others in this run.
    #[inline(always)]
    pub(super) fn execute(
        &mut self,
        op: &Op,
        place: &Place,
        retired: impl Fn() -> u64,
    ) -> Result<Flow> {
        if B::FOLLOWS_VALUES {
            self.bus.begin(super::Step(*op), &mut self.regs);
        }
        let a = self.regs[op.rs1 as usize];
        let b = self.regs[op.rs2 as usize];
        let imm = i64::from(op.imm) as u64;
        let address = || a.wrapping_add(imm);
        let branch = |taken| {
            Ok(if taken {
                Flow::Jump(place.pc.wrapping_add(imm))
            } else {
                Flow::Next
            })
        };

        self.regs[op.rd as usize] = match op.kind {
            Lui => imm,
            Auipc => place.pc.wrapping_add(imm),
            Addi => a.wrapping_add(imm),
            AddiSp => self.approve_sp(place.pc, a.wrapping_add(imm))?,
            Slti => ((a as i64) < imm as i64).into(),
            Sltiu => (a < imm).into(),
            Xori => a ^ imm,
            Ori => a | imm,
            Andi => a & imm,
            Slli => a.wrapping_shl(imm as u32),
            Srli => a.wrapping_shr(imm as u32),
            Srai => (a as i64).wrapping_shr(imm as u32) as u64,
            Addiw => word(a.wrapping_add(imm) as u32),
            Slliw => word((a as u32).wrapping_shl(imm as u32)),
            Srliw => word((a as u32).wrapping_shr(imm as u32)),
            Sraiw => (a as i32).wrapping_shr(imm as u32) as u64,

            Add => a.wrapping_add(b),
            Sub => a.wrapping_sub(b),
            Sll => a.wrapping_shl(b as u32),
            Slt => ((a as i64) < b as i64).into(),
            Sltu => (a < b).into(),
            Xor => a ^ b,
            Srl => a.wrapping_shr(b as u32),
            Sra => (a as i64).wrapping_shr(b as u32) as u64,
            Or => a | b,
            And => a & b,
            Addw => word(a.wrapping_add(b) as u32),
            Subw => word(a.wrapping_sub(b) as u32),
            Sllw => word((a as u32).wrapping_shl(b as u32)),
            Srlw => word((a as u32).wrapping_shr(b as u32)),
            Sraw => (a as i32).wrapping_shr(b as u32) as u64,

            Mul => self.multiply(place, a.wrapping_mul(b)),
            Mulh => self.multiply(
                place,
                ((i128::from(a as i64) * i128::from(b as i64)) >> 64) as u64,
            ),
            Mulhsu => self.multiply(place, ((i128::from(a as i64) * i128::from(b)) >> 64) as u64),
            Mulhu => self.multiply(place, ((u128::from(a) * u128::from(b)) >> 64) as u64),
            Div => self.divide(place, quotient(a as i64, b as i64) as u64),
            Divu => self.divide(place, a.checked_div(b).unwrap_or(u64::MAX)),
            Rem => self.divide(place, remainder(a as i64, b as i64) as u64),
            Remu => self.divide(place, a.checked_rem(b).unwrap_or(a)),
            Mulw => self.multiply(place, word(a.wrapping_mul(b) as u32)),
            Divw => self.divide(
                place,
                word(quotient((a as i32).into(), (b as i32).into()) as u32),
            ),
            Divuw => self.divide(
                place,
                word((a as u32).checked_div(b as u32).unwrap_or(u32::MAX)),
            ),
            Remw => self.divide(
                place,
                word(remainder((a as i32).into(), (b as i32).into()) as u32),
            ),
            Remuw => self.divide(
                place,
                word((a as u32).checked_rem(b as u32).unwrap_or(a as u32)),
            ),

            Andn => a & !b,
            Orn => a | !b,
            Xnor => !(a ^ b),
            Clz => a.leading_zeros().into(),
            Clzw => (a as u32).leading_zeros().into(),
            Ctz => a.trailing_zeros().into(),
            Ctzw => (a as u32).trailing_zeros().into(),
            Cpop => a.count_ones().into(),
            Cpopw => (a as u32).count_ones().into(),
            Max => max(a, b),
            Maxu => a.max(b),
            Min => min(a, b),
            Minu => a.min(b),
            SextB => extend::<1>(a),
            SextH => extend::<2>(a),
            ZextH => a & 0xffff,
            Rol => a.rotate_left(b as u32),
            Rolw => word((a as u32).rotate_left(b as u32)),
            Ror => a.rotate_right(b as u32),
            Rori => a.rotate_right(imm as u32),
            Roriw => word((a as u32).rotate_right(imm as u32)),
            Rorw => word((a as u32).rotate_right(b as u32)),
            OrcB => u64::from_le_bytes(a.to_le_bytes().map(|byte| byte.min(1) * 0xff)),
            Rev8 => a.swap_bytes(),

            Bclr => a & !bit(b),
            Bclri => a & !bit(imm),
            Bext => (a & bit(b) != 0).into(),
            Bexti => (a & bit(imm) != 0).into(),
            Binv => a ^ bit(b),
            Binvi => a ^ bit(imm),
            Bset => a | bit(b),
            Bseti => a | bit(imm),

            Pack => low_word(a) | b << 32,
            Packh => a & 0xff | (b & 0xff) << 8,
            Packw => word(a as u32 & 0xffff | (b as u32) << 16),
            Brev8 => swap_blocks(a, 7),
            Grevi => swap_blocks(a, imm),
            Greviw => word(swap_blocks(a, imm) as u32),
            Bclrw => word(a as u32 & !word_bit(b)),
            Bclriw => word(a as u32 & !word_bit(imm)),
            Bextw => (a as u32 & word_bit(b) != 0).into(),
            Binvw => word(a as u32 ^ word_bit(b)),
            Binviw => word(a as u32 ^ word_bit(imm)),
            Bsetw => word(a as u32 | word_bit(b)),
            Bsetiw => word(a as u32 | word_bit(imm)),

            Sh1add => b.wrapping_add(a << 1),
            Sh2add => b.wrapping_add(a << 2),
            Sh3add => b.wrapping_add(a << 3),
            AddUw => b.wrapping_add(low_word(a)),
            Sh1addUw => b.wrapping_add(low_word(a) << 1),
            Sh2addUw => b.wrapping_add(low_word(a) << 2),
            Sh3addUw => b.wrapping_add(low_word(a) << 3),
            SlliUw => low_word(a).wrapping_shl(imm as u32),

            Lb => extend::<1>(self.load::<1>(place.pc, address())?),
            Lh => extend::<2>(self.load::<2>(place.pc, address())?),
            Lw => extend::<4>(self.load::<4>(place.pc, address())?),
            Ld => self.load::<8>(place.pc, address())?,
            Lbu => self.load::<1>(place.pc, address())?,
            Lhu => self.load::<2>(place.pc, address())?,
            Lwu => self.load::<4>(place.pc, address())?,
            Sb => return self.store::<1>(place.pc, address(), b),
            Sh => return self.store::<2>(place.pc, address(), b),
            Sw => return self.store::<4>(place.pc, address(), b),
            Sd => return self.store::<8>(place.pc, address(), b),

            LrW => self.load_reserved::<4>(place.pc, a)?,
            LrD => self.load_reserved::<8>(place.pc, a)?,
            ScW => self.store_conditional::<4>(place.pc, a, b)?,
            ScD => self.store_conditional::<8>(place.pc, a, b)?,
            AmoswapW => self.update::<4>(place.pc, a, b, swap)?,
            AmoaddW => self.update::<4>(place.pc, a, b, u64::wrapping_add)?,
            AmoxorW => self.update::<4>(place.pc, a, b, |old, b| old ^ b)?,
            AmoandW => self.update::<4>(place.pc, a, b, |old, b| old & b)?,
            AmoorW => self.update::<4>(place.pc, a, b, |old, b| old | b)?,
            AmominW => self.update::<4>(place.pc, a, b, min)?,
            AmomaxW => self.update::<4>(place.pc, a, b, max)?,
            AmominuW => self.update::<4>(place.pc, a, b, u64::min)?,
            AmomaxuW => self.update::<4>(place.pc, a, b, u64::max)?,
            AmoswapD => self.update::<8>(place.pc, a, b, swap)?,
            AmoaddD => self.update::<8>(place.pc, a, b, u64::wrapping_add)?,
            AmoxorD => self.update::<8>(place.pc, a, b, |old, b| old ^ b)?,
            AmoandD => self.update::<8>(place.pc, a, b, |old, b| old & b)?,
            AmoorD => self.update::<8>(place.pc, a, b, |old, b| old | b)?,
            AmominD => self.update::<8>(place.pc, a, b, min)?,
            AmomaxD => self.update::<8>(place.pc, a, b, max)?,
            AmominuD => self.update::<8>(place.pc, a, b, u64::min)?,
            AmomaxuD => self.update::<8>(place.pc, a, b, u64::max)?,

            Beq => return branch(a == b),
            Bne => return branch(a != b),
            Blt => return branch((a as i64) < b as i64),
            Bge => return branch(a as i64 >= b as i64),
            Bltu => return branch(a < b),
            Bgeu => return branch(a >= b),
            Jal => return Ok(self.jump(op.rd, place.next(), place.pc.wrapping_add(imm))),
            Jalr => return Ok(self.jump(op.rd, place.next(), address() & !1)),

            Fence => return self.fence(place.pc, imm as u8),
            Rdcycle => self.counter(place.pc, Counter::Cycle, retired())?,
            Rdtime => self.counter(place.pc, Counter::Time, retired())?,
            Rdinstret => self.counter(place.pc, Counter::Instret, retired())?,
            Ecall => return Err(self.stop(Exit::Ecall { pc: place.pc })),
            Ebreak => return Err(self.stop(Exit::Ebreak)),
            Illegal => return Err(self.stop(Exit::Illegal { word: imm as u32 })),
            Breakpoint => return Err(self.stop(Exit::Breakpoint)),
        };
        Ok(Flow::Next)
    }

    /// Completes the instruction at `pc`, which wrote [`Reg::PendingSp`].
    #[inline(always)]
    pub(super) fn commit_sp(&mut self, pc: u64) -> Result<()> {
        self.regs[Reg::Sp as usize] = self.approve_sp(pc, self.regs[Reg::PendingSp as usize])?;
        Ok(())
    }

    #[cold]
    #[inline(never)]
    fn stop(&mut self, exit: Exit<B::Stop>) -> Stopped {
        // The old exit is always `Budget`, which needs no drop. Drop code for the others would slow
        // every stop.
        std::mem::forget(std::mem::replace(&mut self.exit, exit));
        Stopped
    }

    #[inline(always)]
    fn approve_sp(&mut self, pc: u64, sp: u64) -> Result<u64> {
        self.bus
            .set_sp(pc, sp)
            .map(|()| sp)
            .map_err(|stop| self.stop(Exit::Bus(stop)))
    }

    #[inline(always)]
    fn multiply(&mut self, place: &Place, result: u64) -> u64 {
        self.bus.multiplied(place.pc, false);
        result
    }

    #[inline(always)]
    fn divide(&mut self, place: &Place, result: u64) -> u64 {
        self.bus.multiplied(place.pc, true);
        result
    }

    #[inline(always)]
    fn jump(&mut self, link: Reg, next: u64, target: u64) -> Flow {
        self.regs[link as usize] = next;
        Flow::Jump(target)
    }

    #[inline(always)]
    fn load<const N: usize>(&mut self, pc: u64, address: u64) -> Result<u64> {
        self.bus
            .load::<N>(pc, address)
            .map_err(|stop| self.stop(Exit::Bus(stop)))
    }

    #[inline(always)]
    fn store<const N: usize>(&mut self, pc: u64, address: u64, value: u64) -> Result<Flow> {
        match self
            .bus
            .store::<N>(pc, address, value)
            .map_err(|stop| self.stop(Exit::Bus(stop)))?
        {
            AfterStore::Continue => Ok(Flow::Next),
            AfterStore::Pause => Err(self.stop(Exit::Paused)),
        }
    }

    #[inline(always)]
    fn load_reserved<const N: usize>(&mut self, pc: u64, address: u64) -> Result<u64> {
        let value = self.atomic::<N>(pc, address, Atomic::LoadReserved)?;
        *self.reservation = Some(Reservation { address, size: N });
        Ok(value)
    }

    #[inline(always)]
    fn store_conditional<const N: usize>(
        &mut self,
        pc: u64,
        address: u64,
        value: u64,
    ) -> Result<u64> {
        let is_reserved = *self.reservation == Some(Reservation { address, size: N });
        match is_reserved {
            true => self.update::<N>(pc, address, value, swap)?,
            false => self.atomic::<N>(pc, address, Atomic::FailedStore)?,
        };
        *self.reservation = None;
        Ok((!is_reserved).into())
    }

    #[inline(always)]
    fn update<const N: usize>(
        &mut self,
        pc: u64,
        address: u64,
        operand: u64,
        combine: fn(u64, u64) -> u64,
    ) -> Result<u64> {
        self.atomic::<N>(pc, address, Atomic::Update { combine, operand })
    }

    #[inline(always)]
    fn atomic<const N: usize>(&mut self, pc: u64, address: u64, op: Atomic) -> Result<u64> {
        self.bus
            .atomic::<N>(pc, address, op)
            .map(extend::<N>)
            .map_err(|stop| self.stop(Exit::Bus(stop)))
    }

    #[inline(always)]
    fn fence(&mut self, pc: u64, sets: u8) -> Result<Flow> {
        let fence = super::Fence {
            pred: FenceSet(sets >> 4),
            succ: FenceSet(sets & 15),
        };
        self.bus
            .fence(pc, fence)
            .map(|()| Flow::Next)
            .map_err(|stop| self.stop(Exit::Bus(stop)))
    }

    #[inline(always)]
    fn counter(&mut self, pc: u64, counter: Counter, retired: u64) -> Result<u64> {
        self.bus
            .counter(pc, counter, retired)
            .map_err(|stop| self.stop(Exit::Bus(stop)))
    }
}

/// Sign-extends the low `N` bytes.
pub(super) fn extend<const N: usize>(value: u64) -> u64 {
    let unused_bits = 64 - 8 * N;
    ((value << unused_bits) as i64 >> unused_bits) as u64
}

/// A 32-bit result as it stands in a register.
fn word(value: u32) -> u64 {
    value as i32 as u64
}

fn low_word(value: u64) -> u64 {
    value & 0xffff_ffff
}

fn bit(index: u64) -> u64 {
    1 << (index % 64)
}

fn word_bit(index: u64) -> u32 {
    1 << (index % 32)
}

/// Swaps neighbouring blocks of 2^k bits, for each bit k that is set in `sizes`.
// Inlined, its masks would take registers from the interpreter's loop.
#[cold]
#[inline(never)]
fn swap_blocks(value: u64, sizes: u64) -> u64 {
    let chosen = [1, 2, 4, 8, 16, 32]
        .into_iter()
        .filter(|size| sizes & size != 0);
    chosen.fold(value, |value, size| {
        let lower = u64::MAX / ((1 << size) + 1);
        (value & lower) << size | value >> size & lower
    })
}

fn swap(_old: u64, new: u64) -> u64 {
    new
}

fn min(a: u64, b: u64) -> u64 {
    (a as i64).min(b as i64) as u64
}

fn max(a: u64, b: u64) -> u64 {
    (a as i64).max(b as i64) as u64
}

fn quotient(a: i64, b: i64) -> i64 {
    if b == 0 { -1 } else { a.wrapping_div(b) }
}

fn remainder(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { a.wrapping_rem(b) }
}
