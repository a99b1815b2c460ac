//! Finds the debug information for a process, whose own image is usually stripped.

use super::Rtos;
use crate::finding::Location;
use crate::ids::{ProcessId, ThreadId};
use crate::memory::Memory;
use crate::source::{Source, same_program};

impl Rtos {
    pub(crate) fn backtrace(&self, thread: ThreadId, pc: u64, memory: &Memory) -> Vec<Location> {
        let thread = &self.threads[thread];
        self.source(thread.process)
            .backtrace(pc, &thread.hart.regs, |address| memory.peek_u64(address))
    }

    pub(crate) fn source(&self, process: ProcessId) -> &Source {
        let source = &self.processes[process].source;
        source.get_or_init(|| Source::new(self.unstripped_image(process)))
    }

    /// A process's image as it was before stripping, if the host program has supplied that;
    /// otherwise as it was loaded.
    pub(crate) fn unstripped_image(&self, process: ProcessId) -> &[u8] {
        let image = &self.processes[process].app.elf;
        let mut known = self.debug_images.iter();
        known.find(|elf| same_program(elf, image)).unwrap_or(image)
    }

    pub(crate) fn add_debug_image(&mut self, elf: &[u8]) {
        if !self.debug_images.iter().any(|known| known == elf) {
            self.debug_images.push(elf.to_vec());
            self.processes
                .values_mut()
                .for_each(|process| drop(process.source.take()));
        }
    }
}
