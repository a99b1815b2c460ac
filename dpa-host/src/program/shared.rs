//! Slices in the heap that many threads and calls use at once.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex};

use dpa_abi::descriptor::{self, Control};
use dpa_abi::manifest::{Kind, Need};
use dpa_abi::{Element, Plain, SpinLock};
use zerocopy::{FromZeros, IntoBytes};

use super::Program;
use super::argument::{Sealed, Supply};
use crate::error::require;
use crate::objects::byte_range;
use crate::{HeapBuffer, HeapKey, HostBuffer, Result, lock};

/// What one call copies, so that no call comes near its time limit.
pub(super) const BYTES_PER_CALL: usize = 256 << 10;

/// Elements in the heap that entry points take as `&[E]`. Clones share them.
///
/// `E` says how they are shared: a [`Plain`] type is read-only; [`AtomicU32`] and [`AtomicU64`]
/// count; [`SpinLock<T>`] guards anything else. The host reaches the last three the way threads do,
/// by a call on the device. So no element is ever torn or stale, and a thread sees a write as soon
/// as it has returned. Two elements are not read or written at the same instant.
///
/// ```no_run
/// # fn count(program: &dpa_host::Program) -> dpa_host::Result<()> {
/// use std::sync::atomic::AtomicU64;
///
/// let counters = dpa_host::SharedSlice::<AtomicU64>::zeroed(program, 256)?;
/// let thread = program.thread("count")?.bind("counters", &counters)?.start()?;
/// println!("{:?}", counters.to_vec()?);
/// # Ok(()) }
/// ```
pub struct SharedSlice<E> {
    memory: Arc<HeapBuffer<u8>>,
    len: usize,
    program: Program,
    elements: PhantomData<fn() -> E>,
}

/// The [`Element`]s that can be changed while threads run.
pub trait Changeable: Element {}

impl Changeable for AtomicU32 {}
impl Changeable for AtomicU64 {}
impl<T: Plain> Changeable for SpinLock<T> {}

impl<E: Element> SharedSlice<E> {
    /// Allocates `len` elements of all zeros.
    pub fn zeroed(program: &Program, len: usize) -> Result<Self> {
        let memory = HeapBuffer::zeroed(program.process(), len.saturating_mul(size_of::<E>()));
        Ok(Self::new(program, program.explain(memory)?, len))
    }

    /// Allocates one element for each of `values`.
    pub fn from_slice(program: &Program, values: &[E::Value]) -> Result<Self> {
        let mut bytes = vec![0; values.len() * size_of::<E>()];
        for (element, value) in bytes.chunks_mut(size_of::<E>().max(1)).zip(values) {
            element[E::VALUE_OFFSET..][..size_of::<E::Value>()].copy_from_slice(value.as_bytes());
        }
        let memory = HeapBuffer::from_slice(program.process(), &bytes);
        Ok(Self::new(program, program.explain(memory)?, values.len()))
    }

    fn new(program: &Program, memory: HeapBuffer<u8>, len: usize) -> Self {
        Self {
            memory: Arc::new(memory),
            len,
            program: program.clone(),
            elements: PhantomData,
        }
    }

    pub(crate) fn heap(&self) -> &HeapBuffer<u8> {
        &self.memory
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The value of the element at `index`.
    pub fn get(&self, index: usize) -> Result<E::Value> {
        let mut value = [E::Value::new_zeroed()];
        self.read(index, &mut value)?;
        Ok(value[0])
    }

    /// The values of all the elements.
    pub fn to_vec(&self) -> Result<Vec<E::Value>> {
        let mut values = vec![E::Value::new_zeroed(); self.len];
        self.read(0, &mut values)?;
        Ok(values)
    }

    /// Fills `values` from the elements at `start` and after.
    pub fn read(&self, start: usize, values: &mut [E::Value]) -> Result<()> {
        let operation = match E::KIND {
            Kind::ATOMICS => Control::READ_ATOMICS,
            Kind::LOCKED => Control::READ_LOCKED,
            _ => {
                return self.program.explain(
                    self.memory
                        .read(start.saturating_mul(size_of::<E>()), values.as_mut_bytes()),
                );
            }
        };
        for part in self.parts(start, values.len())? {
            let staging = HostBuffer::zeroed(self.program.process(), part.len())?;
            self.copy(operation, start + part.start, &staging)?;
            staging.read(0, &mut values[part])?;
        }
        Ok(())
    }

    /// Cuts `count` values into what one call each can copy.
    fn parts(
        &self,
        start: usize,
        count: usize,
    ) -> Result<impl Iterator<Item = Range<usize>> + use<E>> {
        byte_range::<E>(start, count, self.len)?;
        let step = (BYTES_PER_CALL / size_of::<E>()).max(1);
        Ok((0..count)
            .step_by(step)
            .map(move |from| from..count.min(from + step)))
    }

    fn copy(&self, operation: u64, first: usize, staging: &HostBuffer<E::Value>) -> Result<()> {
        let request = Control {
            operation,
            target: self.memory.address().offset(first * size_of::<E>()),
            host: staging.descriptor(),
            stride: size_of::<E>() as u64,
            value_offset: E::VALUE_OFFSET as u64,
            value_size: size_of::<E::Value>() as u64,
        };
        self.program.control(
            request,
            [self.memory.keep(), staging.keep()].into_iter().collect(),
        )
    }
}

impl<E: Changeable> SharedSlice<E> {
    /// Replaces the value of the element at `index`.
    pub fn set(&self, index: usize, value: E::Value) -> Result<()> {
        self.write(index, &[value])
    }

