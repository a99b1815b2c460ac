//! The DPA's registers, as gdb numbers them.

use gdbstub::arch::{Arch, Registers};

use crate::cpu::Hart;

pub(super) enum Dpa {}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct RegisterFile {
    pub(super) x: [u64; 32],
    pub(super) pc: u64,
}

macro_rules! description {
    ($($name:ident $(: $kind:ident)?),*) => {
        concat!(
            // With no OS, gdb steps by asking us, and looks for no shared libraries.
            r#"<target version="1.0"><architecture>riscv:rv64</architecture><osabi>none</osabi>"#,
            r#"<feature name="org.gnu.gdb.riscv.cpu">"#,
            $(r#"<reg bitsize="64" name=""#, stringify!($name), $(r#"" type=""#, stringify!($kind),)? r#""/>"#,)*
            "</feature></target>"
        )
    };
}

impl Arch for Dpa {
    type Usize = u64;
    type Registers = RegisterFile;
    type BreakpointKind = usize;
    type RegId = ();

    fn target_description_xml() -> Option<&'static str> {
        Some(description! {
            zero, ra: code_ptr, sp: data_ptr, gp: data_ptr, tp: data_ptr, t0, t1, t2, fp: data_ptr, s1,
            a0, a1, a2, a3, a4, a5, a6, a7, s2, s3, s4, s5, s6, s7, s8, s9, s10, s11, t3, t4, t5, t6,
            pc: code_ptr
        })
    }
}

impl Registers for RegisterFile {
    type ProgramCounter = u64;

    fn pc(&self) -> u64 {
        self.pc
    }

    fn gdb_serialize(&self, write_byte: impl FnMut(Option<u8>)) {
        let words = self.x.iter().chain([&self.pc]);
        let bytes = words.flat_map(|word| word.to_le_bytes());
        bytes.map(Some).for_each(write_byte);
    }

    fn gdb_deserialize(&mut self, bytes: &[u8]) -> Result<(), ()> {
        let ([x @ .., pc], []) = bytes.as_chunks() else {
            return Err(());
        };
        let x: [_; 32] = x.try_into().map_err(drop)?;
        (self.x, self.pc) = (x.map(u64::from_le_bytes), u64::from_le_bytes(*pc));
        Ok(())
    }
}

impl RegisterFile {
    pub(super) fn store_in(&self, hart: &mut Hart) {
        hart.regs[1..].copy_from_slice(&self.x[1..]);
        hart.pc = self.pc;
    }
}
