//! What is left of a dead process: its crash data, and a core file that a debugger can open.

use std::fmt;
use std::io::{self, Write};

use goblin::elf::{header, note, program_header};

use super::Kernel;
use super::{ProcessId, ThreadId};
use crate::cpu::Hart;
use crate::finding::Location;
use crate::memory::{Kind, LINE};
use crate::report::Site;

const ELF_HEADER: u64 = 64;
const PROGRAM_HEADER: u64 = 56;
/// Linux's `elf_prstatus` for RV64: its size, and where the signal, the id and the registers are.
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

        out.write_all(b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0")?;
        out.write_all(
            [header::ET_CORE, header::EM_RISCV, 1, 0]
                .map(u16::to_le_bytes)
                .as_flattened(),
        )?;
        out.write_all([0, ELF_HEADER, 0].map(u64::to_le_bytes).as_flattened())?;
        out.write_all(
            [
                1,
                0,
                ELF_HEADER as u16,
                PROGRAM_HEADER as u16,
                count,
                0,
                0,
                0,
            ]
            .map(u16::to_le_bytes)
            .as_flattened(),
        )?;

        let mut offset = ELF_HEADER + u64::from(count) * PROGRAM_HEADER;
        let mut describe = |kind: u32, address: u64, in_file: u64, in_memory: u64| {
            let flags = u64::from(program_header::PF_R | program_header::PF_W);
            let words = [
                u64::from(kind) | flags << 32,
                offset,
                address,
                address,
                in_file,
                in_memory,
                4,
            ];
            offset += in_file;
            out.write_all(words.map(u64::to_le_bytes).as_flattened())
        };
        describe(program_header::PT_NOTE, 0, notes.len() as u64, 0)?;
        for (touched, all) in &segments {
            describe(
                program_header::PT_LOAD,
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
                [5, size as u32, note::NT_PRSTATUS]
                    .map(u32::to_le_bytes)
                    .as_flattened(),
            );
            notes.extend(b"CORE\0\0\0\0");
            notes.extend(status);
        }
        notes
    }
}
