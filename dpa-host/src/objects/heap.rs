//! The device's heap, and keys over it.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use dpa_abi::{DeviceAddress, MemoryKey, Plain};
use flexio_sys::{
    FLEXIO_MEMTYPE_DPA, FLEXIO_MEMTYPE_HOST, IBV_ACCESS_LOCAL_WRITE, Padded, flexio_heap_mem_info,
    flexio_mem, flexio_mkey, flexio_mkey_attr,
};
use zerocopy::IntoBytes;

use super::process::RawProcess;
use super::route::RawRoute;
use super::{Handle, Memory, flexio, getter, owned};
use crate::error::{require_within, try_vec};
use crate::{Error, Process, Result, Route};

/// How much heap a process has and uses, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HeapInfo {
    /// The most that it may have.
    pub limit: usize,
    /// What its buffers take.
    pub requested: usize,
    /// What the firmware has given it.
    pub allocated: usize,
}

impl Process {
    /// The state of the heap.
    pub fn heap_info(&self) -> Result<HeapInfo> {
        let mut info = Padded::<flexio_heap_mem_info>::default();
        // SAFETY: the padding takes whatever fields a newer library adds.
        unsafe {
            flexio!(
                self.calls(),
                flexio_process_mem_info_get(self.as_ptr(), info.as_mut_ptr())
            )
        }?;
        Ok(HeapInfo {
            limit: info.size,
            requested: info.requested,
            allocated: info.allocated,
        })
    }

    /// Turns libflexio's failure to allocate `size` bytes into an error with the heap's numbers.
    fn explain_full_heap(&self, error: Error, size: usize) -> Error {
        self.heap_info().map_or(error, |heap| Error::OutOfHeap {
            size,
            limit: heap.limit,
            used: heap.requested,
        })
    }
}

pub(crate) struct Block {
    address: DeviceAddress,
    process: Arc<RawProcess>,
}

impl std::fmt::Debug for Block {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.address.fmt(f)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let process = &self.process.handle;
        // SAFETY: the block was allocated in this process, and is freed only here.
        if let Err(error) = unsafe {
            flexio!(
                process.calls,
                flexio_buf_dev_free(process.as_ptr(), self.address.0)
            )
        } {
            log::warn!("{error}");
        }
    }
}

/// Elements in the device's heap, aligned to 64 bytes.
///
/// Reads and writes are not synchronised with running threads. For memory that a handler uses, see
/// [`SharedSlice`](crate::SharedSlice).
#[derive(Debug)]
pub struct HeapBuffer<T> {
    block: Arc<Block>,
    len: usize,
    process: Process,
    elements: PhantomData<T>,
}

/// The bytes of `count` elements from `start`, among `len`, or an error that gives the numbers.
pub(crate) fn byte_range<T>(start: usize, count: usize, len: usize) -> Result<Range<usize>> {
    if start > len || count > len - start {
        return Err(Error::OutOfBounds { start, count, len });
    }
    Ok(start * size_of::<T>()..(start + count) * size_of::<T>())
}

/// The size of `len` elements of `T`, in whole 64-byte lines and at least one.
pub(crate) fn line_rounded<T>(len: usize) -> Result<usize> {
    let most = (isize::MAX as usize & !63) / size_of::<T>().max(1);
    require_within!(
        "len",
        len,
        0..=most,
        "{len} elements are more than any memory holds"
    );
    Ok((len * size_of::<T>()).max(1).next_multiple_of(64))
}

impl<T: Plain> HeapBuffer<T> {
    /// Allocates `len` elements, without clearing them.
    pub(crate) fn uninitialised(process: &Process, len: usize) -> Result<Self> {
        let (size, mut address) = (line_rounded::<T>(len)?, 0);
        // SAFETY: the process is live.
        unsafe {
            flexio!(
                process.calls(),
                flexio_buf_dev_alloc(process.as_ptr(), size, &raw mut address)
            )
        }
        .map_err(|error| process.explain_full_heap(error, size))?;
        let block = Block {
            address: DeviceAddress(address),
            process: process.raw().clone(),
        };
        Ok(Self {
            block: Arc::new(block),
            len,
            process: process.clone(),
            elements: PhantomData,
        })
    }

    /// Allocates `len` elements of all zeros.
    pub fn zeroed(process: &Process, len: usize) -> Result<Self> {
        Self::uninitialised(process, len)?.cleared()
    }

    /// Sets every element to all zeros.
    pub(crate) fn cleared(self) -> Result<Self> {
        let (process, address) = (self.process(), self.address().0);
        let size = line_rounded::<T>(self.len)?;
        // No copy has a time-out, and one to a dead process may never return.
        process.require_alive()?;
        // SAFETY: the range is the whole block.
        unsafe {
            flexio!(
                process.calls(),
                flexio_buf_dev_memset(process.as_ptr(), 0, size, address)
            )
        }?;
        Ok(self)
    }

