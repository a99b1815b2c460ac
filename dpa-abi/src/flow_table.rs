//! The memory of a flow table. All zeros is an empty one.

use core::mem::offset_of;
use core::ops::Range;
use core::sync::atomic::AtomicU32;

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
    pub record: SpinLock<Record<K, V>>,
    /// Held to add a key whose home this is, so that two threads cannot add it twice.
    pub inserting: SpinLock<()>,
    /// How many further buckets a search from this home has to try.
    pub reach: AtomicU32,
}

impl<K: Plain, V: Plain> Bucket<K, V> {
    pub const NEED: Need = Need {
        stride: size_of::<Self>(),
        ..Need::shaped(
            Kind::FLOW_TABLE,
            Shape::Struct("Entry", &[("key", K::SHAPE), ("value", V::SHAPE)]),
        )
    };

    /// The bytes that the first lock guards.
    pub const RECORD: Range<usize> =
        SpinLock::<Record<K, V>>::VALUE_OFFSET..offset_of!(Self, inserting);
}
