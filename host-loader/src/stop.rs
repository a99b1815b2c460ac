//! When a run should stop early: on Ctrl-C, SIGTERM or SIGHUP, or when its time is up. These are only
//! requests, so that the output is kept and the device is torn down.

use std::io;
use std::os::fd::AsFd;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// When the first signal came, in seconds of the wall clock; 0 before that.
static REQUESTED_AT: AtomicI64 = AtomicI64::new(0);

static DEADLINE: OnceLock<Instant> = OnceLock::new();

/// A signal this long after the first ends the process at once. Sooner than that it is an echo:
/// `timeout`, for one, signals both its child and the child's group.
const PATIENCE_SECONDS: i64 = 2;

/// How long a blocked reader may take to notice a signal that came just before it blocked.
pub(crate) const TICK: Duration = Duration::from_millis(100);

extern "C" fn on_signal(signal: libc::c_int) {
    // SAFETY: `time` is async-signal-safe and accepts a null pointer.
    let now = unsafe { libc::time(std::ptr::null_mut()) }.max(1);
    if let Err(first) = REQUESTED_AT.compare_exchange(0, now, Relaxed, Relaxed)
        && now - first >= PATIENCE_SECONDS
    {
        // SAFETY: `_exit` is async-signal-safe and runs none of our code.
        unsafe { libc::_exit(128 + signal) }
    }
}

/// Starts the clock, and starts catching the signals. Until now, as while a FIFO waits for its other
/// end, they simply kill. Under `nohup`, SIGHUP stays ignored.
pub(crate) fn begin(duration: Option<Duration>) {
    if let Some(deadline) = duration.and_then(|duration| Instant::now().checked_add(duration)) {
        DEADLINE.get_or_init(|| deadline);
    }
    let handler = on_signal as extern "C" fn(libc::c_int) as libc::sighandler_t;
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        // SAFETY: the handler touches one atomic and makes only async-signal-safe calls.
        let before = unsafe { libc::signal(signal, handler) };
        if signal == libc::SIGHUP && before == libc::SIG_IGN {
            // SAFETY: this only puts back the disposition that was there.
            unsafe { libc::signal(signal, libc::SIG_IGN) };
        }
    }
}

/// Whether it is time to stop.
pub(crate) fn is_due() -> bool {
    was_signalled()
        || DEADLINE
            .get()
            .is_some_and(|&deadline| Instant::now() >= deadline)
}

pub(crate) fn was_signalled() -> bool {
    REQUESTED_AT.load(Relaxed) != 0
}

/// Waits until `file` has something to read, a signal comes or `timeout` passes; true in the first case.
pub(crate) fn wait_readable(file: impl AsFd, timeout: Duration) -> io::Result<bool> {
    let timeout = Timespec::try_from(timeout).map_err(io::Error::other)?;
    match poll(&mut [PollFd::new(&file, PollFlags::IN)], Some(&timeout)) {
        Ok(ready) => Ok(ready > 0),
        Err(rustix::io::Errno::INTR) => Ok(false),
        Err(errno) => Err(errno.into()),
    }
}
