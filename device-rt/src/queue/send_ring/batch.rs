//! Sending received frames in place, by WQEs that are mostly written beforehand.

use dpa_abi::MemoryKey;
use dpa_abi::wqe::{Data, Ethernet, Opcode};

use super::{Block, SendRing};

impl SendRing {
    /// Prepares every block for batches of frames under `key`, before anything is sent.
    pub(crate) fn allow_batches(&mut self, key: MemoryKey) {
        (self.batch_key, self.reshaped_until) = (Some(key), 1);
        self.restore(0..self.depth);
    }

    /// The most frames that one [`Batch`] can take: it stops at the ring's end and at a
    /// [multiple of 256](crate::queue::RUN_MASK).
    #[inline(always)]
    pub(crate) fn batch_limit(&self) -> usize {
        self.room()
            .min((!self.produced & self.run_mask) as usize + 1)
    }

    /// Lends `fill` a batch of up to [`batch_limit`](Self::batch_limit) frames. Returns whether it took any.
    #[inline(always)]
    pub(crate) fn batch(&mut self, fill: impl FnOnce(&mut Batch)) -> bool {
        let cursor = Cursor::new(self);
        let first = cursor.block;
        let mut batch = Batch {
            cursor,
            offloaded: false,
        };
        fill(&mut batch);
        let end = batch.cursor.block;
        if end != first {
            self.produced += ((end.addr() - first.addr()) / size_of::<Block>()) as u64;
            self.last = end.wrapping_sub(1);
            if batch.offloaded {
                (self.irregular_until, self.reshaped_until) = (self.produced, self.produced);
            }
        }
        end != first
    }

    /// Follows a batch of another queue's frames, whose `loan` ends when the last has been sent.
    ///
    /// # Safety
    ///
    /// The batch took a frame, and `loan` is a mark from this thread's receive queues.
    #[inline(always)]
    pub(crate) unsafe fn end_foreign_batch(&mut self, loan: *mut bool) {
        // SAFETY: there is a note for each block, and only this thread reaches them.
        unsafe { (*self.note(self.last)).loan = loan };
        self.irregular_until = self.produced;
    }
}

/// Steps through blocks whose control segments lack only their index.
pub(super) struct Cursor {
    block: *mut Block,
    /// The next WQE's first four bytes: its index and its opcode.
    start: usize,
}

impl Cursor {
    /// At the next WQE of `ring`.
    #[inline(always)]
    pub(super) fn new(ring: &SendRing) -> Self {
        let start = (ring.produced << 48).swap_bytes() << 8 | u64::from(Opcode::SEND.0) << 24;
        Self {
            block: ring.block(ring.produced),
            start: start as usize,
        }
    }

    /// Gives the next block its index.
    ///
    /// # Safety
    ///
    /// It is within the [`batch_limit`](SendRing::batch_limit) that held at the cursor's start.
    #[inline(always)]
    pub(super) unsafe fn step(&mut self) -> &mut Block {
        let block = self.block;
        // SAFETY: the block is free.
        unsafe { block.cast::<u32>().write(self.start as u32) };
        // The index's low byte carries only where the batch must end.
        (self.block, self.start) = (block.wrapping_add(1), self.start + (1 << 16));
        // SAFETY: as above.
        unsafe { &mut *block }
    }
}

/// A run of one-block WQEs that differ only in index, length and address.
pub(crate) struct Batch {
    cursor: Cursor,
    offloaded: bool,
}

impl Batch {
    /// # Safety
    ///
    /// Batches are [allowed](SendRing::allow_batches), under the memory's key unless that is given.
    /// This one is not full, `len` is not 0, and the memory stays as it is until it has been sent.
    #[inline(always)]
    pub(crate) unsafe fn push(
        &mut self,
        address: u64,
        len: u32,
        key: Option<MemoryKey>,
        checksums: u8,
    ) {
        // SAFETY: the batch is not full.
        let [_, ethernet, data, _] = unsafe { self.cursor.step() };
        if checksums != 0 {
            *ethernet = Ethernet {
                checksums,
                ..Ethernet::default()
            }
            .encode();
            self.offloaded = true;
        }
        match key {
            Some(key) => data.0[0] = Data { len, key, address }.encode().0[0],
            // SAFETY: the length is the segment's first word. The key after it is already there.
            None => unsafe { core::ptr::from_mut(data).cast::<u32>().write(len.to_be()) },
        }
        data.0[1] = address.to_be();
    }
}
