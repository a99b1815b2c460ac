//! Constant bytes that the NIC can read.

use core::ops::Range;

use dpa_abi::descriptor;
use dpa_abi::manifest::{Kind, Need};
use dpa_abi::wqe::Data;

use super::Part;
use crate::entry::slot::{Shared, Slot};

/// Bytes that the host put into the heap under a key, so that any number of frames can
/// [include](super::SendQueue::gather) them without a copy. They never change.
#[repr(transparent)]
pub struct Payload(descriptor::KeyedSlice);

impl Payload {
    /// All the payload's bytes.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the host filled them, never changes them, and keeps them as long as the thread.
        unsafe { core::slice::from_raw_parts(self.0.address as *const u8, self.0.len as usize) }
    }

    #[inline]
    pub(crate) fn rdma_key(&self) -> dpa_abi::MemoryKey {
        self.0.rdma_key
    }

    /// A range of the bytes as a piece of a frame; `None` if `range` goes past the end.
    #[inline]
    pub fn part(&self, range: Range<usize>) -> Option<Part<'_>> {
        let bytes = self.bytes().get(range)?;
        let len = u32::try_from(bytes.len()).ok()?;
        Some(Part::constant(
            bytes,
            Data {
                len,
                key: self.0.key,
                address: bytes.as_ptr() as u64,
            },
        ))
    }
}

impl Slot for Payload {
    const NEED: Need = Need::of(Kind::PAYLOAD);
}

impl Shared for Payload {
    type Slot = Self;

    #[inline(always)]
    fn lend(slot: &Self) -> &Self {
        slot
    }
}
