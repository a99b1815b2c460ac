//! A thread's identity, and the calls that end an activation or the process.

use core::ffi::{c_char, c_int};

use device_rt::__private::foreign::{Ending, end_activation, end_process, runtime_thread_index};
use device_rt::abi::rtos::{ThreadContext, syscall};
use device_rt::raw::{context, system_call};

const STATUS_FINISHED: u8 = 0x40;
const STATUS_ILLEGAL_CODE: u8 = 0x42;
const FIRST_USER_STATUS: u8 = 128;

/// What libflexio writes for each thread that it makes.
#[repr(C)]
pub(crate) struct Metadata {
    /// The device that the outbox points at, or [`DEFAULT_DEVICE`](Self::DEFAULT_DEVICE).
    pub(crate) device: u32,
    id_until_25_01: u32,
    /// Left as zeros, which distinguishes this struct from a Rust handler's thread block.
    outbox_and_windows: [u32; 5],
    id_from_25_07: u32,
    retrigger: u8,
    name: [c_char; 17],
    local_storage: u64,
    /// Null unless the handler is continuable.
    pub(crate) continuation: *mut crate::continuation::Continuation,
}

const _: () = assert!(core::mem::offset_of!(Metadata, local_storage) == 56);

impl Metadata {
    pub(crate) const DEFAULT_DEVICE: u32 = u32::MAX;

    /// `None` under a Rust handler or RPC, where the context points to the runtime's thread block.
    pub(crate) fn current() -> Option<*mut Self> {
        // SAFETY: the context is always readable.
        let metadata = unsafe { (*context()).metadata };
        runtime_thread_index().is_none().then_some(metadata as _)
    }
}

pub(crate) fn id() -> u32 {
    // SAFETY: the metadata outlives the thread.
    match Metadata::current().map(|metadata| unsafe { &*metadata }) {
        // For a continuable handler, libflexio 25.01 keeps the activation id in `id_from_25_07`.
        Some(metadata) if metadata.id_until_25_01 != 0 && !metadata.continuation.is_null() => {
            metadata.id_until_25_01
        }
        Some(metadata) if metadata.id_from_25_07 != 0 => metadata.id_from_25_07,
        Some(metadata) => metadata.id_until_25_01,
        None => runtime_thread_index().unwrap_or_default(),
    }
}

/// Ends the activation. Under a Rust handler it panics, since the handler's doorbells would be skipped.
macro_rules! end {
    ($ending:ident, $name:literal) => {{
        let Some(metadata) = Metadata::current() else {
            panic!(concat!(
                $name,
                " was called under Rust code, which must return instead"
            ));
        };
        (*metadata).device = Metadata::DEFAULT_DEVICE;
        end_activation(Ending::$ending)
    }};
}

c_functions! {
    fn flexio_dev_get_thread_ctx(result: *mut *mut ThreadContext) -> c_int {
        result.write(context());
        0
    }

    fn flexio_dev_get_thread_id(_: *mut ThreadContext) -> u32 {
        id()
    }

    fn flexio_dev_get_thread_local_storage(_: *mut ThreadContext) -> u64 {
        Metadata::current().map_or(0, |metadata| (*metadata).local_storage)
    }

    fn flexio_dev_get_current_thread_name() -> *const c_char {
        Metadata::current().map_or(c"".as_ptr(), |metadata| (&raw const (*metadata).name).cast())
    }

    fn flexio_dev_thread_reschedule() -> ! {
        end!(Reschedule, "flexio_dev_thread_reschedule")
    }

    fn flexio_dev_thread_finish() -> ! {
        end!(Finish, "flexio_dev_thread_finish")
    }

    fn flexio_dev_thread_retrigger() -> ! {
        end!(Retrigger, "flexio_dev_thread_retrigger")
    }

    fn flexio_dev_process_finish() -> ! {
        end_process(STATUS_FINISHED)
    }

    fn flexio_dev_error(code: u8) -> ! {
        end_process(if code < FIRST_USER_STATUS { STATUS_ILLEGAL_CODE } else { code })
    }

    fn flexio_dev_event_handler_activate(activation_id: u32) {
        system_call(syscall::ACTIVATE, [1, activation_id.into(), 0, 0]);
    }

    fn flexio_dev_get_errno(context: *mut ThreadContext) -> u64 {
        (&raw const (*context).errno).read_volatile().into()
    }

    fn flexio_dev_rst_errno(context: *mut ThreadContext) {
        (&raw mut (*context).errno).write_volatile(0);
    }

    fn flexio_dev_get_and_rst_errno(context: *mut ThreadContext) -> u64 {
        use core::sync::atomic::{AtomicU32, Ordering};
        AtomicU32::from_ptr(&raw mut (*context).errno).swap(0, Ordering::Relaxed).into()
    }

    fn flexio_dev_nic_counters_config(values: *mut u32, ids: *mut u32, count: u32) {
        system_call(syscall::NIC_COUNTERS, [0, values as u64, ids as u64, count.into()]);
    }

    fn flexio_dev_nic_counters_sample() {
        system_call(syscall::NIC_COUNTERS, [1, 0, 0, 0]);
    }

    fn flexio_dev_get_pcc_table_base(vhca: u16) -> u64 {
        (*context()).per_app_table_base | u64::from(vhca) << (*context()).per_app_table_shift
    }
}
