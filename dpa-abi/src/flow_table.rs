//! The memory of a flow table. All zeros is an empty one.

use core::cell::UnsafeCell;
use core::mem::offset_of;
use core::ops::Range;
use core::sync::atomic::{AtomicU32, Ordering};

use crate::manifest::{Kind, Need};
use crate::{Instant, Plain, Shape, SpinLock};

/// Aligns a key or value to 8, so that a bucket's layout depends only on their sizes. The manifest
/// records no alignments.
#[derive(Clone, Copy, Debug)]
#[repr(C, align(8))]
pub struct Aligned<T>(pub T);

/// A table entry. It is in use until `expires`.
#[derive(Debug)]
#[repr(C)]
pub struct Record<K, V> {
    pub expires: Instant,
    pub key: Aligned<K>,
    pub value: Aligned<V>,
}

/// A table has a power of two of these. The search for a key starts at its *home* bucket, which its
/// hash chooses.
#[derive(Debug)]
#[repr(C)]
pub struct Bucket<K, V> {
    /// Guards the record.
    lock: SpinLock<()>,
    /// The [reach](Self::reach) in the upper bits. Bit 0 is a lock, held while a key with this home
    /// is being added. Sharing one word keeps a bucket with a one-word key and value to half a
    /// cache line.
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

    /// How many probes beyond this bucket a search has to make, for a key whose home this is.
    #[inline(always)]
    pub fn reach(&self) -> u32 {
        self.home.load(Ordering::Relaxed) / 2
    }

    /// Lends the reach to one thread at a time, so that two threads cannot both add a key with this
    /// home.
    #[inline(always)]
    pub fn with_reach<R>(&self, add_key: impl FnOnce(&mut u32) -> R) -> R {
        while self.home.fetch_or(1, Ordering::Acquire) & 1 != 0 {}
        let mut reach = self.reach();
        let result = add_key(&mut reach);
        self.home.store(2 * reach, Ordering::Release);
        result
    }
}
