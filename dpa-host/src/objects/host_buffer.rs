//! Host memory that the device can reach.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering};

use dpa_abi::{MemoryKey, Plain, descriptor};
use flexio_sys::{IBV_ACCESS_LOCAL_WRITE, ibv_mr};
use memmap2::MmapMut;
use zerocopy::IntoBytes;

use super::heap::{byte_range, line_rounded};
use super::route::RawRoute;
use super::{Handle, Memory, owned};
use crate::error::require;
use crate::{Error, Process, Result, Route};

const LINE: usize = 64;
const WORD: usize = size_of::<u64>();

/// Elements in this program's memory that a handler reaches as a `&HostSlice<T>`.
///
/// The device may change them at any time, so they are copied in and out. Each aligned eight bytes
/// move as one, and calls take effect in order. Clones share the memory.
pub struct HostBuffer<T> {
    inner: Arc<Registration>,
    len: usize,
    process: Process,
    elements: PhantomData<T>,
}

pub(crate) struct Registration {
    /// The first region is on the process's device, for windows. The last, which may be the same, is
    /// for RDMA.
    regions: Vec<(Handle<ibv_mr>, Arc<RawRoute>)>,
    memory: CacheLines,
}

/// A key with which another function may read a buffer.
pub(crate) struct Alias {
    _region: Handle<ibv_mr>,
    _route: Arc<RawRoute>,
    _buffer: Arc<Registration>,
}

impl Drop for Registration {
    fn drop(&mut self) {
        for (region, _) in &mut self.regions {
            // SAFETY: the handle is dropped next.
            if !unsafe { region.close() } {
                // The device may still write here, so the memory must never be used again.
                std::mem::forget(self.memory.free.take());
            }
        }
    }
}

/// Whole cache lines that nothing else in this program reaches.
struct CacheLines {
    words: NonNull<[AtomicU64]>,
    free: Option<Box<dyn FnOnce() + Send>>,
}

// SAFETY: the words are atomics, and `free` is reached only in `drop`.
unsafe impl Send for CacheLines {}
// SAFETY: as for `Send`.
unsafe impl Sync for CacheLines {}

impl CacheLines {
    /// The bytes of `owner`, which is dropped with the result.
    fn of<M: AsMut<[u8]> + Send + 'static>(owner: M) -> Result<Self> {
        // The owner must stay where it is, untouched, for as long as its bytes are borrowed.
        let owner = AtomicPtr::new(Box::into_raw(Box::new(owner)));
        // SAFETY: the box is this function's alone, and is not used again until `free`.
        let bytes = NonNull::from(unsafe { &mut *owner.load(Ordering::Relaxed) }.as_mut());
        // SAFETY: this is the box's one release, and its bytes are no longer in use.
        let free = move || drop(unsafe { Box::from_raw(owner.into_inner()) });
        let (address, size) = (bytes.addr().get(), bytes.len());
        let lines = Self {
            words: NonNull::slice_from_raw_parts(bytes.cast(), size / WORD),
            free: Some(Box::new(free)),
        };
        require!(
            size != 0 && address.is_multiple_of(LINE) && size.is_multiple_of(LINE),
            "a window needs whole 64-byte lines, but this memory is {size} bytes at {address:#x}"
        );
        Ok(lines)
    }
}

impl Drop for CacheLines {
    fn drop(&mut self) {
        if let Some(free) = self.free.take() {
            free();
        }
    }
}

impl<T: Plain> HostBuffer<T> {
    /// Allocates `len` elements of all zeros, and registers them with the process's device.
    pub fn zeroed(process: &Process, len: usize) -> Result<Self> {
        Self::with_access(&Route::home(process), len, IBV_ACCESS_LOCAL_WRITE)
    }

    /// Memory that the queues of `route` reach with `access`, and windows too.
    pub(crate) fn with_access(route: &Route, len: usize, access: i32) -> Result<Self> {
        let size = line_rounded::<T>(len)?;
        // Fresh pages are zeros already, and take no memory until they are touched or pinned.
        let pages = MmapMut::map_anon(size).map_err(|_| Error::OutOfHostMemory { size })?;
        Self::register(route, CacheLines::of(pages)?, len, access)
    }

    /// Allocates a copy of `values`.
    pub fn from_slice(process: &Process, values: &[T]) -> Result<Self> {
        let buffer = Self::zeroed(process, values.len())?;
        buffer.write(0, values)?;
        Ok(buffer)
    }

