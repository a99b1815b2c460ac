//! The SDK's one symboliser: from an address to its function, file, line and inlined frames.
//!
//! [`SourceMap`](crate::SourceMap), the simulator and `dpacc` use it. It is not a stable interface.
//!
//! It reads the bytes of an ELF file, not an [`Image`](crate::Image), because the simulator must
//! not depend on what this crate accepts as an image. It serves reports of faults, so missing or
//! damaged debug information makes an answer poorer, and is never an error.

mod functions;

use std::convert::Infallible;
use std::ops::Range;

pub use gimli;
use object::{Object, ObjectSection, ObjectSegment};

use crate::{SourceFrame, text};
use functions::Functions;

type Elf<'a> = object::read::elf::ElfFile64<'a, object::LittleEndian>;

/// Generic functions in real programs have names of 1.5 KiB, and a profile needs the end of each.
const MAX_NAME_BYTES: usize = 4096;

/// A debug section. It owns a copy of the bytes, so it may outlive the file.
pub type Reader = gimli::EndianArcSlice<gimli::LittleEndian>;

/// The symbols and the debug information of one program.
#[derive(Default)]
pub struct Symbolizer {
    /// The addresses of the executable segments.
    code: Vec<Range<u64>>,
    functions: Functions,
    /// `None` if the debug information is unreadable, which leaves the symbols.
    lines: Option<addr2line::Context<Reader>>,
}

impl Symbolizer {
    /// Reads a file. If that is not a little-endian ELF64, no address will be found.
    pub fn new(elf: &[u8]) -> Self {
        let Ok(parsed) = Elf::parse(elf) else {
            return Self::default();
        };
        let code = parsed
            .segments()
            .filter(|segment| segment.permissions().executable())
            .map(|segment| segment.address()..segment.address().saturating_add(segment.size()));
        Self {
            code: code.collect(),
            functions: Functions::new(&parsed),
            lines: addr2line::Context::from_dwarf(dwarf(elf)).ok(),
        }
    }

    /// Whether `address` is in an executable segment.
    pub fn is_code(&self, address: u64) -> bool {
        self.code.iter().any(|range| range.contains(&address))
    }

    /// The address at which the function that holds `address` starts.
    pub fn function_start(&self, address: u64) -> Option<u64> {
        Some(self.functions.find(address)?.addresses.start)
    }

    /// The functions running at `address`, innermost first: all but the last are inlined. Their
    /// text is safe to print.
    pub fn locate(&self, address: u64) -> Vec<SourceFrame> {
        let mut frames = self.debug_frames(address);
        if let Some(symbol) = self.functions.find(address) {
            let mut outermost = frames.pop().unwrap_or(SourceFrame {
                function: None,
                file: None,
                line: None,
            });
            // A symbol has the function's whole path, where line tables alone have only its last
            // part. But a symbol may also end in a suffix from the compiler, such as `.101`.
            let name = demangled(&symbol.name);
            let has_suffix = |plain: &String| name.starts_with(&format!("{plain}."));
            outermost.function = outermost.function.filter(has_suffix).or(Some(name));
            frames.push(outermost);
        }
        frames
    }

    fn debug_frames(&self, address: u64) -> Vec<SourceFrame> {
        // The linker leaves the debug information of discarded functions at address 0.
        let lines = self.lines.as_ref().filter(|_| self.is_code(address));
        let Some(Ok(mut found)) = lines.map(|lines| lines.find_frames(address).skip_all_loads())
        else {
            return Vec::new();
        };
        let frames = std::iter::from_fn(|| found.next().ok()?).map(|frame| {
            let name = frame.function.as_ref().and_then(|it| it.raw_name().ok());
            let location = frame.location.as_ref();
            SourceFrame {
                function: name.as_deref().map(demangled),
                file: location.and_then(|it| it.file).map(text::printable),
                line: location.and_then(|it| it.line),
            }
        });
        frames.collect()
    }
}

fn demangled(name: &str) -> String {
    text::demangled_within(name, MAX_NAME_BYTES)
}

/// The DWARF sections of a file.
pub fn dwarf(elf: &[u8]) -> gimli::Dwarf<Reader> {
    let Ok(dwarf) = gimli::Dwarf::load(|id| Ok::<_, Infallible>(section(elf, id).1));
    dwarf
}

/// The address and the bytes of a section. One that is absent or compressed reads as empty.
pub fn section(elf: &[u8], id: gimli::SectionId) -> (u64, Reader) {
    let find = || {
        let elf = Elf::parse(elf).ok()?;
        let section = elf.section_by_name(id.name())?;
        let bytes = section.compressed_data().ok()?;
        (bytes.format == object::CompressionFormat::None).then(|| (section.address(), bytes.data))
    };
    let (address, bytes) = find().unwrap_or_default();
    (address, Reader::new(bytes.into(), gimli::LittleEndian))
}
