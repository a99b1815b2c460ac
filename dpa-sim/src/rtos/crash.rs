//! What is left of a dead process: its crash data, and a core file that a debugger can open.

use std::fmt;
use std::io::{self, Write};

use object::{LittleEndian as LE, U16, U32, U64, elf, pod};

use super::Kernel;
use super::{ProcessId, ThreadId};
use crate::cpu::Hart;
use crate::finding::Location;
use crate::memory::{Kind, LINE};
use crate::report::Site;

const ELF_HEADER: u16 = size_of::<elf::FileHeader64<LE>>() as u16;
const PROGRAM_HEADER: u16 = size_of::<elf::ProgramHeader64<LE>>() as u16;
/// Linux's `elf_prstatus` for RV64: its size, and the offsets of the signal, the thread id and the
/// registers.
const PRSTATUS: (usize, usize, usize, usize) = (376, 12, 32, 112);

pub(crate) struct Crash {
    pub(crate) status: u8,
    cause: String,
    culprit: Option<Culprit>,
}

struct Culprit {
    id: ThreadId,
    name: String,
    hart: Hart,
    backtrace: Vec<Location>,
}

impl fmt::Display for Crash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "status {:#x}: {}", self.status, self.cause)?;
        let Some(Culprit {
            name,
            hart,
            backtrace,
            ..
        }) = &self.culprit
        else {
            return Ok(());
        };
        writeln!(f, "on {name}")?;
        backtrace
            .iter()
            .try_for_each(|location| writeln!(f, "in {location}"))?;
        writeln!(f, "pc  {:#018x}", hart.pc)?;
        hart.regs
            .iter()
            .enumerate()
            .skip(1)
            .try_for_each(|(number, value)| writeln!(f, "x{number:<2} {value:#018x}"))
    }
}

impl Kernel<'_> {
    pub(super) fn describe_crash(&self, status: u8, cause: String, site: Option<Site>) -> Crash {
        let culprit = site.map(|Site { thread: id, pc }| Culprit {
            id,
            name: self.rtos.threads[id].to_string(),
            hart: Hart {
                pc,
                ..self.rtos.threads[id].hart.clone()
            },
            backtrace: self.rtos.backtrace(
                id,
                pc,
                &self.board.memories[self.rtos.threads[id].process],
            ),
        });
        Crash {
            status,
            cause,
            culprit,
        }
    }

    /// Writes an ELF core with every thread, the one at fault first, and all writable memory.
    pub(crate) fn write_core(&self, id: ProcessId, out: &mut impl Write) -> io::Result<()> {
        let memory = &self.board.memories[id];
        let notes = self.thread_notes(id);
        let segments: Vec<_> = memory
            .allocations()
            .filter(|(_, kind)| *kind != Kind::ReadOnly)
            .map(|(range, _)| (memory.touched_part(range.clone()), range))
            .collect();
        let count = u16::try_from(segments.len() + 1)
            .map_err(|_| io::Error::other("too many heap blocks for a core file"))?;

        out.write_all(pod::bytes_of(&core_header(count)))?;

        let mut offset = u64::from(ELF_HEADER) + u64::from(count) * u64::from(PROGRAM_HEADER);
        let mut describe = |kind, address, in_file, in_memory| {
            let header = elf::ProgramHeader64 {
                p_type: U32::new(LE, kind),
                p_flags: U32::new(LE, elf::PF_R | elf::PF_W),
                p_offset: U64::new(LE, offset),
                p_vaddr: U64::new(LE, address),
                p_paddr: U64::new(LE, address),
                p_filesz: U64::new(LE, in_file),
                p_memsz: U64::new(LE, in_memory),
                p_align: U64::new(LE, 4),
            };
            offset += in_file;
            out.write_all(pod::bytes_of(&header))
        };
        describe(elf::PT_NOTE, 0, notes.len() as u64, 0)?;
        for (touched, all) in &segments {
            describe(
                elf::PT_LOAD,
                all.start,
                touched.end - touched.start,
                all.end - all.start,
            )?;
        }
        out.write_all(&notes)?;
        for address in segments
            .into_iter()
            .flat_map(|(touched, _)| touched.step_by(LINE as usize))
        {
            let mut line = [0; LINE as usize];
            memory
                .peek(address, &mut line)
                .expect("the line is in an allocation");
            out.write_all(&line)?;
        }
        Ok(())
    }

    fn thread_notes(&self, process: ProcessId) -> Vec<u8> {
        let culprit = self.rtos.processes[process]
            .crash
            .as_ref()
            .and_then(|crash| crash.culprit.as_ref());
        let mut threads = self.rtos.threads_of(process);
        threads.sort_by_key(|&id| culprit.is_none_or(|culprit| culprit.id != id));
        let (size, signal_at, id_at, registers_at) = PRSTATUS;
        let mut notes = Vec::new();
        for id in threads {
            let at_fault = culprit.filter(|culprit| culprit.id == id);
            let hart = at_fault.map_or(&self.rtos.threads[id].hart, |culprit| &culprit.hart);
            // The program counter takes the place of `x0`.
            let mut registers = hart.regs;
            registers[0] = hart.pc;
            let mut status = vec![0; size];
            status[signal_at] = if at_fault.is_some() {
                libc::SIGABRT as u8
            } else {
                0
            };
            status[id_at..][..4].copy_from_slice(&self.rtos.threads[id].number.to_le_bytes());
            status[registers_at..][..size_of_val(&registers)]
                .copy_from_slice(registers.map(u64::to_le_bytes).as_flattened());
            notes.extend(
                [5, size as u32, elf::NT_PRSTATUS.0]
                    .map(u32::to_le_bytes)
                    .as_flattened(),
            );
            notes.extend(b"CORE\0\0\0\0");
            notes.extend(status);
        }
        notes
    }
}

/// The header of a core file with this many segments, and no sections.
fn core_header(segments: u16) -> elf::FileHeader64<LE> {
    elf::FileHeader64 {
        e_ident: elf::Ident {
            magic: elf::ELFMAG,
            class: elf::ELFCLASS64,
            data: elf::ELFDATA2LSB,
            version: elf::EV_CURRENT,
            os_abi: elf::ELFOSABI_NONE,
            abi_version: 0,
            padding: [0; 7],
        },
        e_type: U16::new(LE, elf::ET_CORE),
        e_machine: U16::new(LE, elf::EM_RISCV),
        e_version: U32::new(LE, elf::EV_CURRENT.0.into()),
        e_entry: U64::default(),
        e_phoff: U64::new(LE, ELF_HEADER.into()),
        e_shoff: U64::default(),
        e_flags: U32::new(LE, elf::EF_RISCV_RVC),
        e_ehsize: U16::new(LE, ELF_HEADER),
        e_phentsize: U16::new(LE, PROGRAM_HEADER),
        e_phnum: U16::new(LE, segments),
        e_shentsize: U16::default(),
        e_shnum: U16::default(),
        e_shstrndx: U16::new(LE, elf::SHN_UNDEF),
    }
}
