//! The thread context and system calls.
#![cfg_attr(
    not(target_os = "none"),
    allow(unused_mut, unused_unsafe, unused_variables)
)]

use dpa_abi::rtos::{ThreadContext, status, syscall};

/// This thread's context, which the RTOS filled in.
#[inline(always)]
pub fn context() -> *mut ThreadContext {
    let mut context = core::ptr::null_mut();
    let _ = context;
    // SAFETY: reads a register that nothing changes during an activation.
    unsafe { dpa_asm!("mv {}, tp", out(reg) context, options(pure, nomem, nostack)) };
    context
}

/// Makes a [system call](syscall) and gives its result.
///
/// # Safety
///
/// The arguments are right for the call, and its effect breaks none of the [rules](super).
#[inline(always)]
pub unsafe fn system_call(number: u64, [mut first, second, third, fourth]: [u64; 4]) -> u64 {
    // SAFETY: the caller answers for the call. Which registers survive is unknown, so none has to.
    unsafe {
        dpa_asm!(
            "ecall",
            in("a7") number,
            inlateout("a0") first,
            in("a1") second,
            in("a2") third,
            in("a3") fourth,
            clobber_abi("C"),
            options(nostack),
        );
    }
    first
}

/// Makes a system call that returns 0 on failure, and ends the process if it fails.
///
/// # Safety
///
/// As for [`system_call`].
pub(crate) unsafe fn required_call(number: u64, first: u64, second: u64) {
    // SAFETY: passed on from the caller.
    if unsafe { system_call(number, [first, second, 0, 0]) } == 0 {
        end_process(status::SYSTEM_CALL_FAILED);
    }
}

/// What the RTOS does with a thread after an activation.
#[derive(Clone, Copy)]
pub enum Ending {
    /// It runs the handler again at the next event.
    Reschedule = 0,
    /// It never runs the handler again.
    Finish = 1,
    /// It runs the handler again at once.
    Retrigger = 2,
}

#[inline(always)]
pub(crate) fn end_activation(ending: Ending) -> ! {
    final_call(syscall::END_ACTIVATION, ending as u64)
}

/// As [`end_activation`], but not typed `!`, which would make the compiler treat the caller as
/// cold.
#[inline(always)]
pub(crate) fn end_hot_activation(ending: Ending) {
    // SAFETY: the call does not return, and the caller has nothing left that must be dropped.
    unsafe {
        dpa_asm!("ecall", "unimp", in("a7") syscall::END_ACTIVATION, in("a0") ending as u64, options(nostack))
    };
}

#[inline(always)]
pub(crate) fn end_process(status: u8) -> ! {
    final_call(syscall::EXIT_PROCESS, status.into())
}

#[inline(always)]
fn final_call(number: u64, argument: u64) -> ! {
    // SAFETY: neither call returns. Each caller has nothing left on the stack that must be dropped.
    unsafe { dpa_asm!("ecall", in("a7") number, in("a0") argument, options(noreturn, nostack)) };
    #[cfg(not(target_os = "none"))]
    unreachable!()
}
