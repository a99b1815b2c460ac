//! Source locations for addresses, from the image's debug information.

use std::fmt;

use serde::Serialize;

use crate::Image;
use crate::symbolize::Symbolizer;

/// Finds the source of an address. It caches what it reads, so keep one for many look-ups.
pub struct SourceMap<'a> {
    image: &'a Image,
    symbolizer: Symbolizer,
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
        SourceMap {
            image: self,
            symbolizer: Symbolizer::new(self.bytes()),
        }
    }
}

impl SourceMap<'_> {
    /// The functions running at `address`, innermost first. Without debug information there is one
    /// frame, named by the symbol table; outside any function there is none.
    pub fn locate(&self, address: u64) -> Vec<SourceFrame> {
        self.symbolizer.locate(address)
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
