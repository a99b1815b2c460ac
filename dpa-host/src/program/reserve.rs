//! The start of the heap, kept for a thread that fits nowhere else.
//!
//! libflexio aligns a block to its size, rounded up to a power of two. So one of over half the heap
//! must come before every other, even those of the first call.

use std::sync::Mutex;

use dpa_image::manifest::Manifest;

use crate::{HeapBuffer, Process, Result, lock};

const HALF_THE_HEAP: usize = 512 << 20;

#[derive(Default)]
pub(super) struct Reserve(Mutex<Option<HeapBuffer<u8>>>);

impl Reserve {
    /// Takes room for the largest handler, if that needs it. If there is none, the error comes only
    /// when that handler is started.
    pub(super) fn make(&self, process: &Process, manifest: &Manifest) {
        let largest = manifest.handlers.iter().map(|entry| entry.size).max();
        *lock(&self.0) = largest
            .filter(|&size| size > HALF_THE_HEAP)
            .and_then(|size| HeapBuffer::uninitialised(process, size).ok());
    }

    /// A thread's block of at least `size` bytes, all zeros.
    pub(super) fn block(&self, process: &Process, size: usize) -> Result<HeapBuffer<u8>> {
        let reserved = lock(&self.0).take_if(|_| size > HALF_THE_HEAP);
        reserved.map_or_else(|| HeapBuffer::zeroed(process, size), HeapBuffer::cleared)
    }
}
