//! The memory of a flow table. All zeros is an empty one.

use core::cell::UnsafeCell;
use core::mem::offset_of;
use core::ops::Range;
use core::sync::atomic::{AtomicU32, Ordering};

use crate::manifest::{Kind, Need};
use crate::{Instant, Plain, Shape, SpinLock};

/// Makes a layout depend on sizes alone, which are all that the manifest records.
#[derive(Clone, Copy, Debug)]
#[repr(C, align(8))]
pub struct Aligned<T>(pub T);

/// A flow, if it has not expired.
#[derive(Debug)]
#[repr(C)]
pub struct Record<K, V> {
    pub expires: Instant,
    pub key: Aligned<K>,
    pub value: Aligned<V>,
}

/// A table is a power of two of these. A key's search starts at its *home*, which its hash chooses.
#[derive(Debug)]
#[repr(C)]
pub struct Bucket<K, V> {
    /// Guards the record.
    lock: SpinLock<()>,
    /// Twice the [reach](Self::reach), and one more while a key of this home is being added. One word
    /// for both keeps a bucket of two-word entries to half a cache line.
    home: AtomicU32,
    record: UnsafeCell<Record<K, V>>,
}

impl<K: Plain, V: Plain> Bucket<K, V> {
    pub const NEED: Need = Need {
        stride: size_of::<Self>(),
        ..Need::shaped(
            Kind::FLOW_TABLE,
            Shape::Struct("Entry", &[("key", K::SHAPE), ("value", V::SHAPE)]),
        )
    };

    /// The bytes that the lock at the bucket's start guards.
    pub const RECORD: Range<usize> = offset_of!(Self, record)..size_of::<Self>();

    #[inline(always)]
    pub fn with_record<R>(&self, use_record: impl FnOnce(&mut Record<K, V>) -> R) -> R {
        // SAFETY: the record is reached only under this lock.
        self.lock.with(
            #[inline(always)]
            |()| use_record(unsafe { &mut *self.record.get() }),
        )
    }

    /// How many further buckets a search from this home has to try.
    #[inline(always)]
    pub fn reach(&self) -> u32 {
        self.home.load(Ordering::Relaxed) / 2
    }

    /// Lends the reach to one thread at a time, so that two cannot both add a key of this home.
    #[inline(always)]
    pub fn with_reach<R>(&self, add_key: impl FnOnce(&mut u32) -> R) -> R {
        while self.home.fetch_or(1, Ordering::Acquire) & 1 != 0 {}
        let mut reach = self.reach();
        let result = add_key(&mut reach);
        self.home.store(2 * reach, Ordering::Release);
        result
    }
}
