//! An image loaded on a device.

use std::collections::BTreeMap;
use std::ffi::{CString, c_char, c_int};
use std::fmt;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use flexio_sys::{COMPANY_ACTED, COMPANY_NONE, FLEXIO_STATUS_TIMEOUT, flexio_process, ibv_pd};

use super::app::with_arguments;
use super::route::Uar;
use super::writers::Writers;
use super::{Borrowed, Calls, Handle, Owners, flexio, getter, owned};
use crate::error::require;
use crate::{App, Crash, Device, Error, Result, Status, lock};

/// An image loaded on a device, with its heap. Its threads are [`EventHandler`](crate::EventHandler)s.
#[derive(Clone)]
pub struct Process(Arc<Inner>);

struct Inner {
    /// What unstopped device code may still use. It is dropped with the last handle, just before the C
    /// process.
    retained: Mutex<BTreeMap<RetainedId, Owners>>,
    writers: Writers,
    raw: Arc<RawProcess>,
}

/// Whether other host threads have acted on the device, or still may, as a waiting thread sees it.
pub(crate) enum OtherThreads {
    None,
    MayAct,
    Acted,
}

/// Identifies what [`Process::retain`] has kept, for [`Process::release`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RetainedId(u64);

pub(super) struct RawProcess {
    pub(super) handle: Handle<flexio_process>,
    pub(super) pd: Borrowed<ibv_pd>,
    pub(super) uar: Uar,
    app: App,
    pub(super) device: Device,
}

impl Process {
    /// Has the firmware load `app`, or a copy of it that is made for the device's chip.
    pub fn new(device: &Device, app: &App) -> Result<Self> {
        require!(
            std::ptr::eq(app.api(), device.api()),
            WrongOwner,
            "the app and the device come from different libraries"
        );
        let app = app.for_device(device)?;
        let calls = Calls::new(device.api());
        let _guard = device.calls().lock();
        // SAFETY: both parents are live and are kept; the attributes may be null.
        let handle = unsafe {
            owned!(calls, flexio_process_create(device.as_ptr(), app.as_ptr(), std::ptr::null(); out), flexio_process_destroy)
        }?;
        let raw = Arc::new(RawProcess {
            pd: getter!(handle, flexio_process_get_pd)?,
            // SAFETY: the process keeps its own UAR.
            uar: unsafe { Uar::new(calls.api, getter!(handle, flexio_process_get_uar)?.as_ptr()) }?,
            handle,
            app,
            device: device.clone(),
        });
        Ok(Self(Arc::new(Inner {
            retained: Mutex::default(),
            writers: Writers::default(),
            raw,
        })))
    }

    /// The device that it runs on.
    pub fn device(&self) -> &Device {
        &self.0.raw.device
    }

    /// What it runs.
    pub fn app(&self) -> &App {
        &self.0.raw.app
    }

    /// The number of the memory object (DUMEM) that holds the heap, for DevX commands of your own.
    pub fn dumem_id(&self) -> Result<u32> {
        getter!(self.0.raw.handle, flexio_process_get_dumem_id)
    }

    /// How the process ended; `None` while it runs.
    pub fn status(&self) -> Option<Status> {
        let _guard = self.calls().lock();
        let status = self.0.raw.handle.get(|api| api.flexio_err_status_get);
        (status != 0).then_some(Status(status as u8))
    }

    pub(crate) fn require_alive(&self) -> Result<()> {
        self.status().map_or(Ok(()), |status| {
            Err(Error::Crashed(Box::new(Crash::new(status))))
        })
    }

    /// Lets up to `time` pass, and returns early with an error if the process dies. This is what
    /// runs the simulator, where the time is virtual; so wait with it, never by sleeping.
    pub fn wait(&self, time: Duration) -> Result<()> {
        let micros = time.as_micros().try_into().unwrap_or(u64::MAX);
        // SAFETY: the process is live. The lock is not held, so other threads can make calls while this
        // sleeps.
        match unsafe { (self.calls().api.wait)(self.as_ptr(), micros) } {
            0 => Ok(()),
            _ => self.require_alive(),
        }
    }

    /// As [`wait`](Self::wait), for a caller that sleeps by other means.
    pub(crate) fn elapse(&self, time: Duration) -> Result<()> {
        // SAFETY: as in `wait`.
        match unsafe { (self.calls().api.elapse)(self.as_ptr(), time.as_micros() as u64) } {
            0 => Ok(()),
            _ => self.require_alive(),
        }
    }

    /// `writer_changes` is the count that the [writers](Self::writers) gave at this thread's last call,
    /// and is updated.
    pub(crate) fn other_threads(&self, writer_changes: &mut u64) -> OtherThreads {
        // The library is asked first, so that a thread that writes and then exits is seen by one of the
        // two checks.
        let answer = self.0.raw.handle.get(|api| api.company);
        let before = std::mem::replace(writer_changes, self.writers().note_this_thread());
        match answer {
            _ if before != *writer_changes => OtherThreads::Acted,
            COMPANY_ACTED => OtherThreads::Acted,
            COMPANY_NONE if before == 0 => OtherThreads::None,
            _ => OtherThreads::MayAct,
        }
    }

