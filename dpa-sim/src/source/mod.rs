//! Source locations and backtraces for findings and profiles.
//!
//! Names and lines come from [`dpa_image::symbolize`]. This module adds the walk up the stack.

mod segments;
#[cfg(test)]
mod tests;
mod unwind;

use dpa_image::symbolize::Symbolizer;

pub(crate) use segments::same_program;
use unwind::Unwinder;

use crate::finding::Location;

/// The symbols and debug information of one program.
pub(crate) struct Source {
    symbolizer: Symbolizer,
    unwinder: Unwinder,
}

impl Source {
    /// Reads an image. If it is not a little-endian ELF64, locations will have only their address.
    pub(crate) fn new(elf: &[u8]) -> Self {
        Self {
            symbolizer: Symbolizer::new(elf),
            unwinder: Unwinder::new(elf),
        }
    }

    /// The functions at `pc`: those inlined, innermost first, then the one that they were inlined
    /// into. Never empty.
    pub(crate) fn frames(&self, pc: u64) -> Vec<Location> {
        let found = self.symbolizer.locate(pc);
        let Some(outermost) = found.len().checked_sub(1) else {
            return vec![Location {
                pc,
                function: None,
                file: None,
                line: None,
                inlined: false,
            }];
        };
        let frames = found
            .into_iter()
            .enumerate()
            .map(|(depth, frame)| Location {
                pc,
                function: frame.function,
                file: frame.file,
                line: frame.line,
                inlined: depth < outermost,
            });
        frames.collect()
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
            // The instruction after a call may belong to another line, or to another function.
            let call = self.frames(pc - 1);
            frames.extend(call.into_iter().map(|frame| Location { pc, ..frame }));
        }
        frames
    }
}
