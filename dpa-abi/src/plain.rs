//! Types whose bytes mean the same on both sides.

use core::sync::atomic::{AtomicU32, AtomicU64};

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::SpinLock;
use crate::manifest::Kind;

/// A value that can pass between host and device: an integer, an array of `Plain` values, or a
/// struct marked [`#[plain]`](crate::plain).
///
/// An image records the layout of each such type that it uses, and the host refuses an image whose
/// layout differs from its own.
///
/// # Safety
///
/// Implement it with the attribute. The layout that it records must be the type's own, aligned to
/// at most 8 bytes, since the host sizes memory by that layout.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot pass between host and device",
    note = "use fixed-width integers, arrays of them, or a struct marked `#[plain]`"
)]
pub unsafe trait Plain:
    FromBytes + IntoBytes + Immutable + Copy + Send + Sync + 'static
{
    #[doc(hidden)]
    const SHAPE: Shape;
}

/// A layout. Without padding, the order and types of the fields settle every offset.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Shape {
    Scalar(&'static str),
    Array(&'static Shape, usize),
    Struct(&'static str, &'static [Field]),
}

/// The name and layout of one field.
pub type Field = (&'static str, Shape);

macro_rules! scalars {
    ($($type:ty),*) => {$(
        // SAFETY: the name of an integer, or of `()`, says its size.
        unsafe impl Plain for $type {
            const SHAPE: Shape = Shape::Scalar(stringify!($type));
        }
    )*};
}
scalars!((), u8, u16, u32, u64, i8, i16, i32, i64);

// SAFETY: an array is its elements, with nothing between them.
unsafe impl<T: Plain, const N: usize> Plain for [T; N] {
    const SHAPE: Shape = Shape::Array(&<T as Plain>::SHAPE, N);
}

/// What a slice shared by many threads may hold: a [`Plain`] type (read-only), [`AtomicU32`],
/// [`AtomicU64`], a [`#[shared]`](crate::shared) struct of those, or a [`SpinLock`].
///
/// The trait is sealed: only `#[shared]` adds implementations.
#[diagnostic::on_unimplemented(
    message = "threads cannot share a slice of `{Self}`",
    note = "use a `#[plain]` type to read, `AtomicU32` or `AtomicU64` to count, or `SpinLock<T>` to change"
)]
pub trait Element: Sync + Sized + 'static + SealedElement {
    /// What the host puts into one element, and gets out of it.
    type Value: Plain;
    #[doc(hidden)]
    const KIND: Kind;
    #[doc(hidden)]
    const VALUE_OFFSET: usize = 0;
    /// What the manifest records.
    #[doc(hidden)]
    const ELEMENT_SHAPE: Shape = <Self::Value as Plain>::SHAPE;
}

/// # Safety
///
/// The hidden items of the type's [`Element`] describe its layout.
pub unsafe trait SealedElement {}

// SAFETY: the `Element` impl below describes this type.
unsafe impl<T: Plain> SealedElement for T {}
impl<T: Plain> Element for T {
    type Value = T;
    const KIND: Kind = Kind::SLICE;
}

// SAFETY: the `Element` impl below describes this type.
unsafe impl SealedElement for AtomicU32 {}
impl Element for AtomicU32 {
    type Value = u32;
    const KIND: Kind = Kind::ATOMICS;
}

// SAFETY: the `Element` impl below describes this type.
unsafe impl SealedElement for AtomicU64 {}
impl Element for AtomicU64 {
    type Value = u64;
    const KIND: Kind = Kind::ATOMICS;
}

// SAFETY: the `Element` impl below describes this type.
unsafe impl<T: Plain> SealedElement for SpinLock<T> {}
impl<T: Plain> Element for SpinLock<T> {
    type Value = T;
    const KIND: Kind = Kind::LOCKED;
    const VALUE_OFFSET: usize = Self::VALUE_OFFSET;
}

/// A field of a [`#[shared]`](crate::shared) struct.
///
/// # Safety
///
/// Use the attribute. `Value` must have the same layout, and the layout on record must say which of
/// its integers are atomic.
#[diagnostic::on_unimplemented(
    message = "a `#[shared]` struct cannot have a field of `{Self}`",
    note = "use `#[plain]` types, `AtomicU32`, `AtomicU64` or arrays of them, or another `#[shared]` struct"
)]
pub unsafe trait Member: Sync {
    /// The same type with an integer in place of each atomic, as the host sees it.
    type Value: Plain;
    #[doc(hidden)]
    const SHAPE: Shape;
}

// SAFETY: a plain type has no atomics, so it is its own `Value`.
#[diagnostic::do_not_recommend]
unsafe impl<T: Plain> Member for T {
    type Value = T;
    const SHAPE: Shape = <T as Plain>::SHAPE;
}

macro_rules! atomic_members {
    ($($atomic:ident: $integer:ty),*) => {$(
        // SAFETY: an atomic has the layout of its integer.
        unsafe impl Member for $atomic {
            type Value = $integer;
            const SHAPE: Shape = Shape::Scalar(stringify!($atomic));
        }

        // SAFETY: likewise.
        unsafe impl<const N: usize> Member for [$atomic; N] {
            type Value = [$integer; N];
            const SHAPE: Shape = Shape::Array(&<$atomic as Member>::SHAPE, N);
        }
    )*};
}

atomic_members!(AtomicU32: u32, AtomicU64: u64);