    pub(crate) fn writers(&self) -> &Writers {
        &self.0.writers
    }

    /// Runs the function `symbol` on the device, with the address of a copy of `arguments` as its
    /// first parameter. The image must have a `flexio_hw_rpc`.
    ///
    /// After [`Error::Timeout`], about six seconds, the function may still be running.
    pub fn call(&self, symbol: &str, arguments: Vec<u8>) -> Result<u64> {
        if self.calls().api.flexio_hw_rpc.is_none() {
            return Err(Error::Unsupported(
                "this libflexio does not export flexio_hw_rpc, which calls need".into(),
            ));
        }
        self.require_alive()?;
        let key = self.app().key(symbol, arguments.len())?;
        let mut result = 0;
        // SAFETY: the key is registered with these arguments' size, and its pack function takes
        // none from the variadic list.
        let call = || unsafe {
            flexio!(
                self.calls(),
                flexio_process_call(self.as_ptr(), key, &raw mut result)
            )
        };
        match with_arguments(arguments, call) {
            Ok(()) => Ok(result),
            Err(error) => Err(self.require_alive().err().unwrap_or(match error {
                Error::Flexio { status, .. } if status.abs() == FLEXIO_STATUS_TIMEOUT => {
                    Error::Timeout(format!("the call of `{symbol}`"))
                }
                other => other,
            })),
        }
    }

    /// Has the device run `symbol` when the process faults. It must come before any thread or call.
    pub fn set_error_handler(&self, symbol: &str) -> Result<()> {
        let key = self.app().key(symbol, 0)?;
        // SAFETY: the key is registered in this process's app.
        unsafe {
            flexio!(
                self.calls(),
                flexio_process_error_handler_set(self.as_ptr(), key)
            )
        }
    }

    /// Writes a core dump of a dead process, and gives its path: `stem` and `.PID.core`. Take it
    /// before dropping any thread.
    pub fn core_dump(&self, stem: impl AsRef<Path>) -> Result<PathBuf> {
        self.write_report(
            stem.as_ref(),
            "core",
            "flexio_coredump_create",
            self.calls().api.flexio_coredump_create,
        )
    }

    /// Writes libflexio's text about a dead process, and gives its path: `stem` and `.PID.crash`.
    pub fn crash_data(&self, stem: impl AsRef<Path>) -> Result<PathBuf> {
        self.write_report(
            stem.as_ref(),
            "crash",
            "flexio_crash_data",
            self.calls().api.flexio_crash_data,
        )
    }

    fn write_report(
        &self,
        stem: &Path,
        extension: &str,
        function: &'static str,
        write: unsafe extern "C" fn(*mut flexio_process, *const c_char) -> c_int,
    ) -> Result<PathBuf> {
        let c_stem = CString::new(stem.as_os_str().as_bytes())
            .map_err(|_| Error::Invalid(format!("the path {stem:?} holds a NUL")))?;
        // If libflexio cannot open the file, it writes another somewhere else and reports success.
        let path = stem.with_added_extension(format!("{}.{extension}", std::process::id()));
        File::create(&path).map_err(|cause| Error::File {
            action: "write",
            path: path.clone(),
            cause,
        })?;
        let _guard = self.calls().lock();
        // SAFETY: the process is live, and the path is only read.
        match unsafe { write(self.as_ptr(), c_stem.as_ptr()) } {
            0 => Ok(path),
            status => {
                let _ = std::fs::remove_file(path);
                Err(Error::flexio(function, status))
            }
        }
    }

    /// How long a thread may run without returning before the watchdog ends the process; `None` if
    /// the library cannot say, as FlexIO 25.01 cannot.
    pub fn run_time_limit(&self) -> Option<Duration> {
        let getter = self
            .calls()
            .api
            .flexio_process_thread_cont_run_time_max_get?;
        Some(Duration::from_secs(
            self.0.raw.handle.get(|_| getter).into(),
        ))
    }

    /// The token that NVIDIA's debugger asks for; `None` if debugging is not permitted.
    pub fn debug_token(&self) -> Option<u64> {
        Some(
            self.0
                .raw
                .handle
                .get(|api| api.flexio_process_udbg_token_get),
        )
        .filter(|&token| token != 0)
    }

    /// The C object, for as long as this handle lives.
    pub fn as_ptr(&self) -> *mut flexio_process {
        self.0.raw.handle.as_ptr()
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Keeps `owners` for device code that may still run, until it is released or the process ends.
    pub(crate) fn retain(&self, owners: Owners) -> RetainedId {
        let mut retained = lock(&self.0.retained);
        let name = RetainedId(retained.last_key_value().map_or(0, |(last, _)| last.0 + 1));
        retained.insert(name, owners);
        name
    }

    /// Drops what was retained, once the device code is known to have ended.
    pub(crate) fn release(&self, name: RetainedId) {
        lock(&self.0.retained).remove(&name);
    }

    pub(super) fn raw(&self) -> &Arc<RawProcess> {
        &self.0.raw
    }

    pub(super) fn calls(&self) -> &Calls {
        &self.0.raw.handle.calls
    }
}

impl fmt::Debug for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Process")
            .field(self.app())
            .field(self.device())
            .finish()
    }
}
