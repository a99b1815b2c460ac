//! Sending received frames in place, by WQEs that are mostly written beforehand.

use dpa_abi::MemoryKey;
use dpa_abi::wqe::{Data, Ethernet, Opcode};

use super::{Block, SendRing};

impl SendRing {
    /// Writes the constant words of every block, for batches of frames under `key`. It must come
    /// before the first send.
    pub(crate) fn allow_batches(&mut self, key: MemoryKey) {
        (self.batch_key, self.rewrite_until) = (Some(key), 1);
        self.restore(0..self.depth);
    }

    /// The most frames that one [`Batch`] can take: it stops at the ring's end and at a
    /// [multiple of 256](crate::queue::RUN_MASK).
    #[inline(always)]
    pub(crate) fn batch_limit(&self) -> usize {
        self.room()
            .min((!self.produced & self.run_mask) as usize + 1)
    }

    /// Lends `fill` a batch with room for [`batch_limit`](Self::batch_limit) frames. Returns
    /// whether `fill` added any.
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
                (self.restore_until, self.rewrite_until) = (self.produced, self.produced);
            }
        }
        end != first
    }

    /// Ends a batch of another port's frames. `lent_flag` is cleared when its last WQE completes.
    ///
    /// # Safety
    ///
    /// The batch has at least one frame, and `lent_flag` belongs to one of this thread's receive
    /// rings.
    #[inline(always)]
    pub(crate) unsafe fn end_forwarded_batch(&mut self, lent_flag: *mut bool) {
        // SAFETY: there is a `WqeInfo` for each block, and only this thread reaches them.
        unsafe { (*self.info(self.last)).lent_flag = lent_flag };
        self.restore_until = self.produced;
    }
}

/// Steps through blocks whose control segments lack only their index.
pub(super) struct Cursor {
    block: *mut Block,
    /// The next WQE's first four bytes: its index and its opcode.
    first_word: usize,
}

impl Cursor {
    /// At the next WQE of `ring`.
    #[inline(always)]
    pub(super) fn new(ring: &SendRing) -> Self {
        let first_word = (ring.produced << 48).swap_bytes() << 8 | u64::from(Opcode::SEND.0) << 24;
        Self {
            block: ring.block(ring.produced),
            first_word: first_word as usize,
        }
    }

    /// Writes the next block's index and opcode, and returns the block.
    ///
    /// # Safety
    ///
    /// That block is within the [`batch_limit`](SendRing::batch_limit) of when the cursor was made.
    #[inline(always)]
    pub(super) unsafe fn step(&mut self) -> &mut Block {
        let block = self.block;
        // SAFETY: the block is free.
        unsafe { block.cast::<u32>().write(self.first_word as u32) };
        // This increments the index's low byte. A batch ends before that byte would carry.
        (self.block, self.first_word) = (block.wrapping_add(1), self.first_word + (1 << 16));
        // SAFETY: as above.
        unsafe { &mut *block }
    }
}

/// A run of one-block WQEs that differ only in index, length and address.
pub(crate) struct Batch {
    cursor: Cursor,
    /// Whether any WQE asks for checksums, so that its Ethernet segment must be restored.
    offloaded: bool,
}

impl Batch {
    /// Adds a WQE that sends `len` bytes at `address`.
    ///
    /// # Safety
    ///
    /// [`allow_batches`](SendRing::allow_batches) has been called. `key` covers the memory or, if
    /// it is `None`, the key given there does. The batch is not full, `len` is not 0, and the
    /// memory stays as it is until it has been sent.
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
