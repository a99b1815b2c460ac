//! Source locations for addresses, from the image's debug information.

use std::convert::Infallible;
use std::fmt;

use addr2line::Context;
use addr2line::gimli::{Dwarf, EndianSlice, LittleEndian};
use serde::Serialize;

use crate::{Image, Symbol, text};

/// Finds the source of an address. It caches what it reads, so keep one for many look-ups.
pub struct SourceMap<'a> {
    image: &'a Image,
    /// `None` if the debug information is unreadable, which leaves the symbols.
    dwarf: Option<Context<EndianSlice<'a, LittleEndian>>>,
}

/// A place in one function, which may have been inlined into the next.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SourceFrame {
    /// The function, as the source spells it.
    pub function: Option<String>,
    /// The source file.
    pub file: Option<String>,
    /// The line, from 1.
    pub line: Option<u32>,
}

impl Image {
    /// Prepares to look up source locations.
    pub fn source_map(&self) -> SourceMap<'_> {
        let Ok(dwarf) = Dwarf::load(|id| {
            let data = self.section_data(id.name());
            Ok::<_, Infallible>(EndianSlice::new(data, LittleEndian))
        });
        SourceMap {
            image: self,
            dwarf: Context::from_dwarf(dwarf).ok(),
        }
    }
}

impl SourceMap<'_> {
    /// The functions running at `address`, innermost first. Without debug information there is one
    /// frame, named by the symbol table; outside any function there is none.
    pub fn locate(&self, address: u64) -> Vec<SourceFrame> {
        // The linker leaves the debug information of discarded functions at address 0.
        if self.image.loaded_bytes(address, 1).is_none() {
            return Vec::new();
        }
        let mut frames = self.inlined_frames(address).unwrap_or_default();
        let symbol = || self.image.function_at(address).map(Symbol::demangled);
        match frames.last_mut() {
            Some(outermost) => outermost.function = outermost.function.take().or_else(symbol),
            None => frames.extend(symbol().map(|name| SourceFrame {
                function: Some(name),
                file: None,
                line: None,
            })),
        }
        frames
    }

    fn inlined_frames(&self, address: u64) -> Option<Vec<SourceFrame>> {
        let mut found = self
            .dwarf
            .as_ref()?
            .find_frames(address)
            .skip_all_loads()
            .ok()?;
        let mut frames = Vec::new();
        while let Some(frame) = found.next().ok()? {
            let name = frame
                .function
                .as_ref()
                .and_then(|function| function.raw_name().ok());
            let location = frame.location.as_ref();
            frames.push(SourceFrame {
                function: name.map(|name| text::demangled(&name)),
                file: location
                    .and_then(|location| location.file)
                    .map(text::printable),
                line: location.and_then(|location| location.line),
            });
        }
        Some(frames)
    }
}

impl fmt::Debug for SourceMap<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SourceMap")
            .field("image", self.image)
            .finish_non_exhaustive()
    }
}

/// `function at file:line`, with as much as is known.
impl fmt::Display for SourceFrame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.function.as_deref().unwrap_or("??"))?;
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(f, " at {file}:{line}"),
            (Some(file), None) => write!(f, " at {file}"),
            (None, _) => Ok(()),
        }
    }
}
