//! What the simulator does to the program that it lives in: threads, signals and the exit status.

use std::ffi::CString;
use std::fmt::Display;
use std::sync::atomic::{AtomicI32, AtomicU32, Ordering::Relaxed};
use std::thread::{self, Thread};
use std::{io, ptr};

use libc::c_int;

/// Exit statuses, the same as `host-loader`'s.
const FINDINGS: c_int = 1;
const BAD_INPUT: c_int = 2;

/// If not 0, it replaces the program's exit status.
static STATUS: AtomicI32 = AtomicI32::new(0);
/// The process that has the simulator's threads. A child of `fork` does not.
static OWNER: AtomicU32 = AtomicU32::new(0);

/// Runs after the program's own exit handlers and destructors, which may still call us.
#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = at_exit;

extern "C" fn at_exit() {
    if OWNER.load(Relaxed) == std::process::id() {
        crate::card::shut_down();
        match STATUS.load(Relaxed) {
            0 => {}
            status => exit(status),
        }
    }
}

fn exit(status: c_int) -> ! {
    // SAFETY: a null stream means all of them, and `_exit` may be called at any time.
    unsafe {
        libc::fflush(ptr::null_mut());
        libc::_exit(status)
    }
}

/// Records the owning process, and sends the simulator's messages, such as why a call failed, where the
/// real libraries send theirs.
pub(crate) fn init() {
    struct Logger;

    impl log::Log for Logger {
        fn enabled(&self, _: &log::Metadata<'_>) -> bool {
            true
        }

        fn log(&self, record: &log::Record<'_>) {
            if record.target() != dpa_sim::STANDARD_OUTPUT {
                return crate::say(record.args());
            }
            let line = CString::new(record.args().to_string()).unwrap_or_default();
            // SAFETY: the line is a C string.
            unsafe { libc::puts(line.as_ptr()) };
        }

        fn flush(&self) {}
    }

    if log::set_logger(&Logger).is_ok() {
        log::set_max_level(log::LevelFilter::Warn);
    }
    OWNER.store(std::process::id(), Relaxed);
}

/// Exits because of a bad setting. Ignoring it would run a different test than the user asked for.
pub(crate) fn refuse_to_start(error: &anyhow::Error) -> ! {
    crate::say(format_args!("error: {error:#}"));
    exit(BAD_INPUT)
}

/// Reports that an end of the wire has failed.
pub(crate) fn fail(error: impl Display) {
    crate::say(format_args!("error: {error}"));
    STATUS.fetch_max(BAD_INPUT, Relaxed);
}

pub(crate) fn note_finding() {
    STATUS.fetch_max(FINDINGS, Relaxed);
}

pub(crate) fn raise(signal: c_int) {
    // SAFETY: neither call touches memory.
    unsafe { libc::kill(libc::getpid(), signal) };
}

/// Starts a thread with all signals blocked, so that they are delivered to the program's own threads.
pub(crate) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<Thread> {
    // SAFETY: zeroes are a `sigset_t`, and the calls are given valid sets.
    let before = unsafe {
        let [mut all, mut before]: [libc::sigset_t; 2] = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        before
    };
    let spawned = thread::Builder::new().name(name.to_owned()).spawn(work);
    // SAFETY: the set is the one that the thread had.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut()) };
    Ok(spawned?.thread().clone())
}
