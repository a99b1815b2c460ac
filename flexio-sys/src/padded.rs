//! Room for the fields that later releases append to a struct.

use std::fmt;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};

use crate::describe::{Struct, Type};

mod sealed {
    #[expect(
        unnameable_types,
        reason = "sealed: `Padded` relies on every such struct being valid when zeroed"
    )]
    pub trait Sealed {
        const LAYOUT: crate::describe::Struct;
    }
}
pub(crate) use sealed::Sealed;

/// One of this crate's C structs. All of them are valid when zeroed.
pub trait CStruct: Sealed + Copy + Default {}

const SIZE: usize = 2048;

/// A struct at the start of a zeroed buffer of 2048 bytes.
///
/// The libraries' structs carry no size and grow at the tail, so a newer library reads or writes
/// past the end of an older layout. In a `Padded` it finds zeros there, which mean "as before".
///
/// ```
/// use flexio_sys::{Padded, flexio_cq_attr};
///
/// let attr = Padded::new(flexio_cq_attr { log_cq_depth: 7, ..Default::default() });
/// assert_eq!(attr.log_cq_depth, 7);
/// let for_c: *const flexio_cq_attr = attr.as_ptr();
/// ```
#[repr(C, align(8))]
#[derive(Clone)]
pub struct Padded<T: CStruct> {
    bytes: [MaybeUninit<u8>; SIZE],
    value: PhantomData<T>,
}

impl<T: CStruct> Padded<T> {
    /// The size of the buffer in bytes.
    pub const SIZE: usize = SIZE;

    /// Copies the fields of `value`. The gaps between them stay zero, since new fields may use those too.
    pub fn new(value: T) -> Self {
        let mut padded = Self::default();
        // SAFETY: the buffer is new, so it does not overlap `value`, and `default` asserts that a
        // `T` fits.
        unsafe { write_fields(&value, padded.as_mut_ptr()) };
        padded
    }

    /// A pointer through which C may read the whole buffer.
    pub fn as_ptr(&self) -> *const T {
        self.bytes.as_ptr().cast()
    }

    /// A pointer through which C may read and write the whole buffer.
    pub fn as_mut_ptr(&mut self) -> *mut T {
        self.bytes.as_mut_ptr().cast()
    }
}

impl<T: CStruct> Default for Padded<T> {
    fn default() -> Self {
        const { assert!(size_of::<T>() <= SIZE && align_of::<T>() <= 8) };
        Self {
            bytes: [MaybeUninit::new(0); SIZE],
            value: PhantomData,
        }
    }
}

impl<T: CStruct> Deref for Padded<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the buffer is aligned for a `T` and holds one, zeroed or written.
        unsafe { &*self.as_ptr() }
    }
}

impl<T: CStruct> DerefMut for Padded<T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as in `deref`, and the borrow is exclusive.
        unsafe { &mut *self.as_mut_ptr() }
    }
}

impl<T: CStruct + fmt::Debug> fmt::Debug for Padded<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        T::fmt(self, f)
    }
}

/// Copies a struct without its padding, which a plain assignment may fill with anything.
///
/// # Safety
/// `to` must be valid for writing a `T`, and must not overlap `from`.
pub(crate) unsafe fn write_fields<T: CStruct>(from: &T, to: *mut T) {
    let (from, to) = (std::ptr::from_ref(from).cast::<u8>(), to.cast::<u8>());
    for_each_field(&T::LAYOUT, 0, &mut |offset, size| {
        // SAFETY: the range is a field of `T`, so it lies within both.
        unsafe {
            to.add(offset)
                .copy_from_nonoverlapping(from.add(offset), size)
        }
    });
}

fn for_each_field(layout: &Struct, base: usize, visit: &mut impl FnMut(usize, usize)) {
    for field in layout.fields {
        match field.ty {
            Type::Struct(inner) => for_each_field(inner, base + field.offset, visit),
            _ => visit(base + field.offset, field.size),
        }
    }
}
