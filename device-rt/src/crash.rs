//! Ending the process, and telling the host why.

use dpa_abi::cqe::Cqe;
use dpa_abi::mailbox::{self, Crash};
use dpa_abi::rtos::status;
use zerocopy::FromZeros;

use crate::raw;
use crate::thread::Thread;

/// The RTOS and FlexIO keep the statuses below this.
const FIRST_USER_STATUS: u8 = 128;

/// Ends the whole process. The host sees status `128 + code`.
///
/// Codes above 119 become 119, because the runtime keeps the statuses from 248 up for itself.
pub fn exit(code: u8) -> ! {
    die(FIRST_USER_STATUS + code.min(119), |_| ())
}

/// Ends the process because of an error CQE. An Ethernet queue in error gives no further
/// completions and cannot be reset, so going on would only hide a stall.
#[cold]
pub(crate) fn queue_failed(cqe: &Cqe) -> ! {
    die(status::QUEUE_FAILED, |crash| crash.cqe = cqe.0)
}

/// Ends the process with `status`, after `describe` has filled in the crash report for the host.
#[inline(never)]
pub(crate) fn die(status: u8, describe: impl FnOnce(&mut Crash)) -> ! {
    // The error handler has no mailbox, and nor has a thread that started in C.
    if crate::foreign::runtime_thread_index().is_none() {
        raw::end_process(status);
    }
    let thread = Thread::current();
    let mut crash = Crash::new_zeroed();
    // Formatting a panic's message runs the program's code, which may panic in turn.
    if !thread.crashed.replace(true) {
        describe(&mut crash);
    }
    // SAFETY: the handler never resumes, and the host only reads the mailbox.
    unsafe {
        (&raw mut (*thread.open_mailbox()).crash).write(crash);
        thread.report_final_state(mailbox::CRASHED);
    }
    raw::end_process(status)
}

#[cfg(target_os = "none")]
mod panic {
    use core::fmt::{self, Write};

    #[panic_handler]
    fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
        super::die(super::status::PANIC, |crash| {
            if let Some(location) = info.location() {
                let path = location.file().as_bytes();
                let tail = &path[path.len().saturating_sub(crash.file.len())..];
                TruncatingWriter(&mut crash.file, &mut crash.file_len).append(tail);
                (crash.line, crash.column) = (location.line(), location.column());
            }
            let _ = write!(
                TruncatingWriter(&mut crash.message, &mut crash.message_len),
                "{}",
                info.message()
            );
        })
    }

    /// A buffer, and how much of it is used. What does not fit is left out.
    struct TruncatingWriter<'a>(&'a mut [u8], &'a mut u32);

    impl TruncatingWriter<'_> {
        fn append(&mut self, bytes: &[u8]) {
            for (place, byte) in self.0.iter_mut().skip(*self.1 as usize).zip(bytes) {
                *place = *byte;
                *self.1 += 1;
            }
        }
    }

    impl Write for TruncatingWriter<'_> {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            self.append(text.as_bytes());
            Ok(())
        }
    }
}
