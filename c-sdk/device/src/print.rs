//! Prints. Under Rust code they go to the log, and otherwise to a message stream.

use core::ffi::{c_int, c_void};
use core::mem::MaybeUninit;

use device_rt::__private::log::enabled;

use crate::format::{Arguments, Output};
use crate::stream::{self, CHUNK_BYTES};
use crate::string::c_str;
use crate::thread::{self, Metadata};

const DEFAULT_STREAM: c_int = 0;

/// `flexio_msg_dev_level`.
pub(crate) mod level {
    pub(crate) const NEVER: u8 = 0;
    pub(crate) const ERROR: u8 = 2;
    pub(crate) const WARN: u8 = 3;
    pub(crate) const INFO: u8 = 4;
    pub(crate) const DEBUG: u8 = 5;
}

/// # Safety
///
/// As for [`Output::format`].
#[inline(never)]
unsafe fn print(stream: c_int, level: u8, format: *const u8, arguments: Arguments) -> c_int {
    let mut buffer = MaybeUninit::<[u8; CHUNK_BYTES]>::uninit();
    let text = buffer.as_mut_ptr().cast::<u8>();
    // SAFETY: each `vsnprintf` gets only the unused part of the buffer, and ends it with a NUL.
    unsafe {
        if Metadata::current().is_none() {
            let site = match level {
                level::NEVER => None,
                level::ERROR => enabled!(error, r#"{"kind":"error","stream":"c","pieces":[]}"#),
                level::WARN => enabled!(warn, r#"{"kind":"warn","stream":"c","pieces":[]}"#),
                level::DEBUG.. => enabled!(debug, r#"{"kind":"debug","stream":"c","pieces":[]}"#),
                _ => enabled!(info, r#"{"kind":"info","stream":"c","pieces":[]}"#),
            };
            let Some(site) = site else { return 0 };
            let len = vsnprintf(text, CHUNK_BYTES, format, arguments);
            site.text(c_str(text));
            return len;
        }
        if !stream::is_enabled(stream, level) {
            return 0;
        }
        let id = u64::from(thread::id());
        let skip = vsnprintf(
            text,
            CHUNK_BYTES,
            c"/%3x/ ".as_ptr().cast(),
            Arguments::of(&[id]),
        );
        let len = vsnprintf(
            text.add(skip as usize),
            CHUNK_BYTES - skip as usize,
            format,
            arguments,
        );
        stream::send(stream, level, c_str(text));
        len
    }
}

/// Defines variadic functions, which stable Rust cannot. Each stores its register arguments just below
/// its stack arguments, and passes them all to its body as one `va_list`.
macro_rules! variadic_c_functions {
    ($(fn $name:ident($($parameter:ident),*; $rest:ident) $body:block)*) => {$(
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            unsafe extern "C" fn body(mut $rest: Arguments) -> c_int {
                // SAFETY: the caller follows this function's contract in the header.
                unsafe {
                    $(let $parameter = $rest.next();)*
                    $body
                }
            }
            core::arch::naked_asm!(
                ".cfi_sections .debug_frame",
                ".cfi_startproc",
                "addi sp, sp, -80",
                ".cfi_def_cfa_offset 80",
                "sd ra, 8(sp)",
                ".cfi_offset ra, -72",
                ".irp n, 0, 1, 2, 3, 4, 5, 6, 7",
                r"sd a\n, 16 + 8 * \n(sp)",
                ".endr",
                "addi a0, sp, 16",
                "call {body}",
                "ld ra, 8(sp)",
                "addi sp, sp, 80",
                "ret",
                ".cfi_endproc",
                body = sym body,
            )
        }
    )*};
}

variadic_c_functions! {
    fn flexio_dev_msg(stream, level, format; rest) {
        print(stream as _, level as _, format as _, rest)
    }

    fn printf(format; rest) {
        vprintf(format as _, rest)
    }

    fn fprintf(_file, format; rest) {
        vprintf(format as _, rest)
    }

    fn sprintf(to, format; rest) {
        vsprintf(to as _, format as _, rest)
    }

    fn snprintf(to, size, format; rest) {
        vsnprintf(to as _, size as _, format as _, rest)
    }
}

c_functions! {
    fn vsnprintf(to: *mut u8, size: usize, format: *const u8, arguments: Arguments) -> c_int {
        let mut output = Output::new(to, size);
        output.format(format, arguments);
        output.finish() as c_int
    }

    fn vsprintf(to: *mut u8, format: *const u8, arguments: Arguments) -> c_int {
        vsnprintf(to, usize::MAX, format, arguments)
    }

    fn vprintf(format: *const u8, arguments: Arguments) -> c_int {
        print(DEFAULT_STREAM, level::INFO, format, arguments)
    }

    fn vfprintf(_: *mut c_void, format: *const u8, arguments: Arguments) -> c_int {
        vprintf(format, arguments)
    }

    fn puts(text: *const u8) -> c_int {
        vprintf(c"%s\n".as_ptr().cast(), Arguments::of(&[text as u64]))
    }

    fn fputs(text: *const u8, _: *mut c_void) -> c_int {
        vprintf(c"%s".as_ptr().cast(), Arguments::of(&[text as u64]))
    }

    fn flexio_dev_puts(context: *mut c_void, text: *const u8) -> c_int {
        fputs(text, context)
    }

    fn fflush(_: *mut c_void) -> c_int {
        0
    }
}
