//! Slices in the heap that many threads and calls use at once.

mod changes;
mod parts;

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64};

use dpa_abi::descriptor::{self, Transfer};
use dpa_abi::manifest::{Kind, Need};
use dpa_abi::{Element, Plain, SpinLock};
use zerocopy::{FromZeros, IntoBytes};

pub use self::changes::Changes;
use super::Program;
use super::argument::{Sealed, Supply};
use super::transfer::Transfers;
use crate::error::{require, try_vec};
use crate::objects::byte_range;
use crate::{HeapBuffer, Result};

/// The most that one transfer copies. A list is split into calls only between transfers.
const BYTES_PER_RUN: usize = 256 << 10;

/// Elements in the heap that entry points take as `&[E]`. Clones share them.
///
/// `E` says how they are shared: a [`Plain`] type is read-only; [`AtomicU32`] and [`AtomicU64`]
/// count; a [`#[shared]`](dpa_abi::shared) struct has fields of both sorts; [`SpinLock<T>`] guards
/// anything else. The host reaches atomics and locks the way threads do, by a call on the device.
/// So no atomic or locked value is ever torn or stale, and a thread sees a write as soon as it has
/// returned. Two elements are not read or written at the same instant. A call takes ten
/// milliseconds on a card, however many elements it moves: see [`Changes`].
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
pub trait Changeable: Element + sealed::Whole {}

impl<E: Element + sealed::Whole> Changeable for E {}

mod sealed {
    use super::{AtomicU32, AtomicU64, Plain, SpinLock};

    /// One store, or one hold of a lock, replaces all of it.
    #[expect(unnameable_types, reason = "it seals `Changeable`")]
    pub trait Whole {}

    impl Whole for AtomicU32 {}
    impl Whole for AtomicU64 {}
    impl<T: Plain> Whole for SpinLock<T> {}
}

impl<E: Element> SharedSlice<E> {
    /// Allocates `len` elements of all zeros.
    pub fn zeroed(program: &Program, len: usize) -> Result<Self> {
        let memory = HeapBuffer::zeroed(program.process(), len.saturating_mul(size_of::<E>()));
        Ok(Self::new(program, program.explain(memory)?, len))
    }

    /// Allocates one element for each of `values`.
    pub fn from_slice(program: &Program, values: &[E::Value]) -> Result<Self> {
        let mut bytes = try_vec(0, values.len() * size_of::<E>())?;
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
        let mut values = try_vec(E::Value::new_zeroed(), self.len)?;
        self.read(0, &mut values)?;
        Ok(values)
    }

    /// Fills `values` from the elements at `start` and after.
    pub fn read(&self, start: usize, values: &mut [E::Value]) -> Result<()> {
        if E::KIND == Kind::SLICE {
            let start = start.saturating_mul(size_of::<E>());
            return (self.program).explain(self.memory.read(start, values.as_mut_bytes()));
        }
        byte_range::<E>(start, values.len(), self.len)?;
        self.gather(Self::runs(start..start + values.len()), values)
    }

    /// The values of the elements at `indices`, in that order and by one call.
    pub fn get_many(&self, indices: impl IntoIterator<Item = usize>) -> Result<Vec<E::Value>> {
        let checked = |index| byte_range::<E>(index, 1, self.len).map(|_| index..index + 1);
        let runs: Vec<_> = indices.into_iter().map(checked).collect::<Result<_>>()?;
        if E::KIND == Kind::SLICE && self.program.manifest().format == 1 {
            return runs.iter().map(|run| self.get(run.start)).collect();
        }
        let mut values = vec![E::Value::new_zeroed(); runs.len()];
        self.gather(runs, &mut values)?;
        Ok(values)
    }

    /// Replaces one field of the element at `index`, and leaves its others as threads have them.
    /// [`Changes::set_field`] says which fields can change.
    pub fn set_field<F: Plain>(
        &self,
        index: usize,
        field: impl FnOnce(&mut E::Value) -> &mut F,
        value: F,
    ) -> Result<()> {
        let mut changes = Changes::new(&self.program);
        changes.set_field(self, index, field, value)?;
        changes.apply()
    }

    /// Fills `values` from the elements of each of `runs` in turn.
    fn gather(
        &self,
        runs: impl IntoIterator<Item = Range<usize>>,
        values: &mut [E::Value],
    ) -> Result<()> {
        let (parts, mut transfers) = (parts::of::<E>(), Transfers::default());
        transfers.keep(self.memory.keep());
        let (mut columns, mut first) = (Vec::new(), 0);
        for run in runs {
            for part in parts.iter().filter(|part| !part.bytes.is_empty()) {
                let transfer = self.transfer(part.sharing.read(), run.clone(), &part.bytes);
                columns.push((first, &part.bytes, transfers.push(transfer, &[])));
            }
            first += run.len();
        }
        let done = transfers.run(&self.program)?;
        for (first, bytes, place) in columns {
            let fields = done.values(&place).chunks(bytes.len());
            for (field, value) in fields.zip(&mut values[first..]) {
                value.as_mut_bytes()[bytes.clone()].copy_from_slice(field);
            }
        }
        Ok(())
    }

    /// Cuts `elements` into what one transfer each can copy.
    fn runs(elements: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let (step, end) = ((BYTES_PER_RUN / size_of::<E>().max(1)).max(1), elements.end);
        (elements.step_by(step)).map(move |from| from..end.min(from + step))
    }

    /// A transfer of these `bytes` of each element's value. The heap's size keeps every number within
    /// 32 bits.
    fn transfer(&self, operation: u64, elements: Range<usize>, bytes: &Range<usize>) -> Transfer {
        Transfer {
            operation,
            target: (self.memory.address()).offset(elements.start * size_of::<E>()),
            count: elements.len() as u32,
            stride: size_of::<E>() as u32,
            value_offset: (E::VALUE_OFFSET + bytes.start) as u32,
            value_size: bytes.len() as u32,
        }
    }
}

impl<E: Changeable> SharedSlice<E> {
    /// Replaces the value of the element at `index`.
    pub fn set(&self, index: usize, value: E::Value) -> Result<()> {
        self.write(index, &[value])
    }

    /// Replaces the values of the elements at `start` and after, in that order.
    pub fn write(&self, start: usize, values: &[E::Value]) -> Result<()> {
        let mut changes = Changes::new(&self.program);
        changes.write(self, start, values)?;
        changes.apply()
    }

    /// Replaces the value at each index, in that order and by one call. If any index is out of range,
    /// nothing changes.
    pub fn set_many(&self, values: impl IntoIterator<Item = (usize, E::Value)>) -> Result<()> {
        let mut changes = Changes::new(&self.program);
        for (index, value) in values {
            changes.set(self, index, value)?;
        }
        changes.apply()
    }
}

impl<T: Plain> SharedSlice<T> {
    /// Shares a buffer that the host has filled. It can no longer be changed.
    pub fn freeze(program: &Program, buffer: HeapBuffer<T>) -> Result<Self> {
        require!(
            buffer.process().is(program.process()),
            WrongOwner,
            "the buffer belongs to another process"
        );
        let len = buffer.len();
        Ok(Self::new(program, buffer.into_bytes(), len))
    }
}

impl<E: Element> Sealed for SharedSlice<E> {
    const NEED: Need = Need::shaped(E::KIND, E::ELEMENT_SHAPE);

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
