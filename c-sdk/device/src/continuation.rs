//! Continuable handlers, which have a stack of their own and resume where they yielded.

use core::arch::naked_asm;
use core::mem::offset_of;

use device_rt::__private::foreign::Ending;
use device_rt::abi::rtos::ThreadContext;
use device_rt::raw::{context, fence};

use crate::outbox::{flexio_dev_outbox_config, flexio_dev_outbox_config_uar_extension};
use crate::thread::Metadata;
use crate::window::{flexio_dev_multi_window_config, flexio_dev_multi_window_mkey_config};

/// Lives in the 512 zeroed bytes that libflexio gives each continuable thread.
#[repr(C)]
pub(crate) struct Continuation {
    has_yielded: u64,
    /// `ra`, `sp`, and `s0` to `s11`.
    registers: [u64; 14],
    config: IoConfig,
}

const _: () = assert!(size_of::<Continuation>() <= 512);

/// The outbox and window configuration. The RTOS resets it between activations, so a yield restores it.
#[derive(Clone, Copy, Default)]
pub(crate) struct IoConfig {
    pub(crate) outbox: Option<u16>,
    pub(crate) windows: [Option<u16>; 2],
    pub(crate) keys: [Option<u32>; 2],
}

/// Records a change of configuration, if the thread is continuable.
#[inline]
pub(crate) fn save_config(update: impl FnOnce(&mut IoConfig)) {
    // SAFETY: only this thread uses its metadata and continuation, and the wrapper has initialised
    // `config`.
    unsafe {
        if let Some(continuation) = Metadata::current().and_then(|it| (*it).continuation.as_mut()) {
            update(&mut continuation.config);
        }
    }
}

/// What libflexio hands to the wrapper.
#[repr(C)]
struct Start {
    stack_top: u64,
    handler: u64,
    argument: u64,
}

macro_rules! each_register {
    ($operation:literal) => {
        concat!(
            $operation,
            " ra, 8(a0)\n",
            $operation,
            " sp, 16(a0)\n",
            ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11\n",
            $operation,
            " s\\n, 24 + 8 * \\n(a0)\n",
            ".endr"
        )
    };
}

/// Ends the activation, and returns in a later one.
#[unsafe(naked)]
unsafe extern "C" fn suspend(continuation: *mut Continuation, ending: u64) {
    naked_asm!(
        each_register!("sd"),
        "mv a0, a1",
        "li a7, 0",
        "ecall",
        "unimp"
    )
}

/// Returns from [`suspend`].
#[unsafe(naked)]
unsafe extern "C" fn resume(continuation: *mut Continuation) -> ! {
    naked_asm!(each_register!("ld"), "ret")
}

#[unsafe(naked)]
unsafe extern "C" fn begin(start: *const Start) -> ! {
    naked_asm!(
        "ld sp, {stack_top}(a0)",
        "ld t1, {handler}(a0)",
        "ld a0, {argument}(a0)",
        "li ra, 0",
        "jr t1",
        stack_top = const offset_of!(Start, stack_top),
        handler = const offset_of!(Start, handler),
        argument = const offset_of!(Start, argument),
    )
}

/// # Safety
///
/// The caller expects other threads, and the host, to run meanwhile.
unsafe fn yield_thread(ending: Ending) {
    let Some(metadata) = Metadata::current() else {
        return;
    };
    // SAFETY: only this thread uses its metadata and continuation. It restores only an outbox and
    // windows that it had configured.
    unsafe {
        let continuation = (*metadata).continuation;
        if continuation.is_null() {
            return;
        }
        let device = (&raw mut (*metadata).device).replace(Metadata::DEFAULT_DEVICE);
        (*continuation).has_yielded = 1;
        fence::window_write_back();
        suspend(continuation, ending as u64);

        let config = (*continuation).config;
        if let Some(id) = config.outbox {
            flexio_dev_outbox_config(context(), id);
        }
        if device != Metadata::DEFAULT_DEVICE {
            flexio_dev_outbox_config_uar_extension(context(), device);
        }
        for (entity, binding) in (0..).zip(config.windows.into_iter().zip(config.keys)) {
            match binding {
                (Some(window), Some(key)) => {
                    _ = flexio_dev_multi_window_config(entity, window, key)
                }
                (None, Some(key)) => _ = flexio_dev_multi_window_mkey_config(entity, key),
                (_, None) => {}
            }
        }
    }
}

c_functions! {
    /// libflexio starts each activation of a continuable handler here.
    #[unsafe(link_section = ".text.dpa_entry.flexio_dev_event_handler_wrapper")]
    fn flexio_dev_event_handler_wrapper(start: *const ()) -> ! {
        let continuation = (*((*context()).metadata as *const Metadata)).continuation;
        if (&raw mut (*continuation).has_yielded).replace(0) != 0 {
            resume(continuation);
        }
        (&raw mut (*continuation).config).write(IoConfig::default());
        begin(start.cast())
    }

    fn flexio_dev_yield(_: *mut ThreadContext) {
        yield_thread(Ending::Reschedule)
    }

    fn flexio_dev_yield_and_retrigger() {
        yield_thread(Ending::Retrigger)
    }
}