    /// Registers the caller's own memory, such as a mapping of huge pages, and drops it when the
    /// last user has gone. Its address and length must be multiples of 64.
    pub fn from_memory<M: AsMut<[u8]> + Send + 'static>(
        process: &Process,
        owner: M,
    ) -> Result<Self> {
        let memory = CacheLines::of(owner)?;
        let len = memory.words.len() * WORD / size_of::<T>().max(1);
        Self::register(&Route::home(process), memory, len, IBV_ACCESS_LOCAL_WRITE)
    }

    /// Lets the queues of `route` send from this buffer.
    pub(crate) fn alias_on(&self, route: &Route) -> Result<(MemoryKey, Memory)> {
        let words = self.inner.memory.words;
        let (start, size) = (words.as_ptr().cast(), words.len() * WORD);
        // SAFETY: the alias keeps the memory and the protection domain, and allows only reads.
        let region = unsafe {
            owned!(
                self.process.calls(),
                ibv_reg_mr(route.protection_domain(), start, size, 0),
                ibv_dereg_mr
            )
        }?;
        // SAFETY: the region is live, and its keys never change.
        let key = MemoryKey(unsafe { (*region.as_ptr()).lkey });
        let alias = Alias {
            _region: region,
            _route: route.raw(),
            _buffer: self.inner.clone(),
        };
        Ok((key, Memory::Alias(Arc::new(alias))))
    }

    fn register(route: &Route, memory: CacheLines, len: usize, access: i32) -> Result<Self> {
        let (start, size) = (memory.words.as_ptr().cast(), memory.words.len() * WORD);
        let (process, home) = (route.process(), Route::home(route.process()));
        let for_windows = (!route.is_on_own_device()).then_some((&home, IBV_ACCESS_LOCAL_WRITE));
        let mut inner = Registration {
            regions: Vec::new(),
            memory,
        };
        for (route, access) in for_windows.into_iter().chain([(route, access)]) {
            // SAFETY: the memory outlives the registration, and may change under its atomics.
            let region = unsafe {
                owned!(
                    process.calls(),
                    ibv_reg_mr(route.protection_domain(), start, size, access),
                    ibv_dereg_mr
                )
            }?;
            inner.regions.push((region, route.raw()));
        }
        Ok(Self {
            inner: Arc::new(inner),
            len,
            process: process.clone(),
            elements: PhantomData,
        })
    }

    /// The element at `index`.
    pub fn get(&self, index: usize) -> Result<T> {
        let mut value = [T::new_zeroed()];
        self.read(index, &mut value)?;
        Ok(value[0])
    }

    /// Replaces the element at `index`.
    pub fn set(&self, index: usize, value: T) -> Result<()> {
        self.write(index, &[value])
    }

    /// Fills `values` from the elements at `start` and after.
    pub fn read(&self, start: usize, values: &mut [T]) -> Result<()> {
        let range = byte_range::<T>(start, values.len(), self.len)?;
        let bytes = values.as_mut_bytes();
        for (word, within, outside) in self.words_of(range) {
            bytes[outside].copy_from_slice(&word.load(Ordering::Acquire).to_ne_bytes()[within]);
        }
        Ok(())
    }

    /// Replaces the elements at `start` and after with `values`.
    pub fn write(&self, start: usize, values: &[T]) -> Result<()> {
        let range = byte_range::<T>(start, values.len(), self.len)?;
        for (word, within, outside) in self.words_of(range) {
            word.update(Ordering::Release, Ordering::Relaxed, |old| {
                let mut bytes = old.to_ne_bytes();
                bytes[within.clone()].copy_from_slice(&values.as_bytes()[outside.clone()]);
                u64::from_ne_bytes(bytes)
            });
        }
        self.process.writers().note_this_thread();
        Ok(())
    }

    /// A copy of all the elements.
    pub fn to_vec(&self) -> Vec<T> {
        let mut values = vec![T::new_zeroed(); self.len];
        self.read(0, &mut values)
            .expect("the whole buffer is in range");
        values
    }
}

impl<T> HostBuffer<T> {
    /// For each word that the byte `range` touches: the word, its bytes that are in the range, and
    /// their offsets from the range's start.
    fn words_of(
        &self,
        range: Range<usize>,
    ) -> impl Iterator<Item = (&AtomicU64, Range<usize>, Range<usize>)> {
        // SAFETY: registration found the memory aligned, and it lives as long as `inner`.
        let words = unsafe { self.inner.memory.words.as_ref() };
        (range.start / WORD..range.end.div_ceil(WORD)).map(move |index| {
            let (from, to) = (
                range.start.max(index * WORD),
                range.end.min((index + 1) * WORD),
            );
            (
                &words[index],
                from - index * WORD..to - index * WORD,
                from - range.start..to - range.start,
            )
        })
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The address by which windows and WQEs name the first element.
    pub fn address(&self) -> u64 {
        self.inner.memory.words.addr().get() as u64
    }

    /// The key for windows and WQEs.
    pub fn key(&self) -> MemoryKey {
        // SAFETY: the region is live, and its key never changes.
        MemoryKey(unsafe { (*self.as_ptr()).lkey })
    }

    /// The C object, for as long as this handle lives.
    pub fn as_ptr(&self) -> *mut ibv_mr {
        self.inner.regions[0].0.as_ptr()
    }

    /// The keys on the device of the queue pairs: for their own WQEs, and for their peers'.
    pub(crate) fn rdma_keys(&self) -> [MemoryKey; 2] {
        let region = self.inner.regions[self.inner.regions.len() - 1].0.as_ptr();
        // SAFETY: the region is live, and its keys never change.
        unsafe { [(*region).lkey, (*region).rkey] }.map(MemoryKey)
    }

    pub(crate) fn descriptor(&self) -> descriptor::KeyedSlice {
        descriptor::KeyedSlice {
            address: self.address(),
            len: self.len as u64,
            key: self.key(),
            rdma_key: self.rdma_keys()[0],
        }
    }

    pub(crate) fn process(&self) -> &Process {
        &self.process
    }

    /// Keeps the memory registered.
    pub(crate) fn keep(&self) -> Memory {
        Memory::Host(self.inner.clone())
    }
}

impl<T> Clone for HostBuffer<T> {
    fn clone(&self) -> Self {
        Self {
            inner: self.inner.clone(),
            len: self.len,
            process: self.process.clone(),
            elements: PhantomData,
        }
    }
}

impl<T> fmt::Debug for HostBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HostBuffer")
            .field("len", &self.len)
            .field("key", &self.key())
            .finish()
    }
}
