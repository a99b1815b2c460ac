//! The C boundary: `dpasim_NAME` for each function `NAME` of the three libraries.
//!
//! The caller of each keeps the contract of the vendor's function, which is the simulator's too.

use std::ffi::CStr;

use flexio_sys::signature::*;

use crate::card;

macro_rules! export_all {
    (
        required { $($(#[$doc:meta])* [$($library:tt)*] fn $name:ident($($arg:ident: $ty:ty),*) -> $returns:ty;)* }
        optional $optional:tt
        variadic $variadic:tt
    ) => {$(
        #[unsafe(export_name = concat!("dpasim_", stringify!($name)))]
        unsafe extern "C" fn $name($($arg: $ty),*) -> $returns {
            card::call(stringify!($name), |api, adapter| {
                // SAFETY: the caller keeps the contract of the C function, and `inward` only swaps a
                // handle for the simulator's own.
                let result = unsafe { (api.$name)($(adapter.inward($arg)),*) };
                // SAFETY: the simulator has just returned it.
                unsafe { adapter.outward(&result) };
                result
            })
        }
    )*};
}

flexio_sys::with_functions!(export_all);

unsafe extern "C" {
    /// The simulator's `flexio_process_call`, with its last arguments as a `va_list *`.
    fn dpa_sim_call_with(
        process: *mut flexio_process,
        key: *mut flexio_func_t,
        result: *mut u64,
        arguments: *mut c_void,
    ) -> flexio_status;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dpasim_call(
    process: *mut flexio_process,
    key: *mut flexio_func_t,
    result: *mut u64,
    arguments: *mut c_void,
) -> flexio_status {
    // SAFETY: the caller keeps the contract of `flexio_process_call`.
    card::call("flexio_process_call", |_, _| unsafe {
        dpa_sim_call_with(process, key, result, arguments)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dpasim_run_time_max(process: *mut flexio_process) -> c_uint {
    card::call("flexio_process_thread_cont_run_time_max_get", |api, _| {
        let get = api.flexio_process_thread_cont_run_time_max_get;
        // SAFETY: the simulator looks a process's handle up, and never reads through it.
        get.map_or(c_uint::MAX, |get| unsafe { get(process) })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dpasim_ibv_reg_dmabuf_mr(
    pd: *mut ibv_pd,
    offset: u64,
    size: usize,
    iova: u64,
    fd: c_int,
    access: c_int,
) -> *mut ibv_mr {
    card::call("ibv_reg_dmabuf_mr", |api, _| match api.ibv_reg_dmabuf_mr {
        // SAFETY: the caller keeps the contract of the C function.
        Some(register) => unsafe { register(pd, offset, size, iova, fd, access) },
        None => std::ptr::null_mut(),
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dpasim_refuse(function: *const c_char) {
    // SAFETY: the generated callers pass `__func__`.
    let name = unsafe { CStr::from_ptr(function) }.to_string_lossy();
    crate::say(format_args!(
        "{name}: the simulator does not have this function"
    ));
    errno::set_errno(errno::Errno(libc::EOPNOTSUPP));
}
