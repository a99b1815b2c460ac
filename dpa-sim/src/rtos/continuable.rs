//! Continuable handlers, which can yield and keep their stack. A wrapper in the image does the
//! yielding, and libflexio only allocates memory for it.

use std::ops::Range;

use super::{Function, Kernel, ProcessId, ThreadId, ThreadSpec};
use crate::memory::Memory;
use crate::refusal::Result;

const STACK_SIZE: usize = 8192;
const YIELD_AREA_SIZE: usize = 512;

/// The heap blocks of a continuable handler.
#[derive(Clone, Copy)]
pub(super) struct Continuation {
    stack: u64,
    pub(super) yield_area: u64,
    /// The wrapper's argument: the top of the stack, the handler, and the handler's argument.
    start: u64,
}

impl Continuation {
    pub(super) fn stack(self) -> Range<u64> {
        self.stack..self.stack + STACK_SIZE as u64
    }

    pub(super) fn set_argument(self, memory: &mut Memory, argument: u64) {
        memory
            .write(self.start + 16, &argument.to_le_bytes())
            .expect("the block lasts as long as the thread");
    }

    pub(super) fn free(self, memory: &mut Memory) {
        for block in [self.stack, self.yield_area, self.start] {
            memory.free(block);
        }
    }
}

impl Kernel<'_> {
    pub(crate) fn create_continuable(
        &mut self,
        process: ProcessId,
        handler: ThreadSpec,
        wrapper: &Function,
    ) -> Result<ThreadId> {
        let [stack, yield_area, start] =
            self.allocate_zeroed(process, [STACK_SIZE, YIELD_AREA_SIZE, 24])?;
        let words = [stack + STACK_SIZE as u64, handler.entry, handler.argument];
        self.initialise(process, start, words.map(u64::to_le_bytes).as_flattened());
        let continuation = Continuation {
            stack,
            yield_area,
            start,
        };
        let spec = ThreadSpec {
            entry: wrapper.address,
            argument: start,
            continuation: Some(continuation),
            ..handler
        };
        self.create_thread(process, spec)
            .inspect_err(|_| continuation.free(&mut self.board.memories[process]))
    }
}
