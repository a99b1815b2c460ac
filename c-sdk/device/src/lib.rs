//! What C code on the DPA links against: the `flexio_dev_*` functions, and a small C library.
//!
//! It has nothing for Rust to call. A program whose C needs it names it once, so that it is linked:
//!
//! ```
//! use flexio_dev as _;
//! ```
//!
//! The headers of `dpa-cc` declare and describe each function. As with any C library, the caller must
//! pass valid pointers. It must also follow the rules of [`device_rt::raw`].

#![no_std]
#![cfg(target_os = "none")]

/// Defines functions that C calls. Their bodies trust the caller's arguments.
macro_rules! c_functions {
    ($($(#[$attribute:meta])* fn $name:ident $parameters:tt $(-> $result:ty)? $body:block)*) => {$(
        $(#[$attribute])*
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe)]
        pub(crate) unsafe extern "C" fn $name $parameters $(-> $result)? {
            // SAFETY: the caller follows this function's contract in the header.
            unsafe { $body }
        }
    )*};
}

mod continuation;
mod entry;
mod format;
mod memory;
mod outbox;
mod print;
mod stream;
mod string;
mod thread;
mod window;

/// `flexio_dev_status_t`.
#[repr(C)]
enum Status {
    Success,
    Failed,
}

impl Status {
    /// Makes a system call whose result is 0 on failure.
    ///
    /// # Safety
    ///
    /// As for [`device_rt::raw::system_call`].
    unsafe fn from_syscall(number: u64, [first, second, third]: [u64; 3]) -> Self {
        // SAFETY: passed on from the caller.
        match unsafe { device_rt::raw::system_call(number, [first, second, third, 0]) } {
            0 => Self::Failed,
            _ => Self::Success,
        }
    }
}