    /// Allocates a copy of `values`.
    pub fn from_slice(process: &Process, values: &[T]) -> Result<Self> {
        let mut buffer = Self::uninitialised(process, values.len())?;
        buffer.write(0, values)?;
        Ok(buffer)
    }

    /// Replaces the elements at `start` and after with `values`.
    pub fn write(&mut self, start: usize, values: &[T]) -> Result<()> {
        let range = byte_range::<T>(start, values.len(), self.len)?;
        if range.is_empty() {
            return Ok(());
        }
        let (process, to) = (self.process(), self.address().offset(range.start).0);
        process.require_alive()?;
        // SAFETY: both ranges are in bounds.
        unsafe {
            flexio!(
                process.calls(),
                flexio_host2dev_memcpy(process.as_ptr(), values.as_ptr().cast(), range.len(), to)
            )
        }
    }

    /// Fills `values` from the elements at `start` and after.
    pub fn read(&self, start: usize, values: &mut [T]) -> Result<()> {
        let range = byte_range::<T>(start, values.len(), self.len)?;
        if range.is_empty() {
            return Ok(());
        }
        let process = self.process();
        process.require_alive()?;
        let memory = |mem_type, daddr| Padded::new(flexio_mem { mem_type, daddr });
        let mut from = memory(FLEXIO_MEMTYPE_DPA, self.address().offset(range.start).0);
        let mut to = memory(
            FLEXIO_MEMTYPE_HOST,
            values.as_mut_bytes().as_mut_ptr().expose_provenance() as u64,
        );
        // SAFETY: both ranges are in bounds, and any bytes are a valid `T`.
        unsafe {
            flexio!(
                process.calls(),
                flexio_memcpy(
                    process.as_ptr(),
                    from.as_mut_ptr(),
                    to.as_mut_ptr(),
                    range.len()
                )
            )
        }
    }

    /// A copy of all the elements.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let mut values = try_vec(T::new_zeroed(), self.len)?;
        self.read(0, &mut values)?;
        Ok(values)
    }

    /// Makes a key under which the process's queues can send from the buffer and receive into it.
    pub fn register(&self) -> Result<HeapKey> {
        self.register_on(&Route::home(self.process()), IBV_ACCESS_LOCAL_WRITE)
    }

    pub(crate) fn register_on(&self, route: &Route, access: i32) -> Result<HeapKey> {
        let process = self.process();
        let mut attr = Padded::new(flexio_mkey_attr {
            pd: route.protection_domain(),
            daddr: self.address().0,
            len: (self.len * size_of::<T>()).max(1),
            access,
        });
        // SAFETY: the range is in the heap; the key keeps it and the domain.
        let handle = unsafe {
            owned!(process.calls(), flexio_device_mkey_create(process.as_ptr(), attr.as_mut_ptr(); out), flexio_device_mkey_destroy)
        }?;
        let id = MemoryKey(getter!(handle, flexio_mkey_get_id)?);
        let key = Key {
            handle,
            _block: self.block.clone(),
            _route: route.raw(),
        };
        Ok(HeapKey {
            id,
            key: Arc::new(key),
            _process: process.clone(),
        })
    }
}

impl<T> HeapBuffer<T> {
    /// Where the first element is.
    pub fn address(&self) -> DeviceAddress {
        self.block.address
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub(crate) fn process(&self) -> &Process {
        &self.process
    }

    /// Keeps the memory from being freed.
    pub(crate) fn keep(&self) -> Memory {
        Memory::Heap(self.block.clone())
    }

    /// The same memory, as bytes.
    pub(crate) fn into_bytes(self) -> HeapBuffer<u8> {
        HeapBuffer {
            block: self.block,
            process: self.process,
            len: self.len * size_of::<T>(),
            elements: PhantomData,
        }
    }
}

/// A key over a [`HeapBuffer`], whose memory it keeps.
pub struct HeapKey {
    key: Arc<Key>,
    id: MemoryKey,
    _process: Process,
}

pub(crate) struct Key {
    handle: Handle<flexio_mkey>,
    _block: Arc<Block>,
    _route: Arc<RawRoute>,
}

impl HeapKey {
    /// The key as WQEs hold it.
    pub fn id(&self) -> MemoryKey {
        self.id
    }

    /// The C object, for as long as this handle lives.
    pub fn as_ptr(&self) -> *mut flexio_mkey {
        self.key.handle.as_ptr()
    }

    /// Keeps the key and its memory.
    pub(crate) fn keep(&self) -> Memory {
        Memory::Key(self.key.clone())
    }
}

impl std::fmt::Debug for HeapKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("HeapKey").field(&self.id()).finish()
    }
}
