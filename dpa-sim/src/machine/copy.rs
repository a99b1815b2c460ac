//! The host's copies to and from a process's heap.

use super::Machine;
use crate::clock;
use crate::finding::Code;
use crate::ids::ProcessId;
use crate::memory::{self, Piece, pieces};
use crate::refusal::Result;

/// The virtual time that a read of the heap takes. If it took none, a host that polls the heap
/// would wait for ever.
const READ_TIME: u64 = 5 * clock::MICROSECOND;

impl Machine {
    /// Checks that the host may copy to or from these bytes.
    fn check_copy(&mut self, process: ProcessId, address: u64, len: usize) -> Result {
        let memory = &self.board.memories[process];
        if memory.is_dead {
            let message = "no response from device: the host copies heap memory of a dead process";
            Err(self
                .board
                .refuse(Code::DeadProcessCopy, message.to_owned())
                .warning())
        } else if !memory::HEAP.contains(&address) || !memory.holds(address, len as u64) {
            let place = memory.describe(address);
            let message = format!(
                "the host copies {len} bytes at {address:#x}, which is {place}; they must lie in one heap block"
            );
            Err(self.board.refuse(Code::BadHandle, message))
        } else {
            Ok(())
        }
    }

    pub(crate) fn copy_to_heap(
        &mut self,
        process: ProcessId,
        address: u64,
        bytes: &[u8],
    ) -> Result {
        self.check_copy(process, address, bytes.len())?;
        self.write_heap(process, address, bytes);
        let range = address..address + bytes.len() as u64;
        self.board.host_writes(process, range.clone());
        self.pipeline().audit(process, range);
        Ok(())
    }

    fn write_heap(&mut self, process: ProcessId, address: u64, bytes: &[u8]) {
        for piece in pieces(address, bytes.len()) {
            self.run_between_lines(piece);
            let memory = &mut self.board.memories[process];
            if let Ok(Some(store)) = memory.write(piece.address, &bytes[piece.in_buffer()]) {
                self.kernel().note_missed_store(process, store);
            }
        }
    }

    pub(crate) fn copy_from_heap(
        &mut self,
        process: ProcessId,
        address: u64,
        len: usize,
    ) -> Result<Vec<u8>> {
        self.check_copy(process, address, len)?;
        let len = len.saturating_sub(self.board.config.has(crate::Defect::ShortCopy).into());
        let mut bytes = vec![0; len];
        self.kernel().drain_sleepers();
        for piece in pieces(address, len) {
            self.run_between_lines(piece);
            let memory = &self.board.memories[process];
            if self.board.allowances.has(Code::UnpublishedStore)
                && let Some(store) = memory.unpublished_in(piece.address, piece.in_line().len())
            {
                self.kernel().drain_stores(store.site.thread);
            }
            let memory = &mut self.board.memories[process];
            let observed = memory
                .read(piece.address, &mut bytes[piece.in_buffer()])
                .unwrap_or_default();
            if let Some(store) = observed.unpublished {
                self.kernel().note_missed_store(process, store);
            }
        }
        self.run_until(READ_TIME, |_| false);
        Ok(bytes)
    }

    /// A copy is not guaranteed to be atomic, so on harsh hardware busy threads run between its
    /// cache lines.
    fn run_between_lines(&mut self, next: Piece) {
        if self.board.jitter.is_some()
            && next.in_buffer().start > 0
            && !self.rtos.scheduler.is_idle()
        {
            let time = self.board.rng.below(READ_TIME);
            self.run_until(time, |_| false);
        }
    }

    pub(crate) fn fill_heap(
        &mut self,
        process: ProcessId,
        address: u64,
        len: usize,
        byte: u8,
    ) -> Result {
        const CHUNK: usize = 4096;
        self.check_copy(process, address, len)?;
        self.board
            .host_writes(process, address..address + len as u64);
        if !self.board.memories[process].fill_untouched(address, len as u64, byte) {
            for done in (0..len).step_by(CHUNK) {
                self.write_heap(
                    process,
                    address + done as u64,
                    &[byte; CHUNK][..CHUNK.min(len - done)],
                );
            }
        }
        self.pipeline()
            .audit(process, address..address + len as u64);
        Ok(())
    }
}