    /// Replaces the values of the elements at `start` and after, in that order.
    pub fn write(&self, start: usize, values: &[E::Value]) -> Result<()> {
        let operation = if E::KIND == Kind::LOCKED {
            Control::WRITE_LOCKED
        } else {
            Control::WRITE_ATOMICS
        };
        self.parts(start, values.len())?.try_for_each(|part| {
            let first = start + part.start;
            self.copy(
                operation,
                first,
                &HostBuffer::from_slice(self.program.process(), &values[part])?,
            )
        })
    }
}

impl<T: Plain> SharedSlice<T> {
    /// Shares a buffer that the host has filled. It can no longer be changed.
    pub fn freeze(program: &Program, buffer: HeapBuffer<T>) -> Result<Self> {
        require!(
            buffer.process().is(program.process()),
            "the buffer belongs to another process"
        );
        let len = buffer.len();
        Ok(Self::new(program, buffer.into_bytes(), len))
    }
}

impl<E: Element> Sealed for SharedSlice<E> {
    const NEED: Need = Need::shaped(E::KIND, <E::Value as Plain>::SHAPE);

    fn supply(&self, to: &mut Supply<'_>) -> Result<()> {
        let slice = descriptor::Slice {
            address: self.memory.address(),
            len: self.len as u64,
        };
        to.describe(self.memory.process(), slice, [self.memory.keep()])
    }
}

impl<E> Clone for SharedSlice<E> {
    fn clone(&self) -> Self {
        Self {
            memory: self.memory.clone(),
            len: self.len,
            program: self.program.clone(),
            elements: PhantomData,
        }
    }
}

impl<E> fmt::Debug for SharedSlice<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedSlice")
            .field("address", &self.memory.address())
            .field("len", &self.len)
            .finish()
    }
}

/// Constant bytes in the heap that handlers can gather into frames without a copy.
#[derive(Clone, Debug)]
pub struct Payload(Arc<Keyed>);

#[derive(Debug)]
struct Keyed {
    key: HeapKey,
    /// Made when first needed, if queue pairs are on another function.
    rdma_key: Mutex<Option<HeapKey>>,
    memory: HeapBuffer<u8>,
}

impl Payload {
    /// Copies `bytes` to the heap, under a key.
    pub fn new(program: &Program, bytes: &[u8]) -> Result<Self> {
        let memory = program.explain(HeapBuffer::from_slice(program.process(), bytes))?;
        Ok(Self(Arc::new(Keyed {
            key: memory.register()?,
            rdma_key: Mutex::default(),
            memory,
        })))
    }
}

impl Sealed for Payload {
    const NEED: Need = Need::of(Kind::PAYLOAD);

    fn supply(&self, to: &mut Supply<'_>) -> Result<()> {
        let Keyed {
            key,
            rdma_key,
            memory,
        } = &*self.0;
        let mut rdma_key = lock(rdma_key);
        if rdma_key.is_none() && to.has_queue_pairs() && memory.process().is(to.program.process()) {
            let route = to.program.rdma_route()?;
            if !route.is_on_own_device() {
                *rdma_key = Some(memory.register_on(&route, flexio_sys::IBV_ACCESS_LOCAL_WRITE)?);
            }
        }
        let rdma_key = rdma_key.as_ref().unwrap_or(key);
        let slice = descriptor::KeyedSlice {
            address: memory.address().0,
            len: memory.len() as u64,
            key: key.id(),
            rdma_key: rdma_key.id(),
        };
        let slice = to.fit_keys(slice, &[Kind::PORT, Kind::PORTS, Kind::SEND_QUEUE])?;
        to.describe(memory.process(), slice, [key.keep(), rdma_key.keep()])
    }
}
