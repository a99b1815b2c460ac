//! What an ELF says about its code: function names, source lines and backtraces.
//!
//! This serves reports of faults, so it gives what it can: missing or damaged debug information
//! makes an answer poorer, and is never an error.

mod segments;
mod symbols;
#[cfg(test)]
mod tests;
mod unwind;

use std::ops::Range;

use object::{Object, ObjectSection};

pub(crate) use segments::same_program;
use symbols::Symbols;
use unwind::Unwinder;

use crate::finding::Location;

type Elf<'a> = object::read::elf::ElfFile64<'a, object::LittleEndian>;
type Reader = gimli::EndianArcSlice<gimli::LittleEndian>;

/// The symbols and debug information of one program.
#[derive(Default)]
pub(crate) struct Source {
    code: Vec<Range<u64>>,
    symbols: Symbols,
    lines: Option<addr2line::Context<Reader>>,
    unwinder: Unwinder,
}

impl Source {
    /// Reads an image. Of bytes that are no little-endian ELF64, it will know nothing.
    pub(crate) fn new(elf: &[u8]) -> Self {
        let Ok(elf) = Elf::parse(elf) else {
            return Self::default();
        };
        let dwarf = gimli::Dwarf::load(|id| Ok(section(&elf, id.name())));
        Self {
            code: segments::executable(&elf),
            symbols: Symbols::new(&elf),
            lines: dwarf.and_then(addr2line::Context::from_dwarf).ok(),
            unwinder: Unwinder::new(&elf),
        }
    }

    /// The demangled name of the symbol that holds `pc`.
    pub(crate) fn function(&self, pc: u64) -> Option<&str> {
        self.symbols.find(pc).map(|symbol| symbol.name.as_str())
    }

    /// The functions at `pc`: those inlined, innermost first, then their host. Never empty.
    pub(crate) fn frames(&self, pc: u64) -> Vec<Location> {
        let mut frames = self.debug_frames(pc);
        let mut host = frames.pop().unwrap_or(Location {
            pc,
            function: None,
            file: None,
            line: None,
            inlined: false,
        });
        host.inlined = false;
        // A symbol has the whole path, where line tables alone have only its last part.
        host.function = self.function(pc).map(str::to_owned).or(host.function);
        frames.push(host);
        frames
    }

    /// The frames of a stopped hart, innermost first. Never empty.
    ///
    /// `read` gives the eight bytes at an address, or `None`. Without call-frame information the
    /// trace has at most one caller, guessed from `ra`.
    pub(crate) fn backtrace(
        &self,
        pc: u64,
        regs: &[u64; 32],
        read: impl FnMut(u64) -> Option<u64>,
    ) -> Vec<Location> {
        let mut frames = self.frames(pc);
        for pc in self.return_addresses(pc, regs, read) {
            // What follows a call may belong to another line, or to another function.
            let call = self.frames(pc - 1);
            frames.extend(call.into_iter().map(|frame| Location { pc, ..frame }));
        }
        frames
    }

    fn is_code(&self, pc: u64) -> bool {
        self.code.iter().any(|range| range.contains(&pc))
    }

    fn debug_frames(&self, pc: u64) -> Vec<Location> {
        // Functions that the linker dropped keep their debug information, at address zero.
        let lines = self.lines.as_ref().filter(|_| self.is_code(pc));
        let Some(Ok(mut found)) = lines.map(|lines| lines.find_frames(pc).skip_all_loads()) else {
            return Vec::new();
        };
        let frames = std::iter::from_fn(|| found.next().ok()?).map(|frame| {
            let name = frame
                .function
                .as_ref()
                .and_then(|name| name.demangle().ok());
            let location = frame.location.as_ref();
            Location {
                pc,
                function: name.as_deref().map(printable),
                file: location.and_then(|location| location.file).map(printable),
                line: location.and_then(|location| location.line),
                inlined: true,
            }
        });
        frames.collect()
    }
}

/// The bytes of a section. One that is absent or compressed reads as empty.
fn section(elf: &Elf<'_>, name: &str) -> Reader {
    let data = elf
        .section_by_name(name)
        .and_then(|section| section.compressed_data().ok());
    let plain = data.filter(|data| data.format == object::CompressionFormat::None);
    Reader::new(
        plain.map_or(&[][..], |data| data.data).into(),
        gimli::LittleEndian,
    )
}

pub(crate) fn printable(text: &str) -> String {
    dpa_abi::text::escaped(text).to_string()
}
