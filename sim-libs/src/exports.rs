//! The C boundary: `dpasim_NAME` for each function `NAME` of the libraries.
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

/// librdmacm's are among the optional functions.
macro_rules! export_cm {
    (
        required $required:tt
        optional { $($(#[$doc:meta])* [$library:ident $($version:literal)?] fn $name:ident $args:tt -> $returns:ty;)* }
        variadic $variadic:tt
    ) => {
        $(export_cm!($library $name $args -> $returns);)*
    };
    (Rdmacm $name:ident($($arg:ident: $ty:ty),*) -> $returns:ty) => {
        #[unsafe(export_name = concat!("dpasim_", stringify!($name)))]
        unsafe extern "C" fn $name($($arg: $ty),*) -> $returns {
            card::call(stringify!($name), |api, adapter| {
                // SAFETY: the caller keeps the contract of the C function.
                let result = api.$name.map(|function| unsafe { function($($arg),*) }).unwrap_or_default();
                // SAFETY: the simulator has just served this call.
                unsafe { adapter.outward_cm(stringify!($name), &[$(&$arg),*], &result) };
                result
            })
        }
    };
    ($other:ident $name:ident $args:tt -> $returns:ty) => {};
}

flexio_sys::with_functions!(export_cm);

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
unsafe extern "C" fn dpasim_refuse(function: *const c_char) {
    // SAFETY: the generated callers pass `__func__`.
    let name = unsafe { CStr::from_ptr(function) }.to_string_lossy();
    crate::say(format_args!(
        "{name}: the simulator does not have this function"
    ));
    errno::set_errno(errno::Errno(libc::EOPNOTSUPP));
}
