//! Memory that requests can name, and that peers can be let into.

use std::fmt;
use std::marker::PhantomData;
use std::sync::{Arc, Mutex};

use dpa_abi::descriptor::KeyedSlice;
use dpa_abi::manifest::{Kind, Need};
use dpa_abi::rdma::descriptor::{DMA_BUF_REGION, HOST_REGION, REGION};

use super::{Access, RemoteRegion};
use crate::error::require;
use crate::objects::DmaBufKeys;
use crate::program::{Sealed, Supply};
use crate::{
    DmaBuf, HeapBuffer, HeapKey, HostBuffer, MemoryKey, Plain, Process, Program, Result, lock,
};

/// Elements in the device's heap under a key. A handler takes them as `&Region<T>`. Clones share
/// them, and peers lose their rights when the last clone and the last such thread have gone.
///
/// Reads and writes here are not synchronised with RDMA requests under way, and a thread sees only the
/// completions of its own.
#[derive(Clone, Debug)]
pub struct Region<T> {
    key: Arc<HeapKey>,
    memory: Arc<Mutex<HeapBuffer<T>>>,
    slice: KeyedSlice,
    program: Program,
}

impl<T: Plain> Region<T> {
    /// Allocates `len` elements of all zeros, to which peers have `access`.
    pub fn zeroed(program: &Program, len: usize, access: Access) -> Result<Self> {
        let memory = program.explain(HeapBuffer::zeroed(program.process(), len))?;
        let key = memory.register_on(&program.rdma_route()?, access.flags())?;
        let slice = KeyedSlice {
            address: memory.address().0,
            len: len as u64,
            key: key.id(),
            rdma_key: key.id(),
        };
        Ok(Self {
            key: Arc::new(key),
            memory: Arc::new(Mutex::new(memory)),
            slice,
            program: program.clone(),
        })
    }

    /// What to tell a peer.
    pub fn remote(&self) -> RemoteRegion {
        RemoteRegion::new(
            self.slice.address,
            self.slice.len * size_of::<T>() as u64,
            self.slice.key,
        )
    }

    /// Fills `values` from the elements at `start` and after.
    pub fn read(&self, start: usize, values: &mut [T]) -> Result<()> {
        self.program.explain(lock(&self.memory).read(start, values))
    }

    /// Replaces the elements at `start` and after with `values`.
    pub fn write(&self, start: usize, values: &[T]) -> Result<()> {
        self.program
            .explain(lock(&self.memory).write(start, values))
    }

    /// A copy of all the elements.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        self.program.explain(lock(&self.memory).to_vec())
    }
}

impl<T: Plain> Sealed for Region<T> {
    const NEED: Need = Need::shaped(REGION, T::SHAPE);

    fn supply(&self, to: &mut Supply<'_>) -> Result<()> {
        to.describe(self.program.process(), self.slice, [self.key.keep()])
    }
}

/// A [`Region`] in this program's own memory. A handler takes it as `&HostRegion<T>`.
#[derive(Clone, Debug)]
pub struct HostRegion<T>(HostBuffer<T>);

impl<T: Plain> HostRegion<T> {
    /// Allocates `len` elements of all zeros, to which peers have `access`.
    pub fn zeroed(program: &Program, len: usize, access: Access) -> Result<Self> {
        HostBuffer::with_access(&program.rdma_route()?, len, access.flags()).map(Self)
    }

    /// What to tell a peer.
    pub fn remote(&self) -> RemoteRegion {
        RemoteRegion::new(
            self.0.address(),
            (self.0.len() * size_of::<T>()) as u64,
            self.0.rdma_keys()[1],
        )
    }

    /// The memory, to read and write.
    pub fn buffer(&self) -> &HostBuffer<T> {
        &self.0
    }
}

impl<T: Plain> Sealed for HostRegion<T> {
    const NEED: Need = Need::shaped(HOST_REGION, T::SHAPE);

    fn supply(&self, to: &mut Supply<'_>) -> Result<()> {
        let slice = to.fit_keys(self.0.descriptor(), &[Kind::WINDOW])?;
        to.describe(self.0.process(), slice, [self.0.keep()])
    }
}

/// A [`Region`] in a [dma-buf](DmaBuf), such as a GPU's memory. A handler takes it as
/// `&DmaBufRegion<T>`, and can name it in requests but not read or write it.
///
/// Nor can this program, which may have no mapping of it:
///
/// ```compile_fail,E0599
/// fn peek(region: &dpa_host::rdma::DmaBufRegion<u8>) {
///     region.buffer();
/// }
/// ```
#[derive(Clone)]
pub struct DmaBufRegion<T> {
    keys: Arc<DmaBufKeys>,
    slice: KeyedSlice,
    process: Process,
    elements: PhantomData<T>,
}

impl<T: Plain> DmaBufRegion<T> {
    /// Registers all of `memory` as it is, and gives peers `access` to it.
    pub fn new(program: &Program, memory: &DmaBuf, access: Access) -> Result<Self> {
        let (address, bytes) = (memory.address(), memory.len());
        let (size, align) = (size_of::<T>(), align_of::<T>());
        require!(
            bytes.is_multiple_of(size) && address.is_multiple_of(align as u64),
            "{bytes} bytes at {address:#x} are not whole elements of {size} bytes, aligned to {align}"
        );
        let keys = memory.register_on(&program.rdma_route()?, access.flags())?;
        Ok(Self {
            slice: KeyedSlice {
                address,
                len: (bytes / size) as u64,
                // No window may have a key for it.
                key: MemoryKey::default(),
                rdma_key: keys.local,
            },
            keys,
            process: program.process().clone(),
            elements: PhantomData,
        })
    }

    /// What to tell a peer.
    pub fn remote(&self) -> RemoteRegion {
        let bytes = self.slice.len * size_of::<T>() as u64;
        RemoteRegion::new(self.slice.address, bytes, self.keys.remote)
    }
}

impl<T: Plain> Sealed for DmaBufRegion<T> {
    const NEED: Need = Need::shaped(DMA_BUF_REGION, T::SHAPE);

    fn supply(&self, to: &mut Supply<'_>) -> Result<()> {
        to.describe(&self.process, self.slice, [self.keys.keep()])
    }
}

impl<T> fmt::Debug for DmaBufRegion<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("DmaBufRegion").field(&self.slice).finish()
    }
}
