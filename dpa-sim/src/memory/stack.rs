//! A stack can be accessed only as far down as its thread has reached in the current activation.

use super::{Kind, LINE, LineId, Memory};

impl Memory {
    /// Follows the stack pointer from `reached` down to `sp`. The lines in between are unwritten,
    /// and hold garbage unless the card `keeps` what was there.
    pub(crate) fn grow_stack(&mut self, reached: u64, sp: u64, keeps: bool) {
        for number in sp / LINE..reached / LINE {
            let id = self.touch(number * LINE).expect("the stack is mapped");
            let line = &mut self.lines[id.index()];
            line.kind = Kind::Private;
            if !keeps {
                line.forget(self.garbage);
            }
        }
    }

    /// Ends the frames from `reached` up to `top`.
    pub(crate) fn release_stack(&mut self, reached: u64, top: u64) {
        for number in reached / LINE..top / LINE {
            let id = self.find(number * LINE);
            debug_assert_ne!(id, LineId::ABSENT);
            let line = self.line_mut(id);
            (line.kind, line.defined) = (Kind::IdleStack, 0);
        }
    }
}
