//! The C boundary. Each function wraps its pointers and calls the [`Library`] method of its name.

use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};

use flexio_sys::Api;

use crate::library::{Instance, Library};
use crate::refusal::{Refusal, Result};

pub(crate) fn api() -> Api {
    // SAFETY: the exports are this crate's implementation of those C functions.
    let mut api = unsafe { flexio_sys::api_from!(exports) };
    // FlexIO 25.01 and older releases of rdma-core lack these functions, and so does the simulator.
    api.flexio_resources_create = None;
    api.flexio_resources_destroy = None;
    api.flexio_resources_get_app_name = None;
    api.flexio_resources_get_eus = None;
    api.flexio_resources_get_eus_num = None;
    api.flexio_resources_get_eugs = None;
    api.flexio_resources_get_eugs_num = None;
    api.mlx5dv_devx_uar_export_dmabuf_fd = None;
    api._mlx5dv_get_export_sizes = None;
    api
}

mod exports {
    use flexio_sys::signature::*;

    use super::{IntoC, enter};
    use crate::library::{Argument, VaList};

    macro_rules! export {
        ($name:ident as $c_name:expr, $method:ident($($arg:ident: $ty:ty),*) -> $returns:ty) => {
            // Never inlined, so that the function has one address, which may serve as a key.
            #[inline(never)]
            pub(super) unsafe extern "C" fn $name($($arg: $ty),*) -> $returns {
                // SAFETY: the caller keeps the contract of the C function, and the wrappers are
                // gone when it returns.
                $(let $arg = unsafe { <$ty as Argument>::wrap($arg) };)*
                let handles = [$(<$ty as Argument>::address(&$arg)),*];
                enter($c_name, &handles, |library| library.$method($($arg),*).map(IntoC::<$returns>::into_c))
            }
        };
    }

    macro_rules! export_all {
        (
            required { $($(#[$r_doc:meta])* [$($r_lib:tt)*] fn $r:ident $r_args:tt -> $r_returns:ty;)* }
            optional { $($(#[$o_doc:meta])* [$($o_lib:tt)*] fn $o:ident $o_args:tt -> $o_returns:ty;)* }
            variadic $variadic:tt
        ) => {
            $(export!($r as stringify!($r), $r $r_args -> $r_returns);)*
            $(export!($o as stringify!($o), $o $o_args -> $o_returns);)*
        };
    }

    flexio_sys::with_functions!(export_all);
    export!(wait as "wait", wait(process: *mut flexio_process, timeout_us: u64) -> c_int);
    export!(elapse as "elapse", wait(process: *mut flexio_process, time_us: u64) -> c_int);
    export!(company as "company", company(process: *mut flexio_process) -> c_int);
    export!(is_scalable_function_of as "is_scalable_function_of", is_scalable_function_of(
        device: *mut ibv_device, parent: *mut ibv_device
    ) -> c_int);
    export!(call_with as "flexio_process_call", flexio_process_call(
        process: *mut flexio_process, key: *mut flexio_func_t, result: *mut u64, arguments: VaList, entry_key: usize
    ) -> flexio_status);

    unsafe extern "C" {
        #[link_name = "dpa_sim_process_call"]
        pub(super) fn flexio_process_call(
            process: *mut flexio_process,
            key: *mut flexio_func_t,
            result: *mut u64,
            ...
        ) -> flexio_status;
    }

    /// Called by the variadic `flexio_process_call` in `variadic.c`, with its `va_list`.
    #[unsafe(no_mangle)]
    unsafe extern "C" fn dpa_sim_call_with(
        process: *mut flexio_process,
        key: *mut flexio_func_t,
        result: *mut u64,
        arguments: VaList,
    ) -> flexio_status {
        // A program registers its own `flexio_hw_rpc` under the address of the library's.
        let entry_key = flexio_hw_rpc as *const () as usize;
        // SAFETY: these are the arguments of `flexio_process_call`, whose contract its caller keeps.
        unsafe { call_with(process, key, result, arguments, entry_key) }
    }
}

/// Runs one C call on the simulator that its handles belong to.
fn enter<R: Failure>(
    name: &'static str,
    handles: &[usize],
    call: impl FnOnce(&mut Library) -> Result<R>,
) -> R {
    let (mut call, mut value) = (Some(call), None);
    let outcome = guard(name, handles, &mut |library| {
        value = call.take().map(|call| call(library)).transpose()?;
        Ok(())
    });
    value.unwrap_or_else(|| R::failure(name, outcome.err().unwrap_or_default()))
}

/// The non-generic part of [`enter`]. It catches panics. On failure it sets `errno`, and returns
/// that and the FlexIO status.
#[inline(never)]
fn guard(
    name: &'static str,
    handles: &[usize],
    call: &mut dyn FnMut(&mut Library) -> Result,
) -> std::result::Result<(), Codes> {
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        Instance::for_handles(handles).call(name, call)
    }));
    let panicked = |_| Err(Refusal::new("the simulator panicked").errno(libc::EIO));
    outcome
        .unwrap_or_else(panicked)
        .map_err(|Refusal { errno, status, .. }| {
            errno::set_errno(errno::Errno(errno));
            Codes { errno, status }
        })
}

/// The error codes of a [`Refusal`].
#[derive(Clone, Copy, Default)]
struct Codes {
    errno: c_int,
    status: c_int,
}

/// What a C function returns when it fails.
trait Failure {
    fn failure(name: &str, refusal: Codes) -> Self;
}

impl Failure for c_int {
    fn failure(name: &str, refusal: Codes) -> Self {
        match name {
            // With no live process, there is nothing to wait for.
            "wait" | "elapse" => 1,
            "company" => flexio_sys::COMPANY_NONE,
            "is_scalable_function_of" => 0,
            "flexio_version_set" => -refusal.status,
            "ibv_close_device" | "ibv_query_gid" => -1,
            _ if name.starts_with("rdma_") => -1,
            _ if name.starts_with("flexio_") => refusal.status,
            _ => refusal.errno,
        }
    }
}

impl Failure for u32 {
    fn failure(name: &str, _: Codes) -> Self {
        if name == "flexio_hw_model_id_get" {
            flexio_sys::FLEXIO_HW_MODEL_NA
        } else {
            Self::MAX
        }
    }
}

macro_rules! fails_with_default {
    ($(impl $(<$generic:ident>)? for $ty:ty;)*) => {$(
        impl$(<$generic>)? Failure for $ty {
            fn failure(_: &str, _: Codes) -> Self {
                Self::default()
            }
        }
    )*};
}

fails_with_default! {
    impl for ();
    impl for u16;
    impl for u64;
    impl for usize;
    impl<T> for *mut T;
    impl<T> for *const T;
}

/// Converts a method's successful result to its C function's return type.
trait IntoC<R> {
    fn into_c(self) -> R;
}

impl<R> IntoC<R> for R {
    fn into_c(self) -> R {
        self
    }
}

impl IntoC<c_int> for () {
    fn into_c(self) -> c_int {
        0
    }
}

impl<T> IntoC<*mut T> for crate::library::Handle {
    fn into_c(self) -> *mut T {
        self.pointer()
    }
}
