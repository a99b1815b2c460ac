//! Calling C, and owning what it returns.

use std::ffi::c_int;
use std::io;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, MutexGuard};

use flexio_sys::Api;

use crate::{Error, Result, lock};

/// The function table, and the lock under which one family of objects is used. libflexio promises
/// nothing about concurrent calls.
#[derive(Clone)]
pub(crate) struct Calls {
    pub(crate) api: &'static Api,
    mutex: Arc<Mutex<()>>,
}

impl Calls {
    pub(crate) fn new(api: &'static Api) -> Self {
        Self {
            api,
            mutex: Arc::default(),
        }
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, ()> {
        lock(&self.mutex)
    }
}

/// Calls a function of libflexio under the lock. Any status but 0 is an error.
macro_rules! flexio {
    ($calls:expr, $function:ident($($argument:expr),* $(,)?)) => {{
        let calls: &$crate::objects::Calls = &$calls;
        let _guard = calls.lock();
        match (calls.api.$function)($($argument),*) {
            0 => Ok(()),
            status => Err($crate::Error::flexio(stringify!($function), status)),
        }
    }};
}
pub(crate) use flexio;

/// Calls a function of rdma-core that returns an object, or null with `errno` set.
macro_rules! system {
    ($calls:expr, $function:ident($($argument:expr),* $(,)?)) => {{
        let calls: &$crate::objects::Calls = &$calls;
        let _guard = calls.lock();
        std::ptr::NonNull::new((calls.api.$function)($($argument),*))
            .ok_or_else(|| $crate::objects::handle::last_error(stringify!($function)))
    }};
}
pub(crate) use system;

/// Makes a [`Handle`] from a creating call and its destroying function. libflexio's creators end
/// with an out-parameter, written `out`.
macro_rules! owned {
    ($calls:expr, $create:ident($($argument:expr),*; out), $destroy:ident) => {{
        let mut object = std::ptr::null_mut();
        $crate::objects::flexio!($calls, $create($($argument,)* &raw mut object)).and_then(|()| {
            std::ptr::NonNull::new(object).ok_or_else(|| $crate::Error::flexio(stringify!($create), 0))
        })
        .map(|object| $crate::objects::Handle::new(&$calls, object, $calls.api.$destroy, stringify!($destroy)))
    }};
    ($calls:expr, $create:ident($($argument:expr),*), $destroy:ident) => {
        $crate::objects::system!($calls, $create($($argument),*))
            .map(|object| $crate::objects::Handle::new(&$calls, object, $calls.api.$destroy, stringify!($destroy)))
    };
}
pub(crate) use owned;

/// Calls one of libflexio's getters on a [`Handle`]. They fail with `UINT32_MAX` or null.
macro_rules! getter {
    ($object:expr, $getter:ident) => {
        $crate::objects::handle::GetterResult::checked($object.get(|api| api.$getter))
            .ok_or_else(|| $crate::Error::flexio(stringify!($getter), -1))
    };
}
pub(crate) use getter;

pub(crate) trait GetterResult {
    type Checked;

    fn checked(self) -> Option<Self::Checked>;
}

impl GetterResult for u32 {
    type Checked = Self;

    fn checked(self) -> Option<Self> {
        (self != Self::MAX).then_some(self)
    }
}

impl<T> GetterResult for *mut T {
    type Checked = Borrowed<T>;

    fn checked(self) -> Option<Borrowed<T>> {
        NonNull::new(self).map(Borrowed)
    }
}

/// A C object that belongs to another, and lives as long as that does.
pub(crate) struct Borrowed<T>(NonNull<T>);

// SAFETY: it is only an address; each use of it is `unsafe` and holds the lock.
unsafe impl<T> Send for Borrowed<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Borrowed<T> {}

impl<T> Borrowed<T> {
    pub(crate) fn as_ptr(&self) -> *mut T {
        self.0.as_ptr()
    }
}

pub(crate) fn last_error(function: &'static str) -> Error {
    Error::System {
        function,
        cause: io::Error::last_os_error(),
    }
}

/// For rdma-core's functions that return an `errno`, which some negate.
pub(crate) fn errno(function: &'static str, code: c_int) -> Result<()> {
    match code {
        0 => Ok(()),
        _ => Err(Error::System {
            function,
            cause: io::Error::from_raw_os_error(code.abs()),
        }),
    }
}

/// A C object, destroyed on drop.
pub(crate) struct Handle<T> {
    object: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T) -> c_int,
    destroy_name: &'static str,
    is_closed: bool,
    pub(crate) calls: Calls,
}

// SAFETY: the libraries tie no object to a thread, and each call that changes one holds the lock.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Handle<T> {}

impl<T> Handle<T> {
    /// # Safety
    ///
    /// `object` is live, has no other owner, and is what `destroy` takes.
    pub(crate) unsafe fn new(
        calls: &Calls,
        object: NonNull<T>,
        destroy: unsafe extern "C" fn(*mut T) -> c_int,
        destroy_name: &'static str,
    ) -> Self {
        Self {
            object,
            destroy,
            destroy_name,
            is_closed: false,
            calls: calls.clone(),
        }
    }

    pub(crate) fn as_ptr(&self) -> *mut T {
        self.object.as_ptr()
    }

    /// Reads something that never changes, with a getter that takes only the object.
    pub(crate) fn get<R>(
        &self,
        getter: impl FnOnce(&Api) -> unsafe extern "C" fn(*mut T) -> R,
    ) -> R {
        // SAFETY: the object is live, and no caller passes a function that destroys it.
        unsafe { getter(self.calls.api)(self.as_ptr()) }
    }
}

impl<T> Handle<T> {
    /// Destroys the object, and says whether that worked.
    ///
    /// # Safety
    ///
    /// The handle is not used again, except to be dropped.
    pub(crate) unsafe fn close(&mut self) -> bool {
        self.is_closed = true;
        let _guard = self.calls.lock();
        // SAFETY: this is the only owner, and its children have kept it alive until they were gone.
        let status = unsafe { (self.destroy)(self.as_ptr()) };
        if status != 0 {
            log::warn!("{} failed with status {status}", self.destroy_name);
        }
        status == 0
    }
}

impl<T> Drop for Handle<T> {
    fn drop(&mut self) {
        if !self.is_closed {
            // SAFETY: this is the drop.
            unsafe { self.close() };
        }
    }
}
