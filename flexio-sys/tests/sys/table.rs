//! Another crate can fill the table from its own functions.

use flexio_sys::Api;

mod stand_in {
    #![allow(dead_code, unused_variables, clippy::too_many_arguments)]

    use flexio_sys::signature::*;

    macro_rules! returning_zero {
        ($($section:ident { $($(#[$doc:meta])* [$($library:tt)*]
            fn $name:ident($($arg:ident: $ty:ty),*) -> $returns:ty;)* })*) => {$($(
            pub(crate) extern "C" fn $name($($arg: $ty),*) -> $returns {
                Default::default()
            }
        )*)*};
    }

    mod generated {
        use super::*;

        flexio_sys::with_functions!(returning_zero);
    }
    pub(crate) use generated::*;

    #[allow(clashing_extern_declarations)]
    unsafe extern "C" {
        // Stable Rust cannot define a variadic function, and this one is never called.
        #[link_name = "abort"]
        pub(crate) fn flexio_process_call(
            process: *mut flexio_process,
            key: *mut flexio_func_t,
            result: *mut u64,
            ...
        ) -> c_int;
    }

    pub(crate) extern "C" fn flexio_version_set(version: u64) -> c_int {
        c_int::from(version > FLEXIO_CURRENT_VERSION)
    }

    pub(crate) extern "C" fn is_scalable_function_of(
        _: *mut ibv_device,
        _: *mut ibv_device,
    ) -> c_int {
        0
    }

    pub(crate) extern "C" fn company(_: *mut flexio_process) -> c_int {
        0
    }

    pub(crate) use wait as elapse;

    pub(crate) extern "C" fn wait(_: *mut flexio_process, timeout_us: u64) -> c_int {
        c_int::from(timeout_us == 7)
    }
}

// SAFETY: the table goes to no library; the test makes each call itself.
static API: Api = unsafe { flexio_sys::api_from!(stand_in) };

#[test]
fn entries_reach_the_functions_of_their_names() {
    // SAFETY: the stand-ins ignore their pointers.
    unsafe {
        assert_eq!((API.flexio_version_set)(u64::MAX), 1);
        assert_eq!((API.wait)(std::ptr::null_mut(), 7), 1);
        assert_eq!((API.flexio_cq_destroy)(std::ptr::null_mut()), 0);
    }
    assert!(API.flexio_hw_rpc.is_some());
}
