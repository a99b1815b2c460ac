//! Hash tables that threads fill, and the host lists.

use std::fmt;
use std::marker::PhantomData;
use std::mem::offset_of;
use std::sync::Arc;

use dpa_abi::descriptor::{self, Control};
use dpa_abi::flow_table::{Bucket, Record};
use dpa_abi::manifest::Need;
use dpa_abi::{Instant, Plain};

use super::Program;
use super::argument::{Sealed, Supply};
use super::transfer::BYTES_PER_CALL;
use crate::{HeapBuffer, HostBuffer, Result};

/// A hash table in the heap, which entry points take as `&FlowTable<K, V>`. Clones share it.
///
/// ```no_run
/// # fn list(program: &dpa_host::Program) -> dpa_host::Result<()> {
/// use dpa_host::FlowTable;
/// use dpa_host::packet::Flow;
///
/// let seen = FlowTable::<Flow, u64>::new(program, 1 << 16)?;
/// let thread = program.thread("count")?.bind("seen", &seen)?.start()?;
/// for entry in seen.entries()? {
///     println!("{}: {}", entry.key, entry.value);
/// }
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct FlowTable<K, V> {
    memory: Arc<HeapBuffer<u8>>,
    capacity: usize,
    program: Program,
    entries: PhantomData<fn() -> (K, V)>,
}

/// An entry of a [`FlowTable`], as it was when it was read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FlowEntry<K, V> {
    /// Its key.
    pub key: K,
    /// Its value.
    pub value: V,
    /// When it expires unless it is used, by the [card's clock](Program::now).
    pub expires: Instant,
    /// The index of its bucket.
    pub index: usize,
}

/// How many buckets a table of at least `capacity` has.
pub(super) fn bucket_count(capacity: usize) -> usize {
    capacity.checked_next_power_of_two().unwrap_or(usize::MAX)
}

impl<K: Plain, V: Plain> FlowTable<K, V> {
    /// Makes an empty table. `capacity` is rounded up to a power of two. Leave a quarter of it spare,
    /// since searches grow longer as the table fills.
    pub fn new(program: &Program, capacity: usize) -> Result<Self> {
        let capacity = bucket_count(capacity);
        let size = capacity.saturating_mul(size_of::<Bucket<K, V>>());
        let memory = program.explain(HeapBuffer::zeroed(program.process(), size))?;
        Ok(Self {
            memory: Arc::new(memory),
            capacity,
            program: program.clone(),
            entries: PhantomData,
        })
    }

    /// How many buckets it has.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// The entries that have not expired, in the order of their buckets. Threads go on meanwhile, so
    /// each entry is consistent, but the list is no snapshot.
    pub fn entries(&self) -> Result<Vec<FlowEntry<K, V>>> {
        let (stride, record) = (size_of::<Bucket<K, V>>(), Bucket::<K, V>::RECORD);
        let step = (BYTES_PER_CALL / stride).clamp(1, self.capacity);
        // The clock is not read for a table whose entries never expire, so that it needs no clock.
        let mut now = None;
        let staging = HostBuffer::<u8>::zeroed(self.program.process(), step * record.len())?;
        let mut entries = Vec::new();
        for first in (0..self.capacity).step_by(step) {
            let places = first..self.capacity.min(first + step);
            let request = Control {
                operation: Control::READ_LOCKED,
                target: self.memory.address().offset(first * stride),
                host: descriptor::KeyedSlice {
                    len: places.len() as u64,
                    ..staging.descriptor()
                },
                stride: stride as u64,
                value_offset: record.start as u64,
                value_size: record.len() as u64,
            };
            self.program.control(
                request,
                [self.memory.keep(), staging.keep()].into_iter().collect(),
            )?;
            let records = staging.to_vec();
            let read = places
                .zip(records.chunks(record.len()))
                .map(|(index, bytes)| FlowEntry {
                    key: field(bytes, offset_of!(Record<K, V>, key)),
                    value: field(bytes, offset_of!(Record<K, V>, value)),
                    expires: field(bytes, offset_of!(Record<K, V>, expires)),
                    index,
                });
            for entry in read.filter(|entry| entry.expires != Instant::ZERO) {
                if now.is_none() && entry.expires != Instant::NEVER {
                    now = Some(self.program.now()?);
                }
                entries.extend((Some(entry.expires) > now).then_some(entry));
            }
        }
        Ok(entries)
    }
}

fn field<T: Plain>(record: &[u8], offset: usize) -> T {
    let mut value = T::new_zeroed();
    value
        .as_mut_bytes()
        .copy_from_slice(&record[offset..][..size_of::<T>()]);
    value
}

impl<K: Plain, V: Plain> Sealed for FlowTable<K, V> {
    const NEED: Need = Bucket::<K, V>::NEED;

    fn supply(&self, to: &mut Supply<'_>) -> Result<()> {
        let buckets = descriptor::Slice {
            address: self.memory.address(),
            len: self.capacity as u64,
        };
        to.describe(self.memory.process(), buckets, [self.memory.keep()])
    }
}

impl<K, V> fmt::Debug for FlowTable<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FlowTable")
            .field("address", &self.memory.address())
            .field("capacity", &self.capacity)
            .finish()
    }
}
