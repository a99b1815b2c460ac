//! The C boundary: `dpasim_NAME` for each function `NAME` of the libraries.
//!
//! The caller of each keeps the contract of the vendor's function, which is the simulator's too.

use std::ffi::CStr;

use flexio_sys::signature::*;

use crate::card;

macro_rules! export {
    ($name:ident($($arg:ident: $ty:ty),*) -> $returns:ty, $find:expr) => {
        #[unsafe(export_name = concat!("dpasim_", stringify!($name)))]
        unsafe extern "C" fn $name($($arg: $ty),*) -> $returns {
            card::call(stringify!($name), |api, adapter| {
                let function: Option<unsafe extern "C" fn($($ty),*) -> $returns> = $find(api.$name);
                let function = function.expect("the libraries pass on only what the simulator has");
                // SAFETY: the caller keeps the contract of the C function, and `translate_argument` only swaps a
                // handle for the simulator's own.
                let result = unsafe { function($(adapter.translate_argument($arg)),*) };
                // SAFETY: the simulator has just served this call.
                unsafe {
                    adapter.patch_result(&result);
                    adapter.patch_cm_result(stringify!($name), &[$(&$arg),*], &result);
                }
                result
            })
        }
    };
}

macro_rules! export_all {
    (
        required { $($(#[$r_doc:meta])* [$($r_lib:tt)*] fn $r:ident $r_args:tt -> $r_returns:ty;)* }
        optional { $($(#[$o_doc:meta])* [$($o_lib:tt)*] fn $o:ident $o_args:tt -> $o_returns:ty;)* }
        variadic $variadic:tt
    ) => {
        $(export!($r $r_args -> $r_returns, Some);)*
        $(export!($o $o_args -> $o_returns, Option::from);)*
    };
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
unsafe extern "C" fn dpasim_refuse(function: *const c_char) {
    // SAFETY: the generated callers pass `__func__`.
    let name = unsafe { CStr::from_ptr(function) }.to_string_lossy();
    crate::say(format_args!(
        "{name}: the simulator does not have this function"
    ));
    errno::set_errno(errno::Errno(libc::EOPNOTSUPP));
}
