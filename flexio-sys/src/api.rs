//! The function table, and everything else that is derived from the list of functions.

use crate::describe::{Describe, Function};
use crate::load::{Library, LoadError, Symbols};
use crate::signature::*;

macro_rules! declare_api {
    (
        required { $($(#[$r_doc:meta])* [$r_lib:ident $($r_version:literal)?]
            fn $r:ident($($r_arg:ident: $r_ty:ty),*) -> $r_returns:ty;)* }
        optional { $($(#[$o_doc:meta])* [$o_lib:ident $($o_version:literal)?]
            fn $o:ident($($o_arg:ident: $o_ty:ty),*) -> $o_returns:ty;)* }
        variadic { $($(#[$v_doc:meta])* [$v_lib:ident $($v_version:literal)?]
            fn $v:ident($($v_arg:ident: $v_ty:ty),*) -> $v_returns:ty;)* }
    ) => {
        declare_table! {
            $($(#[$r_doc])* $r: unsafe extern "C" fn($($r_arg: $r_ty),*) -> $r_returns,)*
            $($(#[$o_doc])* $o: Option<unsafe extern "C" fn($($o_arg: $o_ty),*) -> $o_returns>,)*
            $($(#[$v_doc])* $v: unsafe extern "C" fn($($v_arg: $v_ty),*, ...) -> $v_returns,)*
            /// Not the vendor's: lets up to `timeout_us` microseconds of the device's time pass.
            ///
            /// Returns 1 if the process has died, else 0. It may return early, as on a signal, so
            /// call it in a loop. On a card it polls `flexio_err_handler_fd`; a simulator runs.
            wait: unsafe extern "C" fn(process: *mut flexio_process, timeout_us: u64) -> c_int,
            /// Not the vendor's: as `wait`, for a caller that sleeps by other means. It never blocks
            /// on a card, whose time passes anyway.
            elapse: unsafe extern "C" fn(process: *mut flexio_process, time_us: u64) -> c_int,
            /// Not the vendor's: whether other threads of the program may still give the device
            /// work. A caller asks this when its time-out has passed in the device's time, but
            /// perhaps not in real time. The answer is [`COMPANY_NONE`](crate::COMPANY_NONE) or
            /// another `COMPANY_` constant.
            company: unsafe extern "C" fn(process: *mut flexio_process) -> c_int,
            /// Not the vendor's: 1 if `device` is a scalable function of the physical function
            /// `parent`, else 0. On a card it reads sysfs.
            is_scalable_function_of: unsafe extern "C" fn(device: *mut ibv_device, parent: *mut ibv_device) -> c_int,
        }

        impl Api {
            /// # Safety
            /// Each symbol must be the C function of its name, and stay loaded for ever.
            pub(crate) unsafe fn resolve(symbols: &Symbols) -> Result<Self, LoadError> {
                // SAFETY: the list gives each name its C prototype; the caller promises the rest.
                unsafe {
                    Ok(Self {
                        $($r: symbols.require(Library::$r_lib, stringify!($r), concat!($($r_version)?))?,)*
                        $($o: symbols.find(Library::$o_lib, stringify!($o), concat!($($o_version)?)),)*
                        $($v: symbols.require(Library::$v_lib, stringify!($v), concat!($($v_version)?))?,)*
                        wait: crate::wait::wait,
                        elapse: crate::wait::elapse,
                        company: crate::wait::company,
                        is_scalable_function_of: crate::topology::is_scalable_function_of,
                        is_sim_libs: symbols.are_simulated(),
                        rdmacm_error: symbols.rdmacm.as_ref().err().cloned(),
                    })
                }
            }
        }

        pub(crate) const FUNCTIONS: &[Function] = &[
            $(function!($r_lib [$($r_version)?] $r($($r_ty),*) $r_returns),)*
            $(Function { optional: true, ..function!($o_lib [$($o_version)?] $o($($o_ty),*) $o_returns) },)*
            $(Function { variadic: true, ..function!($v_lib [$($v_version)?] $v($($v_ty),*) $v_returns) },)*
        ];
    };
}

macro_rules! function {
    ($library:ident [$($version:literal)?] $name:ident($($ty:ty),*) $returns:ty) => {
        Function {
            name: stringify!($name),
            library: Library::$library,
            version: concat!($($version)?),
            optional: false,
            variadic: false,
            parameters: &[$(<$ty>::TYPE),*],
            returns: <$returns>::TYPE,
        }
    };
}

macro_rules! declare_table {
    ($($(#[$doc:meta])* $name:ident: $ty:ty,)*) => {
        /// Every function of libflexio, libibverbs, libmlx5 and librdmacm that the SDK uses, by its C name.
        ///
        /// An entry is an `Option` where a supported release may lack it. libflexio's getters give
        /// `u32::MAX` or null on error. rdma-core's creators give null and set `errno`, and its
        /// destroyers return an errno. Calls on one process must not run at the same time.
        // Not `Clone`: safe code that owned a table could put any function into it.
        #[derive(Debug)]
        #[non_exhaustive]
        pub struct Api {
            $($(#[$doc])* pub $name: $ty,)*
            /// Why librdmacm did not load, if it did not. Only RDMA-CM needs it.
            pub rdmacm_error: Option<LoadError>,
            /// Whether [`load`](Self::load) found the simulator's shared libraries under the vendor's names.
            pub is_sim_libs: bool,
        }

        /// [`Api`] without `non_exhaustive`, so that `api_from!` can fill it in another crate.
        /// Not a stable interface.
        #[doc(hidden)]
        pub struct Table {
            $(pub $name: $ty,)*
        }

        impl Table {
            /// # Safety
            ///
            /// Each function does what the C function of its name does.
            pub const unsafe fn into_api(self) -> Api {
                Api { $($name: self.$name,)* rdmacm_error: None, is_sim_libs: false }
            }
        }
    };
}

crate::with_functions!(declare_api);

/// Builds an [`Api`], in a constant if need be, from a module that has every function by its C
/// name, and those that are not the vendor's. The compiler checks each signature; the caller
/// vouches, in `unsafe`, for what the functions do. Not a stable interface.
#[doc(hidden)]
#[macro_export]
macro_rules! api_from {
    (
        @[$module:path]
        required { $($(#[$r_doc:meta])* [$($r_lib:tt)*] fn $r:ident $r_args:tt -> $r_returns:ty;)* }
        optional { $($(#[$o_doc:meta])* [$($o_lib:tt)*] fn $o:ident $o_args:tt -> $o_returns:ty;)* }
        variadic { $($(#[$v_doc:meta])* [$($v_lib:tt)*] fn $v:ident $v_args:tt -> $v_returns:ty;)* }
    ) => {{
        use $module as implementation;
        $crate::signature::Table {
            $($r: implementation::$r,)*
            $($o: Some(implementation::$o),)*
            $($v: implementation::$v,)*
            wait: implementation::wait,
            elapse: implementation::elapse,
            company: implementation::company,
            is_scalable_function_of: implementation::is_scalable_function_of,
        }
        .into_api()
    }};
    ($module:path) => {
        $crate::with_functions! { $crate::api_from, @[$module] }
    };
}
