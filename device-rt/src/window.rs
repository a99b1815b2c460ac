//! Host memory, reached through a window.

use core::marker::PhantomData;

use dpa_abi::manifest::{Kind, Need};
use dpa_abi::{Plain, descriptor};

use crate::entry::slot::{Exclusive, Shared, Slot};
use crate::raw::{self, Entity, fence};
use crate::thread::Thread;

/// Elements in the host's memory. A [`Window`] reaches them.
#[repr(transparent)]
pub struct HostSlice<T>(descriptor::KeyedSlice, PhantomData<T>);

impl<T> HostSlice<T> {
    pub(crate) const fn new(descriptor: descriptor::KeyedSlice) -> Self {
        Self(descriptor, PhantomData)
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.0.len as usize
    }

    /// Whether there are none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

/// A window on host memory. Some cards may give a thread two, and the host checks that before it
/// runs an entry point that needs both.
///
/// A window maps one [`HostSlice`] at a time, until the handler returns. A [`Binding`] borrows the
/// window, so it ends before the window is bound again and before the handler returns.
///
/// ```
/// use device_rt::{HostSlice, Window, rpc};
///
/// #[rpc]
/// fn double(window: &mut Window, values: &HostSlice<u64>) {
///     let mut values = window.bind(values);
///     for index in 0..values.len() {
///         values.set(index, values.get(index) * 2);
///     }
/// }
/// ```
#[repr(transparent)]
pub struct Window(Entity, PhantomData<*mut u8>);

impl Window {
    /// # Safety
    ///
    /// Nothing else uses `entity` while this exists.
    pub(crate) unsafe fn new(entity: Entity) -> Self {
        Self(entity, PhantomData)
    }

    /// Points the window at `slice`.
    #[inline]
    pub fn bind<T: Plain>(&mut self, slice: &HostSlice<T>) -> Binding<'_, T> {
        // SAFETY: any earlier binding of this entity borrowed `self`, so it is gone.
        unsafe { raw::bind_window(self.0, slice.0.key) };
        Binding {
            first: raw::window_pointer(self.0, slice.0.address).cast(),
            len: slice.len(),
            window: PhantomData,
        }
    }
}

/// Host memory seen through a [`Window`].
///
/// The host may change it at any time, so elements are copied in and out. The window is a cache:
/// each read invalidates it first and each write is written back, in the order of the calls. That
/// costs a fence a call, so move many elements with [`read`](Self::read) and
/// [`write`](Self::write).
///
/// Two writers, be they threads or the host, should not share a 64-byte line: writing one back may
/// overwrite the other's bytes.
pub struct Binding<'w, T> {
    first: *mut T,
    len: usize,
    window: PhantomData<&'w mut Window>,
}

impl<T: Plain> Binding<'_, T> {
    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    #[track_caller]
    fn range(&self, start: usize, count: usize) -> *mut T {
        assert!(
            start <= self.len && count <= self.len - start,
            "beyond the end of the host slice"
        );
        self.first.wrapping_add(start)
    }

    /// The element at `index`, as the host has it now.
    ///
    /// # Panics
    ///
    /// If there is no such element.
    #[inline]
    #[track_caller]
    pub fn get(&self, index: usize) -> T {
        let mut value = [T::new_zeroed()];
        self.read(index, &mut value);
        value[0]
    }

    /// Gives the host a new element at `index`.
    ///
    /// # Panics
    ///
    /// If there is no such element.
    #[inline]
    #[track_caller]
    pub fn set(&mut self, index: usize, value: T) {
        self.write(index, &[value]);
    }

    /// Fills `values` from the elements at `start` and after.
    ///
    /// # Panics
    ///
    /// If they run past the end.
    #[inline]
    #[track_caller]
    pub fn read(&self, start: usize, values: &mut [T]) {
        let source = self.range(start, values.len());
        // Invalidating may drop dirty cache lines, such as those of edited frames in host memory.
        if Thread::current().descriptor().packet_key.0 != 0 {
            fence::window_write_back();
        }
        // SAFETY: `write` writes its stores back, and any edited frames have just been written
        // back.
        unsafe { fence::invalidate_clean() };
        for (index, value) in values.iter_mut().enumerate() {
            // SAFETY: in range of a live binding; any bytes that the host leaves are a valid `T`.
            *value = unsafe { source.add(index).read_volatile() };
        }
    }

    /// Replaces the elements at `start` and after with `values`.
    ///
    /// # Panics
    ///
    /// If they run past the end.
    #[inline]
    #[track_caller]
    pub fn write(&mut self, start: usize, values: &[T]) {
        let target = self.range(start, values.len());
        // SAFETY: in range of a live binding, to which no reference is ever made.
        unsafe { target.copy_from_nonoverlapping(values.as_ptr(), values.len()) };
        fence::window_write_back();
    }
}

impl Slot for Window {
    const NEED: Need = Need::of(Kind::WINDOW);
    const IN_RPC: bool = true;
    const WINDOWS: usize = 1;
}

impl Exclusive for Window {
    type Slot = Self;

    #[inline(always)]
    fn lend(slot: &mut Self) -> &mut Self {
        slot
    }
}

impl<T: Plain> Slot for HostSlice<T> {
    const NEED: Need = Need::shaped(Kind::HOST_SLICE, T::SHAPE);
    const IN_RPC: bool = true;
}

impl<T: Plain> Shared for HostSlice<T> {
    type Slot = Self;

    #[inline(always)]
    fn lend(slot: &Self) -> &Self {
        slot
    }
}
