//! The table's entries about waiting, for loaded libraries.

use std::ffi::c_int;
use std::time::{Duration, Instant};

use crate::flexio_process;
use crate::load::LOADED;

/// No other thread can be feeding the device.
pub const COMPANY_NONE: c_int = 0;
/// Another thread may yet feed the device.
pub const COMPANY_POSSIBLE: c_int = 1;
/// Another thread has used the device since this thread last asked.
pub const COMPANY_ACTED: c_int = 2;

/// Always gives the cautious answer. A card's time is real time, so a better one would change
/// nothing.
pub(crate) extern "C" fn company(_: *mut flexio_process) -> c_int {
    COMPANY_POSSIBLE
}

/// # Safety
/// As for [`wait`].
pub(crate) unsafe extern "C" fn elapse(process: *mut flexio_process, _time_us: u64) -> c_int {
    // SAFETY: passed on from the caller.
    unsafe { wait(process, 0) }
}

/// Sleeps until the time has passed, a signal arrives or the process dies.
///
/// # Safety
/// `process` must be a live handle of the loaded libflexio, or null to only sleep.
pub(crate) unsafe extern "C" fn wait(process: *mut flexio_process, timeout_us: u64) -> c_int {
    let timeout = Duration::from_micros(timeout_us);
    let Some(api) = LOADED.get().filter(|_| !process.is_null()) else {
        std::thread::sleep(timeout);
        return 0;
    };
    // SAFETY: the caller vouches that the handle is live, and it is not null.
    let fd = unsafe { (api.flexio_err_handler_fd)(process) };
    // libflexio reads the status by polling this descriptor and then reading it, with no lock. If
    // two threads saw one event, the second would block for ever, so make the descriptor
    // non-blocking.
    // SAFETY: the calls touch no memory, and fail on a descriptor that is not open.
    unsafe {
        libc::fcntl(
            fd,
            libc::F_SETFL,
            libc::fcntl(fd, libc::F_GETFL) | libc::O_NONBLOCK,
        )
    };

    // SAFETY: the caller vouches for the handle.
    let died = || unsafe { (api.flexio_err_status_get)(process) } != 0;
    // Reading the status may consume the event, so the descriptor alone would miss an earlier death.
    if died() {
        return 1;
    }

    let start = Instant::now();
    let mut descriptor = libc::pollfd {
        fd,
        events: libc::POLLIN,
        revents: 0,
    };
    let millis = c_int::try_from(timeout.as_millis()).unwrap_or(c_int::MAX);
    // SAFETY: the array is the one descriptor. A negative one is ignored.
    let interrupted = unsafe { libc::poll(&mut descriptor, 1, millis) } < 0;
    if died() {
        return 1;
    }
    if !interrupted {
        // `poll` counts whole milliseconds, and a descriptor that is ready for no reason must not
        // make the caller spin.
        std::thread::sleep(
            timeout
                .saturating_sub(start.elapsed())
                .min(Duration::from_millis(1)),
        );
    }
    0
}
