//! Finding the simulator that a C call is meant for.
//!
//! C functions have no `self`. A call goes to the simulator that its first handle belongs to; one
//! without a handle goes to the simulator that the calling thread last made or used.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError, Weak};

use super::{Handle, Library};
use crate::config::Config;
use crate::refusal::Result;

static INSTANCES: Mutex<BTreeMap<u32, Weak<Instance>>> = Mutex::new(BTreeMap::new());
/// Serves the calls of threads that have used no simulator. It has no devices.
static FALLBACK: LazyLock<Arc<Instance>> = LazyLock::new(|| {
    Instance::new(Config {
        devices: 0,
        ..Config::default()
    })
});

thread_local! {
    static CURRENT: RefCell<Weak<Instance>> = const { RefCell::new(Weak::new()) };
}

/// One simulator: its [`Library`] behind a lock.
pub(crate) struct Instance {
    library: Mutex<Library>,
    /// `id` and `device_names` are copied from the library, so that one instance can list another's
    /// devices without locking it.
    pub(super) id: u32,
    pub(super) device_names: Vec<std::ffi::CString>,
    /// A reference to this instance, held while it has C objects, since they may outlive the
    /// `Simulator`.
    keep_alive: Mutex<Option<Arc<Self>>>,
}

/// Locks a mutex even if it is poisoned: after a panic in one call, the simulator must still be
/// torn down.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Instance {
    pub(crate) fn new(config: Config) -> Arc<Self> {
        static NEXT_ID: AtomicU32 = AtomicU32::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed) % Handle::INSTANCES;
        let library = Library::new(id, config);
        let device_names = library.device_names.clone();
        let instance = Arc::new(Self {
            library: Mutex::new(library),
            id,
            device_names,
            keep_alive: Mutex::new(None),
        });
        let mut instances = lock(&INSTANCES);
        instances.retain(|_, instance| instance.strong_count() > 0);
        instances.insert(id, Arc::downgrade(&instance));
        instance
    }

    pub(super) fn all() -> Vec<Arc<Self>> {
        lock(&INSTANCES)
            .values()
            .filter_map(Weak::upgrade)
            .collect()
    }

    /// The instance that owns the first known handle among `addresses`, or else the thread's
    /// current one.
    pub(crate) fn for_handles(addresses: &[usize]) -> Arc<Self> {
        let owners = addresses
            .iter()
            .filter_map(|&address| Handle::owner(address));
        let owner = owners
            .into_iter()
            .find_map(|id| lock(&INSTANCES).get(&id)?.upgrade());
        let current = || {
            CURRENT
                .try_with(|current| current.borrow().upgrade())
                .ok()
                .flatten()
        };
        owner.or_else(current).unwrap_or_else(|| FALLBACK.clone())
    }

    pub(crate) fn make_current(self: &Arc<Self>) {
        // This fails only while the thread is exiting, when it makes no more calls without handles.
        let _ = CURRENT.try_with(|current| current.replace(Arc::downgrade(self)));
    }

    /// Locks the library, and records the calling thread as one of its users.
    pub(crate) fn lock(&self) -> MutexGuard<'_, Library> {
        let mut library = lock(&self.library);
        library.host_threads.note_use();
        library
    }

    pub(crate) fn call<R>(
        self: &Arc<Self>,
        name: &'static str,
        call: impl FnOnce(&mut Library) -> Result<R>,
    ) -> Result<R> {
        let mut library = lock(&self.library);
        // A program makes these calls for every device that it lists, so they do not count as using
        // this simulator.
        if !matches!(name, "ibv_get_device_name" | "is_scalable_function_of")
            && !self.device_names.is_empty()
        {
            library.host_threads.note_use();
            self.make_current();
        }
        let result = library.call(name, call);
        *lock(&self.keep_alive) = (!library.objects.is_empty()).then(|| self.clone());
        result
    }
}
