//! Walks the stack by call-frame information.

use dpa_image::symbolize::gimli::{
    BaseAddresses, CfaRule, DebugFrame, EhFrame, Register, RegisterRule, RiscV, SectionId,
    UnwindContext, UnwindSection, UnwindTableRow,
};
use dpa_image::symbolize::{Reader, section};

use super::Source;

/// The most callers in a backtrace.
pub(super) const MAX_CALLERS: usize = 64;

const RA: usize = RiscV::RA.0 as usize;
const SP: usize = RiscV::SP.0 as usize;

/// The registers of one frame, where they are known.
type Registers = [Option<u64>; 32];

/// An image's call-frame information.
pub(super) struct Unwinder {
    debug_frame: DebugFrame<Reader>,
    eh_frame: EhFrame<Reader>,
    bases: BaseAddresses,
}

impl Unwinder {
    pub(super) fn new(elf: &[u8]) -> Self {
        let (eh_address, eh_frame) = section(elf, SectionId::EhFrame);
        let mut eh_frame = EhFrame::from(eh_frame);
        let mut debug_frame = DebugFrame::from(section(elf, SectionId::DebugFrame).1);
        debug_frame.set_address_size(8);
        eh_frame.set_address_size(8);
        Self {
            debug_frame,
            eh_frame,
            bases: BaseAddresses::default().set_eh_frame(eh_address),
        }
    }

    fn row(&self, pc: u64) -> Option<UnwindTableRow<usize>> {
        self.row_in(&self.debug_frame, pc)
            .or_else(|| self.row_in(&self.eh_frame, pc))
    }

    fn row_in<S: UnwindSection<Reader>>(
        &self,
        section: &S,
        pc: u64,
    ) -> Option<UnwindTableRow<usize>> {
        let mut context = UnwindContext::new();
        let row =
            section.unwind_info_for_address(&self.bases, &mut context, pc, S::cie_from_offset);
        row.ok().cloned()
    }
}

impl Source {
    /// The return address of each caller, innermost first. The byte before each address is code.
    pub(super) fn return_addresses(
        &self,
        pc: u64,
        regs: &[u64; 32],
        mut read: impl FnMut(u64) -> Option<u64>,
    ) -> Vec<u64> {
        let follows_code = |ra: &u64| {
            ra.checked_sub(1)
                .is_some_and(|call| self.symbolizer.is_code(call))
        };
        let mut registers = regs.map(Some);
        // After a call through a bad pointer, the registers are still the caller's.
        if self.symbolizer.is_code(pc) {
            let Some(row) = self.unwinder.row(pc) else {
                // Once a function has made a call, `ra` points into that same function.
                let elsewhere = |ra: &u64| {
                    let function = self.symbolizer.function_start(pc);
                    function.is_none() || function != self.symbolizer.function_start(ra - 1)
                };
                return Vec::from_iter(registers[RA].filter(follows_code).filter(elsewhere));
            };
            registers = caller(&row, &registers, &mut read);
        }

        let mut addresses = Vec::new();
        // A call overwrites `ra`, so the walk goes on only if the caller saved its own.
        while let Some(ra) = registers[RA].take().filter(follows_code) {
            addresses.push(ra);
            match self.unwinder.row(ra - 1) {
                Some(row) if addresses.len() < MAX_CALLERS => {
                    registers = caller(&row, &registers, &mut read);
                }
                _ => break,
            }
        }
        addresses
    }
}

/// The registers as they were when the function that `row` describes was called.
fn caller(
    row: &UnwindTableRow<usize>,
    callee: &Registers,
    mut read: impl FnMut(u64) -> Option<u64>,
) -> Registers {
    let value = |register: Register| *callee.get(usize::from(register.0))?;
    let cfa = match *row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => {
            value(register).map(|base| base.wrapping_add_signed(offset))
        }
        CfaRule::Expression(_) => None,
    };
    let from_cfa = |offset| cfa.map(|cfa| cfa.wrapping_add_signed(offset));
    let mut caller = std::array::from_fn(|number| match row.register(Register(number as u16)) {
        None | Some(RegisterRule::SameValue) => callee[number],
        Some(RegisterRule::Offset(offset)) => from_cfa(offset).and_then(&mut read),
        Some(RegisterRule::ValOffset(offset)) => from_cfa(offset),
        Some(RegisterRule::Register(other)) => value(other),
        Some(_) => None,
    });
    caller[SP] = cfa;
    caller
}
