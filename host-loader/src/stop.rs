//! When a run should stop early: on Ctrl-C, SIGTERM or SIGHUP, when its time is up, or when an output
//! or the TAP device fails. These are only requests, so that the good outputs are kept and the device is torn down.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

/// When the first signal came, in seconds of the wall clock; 0 before that.
static REQUESTED_AT: AtomicI64 = AtomicI64::new(0);

static DEADLINE: OnceLock<Instant> = OnceLock::new();

static IO_ERRORS: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// A signal this long after the first ends the process at once. An earlier one is taken for a duplicate:
/// `timeout`, for one, signals both its child and the child's group.
const FORCE_EXIT_SECONDS: i64 = 2;

/// How long a wait on a file may take to notice a signal that came just before the wait began.
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(100);

extern "C" fn on_signal(signal: libc::c_int) {
    // SAFETY: `time` is async-signal-safe and accepts a null pointer.
    let now = unsafe { libc::time(std::ptr::null_mut()) }.max(1);
    if let Err(first) = REQUESTED_AT.compare_exchange(0, now, Relaxed, Relaxed)
        && now - first >= FORCE_EXIT_SECONDS
    {
        // SAFETY: `_exit` is async-signal-safe and runs none of our code.
        unsafe { libc::_exit(128 + signal) }
    }
}

/// Starts the clock, and starts catching the signals. Until now they simply kill. Under `nohup`,
/// SIGHUP stays ignored.
pub(crate) fn begin(duration: Option<Duration>) {
    if let Some(deadline) = duration.and_then(|duration| Instant::now().checked_add(duration)) {
        DEADLINE.get_or_init(|| deadline);
    }
    // SAFETY: ignoring a signal runs no code. A write past `ulimit -f` then fails, instead of killing.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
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
        || !lock_errors().is_empty()
        || DEADLINE
            .get()
            .is_some_and(|&deadline| Instant::now() >= deadline)
}

pub(crate) fn was_signalled() -> bool {
    REQUESTED_AT.load(Relaxed) != 0
}

/// Stops the run if `outcome` is an error, which the run reports at its end.
#[inline]
pub(crate) fn on_error<T>(outcome: anyhow::Result<T>) -> Option<T> {
    outcome.map_err(record).ok()
}

#[cold]
fn record(error: anyhow::Error) {
    let (message, mut errors) = (format!("{error:#}"), lock_errors());
    if !errors.contains(&message) {
        errors.push(message);
    }
}

/// What [`on_error`] has been given, without repeats.
pub(crate) fn io_errors() -> Vec<String> {
    lock_errors().clone()
}

fn lock_errors() -> MutexGuard<'static, Vec<String>> {
    IO_ERRORS.lock().unwrap_or_else(PoisonError::into_inner)
}
