//! Memory of the host program that the card may reach.

use std::ptr::NonNull;

/// Bytes of the host. Every access is a copy, since the host program may change them at any time.
#[derive(Debug)]
pub(crate) enum HostMemory {
    Registered(Registered),
    /// The library's own.
    Owned(Box<[u8]>),
}

#[derive(Debug)]
pub(crate) struct Registered {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: whoever registers memory allows the card to reach it at any time, as from any thread.
unsafe impl Send for Registered {}

impl Registered {
    fn at(&self, offset: usize, len: usize) -> *mut u8 {
        assert!(
            offset <= self.len && len <= self.len - offset,
            "access outside a region"
        );
        self.start.as_ptr().wrapping_add(offset)
    }
}

impl HostMemory {
    /// # Safety
    /// The bytes must stay valid while the result lives: for reads, and for writes if it is written.
    pub(crate) unsafe fn registered(start: NonNull<u8>, len: usize) -> Self {
        Self::Registered(Registered { start, len })
    }

    pub(crate) fn read(&self, offset: usize, out: &mut [u8]) {
        match self {
            // SAFETY: `at` keeps the range in the region, which is valid and is none of our buffers.
            Self::Registered(region) => unsafe {
                region
                    .at(offset, out.len())
                    .copy_to_nonoverlapping(out.as_mut_ptr(), out.len());
            },
            Self::Owned(bytes) => out.copy_from_slice(&bytes[offset..offset + out.len()]),
        }
    }

    pub(crate) fn write(&mut self, offset: usize, bytes: &[u8]) {
        match self {
            // SAFETY: as for a read; and only a region registered for writing gets here.
            Self::Registered(region) => unsafe {
                region
                    .at(offset, bytes.len())
                    .copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            },
            Self::Owned(own) => own[offset..offset + bytes.len()].copy_from_slice(bytes),
        }
    }
}
